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
#include "pipeline/record/spool.h"

/* All of this is its thread's own, until that has been joined. With a spool, the writer and what counts its
 * work belong to the spool's thread. */
struct stream {
    struct recorder *recorder;
    void *sink_state;
    struct run_writer writer;
    struct xtc2_builder head;
    uint32_t *peak_columns;
    uint64_t run_written_events; /* of all streams */
    struct spool *spool;         /* or NULL */

    bool has_configured;                     /* the sink */
    uint64_t run_events, run_whole_events;   /* of all streams */
    uint64_t run_unannounced, run_overflows; /* events with damage that --fault does not explain */
    uint64_t uncounted_bytes;                /* of events, since the last flush */

    pthread_t thread;
    bool running;
    sem_t news; /* posted after each batch, and at the end */
    enum status status;
    struct error error;
};

struct recorder {
    const struct pipeline_run *run;
    const struct batch *batches;
    struct flow_stats *flow;
    const struct sink *sink;

    _Atomic uint64_t submitted, written;
    _Atomic uint32_t streams_done[BATCH_SLOTS]; /* with the batch in that slot */
    _Atomic uint64_t event_bytes;               /* of all so far */
    _Atomic bool has_failed, is_ending;
    uint32_t stream_count;
    struct stream streams[];
};

const struct sink *sink_of(enum sink_kind kind)
{
    static const struct sink *const sinks[] = {[SINK_FILE] = &sink_file,
                                               [SINK_HASH] = &sink_hash,
                                               [SINK_CUFILE] = &sink_cufile,
                                               [SINK_CHECK] = &sink_check};
    return sinks[kind];
}

static struct stream_set next_streams(const struct encoding *encoding, size_t *event)
{
    const struct reduce_job *job = &encoding->job;
    return (struct stream_set){job->results + (*event)++ * job->frames.panels,
                               encoding->fetched ? encoding->fetched : job->output};
}

/* Returns the size of their data. */
static size_t add_peaks(struct stream *stream, const struct reduce_job *job, size_t event)
{
    const uint32_t panels = job->frames.panels, *counts = job->peaks.counts + event * panels;
    const uint32_t first = stream->writer.share.first_panel, end_panel = first + stream->writer.share.panels;
    size_t count = 0;
    for (uint32_t panel = first; panel < end_panel; panel++)
        count += counts[panel];
    uint32_t *row = stream->peak_columns;
    for (uint32_t panel = first; panel < end_panel; panel++) {
        const struct peak *peak = job->peaks.peaks + (event * panels + panel) * PEAKS_MAX;
        for (const struct peak *end = peak + counts[panel]; peak < end; peak++, row++) {
            const uint32_t fields[PEAK_FIELDS] = {stream->writer.run->first_panel + panel, peak->row,
                                                  peak->col, bits_of_float(peak->intensity),
                                                  bits_of_float(peak->snr)};
            for (size_t field = 0; field < PEAK_FIELDS; field++)
                row[field * count] = fields[field];
        }
    }
    datagram_add_peaks(&stream->head, stream->peak_columns, (uint32_t)count);
    return count * PEAK_FIELDS * sizeof(uint32_t);
}

/* Notes why the program must not end well, and goes on, since later runs may be whole. All streams see the
 * same loss, and the first speaks for them. */
static void note_loss(const struct stream *stream, const struct error *loss)
{
    struct flow_stats *flow = stream->recorder->flow;
    if (stream != stream->recorder->streams || flow->loss.message[0])
        return;
    flow->loss = *loss;
    log_line("%s", loss->message);
}

static void judge_run(struct stream *stream, uint32_t number)
{
    struct error loss;
    error_format(&loss, "all %" PRIu64 " events of run %u are damaged; is --detector right?",
                 stream->run_events, number);
    if (stream->run_events && !stream->run_whole_events && stream->run_unannounced)
        note_loss(stream, &loss);
    /* SLAC's pipeline aborts at the first, since it means that the buffers are too small. */
    error_format(&loss,
                 "%" PRIu64 " of the %" PRIu64 " events of run %u overflowed the card's buffers, and have "
                 "no pixels; is --detector right? A test announces that with --fault oversize@N",
                 stream->run_overflows, stream->run_events, number);
    if (stream->run_overflows && stream->recorder->run->link->card.paths[0])
        note_loss(stream, &loss);
    stream->run_unannounced = stream->run_overflows = 0;
    stream->run_events = stream->run_whole_events = 0;
}

