/* Has the check library judge each batch where it lies, and records its findings in place of the pixels. The
 * first event and the first wrong ones are stored whole, for the verifier to decode and to name. */
#include <dlfcn.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/log.h"
#include "common/base/stop.h"
#include "common/base/util.h"
#include "common/base/version.h"
#include "common/link/check.h"
#include "common/reduction/plug_in_guard.h"
#include "pipeline/batch.h"
#include "pipeline/record/sink.h"

enum {
    MOST_WRONG_STORED = 20, /* as many as a verdict lists */
};

struct check_sink {
    const struct pipeline_run *run;
    const struct check_library *library;
    struct check *check;
    struct device_queue *queue;
    struct xtc2_builder builder;

    /* These are the present batch's, by arrival. */
    const struct batch *batch;
    struct check_event events[BATCH_MAX_EVENTS];
    struct check_record records[BATCH_MAX_EVENTS];
    struct check_stream *streams; /* (arrival, set, panel) */

    struct output_file stored;
    uint8_t *store; /* for one event's streams */
    uint64_t written, wrong;
    uint64_t event_bytes; /* that the events would have taken in files */
};

static enum status load_library(const struct check_library **library, struct error *error)
{
    char path[PATH_MAX];
    TRY(path_installed(path, CHECK_LIBRARY, error));
    void *object = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!object || !(*library = dlsym(object, CHECK_ENTRY)))
        return FAIL(error, STATUS_HOST, "--sink check cannot load its library: %s", dlerror());
    if (strcmp((*library)->commit(), beamrig_commit) != 0)
        return FAIL(error, STATUS_HOST, "%s is of commit %s, and drp-gpu of %s; install both again", path,
                    (*library)->commit(), beamrig_commit);
    return STATUS_OK;
}

static enum status open_check(struct check_sink *sink, struct error *error)
{
    const struct pipeline_run *run = sink->run;
    const struct fibre_shape *shape = run->fibre->shape;
    TRY(load_library(&sink->library, error));
    /* The library must be ready before the first frame, so it cannot wait for the real Configure. */
    const struct arrival early = {.timing = timing_header_make(TRANSITION_CONFIGURE, 0, 0)};
    TRY(datagram_make_configure(&sink->builder, run, &early, error));
    const struct check_setup setup = {
        .scenario_path = run->scenario_path,
        .numbering = shape->numbering,
        .all_panels = shape->panels,
        .first_panel = run->first_panel,
        .panels = run->constants->panels,
        .is_paced = shape->paced,
        .waiting_events = (uint64_t)ceil((run->teb->latency + run->teb->jitter) * shape->rate),
        .configure = sink->builder.bytes,
        .configure_bytes = sink->builder.size,
        .backend = run->device->kind,
        .ordinal = run->device->ordinal,
        .threads = workers_count(run->device->workers),
        .free_memory = run->device->free_memory,
        .log_name = log_name(),
        .stop_check = stop_check,
        .plug_in_watch = plug_in_guard_watch(),
    };
    TRY(sink->library->open(&setup, &sink->check, error));
    *run->feed = sink->library->feed(sink->check);
    return STATUS_OK;
}

static enum status open_sink(struct run_writer *writer, uint64_t most_event_bytes, void **state,
                             struct error *error)
{
    const struct pipeline_run *run = writer->run;
    if (!run->fibre->shape->numbering.frames)
        return FAIL(error, STATUS_BAD_INPUT, "--sink check needs an emulator that has --sink check too");
    struct check_sink *sink = *state = calloc(1, sizeof *sink);
    if (!sink)
        return FAIL_NO_MEMORY(error);
    sink->run = run;
    sink->streams = calloc((size_t)BATCH_MAX_EVENTS * SETS * run->constants->panels, sizeof *sink->streams);
    if (!sink->streams)
        return FAIL_NO_MEMORY(error);
    TRY(device_acquire(run->device, RESOURCE_HOST_MEMORY, most_event_bytes, &sink->store, error));
    TRY(device_acquire(run->device, RESOURCE_QUEUE, 0, &sink->queue, error));
    TRY(open_check(sink, error));
    char name[32];
    xtc2_distinct_name(run->ranks->rank, name, sizeof name);
    return output_open(&sink->stored, run->folder, name, error);
}

static const char *describe(const void *state, const struct run_writer *writer)
{
    const struct check_sink *sink = state;
    (void)writer;
    return sink->library->describe(sink->check);
}

static enum status configure(void *state, const struct arrival *arrival, struct error *error)
{
    struct check_sink *sink = state;
    TRY(datagram_make_configure(&sink->builder, sink->run, arrival, error));
    return output_copy(&sink->stored, sink->builder.bytes, sink->builder.size, error);
}

