/* One thread plays the cards and moves batches from stage to stage, without ever waiting for one. */
#include "pipeline/pipeline.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/stop.h"
#include "pipeline/record/recorder.h"

#define LINK_CHECK_NS (20 * NS_PER_MS)

enum {
    TIMER_SLACK_NS = 10000 /* the default of 50 us would make up most of each nap */
};

struct pipeline {
    const struct pipeline_run *run;
    struct gate gate;
    struct batch batches[BATCH_SLOTS];
    struct recorder *recorder;

    uint64_t position; /* the next to go into a batch */
    /* How many batches have got this far. */
    uint64_t launched, read, assembled, handed_over, written;
    bool busy; /* something moved on in this round */

    uint64_t bytes_fetched;
    uint64_t next_link_check, last_status, events_at_last_status;
};

static struct batch *slot(struct pipeline *pipeline, uint64_t number)
{
    return &pipeline->batches[number % BATCH_SLOTS];
}

static enum status open_stages(struct pipeline *pipeline, struct flow_stats *flow, struct error *error)
{
    struct sizing sizing;
    TRY(sizing_choose(pipeline->run, &sizing, error));
    TRY(gate_open(&pipeline->gate, pipeline->run, &sizing, error));
    TRY(batches_open(pipeline->batches, &pipeline->gate, error));
    return recorder_open(pipeline->run, pipeline->batches, flow, &pipeline->recorder, error);
}

static enum status launch(struct pipeline *pipeline, struct error *error)
{
    if (pipeline->position == pipeline->gate.decided || pipeline->launched - pipeline->written == BATCH_SLOTS)
        return STATUS_OK;
    struct batch *batch = slot(pipeline, pipeline->launched++);
    TRY(batch_launch(batch, &pipeline->gate, pipeline->position, error));
    pipeline->position += batch->count;
    pipeline->busy = true;
    return STATUS_OK;
}

static enum status advance(struct pipeline *pipeline, struct error *error)
{
    const struct device *device = pipeline->run->device;
    bool read, assembled, copied;
    struct batch *batch = slot(pipeline, pipeline->read);
    TRY(device_advance(device, &pipeline->read, pipeline->launched, batch->read, &read, error));
    if (read)
        TRY(gate_release(&pipeline->gate, batch->count, error));

    batch = slot(pipeline, pipeline->assembled);
    TRY(device_advance(device, &pipeline->assembled, pipeline->read, batch->assembled, &assembled, error));
    if (assembled)
        TRY(batch_fetch(batch, device, &pipeline->bytes_fetched, error));

    batch = slot(pipeline, pipeline->handed_over);
    TRY(device_advance(device, &pipeline->handed_over, pipeline->assembled, batch->copied, &copied, error));
    if (copied)
        recorder_submit(pipeline->recorder);
    pipeline->busy |= read || assembled || copied;
    return recorder_progress(pipeline->recorder, &pipeline->written, error);
}

static enum status look_around(struct pipeline *pipeline, struct error *error)
{
    const struct fibre_shared *fibre = pipeline->run->fibre->shared;
    uint64_t now = clock_now(), events = pipeline->gate.ingest.checker.events;
    if (!pipeline->run->ranks->rank && now >= pipeline->last_status + NS_PER_SECOND) {
        double rate =
            (double)(events - pipeline->events_at_last_status) / seconds_of(now - pipeline->last_status);
        log_line("%" PRIu64 " events, %.0f Hz, %.2f GB/s, %" PRIu64 " withheld", events, rate,
                 rate * fibre->shape.panels *
                     (double)(detector_pixels(pipeline->run->detector) * sizeof(uint16_t)) / 1e9,
                 atomic_load(&fibre->withheld));
        pipeline->last_status = now;
        pipeline->events_at_last_status = events;
    }
    if (now >= pipeline->next_link_check) {
        pipeline->next_link_check = now + LINK_CHECK_NS;
        TRY(card_bank_check_link(pipeline->gate.ingest.bank, error));
    }
    return stop_check(error);
}

static bool is_finished(const struct pipeline *pipeline)
{
    const struct gate *gate = &pipeline->gate;
    return gate->unconfigured && pipeline->position == gate->admitted &&
           pipeline->handed_over == pipeline->launched && dma_engine_idle(&gate->ingest.engine);
}

static enum status flow(struct pipeline *pipeline, struct error *error)
{
    prctl(PR_SET_TIMERSLACK, TIMER_SLACK_NS);
    card_bank_start(pipeline->gate.ingest.bank);
    while (!is_finished(pipeline)) {
        pipeline->busy = false;
        TRY(gate_poll(&pipeline->gate, &pipeline->busy, error));
        TRY(launch(pipeline, error));
        TRY(advance(pipeline, error));
        TRY(look_around(pipeline, error));
        if (!pipeline->busy)
            clock_nap();
    }
    card_bank_finish(pipeline->gate.ingest.bank);
    return STATUS_OK;
}

static enum status serve(struct pipeline *pipeline, struct pipeline_stats *stats, struct error *error)
{
    const struct ingest *ingest = &pipeline->gate.ingest;
    TRY(open_stages(pipeline, &stats->flow, error));
    uint64_t start = pipeline->last_status = clock_now(), processor_start = clock_process_time();
    TRY(flow(pipeline, error));
    stats->elapsed = clock_now() - start;
    stats->processor_time = clock_process_time() - processor_start;
    stats->sizing = pipeline->gate.sizing;
    stats->counters = ingest->checker.counters;
    if (stats->device->kind == BACKEND_CUDA) {
        stats->bytes_to_device = ingest->engine.bytes_moved;
        stats->bytes_from_device = pipeline->bytes_fetched + ingest->bytes_fetched;
    }
    return recorder_finish(pipeline->recorder, error);
}

enum status pipeline_serve(const struct pipeline_run *run, struct pipeline_stats *stats, struct error *error)
{
    *stats = (struct pipeline_stats){.device = run->device};
    struct pipeline *pipeline = calloc(1, sizeof *pipeline);
    if (!pipeline)
        return FAIL_NO_MEMORY(error);
    pipeline->run = run;
    enum status status = serve(pipeline, stats, error);
    recorder_close(pipeline->recorder);
    gate_close(&pipeline->gate);
    free(pipeline);
    return status;
}
