/* Hands events to golden/'s checker beside their originals, and sums up each one's findings in its record. */
#include <math.h>
#include <stdlib.h>

#include "common/base/util.h"
#include "harness/check/check.h"

/* A GPU needs some hundred panels at once to be busy. */
#define GPU_BATCH_BYTES (4 * GIB)
#define CPU_BATCH_BYTES (16 * MIB)

enum {
    MOST_EVENTS = 256
};

struct judge {
    struct constants constants; /* of this rank's panels; a copy unless those are all */
    bool owns_constants;
    struct checker *checker;
    struct check_batch batch;
    struct device_queue *queue;

    uint32_t count; /* of the events in the batch */
    struct judged {
        const struct check_event *event;
        struct check_record *record;
        struct original original;
    } events[MOST_EVENTS];
};

static bool copy_plane(void *plane, size_t bytes)
{
    void *from, *to = NULL;
    memcpy(&from, plane, sizeof from);
    if (from && (to = malloc(bytes)))
        memcpy(to, from, bytes);
    memcpy(plane, &to, sizeof to);
    return to || !from;
}

static enum status take_constants(struct judge *judge, const struct check *check, struct error *error)
{
    struct constants *own = &judge->constants;
    *own = check->asked.constants;
    judge->owns_constants = check->setup.panels != own->panels;
    if (!judge->owns_constants)
        return STATUS_OK;
    const size_t pixels = constants_plane_pixels(own), bytes = own->ranges * pixels * sizeof(float);
    bool is_whole = copy_plane((void *)&own->pedestals, bytes);
    is_whole &= copy_plane((void *)&own->pixel_gain, bytes);
    is_whole &= copy_plane((void *)&own->pixel_offset, bytes);
    is_whole &= copy_plane((void *)&own->mask, pixels);
    if (!is_whole)
        return FAIL_NO_MEMORY(error);
    constants_keep_panels(own, check->setup.first_panel, check->setup.panels);
    return STATUS_OK;
}

enum status judge_open(struct check *check, struct error *error)
{
    const struct recording *recording = &check->recording;
    const struct selection *selection = &recording->selection;
    const uint32_t panels = check->setup.panels;
    struct judge *judge = check->judge = calloc(1, sizeof *judge);
    double tolerance;
    if (!judge)
        return FAIL_NO_MEMORY(error);
    TRY(take_constants(judge, check, error));
    TRY(staged_open(check, &tolerance, error));
    check->error_bound = recording->error_bound + tolerance;
    const struct checker_setup setup = {
        .first_panel = check->setup.first_panel,
        .panels = panels,
        .layouts = recording->layouts + check->setup.first_panel,
        .promise = {check->error_bound, recording->photon, tolerance, selection->roi_radius, selection->bin},
        .trigger =
            recording_has_trigger(recording) || recording_lists_peaks(recording) ? &selection->trigger : NULL,
        .detector = &check->asked.detector,
        .constants = &judge->constants,
        .common_mode = check->asked.scenario.detector.common_mode,
        .fills_values = check->asked.scenario.limits[0],
    };
    TRY(checker_open(&check->device, &setup, &judge->checker, error));
    const uint64_t bytes = check->device.kind == BACKEND_CUDA
                               ? min_u64(GPU_BATCH_BYTES, check->setup.free_memory / 20)
                               : CPU_BATCH_BYTES;
    const uint64_t most = check->staged ? 1 : min_u64(MOST_EVENTS, check->setup.numbering.events);
    const uint64_t events = clamp_u64(bytes / checker_frame_bytes(judge->checker) / panels, 1, most);
    TRY(checker_make_batch(judge->checker, (uint32_t)events * panels, &judge->batch, error));
    /* The recorder waits for this queue, so it must not stand behind frames that are drawn far ahead. */
    return device_acquire(&check->device, RESOURCE_URGENT_QUEUE, 0, &judge->queue, error);
}

void judge_close(struct judge *judge)
{
    if (!judge)
        return;
    checker_close(judge->checker);
    if (judge->owns_constants)
        constants_free(&judge->constants);
    free(judge);
}

static void list_frames(struct check *check, bool with_streams)
{
    struct judge *judge = check->judge;
    struct check_frame *frame = judge->batch.frames;
    for (const struct judged *one = judge->events; one < judge->events + judge->count; one++) {
        const struct check_event *event = one->event;
        for (uint32_t panel = 0; panel < check->setup.panels; panel++) {
            const struct check_stream none = {0};
            const struct check_stream *reduced =
                with_streams && event->reduced ? &event->reduced[panel] : &none;
            const struct check_stream *raw = with_streams && event->raw ? &event->raw[panel] : &none;
            *frame++ = (struct check_frame){.timestamp = event->timestamp,
                                            .panel = panel,
                                            .words = one->original.words + panel * check_panel_pixels(check),
                                            .stream = reduced->bytes,
                                            .stream_bytes = reduced->size,
                                            .raw = raw->bytes,
                                            .raw_bytes = raw->size};
        }
    }
    judge->batch.count = (uint32_t)(frame - judge->batch.frames);
}

