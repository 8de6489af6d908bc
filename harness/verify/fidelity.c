/* This file gathers the decoded panels of an event for the fidelity metrics, beside the untouched input. Each
 * golden frame counts once, since a frame that comes again brings the same noise. */
#include <math.h>
#include <stdlib.h>

#include "common/base/util.h"
#include "common/detector/constants.h"
#include "golden/file/truth.h"
#include "harness/crystfel/crystfel.h"
#include "harness/run/report.h"
#include "harness/verify/verifier.h"
#include "reports/metrics/findings.h"
#include "reports/metrics/metrics.h"
#include "reports/metrics/site.h"

/* What a run without gates spends on its report. */
#define UNGATED_PIXELS (64 * MIB)

struct fidelity {
    struct metrics *metrics;
    struct golden_truth *truth;
    struct truth_info info;
    bool *done; /* by golden frame */
    uint64_t frames_allowed, frames_left_out;

    struct sent_event chosen; /* NO_EVENT unless one is being gathered */
    bool prescaled, taken[DETECTOR_MAX_PANELS];
    uint16_t *words;
    float *original, *encoded, *decoded, *expected;
    uint8_t *boxes, *photons, *good;
};

const char *verify_usual_limits(const struct source_settings *source)
{
    return source->replay.path[0] || source->scene.kind == SCENE_RAMP ? "general"
                                                                      : scene_names[source->scene.kind];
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

static struct known_truth known_truth_of(const struct truth_info *info)
{
    const bool sfx = info->synthetic && info->scene == SCENE_SFX;
    return (struct known_truth){.has_expected = info->has_expected,
                                .has_photons = info->has_photons,
                                .has_hits = sfx,
                                .has_indices = info->has_indices,
                                .pump_is_idle = info->pump_signal == 0,
                                .is_dark = info->synthetic && info->scene == SCENE_DARK,
                                .lacks_crystals = info->synthetic && !sfx,
                                .lacks_speckle = info->synthetic && info->contrast == 0};
}

static enum status start_metrics(const struct verifier *verifier, struct fidelity *fidelity)
{
    const struct recording *recording = &verifier->recording;
    const struct truth_info *info = &fidelity->info;
    /* The metrics copy these two, so the first frame's room serves for them. */
    float *q = fidelity->original, *correction = fidelity->decoded;
    for (uint32_t panel = 0; panel < recording->panels; panel++) {
        const size_t first = panel * recording_pixels(recording);
        TRY(golden_read_mask(fidelity->truth, panel, fidelity->good + first, verifier->error));
        if (!info->has_geometry)
            continue;
        TRY(golden_read_image(fidelity->truth, TRUTH_Q, panel, q + first, verifier->error));
        TRY(golden_read_image(fidelity->truth, TRUTH_CORRECTION, panel, correction + first, verifier->error));
    }
    struct metrics_setup setup = {
        .limits = verifier->request->limits,
        .workers = verifier->request->workers,
        .panels = recording->panels,
        .rows = verifier->info.rows,
        .cols = verifier->info.cols,
        .photon = info->photon_kev,
        .good = fidelity->good,
        .q = info->has_geometry ? q : NULL,
        .correction = info->has_geometry ? correction : NULL,
        .delays = info->delays,
        .peaks = choose_peak_settings(verifier),
        .word = verifier->info.word,
        .has_bound = !codec_facts(recording->codec)->counts_photons,
        .error_bound = verifier->verdict->error_bound,
        .bound_in_boxes = codec_facts(recording->codec)->keeps_boxes,
        .has_veto = recording_has_trigger(recording),
        .truth = known_truth_of(info),
        .altered = info->lost_input ? "the golden data lack the frames as they were before clipping or the "
                                      "common-mode correction; make them again"
                   : info->rests_on_nominal ? NOMINAL_BASIS
                                            : NULL,
        .unscaled = info->rests_on_nominal_gains ? NOMINAL_BASIS : NULL,
    };
    memcpy(setup.read_noise, info->noise_kev, sizeof setup.read_noise);
    return metrics_create(&setup, &fidelity->metrics, verifier->error);
}

enum status fidelity_create(struct verifier *verifier)
{
    const struct verify_request *request = verifier->request;
    const struct recording *recording = &verifier->recording;
    const size_t pixels = recording_pixels(recording) * recording->panels;
    if (!request->limits || verifier->checked)
        return STATUS_OK;
    struct fidelity *fidelity = verifier->fidelity = malloc(sizeof *fidelity);
    if (!fidelity)
        return FAIL_NO_MEMORY(verifier->error);
    *fidelity = (struct fidelity){
        .done = calloc(verifier->info.frames + 1, sizeof(bool)),
        .frames_allowed =
            request->gated || request->crystfel ? UINT64_MAX : divide_up(UNGATED_PIXELS, pixels),
        .chosen.index = NO_EVENT,
        .words = malloc(pixels * sizeof(uint16_t)),
        .original = malloc(4 * pixels * sizeof(float)),
        .boxes = malloc(3 * pixels),
    };
    if (!fidelity->done || !fidelity->words || !fidelity->original || !fidelity->boxes)
        return FAIL_NO_MEMORY(verifier->error);
    fidelity->encoded = fidelity->original + pixels;
    fidelity->decoded = fidelity->encoded + pixels;
    fidelity->expected = fidelity->decoded + pixels;
    fidelity->photons = fidelity->boxes + pixels;
    fidelity->good = fidelity->photons + pixels;
    TRY(golden_truth_open(verifier->golden, &verifier->info, &fidelity->truth, &fidelity->info,
                          verifier->error));
    return start_metrics(verifier, fidelity);
}

/* Reads what the golden file has of a panel besides the values that the codec was given. */
static enum status read_panel(const struct verifier *verifier, const struct frame_pair *pair, uint32_t panel)
{
    const struct fidelity *fidelity = verifier->fidelity;
    const size_t pixels = recording_pixels(&verifier->recording), first = panel * pixels;
    struct error *error = verifier->error;
    if (!pair->decoded)
        TRY(golden_read_words(verifier->golden, pair->frame, panel, fidelity->words + first, error));
    if (fidelity->info.has_input)
        TRY(golden_read_input(fidelity->truth, pair->frame, panel, fidelity->original + first, error));
    else if (pair->original == fidelity->original)
        TRY(golden_read_values(verifier->golden, pair->frame, panel, fidelity->original + first, error));
    if (pair->decoded && fidelity->info.has_expected)
        TRY(golden_read_expected(fidelity->truth, pair->frame, panel, fidelity->expected + first, error));
    if (pair->decoded && fidelity->info.has_photons)
        TRY(golden_read_photons(fidelity->truth, pair->frame, panel, fidelity->photons + first, error));
    return STATUS_OK;
}

/* `decoded` is NULL for a vetoed event. */
static enum status measure(struct verifier *verifier, const struct sent_event *sent, const float *decoded)
{
    struct fidelity *fidelity = verifier->fidelity;
    const bool codec_had_input = decoded && !verifier->stage && !fidelity->info.has_input;
    struct frame_pair pair = {.event = sent->index,
                              .original = codec_had_input ? fidelity->encoded : fidelity->original,
                              .decoded = decoded,
                              .encoded = fidelity->encoded,
                              .words = fidelity->words,
                              .boxes = fidelity->boxes,
                              .expected = fidelity->expected,
                              .frame = sent->frame,
                              .prescaled = fidelity->prescaled};
    for (uint32_t panel = 0; panel < verifier->recording.panels; panel++)
        TRY(read_panel(verifier, &pair, panel));
    TRY(golden_read_shot(fidelity->truth, sent->frame, &pair.shot, verifier->error));
    pair.shot.hit = sent->hit;
    pair.shot.photons = fidelity->photons;
    fidelity->done[sent->frame] = true;
    fidelity->frames_allowed -= decoded != NULL;
    if (verifier->request->crystfel)
        TRY(crystfel_add(verifier->request->crystfel, &pair, fidelity->good, verifier->error));
    return metrics_add(fidelity->metrics, &pair, verifier->error);
}

enum status fidelity_begin_event(struct verifier *verifier, const struct sent_event *sent,
                                 const struct recorded_decision *decision)
{
    struct fidelity *fidelity = verifier->fidelity;
    if (!fidelity || fidelity->done[sent->frame])
        return STATUS_OK;
    if (!fidelity->frames_allowed) {
        fidelity->done[sent->frame] = true;
        fidelity->frames_left_out++;
        return STATUS_OK;
    }
    fidelity->prescaled = !decision->keep && decision->prescaled;
    if (decision_is_veto(decision))
        return measure(verifier, sent, NULL);
    fidelity->chosen = *sent;
    memset(fidelity->taken, 0, sizeof fidelity->taken);
    return STATUS_OK;
}

bool fidelity_wants(const struct verifier *verifier, uint64_t event)
{
    return verifier->fidelity && event == verifier->fidelity->chosen.index;
}

enum status fidelity_take_panel(const struct verifier *verifier, uint64_t event, uint32_t panel,
                                const void *original, const void *decoded, const uint8_t *boxes,
                                struct error *error)
{
    struct fidelity *fidelity = verifier->fidelity;
    if (!fidelity_wants(verifier, event))
        return STATUS_OK;
    const size_t pixels = recording_pixels(&verifier->recording), first = panel * pixels;
    uint16_t *words = fidelity->words + first;
    float *x = fidelity->encoded + first, *y = fidelity->decoded + first;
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
    const struct sent_event sent = fidelity->chosen;
    fidelity->chosen.index = NO_EVENT;
    if (memchr(fidelity->taken, false, verifier->recording.panels))
        return STATUS_OK;
    return measure(verifier, &sent, fidelity->decoded);
}

static void record_gate(void *verdict, const char *name, const char *sentence)
{
    json_object_set_new(verdict_record(verdict, FAILURE_LIMIT, "limits", NO_EVENT, sentence), "metric",
                        json_string(name));
}

void fidelity_apply_gates(struct verifier *verifier, uint64_t frames_left_out)
{
    struct verdict *verdict = verifier->verdict;
    json_object_update_new(verdict->fidelity, json_pack("{sb sI}", "gated", verifier->request->gated,
                                                        "frames_left_out", (json_int_t)frames_left_out));
    if (verifier->request->gated)
        findings_list(verdict->metrics, verdict->fidelity, record_gate, verdict);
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
    fidelity_apply_gates(verifier, fidelity->frames_left_out);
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
    golden_truth_close(fidelity->truth);
    free(fidelity->done);
    free(fidelity->words);
    free(fidelity->original);
    free(fidelity->boxes);
    free(fidelity);
}
