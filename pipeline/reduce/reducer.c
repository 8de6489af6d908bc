#include "pipeline/reduce/reducer.h"

#include <stdlib.h>

#include "common/base/util.h"
#include "pipeline/reduce/pack/dither.h"
#include "pipeline/reduce/roibin/format.h"
#include "pipeline/reduce/sz3/format.h"

static void pack_head(struct reduce_job *job)
{
    bool lossless = job->codec == CODEC_LOSSLESS, dither = job->codec == CODEC_DITHER;
    memcpy(job->head.prefix, lossless ? "BRL1" : dither ? "BRD1" : "BRP1", 4);
    store_u32(job->head.prefix + 4, job->frames.values);
    store_f32(job->head.prefix + 8, lossless ? 0 : job->quantiser.step);
    job->head.prefix_bytes = dither ? DITHER_PREFIX_BYTES : 16;
    job->head.bytes =
        (uint32_t)round_up(job->head.prefix_bytes + 2 * (uint64_t)job->frames.chunks, PACK_ALIGNMENT);
}

static void lc_head(struct reduce_job *job)
{
    store_u64(job->head.prefix, job->frames.values * sizeof(float));
    store_f32(job->head.prefix + 8, job->quantiser.bound);
    job->head.prefix_bytes = job->codec == CODEC_PFPL ? 16 : 8;
    job->head.bytes = job->head.prefix_bytes + 2 * job->frames.chunks;
}

static const struct {
    void (*make_head)(struct reduce_job *job);
    uint32_t most_per_chunk, most_besides; /* bytes */
} codecs[CODEC_COUNT] = {
    [CODEC_RAW] = {NULL, CHUNK_VALUES * 2, 0},
    [CODEC_CALIB] = {NULL, CHUNK_VALUES * 4, 0},
    [CODEC_PACK] = {pack_head, PACK_CHUNK_HEAD + CHUNK_VALUES * 4, 0},
    [CODEC_LC] = {lc_head, CHUNK_VALUES * 4, 0},
    [CODEC_PFPL] = {lc_head, CHUNK_VALUES * 4, 0},
    [CODEC_SZ3] = {NULL, CHUNK_VALUES * 11 / 2, SZ3_MOST_OVERHEAD},
    [CODEC_LOSSLESS] = {pack_head, PACK_CHUNK_HEAD + CHUNK_VALUES * 2, 0},
    [CODEC_DITHER] = {pack_head, PACK_CHUNK_HEAD + CHUNK_VALUES * 4, 0},
};

static void describe(struct reduce_job *job, enum codec codec, const struct reduce_settings *reduce,
                     const struct frames *frames)
{
    float bound = (float)reduce->error_bound;
    float step = bound * (codec == CODEC_PACK || codec == CODEC_DITHER ? PACK_STEP_PER_BOUND : 2);
    *job = (struct reduce_job){.frames = *frames, .codec = codec, .quantiser = {bound, step, 1 / step}};
    if (codecs[job->codec].make_head)
        codecs[job->codec].make_head(job);
    uint64_t most = job->head.bytes + (uint64_t)job->frames.chunks * codecs[job->codec].most_per_chunk +
                    codecs[job->codec].most_besides;
    job->output_stride = round_up(most + STREAM_SLACK, STREAM_ALIGNMENT);
}

void reducer_describe(struct reduce_job *job, enum codec codec, const struct reduce_settings *reduce,
                      const struct frames *frames)
{
    if (codec != CODEC_ROIBIN) {
        describe(job, codec, reduce, frames);
        return;
    }
    *job = (struct reduce_job){
        .frames = *frames, .codec = codec, .roibin = {(uint32_t)reduce->roi_radius, (uint32_t)reduce->bin}};
    const struct frames binned = roibin_pack_job(job).frames;
    struct reduce_job pack;
    describe(&pack, CODEC_PACK, reduce, &binned);
    job->quantiser = pack.quantiser;
    job->head = pack.head;
    job->output_stride = roibin_largest_preamble(job) + pack.output_stride;
}

enum status reducer_upload_tables(struct reduce_job *job, struct device *device,
                                  const struct detector *detector, const struct constants *constants,
                                  struct error *error)
{
    if (!codec_holds_words(job->codec))
        return STATUS_OK;

    bool raw = job->codec == CODEC_RAW;
    size_t padded = (size_t)job->frames.chunks * CHUNK_VALUES;
    size_t bytes = raw ? padded * sizeof(uint32_t) : padded * job->frames.panels * sizeof(uint16_t);
    void *table = calloc(1, bytes);
    if (!table)
        return FAIL_NO_MEMORY(error);
    job->packing = detector->tiling.packing;
    if (raw)
        tiling_stored_order(detector, table);
    for (uint32_t panel = 0; !raw && panel < job->frames.panels; panel++)
        calibration_predict(constants, panel, (uint16_t *)table + panel * padded);
    enum status status = device_upload(device, table, bytes,
                                       raw ? (void *)&job->stored_order : (void *)&job->predicted, error);
    free(table);
    return status;
}

enum status reducer_allocate(struct reduce_job *job, struct device *device, uint32_t events,
                             struct error *error)
{
    uint64_t streams = (uint64_t)events * job->frames.panels;
    uint64_t scratch =
        codec_plug_ins[job->codec] ? 0 : reducer_ops(device)->plan_scratch(job, device, streams);
    if (scratch)
        TRY(device_acquire(device, RESOURCE_MEMORY, scratch, &job->scratch, error));
    TRY(device_acquire(device, RESOURCE_MEMORY, streams * job->output_stride, &job->output, error));
    TRY(device_acquire(device, RESOURCE_MEMORY, sizeof *job->output_used, &job->output_used, error));
    return device_acquire(device, RESOURCE_HOST_MEMORY, streams * sizeof *job->results, &job->results, error);
}
