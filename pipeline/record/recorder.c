#include "pipeline/record/recorder.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"

struct recorder {
    struct recorder_setup setup;
    const struct sink *sink;
    void *sink_state;
    struct run_writer writer;

    pthread_t thread;
    bool running;
    sem_t news; /* posted for each batch, and once more at the end */
    _Atomic uint64_t submitted, written;
    _Atomic enum status status; /* releases `error` */
    struct error error;
};

const struct sink *sink_of(enum sink_kind kind)
{
    static const struct sink *const sinks[] = {[SINK_FILE] = &sink_file, [SINK_HASH] = &sink_hash};
    return sinks[kind];
}

/* An event without pixels leaves its header, with the damage. */
static enum status write_event(struct recorder *recorder, const struct encoded_event *event,
                               struct error *error)
{
    struct run_writer *writer = &recorder->writer;
    uint64_t offset = writer->data.size;
    struct xtc2_datagram_header header = datagram_header(event->arrival);
    TRY(event->arrival->has_pixels ? recorder->sink->event(recorder->sink_state, writer, event, error)
                                   : output_copy(&writer->data, &header, sizeof header, error));
    return run_writer_index_event(writer, event->arrival, offset, error);
}

static enum status write_batch(struct recorder *recorder, const struct batch *batch, struct error *error)
{
    const struct sink *sink = recorder->sink;
    struct encoded_event event = {batch->arrivals, batch->job.results,
                                  batch->fetched ? batch->fetched : batch->job.output};
    for (; event.arrival < batch->arrivals + batch->span.count; event.arrival++) {
        enum transition service = timing_service(&event.arrival->timing);
        if (service == TRANSITION_CONFIGURE && sink->configure)
            TRY(sink->configure(recorder->sink_state, event.arrival, error));
        if (service == TRANSITION_L1_ACCEPT)
            TRY(write_event(recorder, &event, error));
        else if (service != TRANSITION_UNCONFIGURE)
            TRY(run_writer_transition(&recorder->writer, event.arrival, error));
        event.streams += event.arrival->has_pixels ? batch->job.frames.panels : 0;
    }
    if (sink->end_batch)
        TRY(sink->end_batch(recorder->sink_state, &recorder->writer, error));
    flow_add(recorder->setup.flow, batch->job.frames.events, batch->taken_at, clock_now());
    return STATUS_OK;
}

static enum status write_batches(struct recorder *recorder, struct error *error)
{
    TRY(recorder->setup.device->ops->enter(recorder->setup.device, error));
    for (uint64_t batch = 0;; batch++) {
        while (sem_wait(&recorder->news)) {
        }
        if (batch == atomic_load(&recorder->submitted))
            break;
        TRY(write_batch(recorder, &recorder->setup.batches[batch % BATCH_SLOTS], error));
        atomic_store(&recorder->written, batch + 1);
    }
    if (recorder->sink->finish)
        TRY(recorder->sink->finish(recorder->sink_state, error));
    return run_writer_finish(&recorder->writer, error);
}

static void *record(void *argument)
{
    struct recorder *recorder = argument;
    atomic_store(&recorder->status, write_batches(recorder, &recorder->error));
    return NULL;
}

enum status recorder_open(const struct recorder_setup *setup, struct recorder **opened, struct error *error)
{
    struct recorder *recorder = *opened = calloc(1, sizeof *recorder);
    if (!recorder)
        return FAIL_NO_MEMORY(error);
    recorder->setup = *setup;
    recorder->sink = sink_of(setup->run.options->sink);
    sem_init(&recorder->news, 0, 0);

    const struct reduce_job *job = &setup->batches->job;
    struct sink_setup sink = {&recorder->writer, setup->device,
                              job->frames.panels * (job->output_stride + sizeof(struct xtc2_array_head)),
                              setup->expected_distinct};
    if (sink.most_event_bytes > INT32_MAX)
        return FAIL(error, STATUS_BAD_INPUT, "an event of %u such panels could pass XTC2's limit of 2 GiB",
                    job->frames.panels);
    TRY(run_writer_open(&recorder->writer, setup->folder, &setup->run, error));
    if (recorder->sink->open)
        TRY(recorder->sink->open(&sink, &recorder->sink_state, error));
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
    sem_destroy(&recorder->news);
    free(recorder);
}
