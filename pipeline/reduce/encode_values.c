#include "pipeline/reduce/encode_values.h"

#include <stdlib.h>
#include <xxhash.h>

#include "pipeline/reduce/plug_ins/plug_ins.h"

static enum status encode_on(struct reduce_setup *setup, const float *values, size_t count, uint8_t **stream,
                             size_t *bytes, struct error *error)
{
    struct device *device = setup->device;
    struct reduce_job job;
    uint8_t *input;
    TRY(plug_ins_open(setup, error));
    TRY(reducer_prepare(&job, setup->settings->codec, setup, error));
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
    TRY(setup->plug_ins ? plug_ins_encode(setup->plug_ins, NULL, &job, error)
                        : job.ops->encode(device, NULL, &job, error));
    TRY(reducer_assemble(NULL, &job, error));
    TRY(device->ops->finish(NULL, error));
    TRY(plug_ins_check_streams(setup->plug_ins, &job, error));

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
    if (codec_facts(reduce->codec)->holds_words)
        return FAIL(error, STATUS_BAD_INPUT, "%s encodes detector words, not values",
                    codec_names[reduce->codec]);
    if (codec_facts(reduce->codec)->keeps_boxes)
        return FAIL(error, STATUS_BAD_INPUT, "roibin needs an image's shape and peaks; use 'beamrig run'");
    if (count < 1 || count > STREAM_MOST_VALUES)
        return FAIL(error, STATUS_BAD_INPUT, "%zu values; a stream holds 1 to %d", count, STREAM_MOST_VALUES);
    struct workers *workers;
    struct device device;
    const struct frames frames = frames_of_shape(1, 1, (uint32_t)count);
    struct reduce_setup setup = {.device = &device, .settings = reduce, .frames = &frames, .most_events = 1};
    TRY(workers_create(1, &workers, error));
    enum status status = device_open(&device, backend, workers, ALONE_ON_HOST, error);
    if (!status)
        status = encode_on(&setup, values, count, stream, bytes, error);
    plug_ins_close(setup.plug_ins);
    device_close(&device);
    workers_destroy(workers);
    return status;
}
