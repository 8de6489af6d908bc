#include "pipeline/batch.h"

#include "common/base/util.h"

static enum status open_encoding(struct encoding *encoding, const struct reduce_job *job,
                                 const struct gate *gate, struct error *error)
{
    struct device *device = gate->run->device;
    encoding->job = *job;
    TRY(reducer_allocate(&encoding->job, device, gate->sizing.batch, error));
    if (!gate->sizing.fetches)
        return STATUS_OK;
    return device_acquire(device, RESOURCE_HOST_MEMORY,
                          job->output_stride * job->frames.panels * gate->sizing.batch, &encoding->fetched,
                          error);
}

static enum status open_stages(struct batch *batch, const struct gate *gate, struct error *error)
{
    const struct pipeline_run *run = gate->run;
    struct device *device = run->device;
    if (run->common_mode->passes && (run_lists_peaks(run) || !codec_facts(run->reduce->codec)->holds_words))
        TRY(common_mode_open(device, run->common_mode, run->detector, run->constants, gate->sizing.batch,
                             &batch->common_mode, error));
    if (run_lists_peaks(run))
        TRY(peak_lister_open(device, run->trigger, &gate->frames, gate->sizing.batch,
                             gate->trigger != &trigger_peaks, &batch->peak_lister, error));
    TRY(device_acquire(device, RESOURCE_QUEUE, 0, &batch->queue, error));
    TRY(device_acquire(device, RESOURCE_MARK, 0, &batch->encoded, error));
    TRY(device_acquire(device, RESOURCE_MARK, 0, &batch->read, error));
    TRY(device_acquire(device, RESOURCE_MARK, 0, &batch->assembled, error));
    return device_acquire(device, RESOURCE_MARK, 0, &batch->copied, error);
}

enum status batches_open(struct batch batches[BATCH_SLOTS], const struct gate *gate, struct error *error)
{
    const struct pipeline_run *run = gate->run;
    struct reduce_setup setup = {.device = run->device,
                                 .settings = run->reduce,
                                 .frames = &gate->frames,
                                 .first_panel = run->first_panel,
                                 .most_events = gate->sizing.batch,
                                 .detector = run->detector,
                                 .constants = run->constants};
    struct reduce_job reduced, raw;
    bool adds_raw = run_adds_raw(run);
    enum status status = plug_ins_open(&setup, error);
    batches->plug_ins = setup.plug_ins;
    TRY(status);
    TRY(reducer_prepare(&reduced, setup.settings->codec, &setup, error));
    if (adds_raw)
        TRY(reducer_prepare(&raw, PRESCALE_CODEC, &setup, error));
    TRY(device_acquire(run->device, RESOURCE_URGENT_QUEUE, 0, &batches->last_queue, error));
    for (struct batch *batch = batches; batch < batches + BATCH_SLOTS; batch++) {
        TRY(open_encoding(&batch->reduced, &reduced, gate, error));
        batch->reduced.job.timestamps = batch->timestamps;
        batch->plug_ins = batches->plug_ins;
        batch->last_queue = batches->last_queue;
        if (adds_raw)
            TRY(open_encoding(&batch->raw, &raw, gate, error));
        TRY(open_stages(batch, gate, error));
    }
    return STATUS_OK;
}

void batches_close(struct batch batches[BATCH_SLOTS])
{
    plug_ins_close(batches->plug_ins);
}

static void select_events(struct batch *batch, const struct gate *gate, uint64_t first)
{
    struct frames *written = &batch->reduced.job.frames, *prescaled = &batch->raw.job.frames;
    uint64_t end = min_u64(gate->decided, first + BATCH_MAX_EVENTS);
    *written = *prescaled = gate->frames;
    batch->count = 0;
    for (uint64_t position = first; position < end && written->events < gate->sizing.batch; position++) {
        const struct arrival *arrival = gate_arrival(gate, position);
        batch->arrivals[batch->count++] = *arrival;
        if (!arrival_is_written(arrival))
            continue;
        batch->timestamps[written->events] = arrival->timing.timestamp;
        gate_select(gate, position, written);
        if (arrival_is_prescaled(arrival) && run_adds_raw(gate->run))
            gate_select(gate, position, prescaled);
    }
}

/* Correcting the common mode of the few kept events again costs less than storing floats for all that wait.
 */
static enum status encode(struct batch *batch, const struct gate *gate, struct error *error)
{
    struct device *device = gate->run->device;
    struct reduce_job *job = &batch->reduced.job;
    struct frames values = job->frames;
    if (batch->common_mode)
        TRY(common_mode_apply(batch->common_mode, batch->queue, &job->frames, &values, error));
    const struct peak_places places = gate_peak_places(gate, &job->frames);
    if (batch->peak_lister)
        TRY(peaks_list(batch->peak_lister, batch->queue, &values, &places, &job->peaks, error));
    if (!codec_facts(job->codec)->holds_words)
        job->frames = values;
    TRY(batch->plug_ins ? plug_ins_encode(batch->plug_ins, batch->queue, job, error)
                        : job->ops->encode(device, batch->queue, job, error));
    const struct reduce_job *raw = &batch->raw.job;
    return raw->frames.events ? raw->ops->encode(device, batch->queue, raw, error) : STATUS_OK;
}

enum status batch_launch(struct batch *batch, struct gate *gate, uint64_t first, struct error *error)
{
    struct device *device = gate->run->device;
    const struct reduce_job *jobs[] = {&batch->reduced.job, &batch->raw.job};
    select_events(batch, gate, first);
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        if (jobs[i]->frames.events)
            TRY(reducer_erase(device, batch->queue, jobs[i], error));
    if (batch->reduced.job.frames.events)
        TRY(encode(batch, gate, error));
    TRY(device->ops->set_mark(batch->queue, batch->encoded, error));

    TRY(device->ops->await_mark(batch->last_queue, batch->encoded, error));
    TRY(gate_end_reading(gate, batch->last_queue, first, batch->count, error));
    TRY(device->ops->set_mark(batch->last_queue, batch->read, error));
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        if (jobs[i]->frames.events)
            TRY(reducer_assemble(batch->last_queue, jobs[i], error));
    return device->ops->set_mark(batch->last_queue, batch->assembled, error);
}

static enum status fetch(struct batch *batch, const struct encoding *encoding, const struct device *device,
                         uint64_t *total, struct error *error)
{
    const struct reduce_job *job = &encoding->job;
    uint64_t streams = (uint64_t)job->frames.events * job->frames.panels, bytes = 0;
    for (uint64_t i = 0; encoding->fetched && i < streams; i++)
        bytes = max_u64(bytes, job->results[i].offset + job->results[i].digest.bytes);
    *total += bytes + streams * sizeof *job->results;
    if (!bytes)
        return STATUS_OK;
    reducer_spoil_streams(job, encoding->fetched);
    return device_copy(device, batch->queue, encoding->fetched, job->output, bytes, error);
}

enum status batch_fetch(struct batch *batch, const struct device *device, uint64_t *bytes,
                        struct error *error)
{
    TRY(plug_ins_check_streams(batch->plug_ins, &batch->reduced.job, error));
    TRY(fetch(batch, &batch->reduced, device, bytes, error));
    TRY(fetch(batch, &batch->raw, device, bytes, error));
    return device->ops->set_mark(batch->queue, batch->copied, error);
}
