#include "pipeline/reduce/encode_values.h"

#include <stdlib.h>
#include <xxhash.h>

#include "pipeline/reduce/plug_ins/plug_ins.h"
#include "pipeline/reduce/reducer.h"

static enum status encode_on(struct device *device, struct plug_ins **plug_ins,
                             const struct reduce_settings *reduce, const float *values, size_t count,
                             uint8_t **stream, size_t *bytes, struct error *error)
{
    struct reduce_job job;
    uint8_t *input;
    struct frames frames = frames_of_shape(1, 1, (uint32_t)count);
    reducer_describe(&job, reduce->codec, reduce, &frames);
    TRY(plug_ins_open(plug_ins, device, reduce, &job, 1, error));
    TRY(device_acquire(device, RESOURCE_MEMORY, sizeof(float) * CHUNK_VALUES * job.frames.chunks, &input,
                       error));
    TRY(device_copy(device, NULL, input, values, count * sizeof(float), error));
    TRY(reducer_allocate(&job, device, 1, error));
    job.frames.input = input;
    job.frames.input_is_float = true;
    job.frames.events = 1;
    /* Bare values have no time, and different frames must still get different dither. */
    const uint64_t timestamp = XXH3_64bits(values, count * sizeof(float));
    job.timestamps = &timestamp;
    TRY(*plug_ins ? plug_ins_encode(*plug_ins, NULL, &job, error)
                  : reducer_ops(device)->encode(device, NULL, &job, error));
    TRY(reducer_ops(device)->assemble(NULL, &job, error));
    TRY(device->ops->finish(NULL, error));
    TRY(plug_ins_check_streams(*plug_ins, &job, error));

    *bytes = job.results->digest.bytes;
    *stream = malloc(*bytes);
    if (!*stream)
        return FAIL_NO_MEMORY(error);
    enum status status = device_copy(device, NULL, *stream, job.output + job.results->offset, *bytes, error);
    if (status) {
        free(*stream);
        *stream = NULL;
    }
    return status;
}

enum status encode_values(const struct reduce_settings *reduce, const struct device_settings *backend,
                          const float *values, size_t count, uint8_t **stream, size_t *bytes,
                          struct error *error)
{
    if (codec_holds_words(reduce->codec))
        return FAIL(error, STATUS_BAD_INPUT, "%s encodes detector words, not values",
                    codec_names[reduce->codec]);
    if (reduce->codec == CODEC_ROIBIN)
        return FAIL(error, STATUS_BAD_INPUT, "roibin needs an image's shape and peaks; use 'beamrig run'");
    if (count < 1 || count > CODEC_MOST_VALUES)
        return FAIL(error, STATUS_BAD_INPUT, "%zu values; a stream holds 1 to %d", count, CODEC_MOST_VALUES);
    struct workers *workers;
    struct device device;
    struct plug_ins *plug_ins = NULL;
    TRY(workers_create(1, &workers, error));
    enum status status = device_open(&device, backend, workers, ALONE_ON_HOST, error);
    if (!status)
        status = encode_on(&device, &plug_ins, reduce, values, count, stream, bytes, error);
    plug_ins_close(plug_ins);
    device_close(&device);
    workers_destroy(workers);
    return status;
}