static enum status write_transition(struct stream *stream, const struct arrival *arrival, struct error *error)
{
    const struct sink *sink = stream->recorder->sink;
    const uint32_t number = stream->writer.number;
    if (!stream->has_configured && sink->configure)
        TRY(sink->configure(stream->sink_state, arrival, error));
    stream->has_configured = true;
    TRY(run_writer_transition(&stream->writer, arrival, error));
    if (stream->writer.number != number)
        judge_run(stream, number);
    return STATUS_OK;
}

/* Takes an event or a transition to the files. A vetoed or damaged event leaves only its head. */
static enum status put(void *context, const struct encoded_event *event, bool holds_pixels,
                       struct error *error)
{
    struct stream *stream = context;
    struct run_writer *writer = &stream->writer;
    const struct arrival *arrival = event->arrival;
    const uint64_t offset = writer->data.size;
    if (timing_service(&arrival->timing) != TRANSITION_L1_ACCEPT)
        return write_transition(stream, arrival, error);
    if (!writer->is_in_run) {
        note_loss(stream, &(struct error){.message = "events have come outside a run, and are not recorded"});
        return STATUS_OK;
    }
    const unsigned unannounced = arrival->damage & ~stream->recorder->run->planted_signs;
    stream->run_events++;
    stream->run_unannounced += unannounced != 0;
    stream->run_overflows += (unannounced & DAMAGE_TRUNCATED) != 0;
    stream->run_whole_events += arrival->has_pixels && !(arrival->damage & DAMAGE_MISSING_DATA);
    TRY(holds_pixels ? stream->recorder->sink->event(stream->sink_state, writer, event, error)
                     : output_copy(&writer->data, event->head, event->head_bytes, error));
    stream->uncounted_bytes += writer->data.size - offset;
    return run_writer_index_event(writer, arrival, offset, error);
}

/* After it, the memory of the events that were put may be used again. */
static enum status flush(void *context, struct error *error)
{
    struct stream *stream = context;
    struct recorder *recorder = stream->recorder;
    atomic_fetch_add(&recorder->event_bytes, stream->uncounted_bytes);
    stream->uncounted_bytes = 0;
    return recorder->sink->end_batch ? recorder->sink->end_batch(stream->sink_state, &stream->writer, error)
                                     : STATUS_OK;
}

static enum status pass_on(struct stream *stream, const struct encoded_event *event, bool holds_pixels,
                           struct error *error)
{
    return stream->spool ? spool_add(stream->spool, event, holds_pixels, error)
                         : put(stream, event, holds_pixels, error);
}

/* `taken` counts the batch's events so far in each set. */
static enum status write_event(struct stream *stream, const struct batch *batch,
                               const struct arrival *arrival, size_t taken[SETS], struct error *error)
{
    struct recorder *recorder = stream->recorder;
    const struct stream_share *share = &stream->writer.share;
    struct encoded_event event = {.arrival = arrival,
                                  .first_panel = share->first_panel,
                                  .end_panel = share->first_panel + share->panels};
    const size_t place = taken[SET_REDUCED];
    const bool written = arrival_is_written(arrival);
    if (written)
        event.sets[SET_REDUCED] = next_streams(&batch->reduced, &taken[SET_REDUCED]);
    if (written && arrival_is_prescaled(arrival) && run_adds_raw(recorder->run))
        event.sets[SET_RAW] = next_streams(&batch->raw, &taken[SET_RAW]);
    /* Only an event with pixels ends a turn, so that a trigger's pattern cannot load one stream alone. The
     * other streams still get its head: psana misreads a stream that begins a chunk later than the rest. */
    const bool holds_pixels = written && stream->run_written_events++ % share->turns == share->turn;
    datagram_begin_event(&stream->head, recorder->run, arrival);
    if (holds_pixels && run_lists_peaks(recorder->run))
        event.peak_bytes = add_peaks(stream, &batch->reduced.job, place);
    TRY(xtc2_build_end(&stream->head, error));
    event.head = stream->head.bytes;
    event.head_bytes = stream->head.size;
    const bool is_sinks = holds_pixels || (stream->recorder->sink->takes_vetoed && arrival->has_pixels);
    return pass_on(stream, &event, is_sinks, error);
}

