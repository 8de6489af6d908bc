/* The checker's CPU back end gives each frame to one worker. */
#include "golden/check/back_end.h"
#include "golden/reference/calibrate.h"
#include "golden/reference/common_mode.h"
#include "golden/reference/roibin.h"
#include "golden/reference/triggers.h"

struct worker_room {
    float *spare;   /* for sorting a bank, for roibin's promise, and for a prescaled event's words */
    uint8_t *marks; /* zeros, but for photon's */
    enum status status;
    struct error error;
};

struct pass {
    const struct checker *checker;
    const struct check_batch *batch;
};

static enum status open_rooms(struct checker *checker, struct error *error)
{
    struct device *device = checker->device;
    const unsigned workers = workers_count(device->workers);
    TRY(device_acquire(device, RESOURCE_MEMORY, workers * sizeof(struct worker_room), &checker->state,
                       error));
    struct worker_room *rooms = checker->state;
    for (unsigned i = 0; i < workers; i++) {
        TRY(device_acquire(device, RESOURCE_MEMORY, checker->pixels * sizeof(float), &rooms[i].spare, error));
        TRY(device_acquire(device, RESOURCE_MEMORY, checker->pixels, &rooms[i].marks, error));
    }
    return STATUS_OK;
}

static uint64_t no_scratch(const struct checker *checker)
{
    (void)checker;
    return 0;
}

static void calibrate(const struct checker *checker, const struct check_frame *frame, float *values,
                      float *sorted)
{
    const struct checker_setup *setup = &checker->setup;
    const struct constants own = reference_from_panel(setup->constants, frame->panel);
    const struct common_mode_frame whole = {&setup->common_mode, setup->detector, &own, frame->words, values};
    if (setup->common_mode.passes)
        for (size_t bank = 0; bank < reference_bank_count(setup->detector, 1); bank++)
            reference_calibrate_bank(&whole, bank, sorted);
    else
        for (size_t pixel = 0; pixel < checker->pixels; pixel++)
            values[pixel] = reference_calibrate(&setup->detector->word, &own, pixel, frame->words[pixel]);
}

static enum status score(const struct pass *pass, size_t index, struct error *error)
{
    const struct checker *checker = pass->checker;
    const struct trigger_settings *trigger = checker->setup.trigger;
    const uint32_t rows = checker->setup.layouts->rows, cols = checker->setup.layouts->cols;
    const float *values = pass->batch->reference + index * checker->pixels;
    struct frame_findings *findings = &pass->batch->findings[index];
    if (checker->lists_peaks)
        TRY(reference_peaks(&trigger->peaks, values, rows, cols, pass->batch->peaks + index * PEAKS_MAX,
                            &findings->score, error));
    findings->peak_count = (uint32_t)min_u64(findings->score, PEAKS_MAX);
    if (!checker->runs_cnn)
        return STATUS_OK;
    return reference_cnn(trigger->weights, trigger->weights_bytes, values, rows, cols, &findings->score,
                         error);
}

static enum status decode(const struct panel_layout *layout, const uint8_t *stream, size_t bytes,
                          void *pixels, struct stream_findings *findings, struct error *error)
{
    const enum status status = decode_stream(layout, stream, bytes, pixels, error);
    findings->is_malformed = status == STATUS_WRONG_DATA;
    return findings->is_malformed ? STATUS_OK : status;
}

static struct stream_findings compare(const struct pass *pass, size_t index, struct worker_room *room)
{
    const struct checker *checker = pass->checker;
    const struct check_batch *batch = pass->batch;
    const struct check_frame *frame = &batch->frames[index];
    const struct pixel_promise *promise = &checker->setup.promise;
    const size_t pixels = checker->pixels, first = index * pixels;
    if (checker->holds_words) {
        for (size_t i = 0; batch->decoded && i < pixels; i++)
            batch->decoded[first + i] =
                value_of_word(batch->decoded_words[first + i], frame->words[i], batch->reference[first + i]);
        return compare_words(frame->words, batch->decoded_words + first, pixels);
    }
    const float *expected = frame->staged ? frame->staged : batch->reference + first;
    if (!checker->keeps_boxes)
        return compare_values(promise, expected, batch->decoded + first, room->marks, pixels);
    roibin_promise(batch->reference + first, checker->setup.layouts->rows, checker->setup.layouts->cols,
                   batch->peaks + index * PEAKS_MAX, batch->findings[index].peak_count, promise->roi_radius,
                   promise->bin, room->spare, batch->boxes + first);
    return compare_values(promise, room->spare, batch->decoded + first, batch->boxes + first, pixels);
}

