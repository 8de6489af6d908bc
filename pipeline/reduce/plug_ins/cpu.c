/* What comes before and after a plug-in. */
#include "pipeline/reduce/plug_ins/plug_ins.h"

#include "pipeline/calibrate/cpu.h"

struct calibrating {
    const struct frames *frames;
    float *values;
};

struct collecting {
    const struct reduce_job *job;
    const struct loose_streams *streams;
};

VECTORISED static void calibrate_frame(void *context, size_t number, unsigned worker)
{
    (void)worker;
    const struct calibrating *work = context;
    const struct frames *frames = work->frames;
    for (uint32_t chunk = 0; chunk < frames->chunks; chunk++)
        frames_load_chunk(frames, (uint32_t)(number / frames->panels), (uint32_t)(number % frames->panels),
                          chunk, work->values + (number * frames->chunks + chunk) * CHUNK_VALUES);
}

static enum status calibrate(struct device *device, struct device_queue *queue, const struct frames *frames,
                             float *values, struct error *error)
{
    (void)queue, (void)error;
    workers_run(device->workers, (size_t)frames->events * frames->panels, calibrate_frame,
                &(struct calibrating){frames, values});
    return STATUS_OK;
}

/* The stream is in its place in the output already. */
static void collect_stream(void *context, size_t number, unsigned worker)
{
    (void)worker;
    const struct collecting *work = context;
    const size_t offset = number * work->job->output_stride;
    work->job->results[number] = (struct stream_result){
        offset, checksum_stream(work->job->output + offset, loose_stream_size(work->streams, number))};
    work->streams->sizes[number] = 0;
}

static enum status collect(struct device *device, struct device_queue *queue, const struct reduce_job *job,
                           const struct loose_streams *streams, struct error *error)
{
    (void)queue, (void)error;
    workers_run(device->workers, (size_t)job->frames.events * job->frames.panels, collect_stream,
                &(struct collecting){job, streams});
    return STATUS_OK;
}

const struct plug_in_ops cpu_plug_in_ops = {.calibrate = calibrate, .collect = collect};
