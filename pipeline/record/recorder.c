#include "pipeline/record/recorder.h"

#include <inttypes.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/util.h"
#include "pipeline/monitor/prometheus.h"

struct recorder {
    const struct pipeline_run *run;
    const struct batch *batches;
    struct flow_stats *flow;
    const struct sink *sink;
    void *sink_state;
    struct run_writer writer;
    struct xtc2_builder head;
    uint32_t *peak_columns;
    uint64_t event_bytes; /* of all so far */
    bool has_configured;  /* the sink */
    uint64_t run_events, run_whole_events;

    pthread_t thread;
    bool running;
    sem_t news; /* posted for each batch, and once more at the end */
    _Atomic uint64_t submitted, written;
    _Atomic enum status status; /* releases `error` */
    struct error error;
};

const struct sink *sink_of(enum sink_kind kind)
{
    static const struct sink *const sinks[] = {
        [SINK_FILE] = &sink_file, [SINK_HASH] = &sink_hash, [SINK_CUFILE] = &sink_cufile};
    return sinks[kind];
}

static struct stream_set next_streams(const struct encoding *encoding, size_t *event)
{
    const struct reduce_job *job = &encoding->job;
    return (struct stream_set){job->results + (*event)++ * job->frames.panels,
                               encoding->fetched ? encoding->fetched : job->output};
}

/* Returns the size of their data. */
static size_t add_peaks(struct recorder *recorder, const struct reduce_job *job, size_t event)
{
    const uint32_t panels = job->frames.panels, *counts = job->peaks.counts + event * panels;
    size_t count = 0;
    for (uint32_t panel = 0; panel < panels; panel++)
        count += counts[panel];
    uint32_t *row = recorder->peak_columns;
    for (uint32_t panel = 0; panel < panels; panel++) {
        const struct peak *peak = job->peaks.peaks + (event * panels + panel) * PEAKS_MAX;
        for (const struct peak *end = peak + counts[panel]; peak < end; peak++, row++) {
            const uint32_t fields[PEAK_FIELDS] = {recorder->run->first_panel + panel, peak->row, peak->col,
                                                  bits_of_float(peak->intensity), bits_of_float(peak->snr)};
            for (size_t field = 0; field < PEAK_FIELDS; field++)
                row[field * count] = fields[field];
        }
    }
    datagram_add_peaks(&recorder->head, recorder->peak_columns, (uint32_t)count);
    return count * PEAK_FIELDS * sizeof(uint32_t);
}

/* Notes why the program must not end well, and goes on, since later runs may be whole. */
static void note_loss(struct recorder *recorder, const struct error *loss)
{
    if (recorder->flow->loss.message[0])
        return;
    recorder->flow->loss = *loss;
    log_line("%s", loss->message);
}

static void judge_run(struct recorder *recorder, uint32_t number)
{
    struct error loss;
    error_format(&loss, "all %" PRIu64 " events of run %u are damaged; is --detector right?",
                 recorder->run_events, number);
    if (recorder->run_events && !recorder->run_whole_events)
        note_loss(recorder, &loss);
    recorder->run_events = recorder->run_whole_events = 0;
}

static enum status write_transition(struct recorder *recorder, const struct arrival *arrival,
                                    struct error *error)
{
    const uint32_t number = recorder->writer.number;
    if (!recorder->has_configured && recorder->sink->configure)
        TRY(recorder->sink->configure(recorder->sink_state, arrival, error));
    recorder->has_configured = true;
    TRY(run_writer_transition(&recorder->writer, arrival, error));
    if (recorder->writer.number != number)
        judge_run(recorder, number);
    return STATUS_OK;
}

/* `taken` counts the batch's events so far in each set. A vetoed or damaged event leaves only its head. */
static enum status write_event(struct recorder *recorder, const struct batch *batch,
                               const struct arrival *arrival, size_t taken[SETS], struct error *error)
{
    struct run_writer *writer = &recorder->writer;
    struct encoded_event event = {.arrival = arrival};
    uint64_t offset = writer->data.size;
    bool written = arrival_is_written(arrival);
    datagram_begin_event(&recorder->head, recorder->run, arrival);
    if (written && run_lists_peaks(recorder->run))
        event.peak_bytes = add_peaks(recorder, &batch->reduced.job, taken[SET_REDUCED]);
    if (written)
        event.sets[SET_REDUCED] = next_streams(&batch->reduced, &taken[SET_REDUCED]);
    if (written && arrival_is_prescaled(arrival) && run_adds_raw(recorder->run))
        event.sets[SET_RAW] = next_streams(&batch->raw, &taken[SET_RAW]);
    TRY(xtc2_build_end(&recorder->head, error));
    event.head = recorder->head.bytes;
    event.head_bytes = recorder->head.size;
    if (!writer->is_in_run) {
        note_loss(recorder,
                  &(struct error){.message = "events have come outside a run, and are not recorded"});
        return STATUS_OK;
    }
    recorder->run_events++;
    recorder->run_whole_events += arrival->has_pixels && !(arrival->damage & DAMAGE_MISSING_DATA);
    TRY(written ? recorder->sink->event(recorder->sink_state, writer, &event, error)
                : output_copy(&writer->data, event.head, event.head_bytes, error));
    recorder->event_bytes += writer->data.size - offset;
    return run_writer_index_event(writer, arrival, offset, error);
}

