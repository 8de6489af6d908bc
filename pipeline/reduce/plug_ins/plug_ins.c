#include "pipeline/reduce/plug_ins/plug_ins.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "common/base/log.h"
#include "common/base/util.h"
#include "pipeline/reduce/encoder.h"

struct plug_ins {
    struct device *device;
    const struct plug_in_ops *ops;
    const struct beamrig_stage *stage_table;
    const struct beamrig_codec *codec_table;
    struct plug_in stage, codec;
    bool stage_on_gpu, codec_on_gpu;

    struct beamrig_batch batch;
    struct loose_streams streams;
    uint64_t stream_stride;
    struct device_mark *done;        /* with the buffers */
    _Atomic(const char *) complaint; /* of a worker's encode() */
};

static enum status choose_place(const struct device *device, const char *kind, const char *name,
                                bool has_host, bool has_gpu, bool *on_gpu, struct error *error)
{
    bool gpu = device->kind == BACKEND_CUDA;
    if (!gpu && !has_host)
        return FAIL(error, STATUS_BAD_INPUT, "%s %s runs only on a GPU, and this is the cpu back end", kind,
                    name);
    if (gpu && !has_gpu)
        log_line("%s %s has no function for the GPU, so it runs on the host and its frames cross PCIe", kind,
                 name);
    *on_gpu = gpu && has_gpu;
    return STATUS_OK;
}

static struct beamrig_setup setup_of(const struct reduce_setup *setup, bool on_gpu, const char *text)
{
    const struct reduce_settings *settings = setup->settings;
    return (struct beamrig_setup){
        .size = sizeof(struct beamrig_setup),
        .use = on_gpu ? BEAMRIG_USE_ON_GPU : BEAMRIG_USE_ON_HOST,
        .rows = setup->frames->rows,
        .cols = setup->frames->cols,
        .first_panel = setup->first_panel,
        .panels = setup->frames->panels,
        .most_events = setup->most_events,
        .error_bound = codec_facts(settings->codec)->bounded ? (float)settings->error_bound : 0,
        .settings = text};
}

static enum resource memory_for(bool on_gpu)
{
    return on_gpu ? RESOURCE_MEMORY : RESOURCE_HOST_MEMORY;
}

enum status plug_ins_open(struct reduce_setup *setup, struct error *error)
{
    const struct reduce_settings *settings = setup->settings;
    const struct beamrig_stage *stage = stage_plug_ins[settings->stage];
    const struct beamrig_codec *codec = codec_facts(settings->codec)->plug_in;
    const struct frames *frames = setup->frames;
    struct device *device = setup->device;
    if (!stage && !codec)
        return STATUS_OK;
    struct plug_ins *plug_ins = setup->plug_ins = malloc(sizeof *plug_ins);
    if (!plug_ins)
        return FAIL_NO_MEMORY(error);
    *plug_ins = (struct plug_ins){.device = device,
                                  .ops = DEVICE_CHOOSE(device, &cpu_plug_in_ops, &cuda_plug_in_ops),
                                  .stage_table = stage,
                                  .codec_table = codec,
                                  .batch = {.size = sizeof plug_ins->batch,
                                            .first_panel = setup->first_panel,
                                            .panels = frames->panels,
                                            .stride = (size_t)frames->chunks * CHUNK_VALUES}};
    if (stage) {
        TRY(choose_place(device, "stage", stage->plug_in.name, stage->process, stage->process_gpu,
                         &plug_ins->stage_on_gpu, error));
        const struct beamrig_setup its = setup_of(setup, plug_ins->stage_on_gpu, settings->stage_settings);
        TRY(plug_in_open_stage(&plug_ins->stage, settings->stage, &its, error));
    }
    if (codec)
        TRY(choose_place(device, "codec", codec->plug_in.name, codec->encode, codec->encode_gpu,
                         &plug_ins->codec_on_gpu, error));
    const bool on_gpu = (!stage || plug_ins->stage_on_gpu) && (!codec || plug_ins->codec_on_gpu);
    TRY(device_acquire(device, memory_for(on_gpu),
                       sizeof(float) * plug_ins->batch.stride * frames->panels * setup->most_events,
                       &plug_ins->batch.values, error));
    return device_acquire(device, RESOURCE_MARK, 0, &plug_ins->done, error);
}

void plug_ins_close(struct plug_ins *plug_ins)
{
    struct error unused;
    if (!plug_ins)
        return;
    plug_ins->device->ops->finish(NULL, &unused);
    plug_in_close(&plug_ins->stage);
    plug_in_close(&plug_ins->codec);
    free(plug_ins);
}

static enum status judge_call(const struct plug_ins *plug_ins, const char *kind,
                              const struct beamrig_plug_in *head, const char *complaint, struct error *error)
{
    if (!complaint)
        return STATUS_OK;
    return FAIL(error, STATUS_WRONG_DATA, "%s %s failed in the batch from written event %" PRIu64 " on: %s",
                kind, head->name, plug_ins->batch.first_number, complaint);
}

static enum status run_stage(struct plug_ins *plug_ins, struct device_queue *queue, struct error *error)
{
    const struct beamrig_stage *table = plug_ins->stage_table;
    if (!plug_ins->stage_on_gpu)
        TRY(plug_ins->device->ops->finish(queue, error));
    plug_in_enter(CALL_PROCESS, plug_ins->stage.name);
    const char *complaint = (plug_ins->stage_on_gpu ? table->process_gpu : table->process)(
        plug_ins->stage.state, &plug_ins->batch);
    plug_in_leave(CALL_PROCESS);
    return judge_call(plug_ins, "stage", &table->plug_in, complaint, error);
}