static enum status run_checker(const struct check *check, struct error *error)
{
    const struct judge *judge = check->judge;
    TRY(checker_launch(judge->checker, &judge->batch, judge->queue, error));
    return check->device.ops->finish(judge->queue, error);
}

/* A stage's reference runs on the host, and needs the calibrated values from a pass of their own. */
static enum status list_staged_frames(struct check *check, struct error *error)
{
    struct judge *judge = check->judge;
    const float *expected;
    list_frames(check, false);
    TRY(run_checker(check, error));
    TRY(staged_expect(check, judge->queue, judge->events->event->timestamp, judge->batch.reference, &expected,
                      error));
    list_frames(check, true);
    for (uint32_t panel = 0; panel < check->setup.panels; panel++)
        judge->batch.frames[panel].staged = expected + panel * check_panel_pixels(check);
    return STATUS_OK;
}

static bool has_right_peaks(const struct check *check, const struct check_event *event, uint32_t panel,
                            uint32_t frame)
{
    const struct check_batch *batch = &check->judge->batch;
    const uint32_t count = batch->findings[frame].peak_count;
    if (!recording_lists_peaks(&check->recording))
        return true;
    return event->peak_counts && event->peak_counts[panel] == count &&
           !memcmp((const void *)(event->peaks + (size_t)panel * PEAKS_MAX),
                   (const void *)(batch->peaks + (size_t)frame * PEAKS_MAX), count * sizeof(struct peak));
}

static void sum_up(const struct check *check, const struct judged *one, uint32_t first)
{
    const struct check_event *event = one->event;
    struct check_record *record = one->record;
    const bool lacks_raw =
        event->is_prescaled && !event->raw && !codec_facts(check->recording.codec)->keeps_tiles;
    for (uint32_t panel = 0; panel < check->setup.panels; panel++) {
        const struct frame_findings *findings = &check->judge->batch.findings[first + panel];
        const struct pixel_comparison *reduced = &findings->stream.pixels, *raw = &findings->raw.pixels;
        record->score += findings->score;
        if (!event->reduced)
            continue;
        record->panels_compared++;
        record->not_finite += reduced->not_finite;
        record->max_error = fmax(record->max_error, reduced->max_error);
        if ((findings_are_clean(findings) && !lacks_raw &&
             has_right_peaks(check, event, panel, first + panel)) ||
            record->panels_wrong++)
            continue;
        record->panel = check->setup.first_panel + panel;
        record->pixel = reduced->wrong ? (uint32_t)reduced->first_wrong
                        : raw->wrong   ? (uint32_t)raw->first_wrong
                                       : CHECK_NO_PIXEL;
    }
}

static enum status judge_batch(struct check *check, struct error *error)
{
    struct judge *judge = check->judge;
    if (!judge->count)
        return STATUS_OK;
    if (check->staged && judge->events->event->reduced)
        TRY(list_staged_frames(check, error));
    else
        list_frames(check, true);
    TRY(run_checker(check, error));
    for (uint32_t i = 0; i < judge->count; i++) {
        const struct judged *one = &judge->events[i];
        sum_up(check, one, i * check->setup.panels);
        if (check_hashes_frame(one->original.frame))
            TRY(originals_hash(check->originals, &one->original, &one->record->frame_hash, error));
        if (check->gates)
            TRY(gates_add(check, one->event, &one->original, &judge->batch, i * check->setup.panels, error));
    }
    judge->count = 0;
    return STATUS_OK;
}

enum status judge_events(struct check *check, const struct check_event *events, uint32_t count,
                         struct check_record *records, struct error *error)
{
    struct judge *judge = check->judge;
    struct originals *originals = check->originals;
    uint64_t reach = 0;
    TRY(check->device.ops->enter(&check->device, error));
    for (uint32_t i = 0; i < count; i++) {
        records[i] = (struct check_record){.frame = CHECK_NO_FRAME};
        if (!events[i].has_pixels)
            continue;
        const uint64_t number = originals_number(originals, events[i].number);
        if (number >= reach || judge->count * check->setup.panels == judge->batch.most_frames)
            TRY(judge_batch(check, error));
        if (!judge->count)
            reach = originals_move_to(originals, number);
        struct judged *next = &judge->events[judge->count];
        *next = (struct judged){.event = &events[i], .record = &records[i]};
        TRY(originals_get(originals, number, &next->original, error));
        records[i].frame = next->original.frame;
        judge->count += next->original.frame != CHECK_NO_FRAME;
    }
    TRY(judge_batch(check, error));
    for (uint32_t i = 0; i < count; i++)
        if (!events[i].is_transition)
            originals_note_seen(originals, originals_number(originals, events[i].number));
    return STATUS_OK;
}
