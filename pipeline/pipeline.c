/* One thread plays the cards and moves batches from stage to stage, without ever waiting for one. */
#include "pipeline/pipeline.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/stop.h"
#include "common/util.h"
#include "pipeline/record/recorder.h"
#include "pipeline/reduce/reducer.h"
#include "pipeline/sizing.h"

#define LINK_CHECK_NS (20 * NS_PER_MS)

enum {
    TIMER_SLACK_NS = 10000 /* the default of 50 us would make up most of each nap */
};

struct pipeline {
    struct pipeline_setup setup;
    struct pipeline_stats *stats;
    struct ingest ingest;
    struct recorder *recorder;
    struct batch batches[BATCH_SLOTS];

    /* How many batches have got this far. */
    uint64_t launched, given_back, assembled, handed_over, written;
    bool unconfigured;
    bool busy; /* something moved on in this round */

    uint64_t events, bytes_fetched;
    uint64_t next_link_check, last_status, events_at_last_status;
};

static struct batch *slot(struct pipeline *pipeline, uint64_t number)
{
    return &pipeline->batches[number % BATCH_SLOTS];
}

static enum status open_batch(struct batch *batch, struct device *device, const struct sizing *sizing,
                              struct error *error)
{
    TRY(reducer_allocate(&batch->job, device, sizing->batch, error));
    if (sizing->fetches)
        TRY(device_acquire(device, RESOURCE_HOST_MEMORY,
                           batch->job.output_stride * batch->job.frames.panels * sizing->batch,
                           &batch->fetched, error));
    TRY(device_acquire(device, RESOURCE_QUEUE, 0, &batch->queue, error));
    TRY(device_acquire(device, RESOURCE_MARK, 0, &batch->read, error));
    TRY(device_acquire(device, RESOURCE_MARK, 0, &batch->assembled, error));
    return device_acquire(device, RESOURCE_MARK, 0, &batch->copied, error);
}

static enum status open_stages(struct pipeline *pipeline, struct error *error)
{
    const struct pipeline_setup *setup = &pipeline->setup;
    const struct fibre_shape *shape = &setup->fibre->shared->shape;
    const struct detector *detector = setup->detector;
    if (shape->panels != setup->constants->panels || shape->rows != detector->rows ||
        shape->cols != detector->cols)
        return FAIL(error, STATUS_BAD_INPUT,
                    "the emulator sends %u panels of %u x %u, not %u of %u x %u (%s)", shape->panels,
                    shape->rows, shape->cols, setup->constants->panels, detector->rows, detector->cols,
                    detector->name);

    struct sizing sizing;
    TRY(sizing_choose(setup->options, setup->device, shape, &sizing, error));
    pipeline->stats->buffers = sizing.buffers;
    pipeline->stats->batch = sizing.batch;
    TRY(ingest_open(&pipeline->ingest, setup->device, setup->fibre, setup->options, sizing.buffers,
                    sizing.batch, error));

    struct reduce_job job;
    struct frames frames = frames_of_shape(shape->panels, shape->rows, shape->cols);
    TRY(calibration_upload(&frames.calibration, setup->device, detector, setup->constants, error));
    reducer_describe(&job, setup->options->codec, setup->options, &frames);
    TRY(reducer_upload_tables(&job, setup->device, detector, setup->constants, error));
    job.frames.input = ingest_pixels(&pipeline->ingest);
    job.frames.input_stride = pipeline->ingest.ring.stride;
    for (size_t i = 0; i < BATCH_SLOTS; i++) {
        pipeline->batches[i].job = job;
        TRY(open_batch(&pipeline->batches[i], setup->device, &sizing, error));
    }

    struct recorder_setup recorder = {
        setup->folder,     {setup->options, detector, setup->constants}, setup->device,
        pipeline->batches, shape->fixed_pool ? shape->slots : 0,         &pipeline->stats->flow};
    return recorder_open(&recorder, &pipeline->recorder, error);
}

static enum status launch(struct pipeline *pipeline, struct error *error)
{
    struct device *device = pipeline->setup.device;
    struct batch *batch = slot(pipeline, pipeline->launched);
    struct reduce_job *job = &batch->job;
    if (pipeline->unconfigured || pipeline->launched - pipeline->written == BATCH_SLOTS)
        return STATUS_OK;
    TRY(ingest_take(&pipeline->ingest, batch->arrivals, &batch->span, error));
    if (!batch->span.count)
        return STATUS_OK;

    batch->taken_at = clock_now();
    job->frames.events = 0;
    for (uint32_t i = 0; i < batch->span.count; i++) {
        if (batch->arrivals[i].has_pixels)
            job->frames.buffer_of_event[job->frames.events++] =
                (uint16_t)((batch->span.first + i) % pipeline->ingest.ring.buffers);
        pipeline->unconfigured |= timing_service(&batch->arrivals[i].timing) == TRANSITION_UNCONFIGURE;
    }
    pipeline->events += job->frames.events;
    pipeline->launched++;
    pipeline->busy = true;

    if (job->frames.events)
        TRY(reducer_ops(device)->encode(device, batch->queue, job, error));
    TRY(ingest_clear_doorbells(&pipeline->ingest, batch->queue, batch->span, error));
    TRY(device->ops->set_mark(batch->queue, batch->read, error));
    if (job->frames.events)
        TRY(reducer_ops(device)->assemble(batch->queue, job, error));
    return device->ops->set_mark(batch->queue, batch->assembled, error);
}

