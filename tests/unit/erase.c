/* An encoder that does nothing leaves none of the last batch's streams standing. The argument is the back
 * end. */
#include "pipeline/reduce/reducer.h"
#include "tests/unit/small_run.h"

enum {
    VALUES = 2 * CHUNK_VALUES,
    EVENTS = 3,
};

static struct device device;
static struct error error;

static uint64_t sum_in_output(const struct reduce_job *job, struct stream_result stream)
{
    uint8_t *bytes = malloc(stream.digest.bytes);
    MUST(device_copy(&device, NULL, bytes, job->output + stream.offset, stream.digest.bytes, &error));
    uint64_t sum = checksum_stream(bytes, stream.digest.bytes).sum;
    free(bytes);
    return sum;
}

static void run_batch(const struct reduce_job *job, bool encodes, bool assembles)
{
    MUST(reducer_erase(&device, NULL, job, &error));
    if (encodes)
        MUST(job->ops->encode(&device, NULL, job, &error));
    if (assembles)
        MUST(reducer_assemble(NULL, job, &error));
    MUST(device.ops->finish(NULL, &error));
}

static void nothing_stale_is_right(enum codec codec, const uint8_t *input)
{
    static const uint64_t timestamps[EVENTS];
    const struct frames frames = frames_of_shape(1, 1, VALUES);
    const struct reduce_settings settings = {.codec = codec, .error_bound = 0.5};
    const struct reduce_setup setup = {
        .device = &device, .settings = &settings, .frames = &frames, .most_events = EVENTS};
    struct reduce_job job;
    struct stream_result right[EVENTS];
    MUST(reducer_prepare(&job, codec, &setup, &error));
    MUST(reducer_allocate(&job, &device, EVENTS, &error));
    job.frames.input = input;
    job.frames.input_is_float = true;
    job.frames.events = EVENTS;
    job.timestamps = timestamps;

    run_batch(&job, true, true);
    memcpy(right, job.results, sizeof right);
    for (size_t i = 0; i < EVENTS; i++)
        CHECK(sum_in_output(&job, right[i]) == right[i].digest.sum);
    run_batch(&job, false, false);
    for (size_t i = 0; i < EVENTS; i++)
        CHECK(!job.results[i].digest.bytes && sum_in_output(&job, right[i]) != right[i].digest.sum);
    run_batch(&job, true, true);
    for (size_t i = 0; i < EVENTS; i++)
        CHECK(job.results[i].digest.sum == right[i].digest.sum);
    MUST(device_copy(&device, NULL, job.output_used, &(unsigned long long){0}, sizeof *job.output_used,
                     &error));
    run_batch(&job, false, true);
    for (size_t i = 0; i < EVENTS; i++)
        CHECK(job.results[i].digest.sum != right[i].digest.sum);
}

int main(int argc, char **argv)
{
    static const enum codec codecs[] = {CODEC_CALIB, CODEC_PACK, CODEC_DITHER, CODEC_LC,
                                        CODEC_PFPL,  CODEC_SZ3,  CODEC_SLEEK};
    static float values[VALUES];
    const struct device_settings backend = {.backend = argc > 1 && !strcmp(argv[1], "cuda") ? BACKEND_CUDA
                                                                                            : BACKEND_CPU};
    struct workers *workers;
    uint8_t *input;
    for (size_t i = 0; i < VALUES; i++)
        values[i] = (float)(i * i % 37);
    MUST(workers_create(1, &workers, &error));
    MUST(device_open(&device, &backend, workers, ALONE_ON_HOST, &error));
    MUST(device_upload(&device, values, sizeof values, &input, &error));
    for (size_t i = 0; i < sizeof codecs / sizeof *codecs; i++)
        nothing_stale_is_right(codecs[i], input);
    device_close(&device);
    workers_destroy(workers);
    return checks_status();
}