static enum status write_batch(struct stream *stream, uint64_t number, struct error *error)
{
    struct recorder *recorder = stream->recorder;
    const struct batch *batch = &recorder->batches[number % BATCH_SLOTS];
    size_t taken[SETS] = {0};
    uint32_t events = 0;
    if (recorder->sink->begin_batch)
        TRY(recorder->sink->begin_batch(stream->sink_state, batch, error));
    for (const struct arrival *arrival = batch->arrivals; arrival < batch->arrivals + batch->count;
         arrival++) {
        enum transition service = timing_service(&arrival->timing);
        if (arrival->discarded)
            continue;
        if (service == TRANSITION_BEGIN_RUN)
            stream->run_written_events = 0;
        TRY(service == TRANSITION_L1_ACCEPT
                ? write_event(stream, batch, arrival, taken, error)
                : pass_on(stream, &(struct encoded_event){.arrival = arrival}, false, error));
        events += service == TRANSITION_L1_ACCEPT;
    }
    if (!stream->spool)
        TRY(flush(stream, error));

    /* The last stream to be done counts the batch and frees its slot. The next batch waits for that stream
     * too, so batches are counted one at a time and in order. */
    if (atomic_fetch_add(&recorder->streams_done[number % BATCH_SLOTS], 1) + 1 < recorder->stream_count)
        return STATUS_OK;
    atomic_store(&recorder->streams_done[number % BATCH_SLOTS], 0);
    prometheus_note_batch(recorder->run->prometheus, batch->arrivals, batch->count,
                          atomic_load(&recorder->event_bytes));
    flow_add(recorder->flow, events, batch->arrivals[0].seen_at, clock_now());
    atomic_store(&recorder->written, number + 1);
    return STATUS_OK;
}

static enum status write_batches(struct stream *stream, struct error *error)
{
    struct recorder *recorder = stream->recorder;
    TRY(recorder->run->device->ops->enter(recorder->run->device, error));
    uint64_t batch = 0;
    for (bool is_last = false; !is_last;) {
        while (sem_wait(&stream->news)) {
        }
        is_last = atomic_load(&recorder->is_ending);
        for (; batch < atomic_load(&recorder->submitted); batch++) {
            /* The first stream wakes the others, which spares the thread that polls the cards a system call
             * each. */
            for (uint32_t i = 1; stream == recorder->streams && i < recorder->stream_count; i++)
                sem_post(&recorder->streams[i].news);
            TRY(write_batch(stream, batch, error));
        }
    }
    if (stream->spool)
        TRY(spool_finish(stream->spool, error));
    if (recorder->sink->finish)
        TRY(recorder->sink->finish(stream->sink_state, error));
    TRY(run_writer_finish(&stream->writer, error));
    if (recorder->sink->measured)
        recorder->flow->measured = recorder->sink->measured(stream->sink_state, &stream->writer);
    return STATUS_OK;
}

static void *record(void *argument)
{
    struct stream *stream = argument;
    stream->status = write_batches(stream, &stream->error);
    if (stream->status) {
        if (stream->spool)
            spool_finish(stream->spool, &(struct error){""});
        run_writer_locate(&stream->writer, &stream->error);
        atomic_store(&stream->recorder->has_failed, true);
    }
    return NULL;
}

static uint64_t most_event_bytes(const struct pipeline_run *run, const struct batch *batch)
{
    uint64_t peak_bytes = run_lists_peaks(run) ? sizeof(uint32_t) * PEAK_FIELDS * PEAKS_MAX : 0;
    uint64_t stream_bytes = batch->reduced.job.output_stride + batch->raw.job.output_stride;
    return KIB + run->constants->panels * (stream_bytes + SETS * sizeof(struct xtc2_array_head) + peak_bytes);
}

static enum status open_stream(struct stream *stream, struct stream_share share, struct error *error)
{
    const struct recorder *recorder = stream->recorder;
    const struct sink *sink = recorder->sink;
    stream->peak_columns = calloc((size_t)share.panels * PEAKS_MAX, PEAK_FIELDS * sizeof(uint32_t));
    if (!stream->peak_columns)
        return FAIL_NO_MEMORY(error);
    TRY(run_writer_open(&stream->writer, recorder->run, share, error));
    if (sink->open)
        TRY(sink->open(&stream->writer, most_event_bytes(recorder->run, recorder->batches),
                       &stream->sink_state, error));
    if (sink->describe)
        recorder->flow->sink_path = sink->describe(stream->sink_state, &stream->writer);
    const uint64_t spool_bytes = stream_spool_bytes(recorder->run, recorder->stream_count);
    const uint64_t most_bytes = KIB + most_event_bytes(recorder->run, recorder->batches) /
                                          recorder->run->constants->panels * share.panels;
    if (spool_bytes)
        TRY(spool_open(spool_bytes, most_bytes, (struct spool_output){put, flush, stream}, &stream->spool,
                       error));
    int failure = pthread_create(&stream->thread, NULL, record, stream);
    if (failure)
        return FAIL(error, STATUS_HOST, "cannot start the recorder: %s", strerror(failure));
    stream->running = true;
    return STATUS_OK;
}

