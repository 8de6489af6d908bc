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

    /* Where the checker and the metrics both work on the GPU, an event is gathered in these. */
    bool stays_on_gpu;
    struct frame_pair on_gpu;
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

struct metrics_setup verify_metrics_setup(const struct recording *recording, const struct truth_info *info,
                                          double error_bound)
{
    struct metrics_setup setup = {
        .panels = recording->panels,
        .rows = recording->rows,
        .cols = recording->cols,
        .photon = info->photon_kev,
        .delays = info->delays,
        .has_bound = !codec_facts(recording->codec)->counts_photons,
        .error_bound = error_bound,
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
    return setup;
}

/* A report without gates takes too few frames for a GPU. */
static bool measures_on_gpu(const struct verifier *verifier)
{
    return verifier->gpu && verifier->request->gated &&
           (verifier->request->device.backend == BACKEND_CUDA || fidelity_gains_from_gpu(verifier));
}

bool fidelity_gains_from_gpu(const struct verifier *verifier)
{
    const struct golden_info *info = &verifier->info;
    return verifier->request->limits && verifier->request->gated &&
           metrics_gain_from_gpu(recording_pixels(&verifier->recording) * info->panels,
                                 min_u64(info->events, info->frames));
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
    struct metrics_setup setup = verify_metrics_setup(recording, info, verifier->verdict->error_bound);
    setup.limits = verifier->request->limits;
    setup.workers = verifier->request->workers;
    setup.gpu = measures_on_gpu(verifier) ? &verifier->device : NULL;
    setup.good = fidelity->good;
    setup.q = info->has_geometry ? q : NULL;
    setup.correction = info->has_geometry ? correction : NULL;
    setup.peaks = choose_peak_settings(verifier);
    setup.word = verifier->info.word;
    return metrics_create(&setup, &fidelity->metrics, verifier->error);
}

/* Only the host has an input that is not the golden values, and CrystFEL takes its frames there. */
static enum status make_room_on_gpu(struct verifier *verifier, size_t pixels)
{
    struct frame_pair *images = &verifier->fidelity->on_gpu;
    struct device *device = &verifier->device;
    struct error *error = verifier->error;
    if (!measures_on_gpu(verifier) || verifier->fidelity->info.has_input || verifier->stage ||
        verifier->request->crystfel)
        return STATUS_OK;
    if (gpu_batch(verifier->gpu)->boxes)
        TRY(device_acquire(device, RESOURCE_MEMORY, pixels, &images->boxes, error));
    TRY(device_acquire(device, RESOURCE_MEMORY, pixels * sizeof(uint16_t), &images->words, error));
    TRY(device_acquire(device, RESOURCE_MEMORY, pixels * sizeof(float), &images->decoded, error));
    return device_acquire(device, RESOURCE_MEMORY, pixels * sizeof(float), &images->original, error);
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
    TRY(make_room_on_gpu(verifier, pixels));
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
    if (!pair->decoded || !metrics_measure_on_host(fidelity->metrics))
        return STATUS_OK;
    if (fidelity->info.has_expected)
        TRY(golden_read_expected(fidelity->truth, pair->frame, panel, fidelity->expected + first, error));
    if (fidelity->info.has_photons)
        TRY(golden_read_photons(fidelity->truth, pair->frame, panel, fidelity->photons + first, error));
    return STATUS_OK;
}

static enum status gather_on_host(const struct verifier *verifier, bool is_vetoed, struct frame_pair *pair)
{
    const struct fidelity *fidelity = verifier->fidelity;
    const bool codec_had_input = !is_vetoed && !verifier->stage && !fidelity->info.has_input;
    pair->original = codec_had_input ? fidelity->encoded : fidelity->original;
    pair->decoded = is_vetoed ? NULL : fidelity->decoded;
    pair->encoded = fidelity->encoded;
    pair->words = fidelity->words;
    pair->boxes = fidelity->boxes;
    pair->expected = fidelity->expected;
    for (uint32_t panel = 0; panel < verifier->recording.panels; panel++)
        TRY(read_panel(verifier, pair, panel));
    return STATUS_OK;
}

/* A vetoed event has no streams, so its frame goes through the checker here, for its values. */
static enum status gather_on_gpu(const struct verifier *verifier, bool is_vetoed, struct frame_pair *pair)
{
    const struct frame_pair *images = &verifier->fidelity->on_gpu;
    const struct check_batch *batch = gpu_batch(verifier->gpu);
    struct gpu_item items[DETECTOR_MAX_PANELS];
    for (uint32_t panel = 0; panel < verifier->recording.panels; panel++)
        items[panel] = (struct gpu_item){pair->frame, .panel = panel};
    if (is_vetoed)
        TRY(gpu_check_items(verifier, items, verifier->recording.panels, verifier->error));
    pair->on_gpu = true;
    pair->original = is_vetoed ? batch->reference : images->original;
    pair->words = is_vetoed ? batch->frames->words : images->words;
    pair->decoded = is_vetoed ? NULL : images->decoded;
    pair->boxes = images->boxes;
    return STATUS_OK;
}

static enum status measure(struct verifier *verifier, const struct sent_event *sent, bool is_vetoed)
{
    struct fidelity *fidelity = verifier->fidelity;
    struct frame_pair pair = {.event = sent->index, .frame = sent->frame, .prescaled = fidelity->prescaled};
    TRY((fidelity->stays_on_gpu ? gather_on_gpu : gather_on_host)(verifier, is_vetoed, &pair));
    TRY(golden_read_shot(fidelity->truth, sent->frame, &pair.shot, verifier->error));
    pair.shot.hit = sent->hit;
    pair.shot.photons = pair.on_gpu ? NULL : fidelity->photons;
    fidelity->done[sent->frame] = true;
    fidelity->frames_allowed -= !is_vetoed;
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
    fidelity->stays_on_gpu = fidelity->on_gpu.original && !metrics_measure_on_host(fidelity->metrics);
    if (decision_is_veto(decision))
        return measure(verifier, sent, true);
    fidelity->chosen = *sent;
    memset(fidelity->taken, 0, sizeof fidelity->taken);
    return STATUS_OK;
}

bool fidelity_wants(const struct verifier *verifier, uint64_t event)
{
    return verifier->fidelity && event == verifier->fidelity->chosen.index;
}

bool fidelity_stays_on_gpu(const struct verifier *verifier)
{
    return verifier->fidelity->stays_on_gpu;
}

/* Copies `count` panels, from either side, to their place in the event on the GPU. */
static enum status take_on_gpu(const struct verifier *verifier, uint32_t panel, uint32_t count,
                               struct frame_pair from, struct error *error)
{
    struct fidelity *fidelity = verifier->fidelity;
    const struct device *device = &verifier->device;
    const struct frame_pair *to = &fidelity->on_gpu;
    const size_t pixels = recording_pixels(&verifier->recording), first = panel * pixels,
                 all = count * pixels;
    TRY(device_copy(device, NULL, (float *)to->original + first, from.original, all * sizeof(float), error));
    TRY(device_copy(device, NULL, (float *)to->decoded + first, from.decoded, all * sizeof(float), error));
    TRY(device_copy(device, NULL, (uint16_t *)to->words + first, from.words, all * sizeof(uint16_t), error));
    if (to->boxes)
        TRY(device_copy(device, NULL, (uint8_t *)to->boxes + first, from.boxes, all, error));
    memset(fidelity->taken + panel, true, count);
    return STATUS_OK;
}

enum status fidelity_take_from_batch(const struct verifier *verifier, uint32_t index, uint32_t count,
                                     struct error *error)
{
    const struct check_batch *batch = gpu_batch(verifier->gpu);
    const size_t first = index * recording_pixels(&verifier->recording);
    const struct frame_pair from = {.original = batch->reference + first,
                                    .decoded = batch->decoded + first,
                                    .words = batch->frames[index].words,
                                    .boxes = batch->boxes ? batch->boxes + first : NULL};
    return take_on_gpu(verifier, batch->frames[index].panel, count, from, error);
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
    /* A stream that is too large for the GPU's batch comes this way. */
    if (fidelity->stays_on_gpu)
        return take_on_gpu(verifier, panel, 1,
                           (struct frame_pair){.original = x, .decoded = y, .words = words, .boxes = boxes},
                           error);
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
    return measure(verifier, &sent, false);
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

void fidelity_finish(struct verifier *verifier, uint64_t without_pixels)
{
    const struct fidelity *fidelity = verifier->fidelity;
    struct verdict *verdict = verifier->verdict;
    if (!fidelity)
        return;
    const struct ledger *ledger = &verdict->ledger;
    const uint64_t written = ledger->written - min_u64(without_pixels, ledger->written);
    const struct run_size size = {(double)(written + ledger->vetoed + ledger->unexplained), (double)written,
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
