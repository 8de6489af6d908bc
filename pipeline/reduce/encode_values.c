#include "pipeline/reduce/encode_values.h"

#include <stdlib.h>
#include <xxhash.h>

#include "pipeline/reduce/plug_ins/plug_ins.h"

struct value_encoder {
    struct device device;
    struct frames frames;
    struct reduce_setup setup;
    struct reduce_job job;
    uint8_t *input;  /* on the device */
    uint8_t *stream; /* on the host */
    uint64_t timestamp;
};

static enum status check_encodable(enum codec codec, uint64_t count, struct error *error)
{
    if (codec_facts(codec)->holds_words)
        return FAIL(error, STATUS_BAD_INPUT, "%s encodes detector words, not values", codec_names[codec]);
    if (codec_facts(codec)->keeps_boxes)
        return FAIL(error, STATUS_BAD_INPUT, "%s needs an image's shape and its peaks; use 'beamrig run'",
                    codec_names[codec]);
    if (count < 1 || count > STREAM_MOST_VALUES)
        return FAIL(error, STATUS_BAD_INPUT, "%zu values; a stream holds 1 to %d", (size_t)count,
                    STREAM_MOST_VALUES);
    return STATUS_OK;
}

enum status value_encoder_open(const struct reduce_settings *reduce, const struct device_settings *backend,
                               uint32_t panels, uint32_t rows, uint32_t cols, struct workers *workers,
                               struct value_encoder **opened, struct error *error)
{
    TRY(check_encodable(reduce->codec, (uint64_t)rows * cols, error));
    struct value_encoder *encoder = *opened = calloc(1, sizeof *encoder);
    if (!encoder)
        return FAIL_NO_MEMORY(error);
    struct device *device = &encoder->device;
    struct reduce_job *job = &encoder->job;
    encoder->frames = frames_of_shape(panels, rows, cols);
    encoder->setup = (struct reduce_setup){
        .device = device, .settings = reduce, .frames = &encoder->frames, .most_events = 1};
    TRY(device_open(device, backend, workers, ALONE_ON_HOST, error));
    TRY(plug_ins_open(&encoder->setup, error));
    TRY(reducer_prepare(job, reduce->codec, &encoder->setup, error));
    job->frames.input_stride = sizeof(float) * CHUNK_VALUES * job->frames.chunks;
    TRY(device_acquire(device, RESOURCE_MEMORY, panels * job->frames.input_stride, &encoder->input, error));
    TRY(reducer_allocate(job, device, 1, error));
    job->frames.input = encoder->input;
    job->frames.input_is_float = true;
    job->frames.events = 1;
    job->timestamps = &encoder->timestamp;
    return (encoder->stream = malloc(job->output_stride)) ? STATUS_OK : FAIL_NO_MEMORY(error);
}

enum status value_encoder_encode(struct value_encoder *encoder, const float *values, uint64_t timestamp,
                                 struct error *error)
{
    struct device *device = &encoder->device;
    struct plug_ins *plug_ins = encoder->setup.plug_ins;
    const struct reduce_job *job = &encoder->job;
    encoder->timestamp = timestamp;
    for (size_t panel = 0; panel < job->frames.panels; panel++)
        TRY(device_copy(device, NULL, encoder->input + panel * job->frames.input_stride,
                        values + panel * job->frames.values, job->frames.values * sizeof *values, error));
    TRY(plug_ins ? plug_ins_encode(plug_ins, NULL, job, error) : job->ops->encode(device, NULL, job, error));
    TRY(reducer_assemble(NULL, job, error));
    TRY(device->ops->finish(NULL, error));
    return plug_ins_check_streams(plug_ins, job, error);
}

const uint8_t *value_encoder_stream(const struct value_encoder *encoder, uint32_t panel, size_t *bytes)
{
    const struct stream_result *result = &encoder->job.results[panel];
    *bytes = result->digest.bytes;
    return encoder->job.output + result->offset;
}

enum status value_encoder_fetch(struct value_encoder *encoder, uint32_t panel, const uint8_t **stream,
                                size_t *bytes, struct error *error)
{
    const uint8_t *on_device = value_encoder_stream(encoder, panel, bytes);
    *stream = encoder->stream;
    return device_copy(&encoder->device, NULL, encoder->stream, on_device, *bytes, error);
}

struct device *value_encoder_device(struct value_encoder *encoder)
{
    return &encoder->device;
}

void value_encoder_close(struct value_encoder *encoder)
{
    if (!encoder)
        return;
    plug_ins_close(encoder->setup.plug_ins);
    device_close(&encoder->device);
    free(encoder->stream);
    free(encoder);
}

enum status encode_values(const struct reduce_settings *reduce, const struct device_settings *backend,
                          const float *values, size_t count, uint32_t cols, uint8_t **stream, size_t *bytes,
                          struct error *error)
{
    struct workers *workers;
    struct value_encoder *encoder = NULL;
    const uint8_t *held;
    TRY(check_encodable(reduce->codec, count, error));
    TRY(workers_create(1, &workers, error));
    enum status status =
        value_encoder_open(reduce, backend, 1, (uint32_t)count / cols, cols, workers, &encoder, error);
    /* Bare values have no time, and different frames must still get different dither. */
    status = status
                 ? status
                 : value_encoder_encode(encoder, values, XXH3_64bits(values, count * sizeof *values), error);
    status = status ? status : value_encoder_fetch(encoder, 0, &held, bytes, error);
    if (!status) {
        *stream = encoder->stream;
        encoder->stream = NULL;
    }
    value_encoder_close(encoder);
    workers_destroy(workers);
    return status;
}