static void note_word(const struct check_frame *frame, struct stream_findings *findings)
{
    if (findings->pixels.wrong && frame->words)
        findings->word = frame->words[findings->pixels.first_wrong];
}

static enum status check_stream(const struct pass *pass, size_t index, struct worker_room *room)
{
    const struct checker *checker = pass->checker;
    const struct check_batch *batch = pass->batch;
    const struct check_frame *frame = &batch->frames[index];
    const struct panel_layout *layout = &checker->setup.layouts[frame->panel];
    struct frame_findings *findings = &batch->findings[index];
    const size_t first = index * checker->pixels;
    void *pixels = checker->holds_words ? (void *)(batch->decoded_words + first) : batch->decoded + first;
    TRY(decode(layout, frame->stream, frame->stream_bytes, pixels, &findings->stream, &room->error));
    if (findings->stream.is_malformed || checker->setup.only_decodes)
        return STATUS_OK;
    findings->stream = compare(pass, index, room);
    note_word(frame, &findings->stream);
    struct stream_claims claims = {0};
    if (!codec_facts(layout->codec)->plug_in)
        TRY(decode_claims(layout->codec, frame->stream, frame->stream_bytes, &claims, &room->error));
    findings_judge_origin(findings, &claims, frame->timestamp, checker->setup.first_panel + frame->panel);
    return STATUS_OK;
}

static enum status check_raw(const struct checker *checker, const struct check_frame *frame,
                             struct stream_findings *findings, struct worker_room *room)
{
    struct panel_layout layout = checker->setup.layouts[frame->panel];
    uint16_t *words = (void *)room->spare;
    layout.codec = PRESCALE_CODEC;
    TRY(decode(&layout, frame->raw, frame->raw_bytes, words, findings, &room->error));
    if (!findings->is_malformed)
        *findings = compare_words(frame->words, words, checker->pixels);
    note_word(frame, findings);
    return STATUS_OK;
}

static enum status check_one(const struct pass *pass, size_t index, struct worker_room *room)
{
    const struct checker *checker = pass->checker;
    const struct check_frame *frame = &pass->batch->frames[index];
    struct frame_findings *findings = &pass->batch->findings[index];
    *findings = (struct frame_findings){0};
    if (checker->needs_values) {
        float *values = pass->batch->reference + index * checker->pixels;
        if (frame->values)
            memmove(values, frame->values, checker->pixels * sizeof *values);
        else
            calibrate(checker, frame, values, room->spare);
        TRY(score(pass, index, &room->error));
    }
    if (frame->stream)
        TRY(check_stream(pass, index, room));
    return frame->raw ? check_raw(checker, frame, &findings->raw, room) : STATUS_OK;
}

static void run_item(void *context, size_t index, unsigned worker)
{
    const struct pass *pass = context;
    struct worker_room *room = (struct worker_room *)pass->checker->state + worker;
    if (!room->status)
        room->status = check_one(pass, index, room);
}

static enum status launch(const struct checker *checker, const struct check_batch *batch,
                          struct device_queue *queue, struct error *error)
{
    (void)queue;
    const struct worker_room *rooms = checker->state;
    workers_run(checker->device->workers, batch->count, run_item, &(struct pass){checker, batch});
    for (unsigned i = 0; i < workers_count(checker->device->workers); i++)
        if (rooms[i].status)
            return FAIL(error, rooms[i].status, "%s", rooms[i].error.message);
    return STATUS_OK;
}

const struct checker_ops checker_cpu_ops = {
    .open = open_rooms, .scratch_bytes = no_scratch, .launch = launch};