static enum status write_batch(struct recorder *recorder, const struct batch *batch, struct error *error)
{
    const struct sink *sink = recorder->sink;
    size_t taken[SETS] = {0};
    uint32_t events = 0;
    for (const struct arrival *arrival = batch->arrivals; arrival < batch->arrivals + batch->count;
         arrival++) {
        enum transition service = timing_service(&arrival->timing);
        if (arrival->discarded)
            continue;
        TRY(service == TRANSITION_L1_ACCEPT ? write_event(recorder, batch, arrival, taken, error)
                                            : write_transition(recorder, arrival, error));
        events += service == TRANSITION_L1_ACCEPT;
    }
    if (sink->end_batch)
        TRY(sink->end_batch(recorder->sink_state, &recorder->writer, error));
    prometheus_note_batch(recorder->run->prometheus, batch->arrivals, batch->count, recorder->event_bytes);
    flow_add(recorder->flow, events, batch->arrivals[0].seen_at, clock_now());
    return STATUS_OK;
}

static enum status write_batches(struct recorder *recorder, struct error *error)
{
    TRY(recorder->run->device->ops->enter(recorder->run->device, error));
    for (uint64_t batch = 0;; batch++) {
        while (sem_wait(&recorder->news)) {
        }
        if (batch == atomic_load(&recorder->submitted))
            break;
        TRY(write_batch(recorder, &recorder->batches[batch % BATCH_SLOTS], error));
        atomic_store(&recorder->written, batch + 1);
    }
    if (recorder->sink->finish)
        TRY(recorder->sink->finish(recorder->sink_state, error));
    TRY(run_writer_finish(&recorder->writer, error));
    recorder->flow->last_written_at = max_u64(recorder->flow->last_written_at, recorder->writer.finished_at);
    return STATUS_OK;
}

static void *record(void *argument)
{
    struct recorder *recorder = argument;
    enum status status = write_batches(recorder, &recorder->error);
    if (status)
        run_writer_locate(&recorder->writer, &recorder->error);
    atomic_store(&recorder->status, status);
    return NULL;
}

static uint64_t most_event_bytes(const struct pipeline_run *run, const struct batch *batch)
{
    uint64_t peak_bytes = run_lists_peaks(run) ? sizeof(uint32_t) * PEAK_FIELDS * PEAKS_MAX : 0;
    uint64_t stream_bytes = batch->reduced.job.output_stride + batch->raw.job.output_stride;
    return KIB + run->constants->panels * (stream_bytes + SETS * sizeof(struct xtc2_array_head) + peak_bytes);
}

enum status recorder_open(const struct pipeline_run *run, const struct batch *batches,
                          struct flow_stats *flow, struct recorder **opened, struct error *error)
{
    struct recorder *recorder = *opened = calloc(1, sizeof *recorder);
    if (!recorder)
        return FAIL_NO_MEMORY(error);
    recorder->run = run;
    recorder->batches = batches;
    recorder->flow = flow;
    recorder->sink = sink_of(run->sink);
    sem_init(&recorder->news, 0, 0);
    recorder->peak_columns =
        calloc((size_t)run->constants->panels * PEAKS_MAX, PEAK_FIELDS * sizeof(uint32_t));
    if (!recorder->peak_columns)
        return FAIL_NO_MEMORY(error);
    if (most_event_bytes(run, batches) > INT32_MAX)
        return FAIL(error, STATUS_BAD_INPUT, "an event of %u such panels could pass XTC2's limit of 2 GiB",
                    run->constants->panels);
    TRY(run_writer_open(&recorder->writer, run, error));
    if (recorder->sink->open)
        TRY(recorder->sink->open(&recorder->writer, most_event_bytes(run, batches), &recorder->sink_state,
                                 error));
    if (recorder->sink->describe)
        flow->sink_path = recorder->sink->describe(&recorder->writer);
    int failure = pthread_create(&recorder->thread, NULL, record, recorder);
    if (failure)
        return FAIL(error, STATUS_HOST, "cannot start the recorder: %s", strerror(failure));
    recorder->running = true;
    return STATUS_OK;
}

void recorder_submit(struct recorder *recorder)
{
    atomic_fetch_add(&recorder->submitted, 1);
    sem_post(&recorder->news);
}

enum status recorder_progress(struct recorder *recorder, uint64_t *batches, struct error *error)
{
    enum status status = atomic_load(&recorder->status);
    if (status)
        *error = recorder->error;
    *batches = atomic_load(&recorder->written);
    return status;
}

enum status recorder_finish(struct recorder *recorder, struct error *error)
{
    uint64_t batches;
    if (recorder->running) {
        sem_post(&recorder->news);
        pthread_join(recorder->thread, NULL);
        recorder->running = false;
    }
    return recorder_progress(recorder, &batches, error);
}

void recorder_close(struct recorder *recorder)
{
    struct error unused;
    if (!recorder)
        return;
    recorder_finish(recorder, &unused);
    if (recorder->sink_state)
        recorder->sink->close(recorder->sink_state);
    run_writer_close(&recorder->writer);
    xtc2_build_free(&recorder->head);
    free(recorder->peak_columns);
    sem_destroy(&recorder->news);
    free(recorder);
}
