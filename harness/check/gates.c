/* Measures the fidelity metrics on each distinct frame, while the checker has its images. */
#include <stdlib.h>

#include "golden/file/truth.h"
#include "golden/reference/frame.h"
#include "harness/check/check.h"
#include "harness/verify/verify.h"
#include "reports/metrics/metrics.h"

struct gates {
    struct limits limits;
    struct metrics *metrics;
    uint64_t sent, written;
    uint64_t next_event;
    bool *is_measured; /* by frame; NULL where no frame comes twice */

    struct device_queue *queue;
    uint16_t *host_words;
    float *host_values;
    float *input; /* NULL unless digitising or a common mode has changed the values before the codec */

    /* Some metrics that the host measures need a scene's true signal and photons. A second source gives them,
     * since the first is busy with later frames. It is NULL where they are not needed. */
    const struct source_truth *truth;
    struct source *second_source;
    float *expected;
    uint8_t *photons;
};

/* Gives what the metrics would learn from a golden file of these frames. */
static struct truth_info truth_info_of(const struct asked_frames *asked, const struct source_truth *truth)
{
    const struct scene_settings *scene = &asked->scenario.source.scene;
    struct truth_info info = {.photon_kev = truth->photon_kev};
    for (uint32_t range = 0; range < asked->detector.range_count; range++)
        info.noise_kev[range] = range_noise_kev(&asked->detector.ranges[range]);
    if (asked->scenario.source.replay.path[0])
        return info;
    info.synthetic = true;
    info.scene = scene->kind;
    info.has_expected = truth->mean && truth->photon_kev > 0;
    info.has_photons = !truth->is_pattern;
    info.has_indices = scene->kind == SCENE_SFX;
    info.delays = scene->kind == SCENE_SAXS ? (uint32_t)scene->delays : 0;
    info.pump_signal = scene->kind == SCENE_SAXS ? scene->pump_signal : 0;
    info.contrast = scene->kind == SCENE_SPECKLE ? 1 / (double)scene->speckle_modes : 0;
    return info;
}

static enum status open_rooms(struct check *check, bool has_photons, struct error *error)
{
    struct gates *gates = check->gates;
    struct asked_frames *asked = &check->asked;
    struct device *device = &check->device;
    const size_t pixels = constants_plane_pixels(&asked->constants);
    const bool needs_input = gates->truth->digitised || asked->scenario.detector.common_mode.passes;
    const bool needs_truth = has_photons && metrics_measure_on_host(gates->metrics);
    if (!needs_input && !needs_truth)
        return STATUS_OK;
    TRY(device_acquire(device, RESOURCE_QUEUE, 0, &gates->queue, error));
    TRY(device_acquire(device, RESOURCE_HOST_MEMORY, pixels * sizeof(uint16_t), &gates->host_words, error));
    TRY(device_acquire(device, RESOURCE_HOST_MEMORY, pixels * sizeof(float), &gates->host_values, error));
    if (needs_input)
        TRY(device_acquire(device, RESOURCE_MEMORY, pixels * sizeof(float), &gates->input, error));
    if (!needs_truth)
        return STATUS_OK;
    TRY(device_acquire(device, RESOURCE_MEMORY, pixels * sizeof(float), &gates->expected, error));
    TRY(device_acquire(device, RESOURCE_MEMORY, pixels, &gates->photons, error));
    return source_reopen(&asked->scenario, &asked->detector, check->workers, &asked->constants,
                         &gates->second_source, error);
}

struct expecting {
    const struct check *check;
    const struct frame_truth *shot;
};

static void expect_panel(void *context, size_t panel, unsigned worker)
{
    (void)worker;
    const struct expecting *job = context;
    const struct check *check = job->check;
    const struct source_truth *truth = check->gates->truth;
    const size_t first = panel * check_panel_pixels(check);
    const struct expected_panel images = {
        (uint32_t)panel,   check->recording.rows, check->recording.cols,
        truth->photon_kev, truth->mean + first,   truth->pump_change ? truth->pump_change + first : NULL};
    truth_expect(&images, job->shot, check->gates->host_values + first);
}

static enum status add_truth(const struct check *check, struct frame_pair *pair, struct error *error)
{
    const struct gates *gates = check->gates;
    const struct device *device = &check->device;
    const size_t all = check->setup.panels * check_panel_pixels(check);
    struct frame_truth drawn;
    TRY(source_frame(gates->second_source, pair->frame, gates->host_words, &drawn, error));
    if (gates->truth->mean)
        workers_run(check->workers, check->setup.panels, expect_panel, &(struct expecting){check, &drawn});
    TRY(device_copy(device, gates->queue, gates->expected, gates->host_values, all * sizeof(float), error));
    TRY(device_copy(device, gates->queue, gates->photons, drawn.photons, all, error));
    pair->expected = gates->expected;
    pair->shot.photons = gates->photons;
    return device->ops->finish(gates->queue, error);
}