static const struct check_stream *list_streams(const struct reduce_job *job, size_t event,
                                               struct check_stream *streams)
{
    const struct stream_result *results = job->results + event * job->frames.panels;
    for (uint32_t panel = 0; panel < job->frames.panels; panel++)
        streams[panel] =
            (struct check_stream){job->output + results[panel].offset, results[panel].digest.bytes};
    return streams;
}

static enum status begin_batch(void *state, const struct batch *batch, struct error *error)
{
    struct check_sink *sink = state;
    const struct reduce_job *job = &batch->reduced.job;
    const size_t panels = sink->run->constants->panels;
    size_t written = 0, prescaled = 0;
    for (uint32_t i = 0; i < batch->count; i++) {
        const struct arrival *arrival = &batch->arrivals[i];
        struct check_stream *streams = sink->streams + (size_t)i * SETS * panels;
        struct check_event *event = &sink->events[i];
        *event = (struct check_event){
            .timestamp = arrival->timing.timestamp,
            .number = timing_frame_number(&arrival->timing),
            .is_transition = timing_service(&arrival->timing) != TRANSITION_L1_ACCEPT,
            .has_pixels = arrival->has_pixels,
            .is_prescaled = arrival_is_prescaled(arrival),
            .is_kept = arrival->keep,
        };
        if (!arrival_is_written(arrival))
            continue;
        if (run_lists_peaks(sink->run)) {
            event->peak_counts = job->peaks.counts + written * panels;
            event->peaks = job->peaks.peaks + written * panels * PEAKS_MAX;
        }
        event->reduced = list_streams(job, written++, streams);
        if (event->is_prescaled && run_adds_raw(sink->run))
            event->raw = list_streams(&batch->raw.job, prescaled++, streams + panels);
    }
    sink->batch = batch;
    return sink->library->judge(sink->check, sink->events, batch->count, sink->records, error);
}

static enum status store(struct check_sink *sink, const struct encoded_event *event, struct error *error)
{
    struct stream_result copies[SETS][DETECTOR_MAX_PANELS];
    struct encoded_event copy = *event;
    uint64_t used = 0;
    for (size_t set = 0; set < SETS && event->sets[set].streams; set++)
        TRY(stream_set_fetch(sink->run, sink->queue, &copy.sets[set], copies[set], sink->store, &used,
                             error));
    TRY(sink->run->device->ops->finish(sink->queue, error));
    TRY(event_write(sink->run, &copy, &sink->stored, error));
    return output_flush(&sink->stored, error);
}

/* The library reads the streams on the device, so one of each batch is held to its checksum on the host. */
static enum status check_fetched(const struct check_sink *sink, const struct encoded_event *event,
                                 struct error *error)
{
    const uint32_t panel = sink->written % sink->run->constants->panels;
    const struct stream_set *set = &event->sets[SET_REDUCED];
    return stream_check_copy(event, sink->run->first_panel + panel, &set->streams[panel].digest,
                             set->output + set->streams[panel].offset, error);
}

static enum status record_event(void *state, struct run_writer *writer, const struct encoded_event *event,
                                struct error *error)
{
    struct check_sink *sink = state;
    const struct encoding *reduced = &sink->batch->reduced;
    struct check_record *record = &sink->records[event->arrival - sink->batch->arrivals];
    sink->event_bytes += record->bytes = event_bytes(event);
    if (record->panels_wrong && !sink->wrong)
        log_line("the event of pulse %" PRIu64 " is the first that is wrong",
                 timing_pulse_id(&event->arrival->timing));
    if (event->sets[SET_REDUCED].streams) {
        record->is_stored = record->panels_wrong ? sink->wrong++ < MOST_WRONG_STORED : !sink->written;
        sink->written++;
        if (reduced->fetched && event->sets[SET_REDUCED].streams == reduced->job.results)
            TRY(check_fetched(sink, event, error));
    }
    if (record->is_stored)
        TRY(store(sink, event, error));
    datagram_begin_event(&sink->builder, sink->run, event->arrival);
    datagram_add_check(&sink->builder, record);
    TRY(xtc2_build_end(&sink->builder, error));
    return output_copy(&writer->data, sink->builder.bytes, sink->builder.size, error);
}

static enum status finish(void *state, struct error *error)
{
    struct check_sink *sink = state;
    return output_finish(&sink->stored, error);
}

static json_t *measured(void *state, const struct run_writer *writer)
{
    struct check_sink *sink = state;
    return sink->library->finish(sink->check, sink->event_bytes + writer->transition_bytes);
}

static void close_sink(void *state)
{
    struct check_sink *sink = state;
    if (sink->check)
        sink->library->close(sink->check);
    output_close(&sink->stored);
    xtc2_build_free(&sink->builder);
    free(sink->streams);
    free(sink);
}

const struct sink sink_check = {.takes_vetoed = true,
                                .open = open_sink,
                                .describe = describe,
                                .configure = configure,
                                .begin_batch = begin_batch,
                                .event = record_event,
                                .finish = finish,
                                .measured = measured,
                                .close = close_sink};
