/* Gathers the decoded panels of an event for the fidelity metrics. Each golden frame counts once, since a
 * frame that comes again brings the same noise. */
#include <math.h>
#include <stdlib.h>

#include "common/base/util.h"
#include "harness/run/report.h"
#include "harness/verify/verifier.h"
#include "reports/metrics/metrics.h"
#include "reports/metrics/site.h"

/* What a run without gates spends on its report. */
#define UNGATED_PIXELS (64 * MIB)

enum {
    DECIDED = 1,
    MEASURED = 2,
};

struct fidelity {
    struct metrics *metrics;
    uint8_t *done; /* by golden frame: DECIDED and MEASURED */
    uint64_t frames_allowed, frames_left_out;

    struct sent_event chosen; /* NO_EVENT unless one is being gathered */
    bool taken[DETECTOR_MAX_PANELS];
    uint16_t *words;
    float *original, *decoded;
    uint8_t *boxes;
};

const char *verify_usual_limits(const struct source_settings *source)
{
    return source->replay.path[0] ? "general" : scene_names[source->scene.kind];
}

enum status verify_load_limits(const char *name, struct limits *limits, struct error *error)
{
    TRY(limits_load(name, limits, error));
    TRY(find_python(limits->python, error));
    return site_check(limits, error);
}

/* The finder's settings in the files, else those asked for, else the defaults. */
static struct peak_settings choose_peak_settings(const struct verifier *verifier)
{
    if (recording_lists_peaks(&verifier->recording))
        return verifier->recording.selection.trigger.peaks;
    const json_t *snr = json_object_get(verifier->plan.settings, "peak_snr");
    const json_t *floor = json_object_get(verifier->plan.settings, "peak_noise_floor");
    return (struct peak_settings){json_is_number(snr) ? (float)json_number_value(snr) : PEAKS_USUAL_SNR,
                                  json_is_number(floor) ? (float)json_number_value(floor)
                                                        : PEAKS_USUAL_NOISE_FLOOR};
}

enum status fidelity_create(struct verifier *verifier)
{
    const struct verify_request *request = verifier->request;
    const struct recording *recording = &verifier->recording;
    const size_t pixels = recording_pixels(recording) * recording->panels;
    if (!request->limits)
        return STATUS_OK;
    struct fidelity *fidelity = verifier->fidelity = malloc(sizeof *fidelity);
    if (!fidelity)
        return FAIL_NO_MEMORY(verifier->error);
    *fidelity = (struct fidelity){
        .done = calloc(verifier->info.frames + 1, 1),
        .frames_allowed = request->gated ? UINT64_MAX : divide_up(UNGATED_PIXELS, pixels),
        .chosen.index = NO_EVENT,
        .words = malloc(pixels * sizeof(uint16_t)),
        .original = malloc(pixels * sizeof(float)),
        .decoded = malloc(pixels * sizeof(float)),
        .boxes = malloc(pixels),
    };
    if (!fidelity->done || !fidelity->words || !fidelity->original || !fidelity->decoded || !fidelity->boxes)
        return FAIL_NO_MEMORY(verifier->error);
    const struct metrics_setup setup = {
        .golden = verifier->golden,
        .info = &verifier->info,
        .limits = request->limits,
        .workers = request->workers,
        .error_bound = verifier->verdict->error_bound,
        .peaks = choose_peak_settings(verifier),
        .has_trigger = recording_has_trigger(recording),
        .bound_in_boxes = codec_facts(recording->codec)->keeps_boxes,
    };
    return metrics_create(&setup, &fidelity->metrics, verifier->error);
}

