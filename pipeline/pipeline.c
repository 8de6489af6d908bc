/* One thread plays the cards and moves batches from stage to stage, without ever waiting for one. */
#include "pipeline/pipeline.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/stop.h"
#include "common/base/util.h"
#include "common/link/datadev.h"
#include "pipeline/monitor/prometheus.h"
#include "pipeline/record/recorder.h"

#define SOURCE_CHECK_NS (20 * NS_PER_MS)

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
    uint64_t quiet_since, taken_at_last_check;
    struct wait_limit standstill; /* of batches under way */
    uint64_t written_at_last_check;
    struct wait_limit silence; /* of the emulator */
    uint64_t last_round, longest_round;
    uint64_t next_source_check, last_status, events_at_last_status;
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

static enum status check_silence(struct pipeline *pipeline, struct error *error)
{
    const struct pipeline_run *run = pipeline->run;
    const struct gate *gate = &pipeline->gate;
    if (gate->unconfigured || gate->ingest.taken != pipeline->taken_at_last_check ||
        gate->ingest.taken < fibre_published(run->fibre))
        pipeline->silence.spent = 0;
    return fibre_keep_waiting(&pipeline->silence,
                              fibre_is_address(run->from) ? "waiting for the emulator's next frame"
                                                          : "waiting for the next frame",
                              error);
}

/* A kernel or a write that never ends leaves this loop running, with nothing to show for it. */
static enum status check_batches(struct pipeline *pipeline, uint64_t now, struct error *error)
{
    if (pipeline->written == pipeline->launched || pipeline->written != pipeline->written_at_last_check)
        pipeline->standstill.spent = 0;
    pipeline->written_at_last_check = pipeline->written;
    if (!wait_limit_is_over(&pipeline->standstill, now))
        return STATUS_OK;
    /* Closing waits for the same batch, so this is said now. */
    log_line("a batch was not %s within --peer-timeout",
             pipeline->written == pipeline->handed_over ? "reduced" : "written");
    return FAIL(error, STATUS_HOST, "gave up waiting for a batch after %g s", pipeline->standstill.seconds);
}

/* Real cards can lose frames without a word, as when a fibre is unplugged. */
static enum status check_delivery(struct pipeline *pipeline, uint64_t now, struct error *error)
{
    const struct card_settings *card = &pipeline->run->link->card;
    const struct ingest *ingest = &pipeline->gate.ingest;
    uint64_t sent = fibre_published(pipeline->run->fibre);
    if (!pipeline->quiet_since || ingest->taken != pipeline->taken_at_last_check || ingest->taken >= sent ||
        ingest->taken > ingest->given_back)
        pipeline->quiet_since = now;
    pipeline->taken_at_last_check = ingest->taken;
    if (!card->paths[0] || seconds_of(now - pipeline->quiet_since) < card->timeout)
        return STATUS_OK;
    return FAIL(error, STATUS_HOST,
                "the emulator has sent %" PRIu64 " frames, but %s has delivered %" PRIu64
                " and no more for %g s; is its fibre connected, and the stream routed to us?",
                sent, card->paths, ingest->taken, card->timeout);
}

static enum status report_and_check(struct pipeline *pipeline, struct error *error)
{
    const struct fibre *fibre = pipeline->run->fibre;
    uint64_t now = clock_now(), events = pipeline->gate.ingest.checker.events;
    pipeline->longest_round = max_u64(pipeline->longest_round, now - pipeline->last_round);
    pipeline->last_round = now;
    if (!pipeline->run->ranks->rank && now >= pipeline->last_status + NS_PER_SECOND) {
        double rate =
            (double)(events - pipeline->events_at_last_status) / seconds_of(now - pipeline->last_status);
        log_line("%" PRIu64 " events, %.0f Hz, %.2f GB/s, %" PRIu64 " withheld", events, rate,
                 rate * fibre->shape->panels *
                     (double)(detector_pixels(pipeline->run->detector) * sizeof(uint16_t)) / 1e9,
                 fibre_withheld(fibre));
        pipeline->last_status = now;
        pipeline->events_at_last_status = events;
    }
    if (now >= pipeline->next_source_check) {
        pipeline->next_source_check = now + SOURCE_CHECK_NS;
        TRY(readout_check(pipeline->gate.ingest.readout, error));
        TRY(check_silence(pipeline, error));
        TRY(check_batches(pipeline, now, error));
        TRY(check_delivery(pipeline, now, error));
    }
    return stop_check(error);
}

static bool is_finished(const struct pipeline *pipeline)
{
    const struct gate *gate = &pipeline->gate;
    return gate->unconfigured && pipeline->position == gate->admitted &&
           pipeline->handed_over == pipeline->launched && readout_is_idle(gate->ingest.readout);
}

static enum status flow(struct pipeline *pipeline, struct error *error)
{
    prctl(PR_SET_TIMERSLACK, TIMER_SLACK_NS);
    readout_start(pipeline->gate.ingest.readout);
    while (!is_finished(pipeline)) {
        pipeline->busy = false;
        TRY(gate_poll(&pipeline->gate, &pipeline->busy, error));
        prometheus_note_ingest(pipeline->run->prometheus, &pipeline->gate.ingest);
        TRY(launch(pipeline, error));
        TRY(advance(pipeline, error));
        TRY(report_and_check(pipeline, error));
        if (!pipeline->busy)
            clock_nap();
    }
    readout_finish(pipeline->gate.ingest.readout);
    return STATUS_OK;
}

static enum status serve(struct pipeline *pipeline, struct pipeline_stats *stats, struct error *error)
{
    const struct ingest *ingest = &pipeline->gate.ingest;
    TRY(open_stages(pipeline, &stats->flow, error));
    pipeline->gate.ingest.checker.incidents = &stats->incidents;
    if (pipeline->run->link->card.paths[0]) {
        snprintf(stats->route, sizeof stats->route, "%s%s", ingest->readout->route,
                 getenv(SERVED_CARDS_VARIABLE) ? "; served by the model under card exec" : "");
        log_line("reading %s: %s", pipeline->run->link->card.paths, stats->route);
    }
    uint64_t start = pipeline->last_status = pipeline->last_round = clock_now(),
             processor_start = clock_process_time();
    TRY(flow(pipeline, error));
    stats->elapsed = clock_now() - start;
    stats->processor_time = clock_process_time() - processor_start;
    stats->longest_round = pipeline->longest_round;
    stats->sizing = pipeline->gate.sizing;
    stats->counters = ingest->checker.counters;
    if (stats->device->kind == BACKEND_CUDA) {
        stats->bytes_to_device = ingest->readout->bytes_moved;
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
    pipeline->silence.seconds = pipeline->standstill.seconds = run->link->peer_timeout;
    enum status status = serve(pipeline, stats, error);
    prometheus_note_ingest(run->prometheus, &pipeline->gate.ingest);
    recorder_close(pipeline->recorder);
    batches_close(pipeline->batches);
    gate_close(&pipeline->gate);
    free(pipeline);
    return status;
}