/* Whether batch `*count`, which must be below `limit`, has reached `mark`; if so, counts it. */
static enum status passes(struct pipeline *pipeline, uint64_t *count, uint64_t limit,
                          struct device_mark *mark, bool *passed, struct error *error)
{
    *passed = false;
    if (*count < limit)
        TRY(pipeline->setup.device->ops->test_mark(mark, passed, error));
    *count += *passed;
    pipeline->busy |= *passed;
    return STATUS_OK;
}

static enum status fetch(struct pipeline *pipeline, struct batch *batch, struct error *error)
{
    const struct reduce_job *job = &batch->job;
    uint64_t streams = (uint64_t)job->frames.events * job->frames.panels, bytes = 0;
    for (uint64_t i = 0; batch->fetched && i < streams; i++)
        bytes = max_u64(bytes, job->results[i].offset + job->results[i].digest.bytes);
    pipeline->bytes_fetched += bytes + streams * sizeof *job->results;
    if (bytes)
        TRY(device_copy(pipeline->setup.device, batch->queue, batch->fetched, job->output, bytes, error));
    return pipeline->setup.device->ops->set_mark(batch->queue, batch->copied, error);
}

static enum status advance(struct pipeline *pipeline, struct error *error)
{
    bool passed;
    struct batch *batch = slot(pipeline, pipeline->given_back);
    TRY(passes(pipeline, &pipeline->given_back, pipeline->launched, batch->read, &passed, error));
    if (passed)
        TRY(ingest_give_back(&pipeline->ingest, batch->span, error));

    batch = slot(pipeline, pipeline->assembled);
    TRY(passes(pipeline, &pipeline->assembled, pipeline->given_back, batch->assembled, &passed, error));
    if (passed)
        TRY(fetch(pipeline, batch, error));

    batch = slot(pipeline, pipeline->handed_over);
    TRY(passes(pipeline, &pipeline->handed_over, pipeline->assembled, batch->copied, &passed, error));
    if (passed)
        recorder_submit(pipeline->recorder);
    return recorder_progress(pipeline->recorder, &pipeline->written, error);
}

static enum status look_around(struct pipeline *pipeline, struct error *error)
{
    const struct fibre_shared *fibre = pipeline->setup.fibre->shared;
    uint64_t now = clock_now();
    if (pipeline->setup.shows_status && now >= pipeline->last_status + NS_PER_SECOND) {
        double rate = (double)(pipeline->events - pipeline->events_at_last_status) /
                      seconds_of(now - pipeline->last_status);
        log_line("%" PRIu64 " events, %.0f Hz, %.2f GB/s, %" PRIu64 " withheld", pipeline->events, rate,
                 rate * fibre->shape.panels * (double)fibre_panel_bytes(&fibre->shape) / 1e9,
                 atomic_load(&fibre->withheld));
        pipeline->last_status = now;
        pipeline->events_at_last_status = pipeline->events;
    }
    if (now >= pipeline->next_link_check) {
        pipeline->next_link_check = now + LINK_CHECK_NS;
        TRY(card_bank_check_link(pipeline->ingest.bank, error));
    }
    return stop_check(error);
}

static enum status flow(struct pipeline *pipeline, struct error *error)
{
    struct dma_engine *engine = &pipeline->ingest.engine;
    prctl(PR_SET_TIMERSLACK, TIMER_SLACK_NS);
    card_bank_start(pipeline->ingest.bank);
    while (!pipeline->unconfigured || pipeline->handed_over < pipeline->launched ||
           !dma_engine_idle(engine)) {
        pipeline->busy = false;
        TRY(dma_engine_poll(engine, &pipeline->busy, error));
        TRY(advance(pipeline, error));
        TRY(launch(pipeline, error));
        TRY(look_around(pipeline, error));
        if (!pipeline->busy)
            clock_nap();
    }
    return STATUS_OK;
}

enum status pipeline_run(const struct pipeline_setup *setup, struct pipeline_stats *stats,
                         struct error *error)
{
    *stats = (struct pipeline_stats){.backend = setup->device->kind};
    memcpy(stats->device, setup->device->name, sizeof stats->device);
    struct pipeline *pipeline = calloc(1, sizeof *pipeline);
    if (!pipeline)
        return FAIL_NO_MEMORY(error);
    pipeline->setup = *setup;
    pipeline->stats = stats;

    enum status status = open_stages(pipeline, error);
    if (!status) {
        uint64_t start = pipeline->last_status = clock_now(), processor_start = clock_process_time();
        status = flow(pipeline, error);
        stats->elapsed = clock_now() - start;
        stats->processor_time = clock_process_time() - processor_start;
    }
    if (!status)
        status = recorder_finish(pipeline->recorder, error);
    recorder_close(pipeline->recorder);
    stats->counters = pipeline->ingest.checker.counters;
    if (stats->backend == BACKEND_CUDA) {
        stats->bytes_to_device = pipeline->ingest.engine.bytes_moved;
        stats->bytes_from_device = pipeline->bytes_fetched + pipeline->ingest.bytes_fetched;
    }
    ingest_close(&pipeline->ingest);
    free(pipeline);
    return status;
}
