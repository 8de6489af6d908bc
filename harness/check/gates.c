/* Measures the fidelity metrics on each distinct frame of a scene, while the checker has its images. */
#include <math.h>
#include <stdlib.h>

#include "harness/check/check.h"
#include "harness/verify/verify.h"
#include "reports/metrics/metrics.h"

struct gates {
    struct limits limits;
    struct metrics *metrics;
    uint64_t sent, written;
    uint64_t next_frame; /* The first events carry the frames in order, and later ones repeat them. */
};

static struct known_truth known_truth_of(const struct scene_settings *scene)
{
    return (struct known_truth){.has_hits = scene->kind == SCENE_SFX,
                                .has_indices = scene->kind == SCENE_SFX,
                                .pump_is_idle = scene->kind != SCENE_SAXS || scene->pump_signal == 0,
                                .is_dark = scene->kind == SCENE_DARK,
                                .lacks_crystals = scene->kind != SCENE_SFX,
                                .lacks_speckle = scene->kind != SCENE_SPECKLE};
}

static enum status start_metrics(struct check *check, struct error *error)
{
    struct asked_frames *asked = &check->asked;
    const struct recording *recording = &check->recording;
    const struct scene_settings *scene = &asked->scenario.source.scene;
    const struct trigger_request *trigger = &asked->scenario.trigger;
    const struct source_truth *truth;
    TRY(source_describe(asked->source, &asked->detector, &truth, error));
    struct metrics_setup setup = {
        .limits = &check->gates->limits,
        .workers = check->workers,
        .panels = recording->panels,
        .rows = recording->rows,
        .cols = recording->cols,
        .photon = truth->photon_kev,
        .good = asked->constants.mask,
        .q = truth->q,
        .correction = truth->correction,
        .delays = scene->kind == SCENE_SAXS ? (uint32_t)scene->delays : 0,
        .peaks = {(float)trigger->peak_snr, (float)trigger->peak_noise_floor},
        .has_bound = !codec_facts(recording->codec)->counts_photons,
        .error_bound = check->error_bound,
        .bound_in_boxes = codec_facts(recording->codec)->keeps_boxes,
        .has_veto = recording_has_trigger(recording),
        .truth = known_truth_of(scene),
    };
    for (uint32_t range = 0; range < asked->detector.range_count; range++)
        setup.read_noise[range] =
            asked->detector.ranges[range].noise / fabs(asked->detector.ranges[range].gain);
    return metrics_create(&setup, &check->gates->metrics, error);
}

enum status gates_open(struct check *check, struct error *error)
{
    const struct scenario *scenario = &check->asked.scenario;
    if (!scenario->limits[0])
        return STATUS_OK;
    if (check->device.kind == BACKEND_CUDA)
        return FAIL(error, STATUS_BAD_INPUT, "--sink check judges --limits only with --backend cpu");
    struct gates *gates = check->gates = calloc(1, sizeof *gates);
    if (!gates)
        return FAIL_NO_MEMORY(error);
    TRY(verify_load_limits(scenario->limits, &gates->limits, error));
    return start_metrics(check, error);
}

void gates_close(struct gates *gates)
{
    if (!gates)
        return;
    metrics_destroy(gates->metrics);
    free(gates);
}

enum status gates_add(struct check *check, const struct check_event *event, const struct original *original,
                      const struct check_batch *batch, uint32_t first, struct error *error)
{
    struct gates *gates = check->gates;
    const size_t start = first * check_panel_pixels(check);
    gates->sent++;
    gates->written += event->reduced != NULL;
    /* An event that does not decode has failed already. */
    for (uint32_t frame = first; frame < first + check->setup.panels; frame++)
        if (batch->findings[frame].stream.is_malformed)
            return STATUS_OK;
    if (original->frame < gates->next_frame)
        return STATUS_OK;
    gates->next_frame = original->frame + 1;
    const struct frame_pair pair = {
        .event = original->frame,
        .original = batch->reference + start,
        .decoded = event->reduced ? batch->decoded + start : NULL,
        .shot = *original->shot,
        .encoded = batch->frames[first].staged,
        .boxes = batch->boxes ? batch->boxes + start : NULL,
        .frame = original->frame,
        .prescaled = event->is_prescaled && !event->is_kept,
    };
    return metrics_add(gates->metrics, &pair, error);
}

json_t *gates_finish(struct gates *gates, uint64_t file_bytes)
{
    json_t *metrics, *fidelity;
    const struct run_size size = {(double)gates->sent, (double)gates->written, (double)file_bytes};
    metrics_finish(gates->metrics, size, &metrics, &fidelity);
    return json_pack("{so so}", "metrics", metrics, "fidelity", fidelity);
}