enum status recorder_open(const struct pipeline_run *run, const struct batch *batches,
                          struct flow_stats *flow, struct recorder **opened, struct error *error)
{
    const uint32_t count = stream_count_choose(run);
    TRY(stream_count_check(count, run->ranks->count, error));
    struct recorder *recorder = *opened = calloc(1, sizeof *recorder + count * sizeof *recorder->streams);
    if (!recorder)
        return FAIL_NO_MEMORY(error);
    recorder->run = run;
    recorder->batches = batches;
    recorder->flow = flow;
    recorder->sink = sink_of(run->sink);
    recorder->stream_count = flow->streams = count;
    for (uint32_t i = 0; i < count; i++) {
        recorder->streams[i].recorder = recorder;
        sem_init(&recorder->streams[i].news, 0, 0);
    }
    if (most_event_bytes(run, batches) > INT32_MAX)
        return FAIL(error, STATUS_BAD_INPUT, "an event of %u such panels could pass XTC2's limit of 2 GiB",
                    run->constants->panels);
    for (uint32_t i = 0; i < count; i++)
        TRY(open_stream(&recorder->streams[i], stream_share_of(run, i, count), error));
    if (recorder->streams->writer.share.turns > 1 && run_records_raw_words(run))
        log_line("the streams outnumber the panels, so psana gives their raw words only after "
                 "beamrig.enable_psana()");
    return STATUS_OK;
}

void recorder_submit(struct recorder *recorder)
{
    atomic_fetch_add(&recorder->submitted, 1);
    sem_post(&recorder->streams->news);
}

enum status recorder_progress(struct recorder *recorder, uint64_t *batches, struct error *error)
{
    *batches = atomic_load(&recorder->written);
    bool has_failed = atomic_load(&recorder->has_failed);
    for (uint32_t i = 0; i < recorder->stream_count && recorder->streams[i].spool; i++)
        has_failed |= spool_has_failed(recorder->streams[i].spool);
    return has_failed ? recorder_finish(recorder, error) : STATUS_OK;
}

static bool ends_earlier(const struct run_writer *one, const struct run_writer *other)
{
    return one->number != other->number ? one->number < other->number
                                        : one->flushed.count < other->flushed.count;
}

/* Of several failures the earliest is told, since its last whole event is the run's. */
enum status recorder_finish(struct recorder *recorder, struct error *error)
{
    struct flow_stats *flow = recorder->flow;
    struct stream *const end = recorder->streams + recorder->stream_count;
    const struct stream *failed = NULL;
    atomic_store(&recorder->is_ending, true);
    for (struct stream *stream = recorder->streams; stream < end; stream++)
        sem_post(&stream->news);
    for (struct stream *stream = recorder->streams; stream < end; stream++) {
        if (stream->running)
            pthread_join(stream->thread, NULL);
        stream->running = false;
        if (stream->status && (!failed || ends_earlier(&stream->writer, &failed->writer)))
            failed = stream;
    }
    if (failed) {
        *error = failed->error;
        return failed->status;
    }
    flow->event_bytes = atomic_load(&recorder->event_bytes);
    prometheus_note_batch(recorder->run->prometheus, recorder->batches->arrivals, 0, flow->event_bytes);
    for (const struct stream *stream = recorder->streams; stream < end; stream++) {
        const struct run_writer *writer = &stream->writer;
        flow->last_written_at = max_u64(flow->last_written_at, writer->finished_at);
        flow->storage_time = max_u64(flow->storage_time,
                                     output_busy_time(&writer->data) + output_busy_time(&writer->smalldata));
    }
    return STATUS_OK;
}

void recorder_close(struct recorder *recorder)
{
    struct error unused;
    if (!recorder)
        return;
    recorder_finish(recorder, &unused);
    for (uint32_t i = 0; i < recorder->stream_count; i++) {
        struct stream *stream = &recorder->streams[i];
        spool_close(stream->spool);
        if (stream->sink_state)
            recorder->sink->close(stream->sink_state);
        run_writer_close(&stream->writer);
        xtc2_build_free(&stream->head);
        free(stream->peak_columns);
        sem_destroy(&stream->news);
    }
    free(recorder);
}
