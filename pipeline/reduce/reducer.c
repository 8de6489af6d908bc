#include "pipeline/reduce/reducer.h"

#include "common/base/util.h"
#include "pipeline/reduce/encoder.h"

#if BEAMRIG_CUDA
#define CUDA_OPS(constant, name, ...) [constant] = &name##_cuda_ops,
static const struct reduce_ops *const cuda_ops[CODECS_MAX] = {BUILT_IN_CODECS(CUDA_OPS)};
#endif

#define ENCODER(constant, name, ...) [constant] = &name##_encoder,

static const struct encoder *encoder_of(enum codec codec)
{
    static const struct encoder *const built_in[] = {BUILT_IN_CODECS(ENCODER)};
    return codec < FIRST_PLUG_IN_CODEC ? built_in[codec] : &plug_in_encoder;
}

static uint64_t cpu_scratch_bytes(const struct reduce_job *job)
{
    const struct encoder *encoder = encoder_of(job->codec);
    return encoder->cpu_scratch_bytes ? encoder->cpu_scratch_bytes(job) : 0;
}

static void cpu_encode_stream(void *context, size_t item, unsigned worker)
{
    /* Panel by panel, so that a panel's constants are read from memory once for the batch. */
    const struct reduce_job *job = context;
    uint32_t panel = (uint32_t)(item / job->frames.events), event = (uint32_t)(item % job->frames.events);
    size_t number = (size_t)event * job->frames.panels + panel, offset = number * job->output_stride;
    struct frame frame = {job, event, panel,
                          job->scratch ? job->scratch + worker * job->scratch_stride : NULL};
    size_t bytes = encoder_of(job->codec)->cpu_encode(&frame, job->output + offset);
    job->results[number] = (struct stream_result){offset, checksum_stream(job->output + offset, bytes)};
}

static enum status cpu_encode(struct device *device, struct device_queue *queue, const struct reduce_job *job,
                              struct error *error)
{
    (void)queue, (void)error;
    workers_run(device->workers, (size_t)job->frames.events * job->frames.panels, cpu_encode_stream,
                (void *)job);
    return STATUS_OK;
}

static const struct reduce_ops cpu_ops = {.scratch_bytes = cpu_scratch_bytes, .encode = cpu_encode};

enum status reducer_prepare(struct reduce_job *job, enum codec codec, const struct reduce_setup *setup,
                            struct error *error)
{
    *job = (struct reduce_job){.frames = *setup->frames,
                               .codec = codec,
                               .first_panel = setup->first_panel,
                               .ops = DEVICE_CHOOSE(setup->device, &cpu_ops, cuda_ops[codec])};
    return encoder_of(codec)->prepare(job, setup, error);
}

enum status reducer_allocate(struct reduce_job *job, struct device *device, uint32_t events,
                             struct error *error)
{
    const uint64_t streams = (uint64_t)events * job->frames.panels;
    const uint64_t scratches = device->kind == BACKEND_CPU ? workers_count(device->workers) : streams;
    job->scratch_stride = job->ops->scratch_bytes ? job->ops->scratch_bytes(job) : 0;
    if (job->scratch_stride)
        TRY(device_acquire(device, RESOURCE_MEMORY, scratches * job->scratch_stride, &job->scratch, error));
    TRY(device_acquire(device, RESOURCE_MEMORY, streams * job->output_stride, &job->output, error));
    TRY(device_acquire(device, RESOURCE_MEMORY, sizeof *job->output_used, &job->output_used, error));
    return device_acquire(device, RESOURCE_HOST_MEMORY, streams * sizeof *job->results, &job->results, error);
}

void reducer_spoil_streams(const struct reduce_job *job, uint8_t *output)
{
    const struct stream_result *end = job->results + (size_t)job->frames.events * job->frames.panels;
    for (const struct stream_result *stream = job->results; stream < end; stream++)
        for (uint64_t i = 0; stream->digest.bytes >= sizeof(uint64_t) && i < SPOILED_PLACES; i++)
            store_u64(output + stream->offset +
                          (stream->digest.bytes - sizeof(uint64_t)) * i / (SPOILED_PLACES - 1),
                      UINT64_MAX);
}

static enum status cpu_erase(struct device_queue *queue, const struct reduce_job *job, struct error *error)
{
    (void)queue, (void)error;
    reducer_spoil_streams(job, job->output);
    return STATUS_OK;
}

enum status reducer_erase(const struct device *device, struct device_queue *queue,
                          const struct reduce_job *job, struct error *error)
{
    TRY(DEVICE_CHOOSE(device, cpu_erase, cuda_erase)(queue, job, error));
    memset(job->results, 0, sizeof *job->results * job->frames.events * job->frames.panels);
    return STATUS_OK;
}
