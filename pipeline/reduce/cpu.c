/* Shares a job's streams out over the workers. */
#include "pipeline/reduce/cpu.h"

static size_t encode_raw(const struct frame *frame, uint8_t *stream)
{
    const struct reduce_job *job = frame->job;
    return tiling_store(job->packing, job->stored_order, job->frames.values, frame_words(frame), stream);
}

VECTORISED static size_t encode_calib(const struct frame *frame, uint8_t *stream)
{
    for (uint32_t chunk = 0; chunk < frame->job->frames.chunks; chunk++)
        frame_load_chunk(frame, chunk, (float *)stream + (size_t)chunk * CHUNK_VALUES);
    return frame->job->frames.values * sizeof(float);
}

static size_t (*const encoders[CODEC_COUNT])(const struct frame *frame, uint8_t *stream) = {
    [CODEC_RAW] = encode_raw,
    [CODEC_CALIB] = encode_calib,
    [CODEC_PACK] = cpu_encode_pack,
    [CODEC_LC] = cpu_encode_lc,
    [CODEC_PFPL] = cpu_encode_lc,
    [CODEC_SZ3] = cpu_encode_sz3,
    [CODEC_LOSSLESS] = cpu_encode_lossless,
    [CODEC_ROIBIN] = cpu_encode_roibin,
    [CODEC_DITHER] = cpu_encode_dither,
};

static void encode_stream(void *context, size_t item, unsigned worker)
{
    /* Panel by panel, so that a panel's constants are read from memory once for the batch. */
    const struct reduce_job *job = context;
    uint32_t panel = (uint32_t)(item / job->frames.events), event = (uint32_t)(item % job->frames.events);
    size_t number = (size_t)event * job->frames.panels + panel, offset = number * job->output_stride;
    struct frame frame = {job, event, panel,
                          job->scratch ? job->scratch + worker * job->scratch_stride : NULL};
    size_t bytes = encoders[job->codec](&frame, job->output + offset);
    job->results[number] = (struct stream_result){offset, checksum_stream(job->output + offset, bytes)};
}

static uint64_t plan_scratch(struct reduce_job *job, const struct device *device, uint64_t streams)
{
    (void)streams;
    job->scratch_stride = job->codec == CODEC_SZ3      ? cpu_sz3_scratch_bytes(job)
                          : job->codec == CODEC_ROIBIN ? cpu_roibin_scratch_bytes(job)
                                                       : 0;
    return job->scratch_stride * workers_count(device->workers);
}

static enum status encode(struct device *device, struct device_queue *queue, const struct reduce_job *job,
                          struct error *error)
{
    (void)queue, (void)error;
    workers_run(device->workers, (size_t)job->frames.events * job->frames.panels, encode_stream, (void *)job);
    return STATUS_OK;
}

/* Streams are whole already, each in a place of its own. */
static enum status assemble(struct device_queue *queue, const struct reduce_job *job, struct error *error)
{
    (void)queue, (void)job, (void)error;
    return STATUS_OK;
}

const struct reduce_ops cpu_reduce_ops = {plan_scratch, encode, assemble};