static void encode_on_host(void *context, size_t number, unsigned worker)
{
    (void)worker;
    struct plug_ins *plug_ins = context;
    struct beamrig_batch frame = plug_ins->batch;
    const size_t event = number / frame.panels;
    frame.values += number * frame.stride;
    frame.first_panel += (uint32_t)(number % frame.panels);
    frame.first_number += event;
    frame.timestamps += event;
    frame.events = frame.panels = 1;
    size_t bytes = 0;
    uint8_t *stream = plug_ins->streams.bytes + number * plug_ins->stream_stride;
    memset(stream, 0xFF, plug_ins->streams.most_bytes);
    plug_in_enter(CALL_ENCODE, plug_ins->codec.name);
    const char *complaint = plug_ins->codec_table->encode(plug_ins->codec.state, &frame, stream, &bytes);
    plug_in_leave(CALL_ENCODE);
    plug_ins->streams.sizes[number] = bytes;
    if (complaint)
        atomic_store(&plug_ins->complaint, complaint);
}

/* A plug-in's job holds this as its own. */
struct owner {
    struct plug_ins *plug_ins;
};

static enum status run_codec(struct device *device, struct device_queue *queue, const struct reduce_job *job,
                             struct error *error)
{
    struct plug_ins *plug_ins = JOB_OWN(job, struct owner)->plug_ins;
    const struct beamrig_codec *table = plug_ins->codec_table;
    struct loose_streams *streams = &plug_ins->streams;
    if (device->kind == BACKEND_CPU)
        streams->bytes = job->output;
    if (plug_ins->codec_on_gpu) {
        plug_in_enter(CALL_ENCODE, plug_ins->codec.name);
        plug_ins->complaint = table->encode_gpu(plug_ins->codec.state, &plug_ins->batch, streams->bytes,
                                                plug_ins->stream_stride, streams->sizes);
        plug_in_leave(CALL_ENCODE);
    } else {
        TRY(device->ops->finish(queue, error));
        workers_run(device->workers, (size_t)job->frames.events * job->frames.panels, encode_on_host,
                    plug_ins);
    }
    TRY(judge_call(plug_ins, "codec", &table->plug_in, plug_ins->complaint, error));
    return plug_ins->ops->collect(device, queue, job, streams, error);
}

/* A plug-in takes whole batches on either back end, so its jobs get ops of their own. */
static enum status prepare(struct reduce_job *job, const struct reduce_setup *setup, struct error *error)
{
    static const struct reduce_ops ops = {.encode = run_codec};
    struct plug_ins *plug_ins = setup->plug_ins;
    struct loose_streams *streams = &plug_ins->streams;
    const struct beamrig_setup its = setup_of(setup, plug_ins->codec_on_gpu, setup->settings->codec_settings);
    TRY(plug_in_open_codec(&plug_ins->codec, job->codec, &its, error));
    job->ops = &ops;
    JOB_SET_OWN(job, (struct owner){plug_ins});
    streams->most_bytes = plug_ins->codec.most_bytes;
    job_reserve_output(job, 0, streams->most_bytes);
    plug_ins->stream_stride = job->output_stride;

    const uint64_t count = (uint64_t)its.most_events * its.panels;
    const enum resource memory = memory_for(plug_ins->codec_on_gpu);
    TRY(device_acquire(plug_ins->device, memory, count * sizeof *streams->sizes, &streams->sizes, error));
    if (plug_ins->device->kind == BACKEND_CPU)
        return STATUS_OK; /* they go straight into each job's output */
    TRY(device_acquire(plug_ins->device, memory, count * job->output_stride, &streams->bytes, error));
    return plug_ins->codec_on_gpu
               ? plug_ins->ops->fill_with_ones(streams->bytes, count * job->output_stride, error)
               : STATUS_OK;
}

const struct encoder plug_in_encoder = {.prepare = prepare};

enum status plug_ins_encode(struct plug_ins *plug_ins, struct device_queue *queue,
                            const struct reduce_job *job, struct error *error)
{
    struct device *device = plug_ins->device;
    struct beamrig_batch *batch = &plug_ins->batch;
    batch->first_number += batch->events;
    batch->events = job->frames.events;
    batch->timestamps = job->timestamps;
    batch->cuda_stream = queue;
    TRY(device->ops->await_mark(queue, plug_ins->done, error));
    TRY(plug_ins->ops->calibrate(device, queue, &job->frames, batch->values, error));
    if (plug_ins->stage_table)
        TRY(run_stage(plug_ins, queue, error));
    struct reduce_job calibrated = *job;
    calibrated.frames.input = (const uint8_t *)batch->values;
    calibrated.frames.input_stride = batch->stride * sizeof(float);
    calibrated.frames.input_is_float = true;
    frames_number_in_order(&calibrated.frames);
    TRY(job->ops->encode(device, queue, &calibrated, error));
    return device->ops->set_mark(queue, plug_ins->done, error);
}

enum status plug_ins_check_streams(const struct plug_ins *plug_ins, const struct reduce_job *job,
                                   struct error *error)
{
    if (!plug_ins || !plug_ins->codec_table)
        return STATUS_OK;
    for (uint32_t i = 0; i < job->frames.events * job->frames.panels; i++)
        if (!job->results[i].digest.bytes)
            return FAIL(error, STATUS_WRONG_DATA,
                        "codec %s gave panel %u a stream whose size is not 1 to its most_bytes, %zu",
                        codec_names[job->codec], job->first_panel + i % job->frames.panels,
                        plug_ins->codec.most_bytes);
    return STATUS_OK;
}