enum status fidelity_begin_event(struct verifier *verifier, const struct sent_event *sent,
                                 const struct recorded_decision *decision)
{
    struct fidelity *fidelity = verifier->fidelity;
    if (!fidelity)
        return STATUS_OK;
    uint8_t *done = &fidelity->done[sent->frame];
    if (!(*done & DECIDED) && recording_has_trigger(&verifier->recording))
        TRY(metrics_add_decision(fidelity->metrics, sent->frame, sent->hit, decision->keep, verifier->error));
    *done |= DECIDED;
    if (*done & MEASURED || decision_is_veto(decision))
        return STATUS_OK;
    if (!fidelity->frames_allowed) {
        *done |= MEASURED;
        fidelity->frames_left_out++;
        return STATUS_OK;
    }
    fidelity->chosen = *sent;
    memset(fidelity->taken, 0, sizeof fidelity->taken);
    return STATUS_OK;
}

enum status fidelity_take_panel(const struct verifier *verifier, uint64_t event, uint32_t panel,
                                const void *original, const void *decoded, const uint8_t *boxes,
                                struct error *error)
{
    struct fidelity *fidelity = verifier->fidelity;
    if (!fidelity || event != fidelity->chosen.index)
        return STATUS_OK;
    const size_t pixels = recording_pixels(&verifier->recording), first = panel * pixels;
    uint16_t *words = fidelity->words + first;
    float *x = fidelity->original + first, *y = fidelity->decoded + first;
    if (codec_facts(verifier->recording.codec)->holds_words) {
        /* An equal word calibrates to an equal value. A wrong one, which has failed already, gets none. */
        memcpy(words, original, pixels * sizeof *words);
        TRY(golden_read_values(verifier->golden, fidelity->chosen.frame, panel, x, error));
        for (size_t i = 0; i < pixels; i++)
            y[i] = ((const uint16_t *)decoded)[i] == words[i] ? x[i] : NAN;
    } else {
        TRY(golden_read_words(verifier->golden, fidelity->chosen.frame, panel, words, error));
        memcpy(x, original, pixels * sizeof *x);
        memcpy(y, decoded, pixels * sizeof *y);
    }
    if (codec_facts(verifier->recording.codec)->keeps_boxes)
        memcpy(fidelity->boxes + first, boxes, pixels);
    fidelity->taken[panel] = true;
    return STATUS_OK;
}

enum status fidelity_end_event(struct verifier *verifier)
{
    struct fidelity *fidelity = verifier->fidelity;
    if (!fidelity || fidelity->chosen.index == NO_EVENT)
        return STATUS_OK;
    pixels_flush(verifier);
    const struct frame_pair pair = {fidelity->chosen.index, fidelity->chosen.frame, fidelity->words,
                                    fidelity->original,     fidelity->decoded,      fidelity->boxes};
    fidelity->chosen.index = NO_EVENT;
    if (memchr(fidelity->taken, false, verifier->recording.panels))
        return STATUS_OK;
    fidelity->done[pair.frame] |= MEASURED;
    fidelity->frames_allowed--;
    return metrics_add(fidelity->metrics, &pair, verifier->error);
}

void fidelity_finish(struct verifier *verifier)
{
    const struct fidelity *fidelity = verifier->fidelity;
    struct verdict *verdict = verifier->verdict;
    if (!fidelity)
        return;
    const struct run_size size = {(double)verdict->ledger.sent, (double)verdict->ledger.written,
                                  (double)verifier->file_bytes};
    metrics_finish(fidelity->metrics, size, &verdict->metrics, &verdict->fidelity);
    json_object_update_new(verdict->fidelity,
                           json_pack("{sb sI}", "gated", verifier->request->gated, "frames_left_out",
                                     (json_int_t)fidelity->frames_left_out));
    if (verifier->request->gated)
        gates_record_failures(verdict);
}

enum status fidelity_write_worst(const struct verifier *verifier, hid_t file)
{
    return verifier->fidelity ? metrics_write_worst(verifier->fidelity->metrics, file, verifier->error)
                              : STATUS_OK;
}

void fidelity_destroy(struct fidelity *fidelity)
{
    if (!fidelity)
        return;
    metrics_destroy(fidelity->metrics);
    free(fidelity->done);
    free(fidelity->words);
    free(fidelity->original);
    free(fidelity->decoded);
    free(fidelity->boxes);
    free(fidelity);
}