/* Fidelity is judged against the untouched input, which only the host can work out. */
static enum status restore_input(const struct check *check, const struct original *original,
                                 const float *values, struct error *error)
{
    const struct gates *gates = check->gates;
    const struct asked_frames *asked = &check->asked;
    const struct device *device = &check->device;
    const struct calibrator calibrator = {&asked->detector, &asked->constants,
                                          asked->scenario.detector.common_mode, check->workers};
    const size_t pixels = constants_plane_pixels(&asked->constants);
    TRY(device_copy(device, gates->queue, gates->host_words, original->words, pixels * sizeof(uint16_t),
                    error));
    TRY(device_copy(device, gates->queue, gates->host_values, values, pixels * sizeof(float), error));
    TRY(device->ops->finish(gates->queue, error));
    calibrator_restore_input(&calibrator, gates->host_words, original->shot->input, gates->host_values);
    TRY(device_copy(device, gates->queue, gates->input, gates->host_values, pixels * sizeof(float), error));
    return device->ops->finish(gates->queue, error);
}

static enum status start_metrics(struct check *check, struct error *error)
{
    struct asked_frames *asked = &check->asked;
    const struct trigger_request *trigger = &asked->scenario.trigger;
    const struct source_truth *truth;
    TRY(source_describe(asked->source, &asked->detector, &truth, error));
    check->keeps_input = truth->digitised;
    check->gates->truth = truth;
    const struct truth_info info = truth_info_of(asked, truth);
    struct metrics_setup setup = verify_metrics_setup(&check->recording, &info, check->error_bound);
    setup.limits = &check->gates->limits;
    setup.workers = check->workers;
    setup.gpu = check->device.kind == BACKEND_CUDA ? &check->device : NULL;
    setup.good = asked->constants.mask;
    setup.q = truth->q;
    setup.correction = truth->correction;
    setup.peaks = (struct peak_settings){(float)trigger->peak_snr, (float)trigger->peak_noise_floor};
    setup.word = asked->detector.word;
    TRY(metrics_create(&setup, &check->gates->metrics, error));
    return open_rooms(check, setup.truth.has_photons, error);
}

enum status gates_open(struct check *check, struct error *error)
{
    const struct scenario *scenario = &check->asked.scenario;
    const struct frame_numbering *numbering = &check->setup.numbering;
    if (!scenario->limits[0])
        return STATUS_OK;
    struct gates *gates = check->gates = calloc(1, sizeof *gates);
    if (!gates)
        return FAIL_NO_MEMORY(error);
    if (numbering->frames < numbering->events &&
        !(gates->is_measured = calloc(numbering->frames, sizeof(bool))))
        return FAIL_NO_MEMORY(error);
    TRY(verify_load_limits(scenario->limits, &gates->limits, error));
    return start_metrics(check, error);
}

void gates_close(struct gates *gates)
{
    if (!gates)
        return;
    metrics_destroy(gates->metrics);
    source_close(gates->second_source);
    free(gates->is_measured);
    free(gates);
}

/* Says whether the frame is new, and leaves `next_event` just after its event. The events go round the frames
 * in order, so one that was lost is measured on a later lap. */
static bool take_frame(struct gates *gates, uint64_t frames, uint64_t frame)
{
    if (!gates->is_measured) {
        const bool is_new = frame >= gates->next_event;
        gates->next_event = max_u64(gates->next_event, frame + 1);
        return is_new;
    }
    const bool is_new = !gates->is_measured[frame];
    gates->is_measured[frame] = true;
    gates->next_event += (frame + frames - gates->next_event % frames) % frames + 1;
    return is_new;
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
    if (!take_frame(gates, check->setup.numbering.frames, original->frame))
        return STATUS_OK;
    const float *values = batch->reference + start, *staged = batch->frames[first].staged;
    if (gates->input)
        TRY(restore_input(check, original, values, error));
    struct frame_pair pair = {
        .event = gates->next_event - 1,
        .original = gates->input ? gates->input : values,
        .decoded = event->reduced ? batch->decoded + start : NULL,
        .shot = *original->shot,
        .encoded = staged ? staged : values,
        .words = original->words,
        .boxes = batch->boxes ? batch->boxes + start : NULL,
        .frame = original->frame,
        .prescaled = event->is_prescaled && !event->is_kept,
        .on_gpu = check->device.kind == BACKEND_CUDA,
    };
    if (gates->second_source && pair.decoded && metrics_measure_on_host(gates->metrics))
        TRY(add_truth(check, &pair, error));
    return metrics_add(gates->metrics, &pair, error);
}

json_t *gates_finish(struct check *check, uint64_t file_bytes)
{
    struct gates *gates = check->gates;
    struct truth_info info = {0};
    json_t *metrics, *fidelity, *report = source_report(check->asked.source);
    truth_note_nominal(&info, report);
    json_decref(report);
    metrics_withhold(gates->metrics, info.rests_on_nominal ? NOMINAL_BASIS : NULL,
                     info.rests_on_nominal_gains ? NOMINAL_BASIS : NULL);
    const struct run_size size = {(double)gates->sent, (double)gates->written, (double)file_bytes};
    metrics_finish(gates->metrics, size, &metrics, &fidelity);
    return json_pack("{so so}", "metrics", metrics, "fidelity", fidelity);
}
