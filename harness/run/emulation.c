#include "harness/run/emulation.h"

#include <stdlib.h>

#include "common/base/log.h"
#include "common/base/util.h"
#include "common/device/choice.h"
#include "common/device/cuda_facts.h"
#include "common/link/fibre.h"
#include "common/link/packets/endpoint.h"
#include "common/xtc2/format.h"
#include "harness/run/rate.h"
#include "harness/run/recipe.h"

static enum status add_frame(void *golden, const uint16_t *words, const struct frame_truth *truth,
                             struct error *error)
{
    return golden_add_frame(golden, words, truth, error);
}

static enum status add_event(void *golden, const struct event_truth *event, struct error *error)
{
    return golden_add_event(golden, event, error);
}

static enum status add_transition(void *golden, const struct timing_header *header, struct error *error)
{
    return golden_add_transition(
        golden, &(struct transition_row){header->timestamp, (uint8_t)timing_service(header)}, error);
}

static void describe_run(struct emulation *emulation, const struct detector *detector)
{
    struct golden_plan *plan = &emulation->golden_plan;
    *plan =
        (struct golden_plan){.run = XTC2_RUN,
                             .experiment = XTC2_EXPERIMENT,
                             .raw_version = detector->xtc2.raw_version,
                             .tiling = detector->tiling,
                             .settings = emulation->named_settings,
                             .sent_transitions = emulation->address && fibre_is_address(emulation->address)};
    memcpy(plan->detector_type, detector->xtc2.type, sizeof plan->detector_type);
}

enum status emulation_open_source(struct emulation *emulation, const struct plan *plan, struct error *error)
{
    const struct scenario *scenario = &plan->scenario;
    const struct detector *detector = &plan->detector;
    TRY(workers_create((unsigned)scenario->threads, &emulation->workers, error));
    return source_open(scenario, detector, plan->schedule.panels, emulation->workers, &emulation->constants,
                       &emulation->source, error);
}

static enum status create_golden(struct emulation *emulation, const struct plan *plan, struct error *error)
{
    const struct scenario *scenario = &plan->scenario;
    const struct source_truth *truth;
    struct golden_recipe recipe = {0};
    struct golden_origin origin = {&scenario->detector, &scenario->source, scenario->timing.prescale, NULL,
                                   plan_stored_frames(plan)};
    TRY(source_describe(emulation->source, &plan->detector, &truth, error));
    if (origin.stored_frames < plan->schedule.frames)
        origin.recipe = &recipe;
    enum status status = origin.recipe ? recipe_make(plan, &recipe, error) : STATUS_OK;
    if (!status)
        status = golden_create(emulation->golden_path, &origin, &plan->detector, &emulation->constants, truth,
                               emulation->workers, &emulation->golden, error);
    golden_recipe_free(&recipe);
    return status;
}

static enum status take_gpu(struct emulation *emulation, const struct plan *plan, bool *absent,
                            struct error *error)
{
    emulation->gpu.ordinal = (int)plan->scenario.device.gpu;
#if BEAMRIG_CUDA
    if (emulation->address && cuda_is_exclusive(emulation->gpu.ordinal))
        return FAIL(error, STATUS_HOST, "the GPU serves one process at a time, and the pipeline may need it");
#endif
    TRY(cuda_device_open(&emulation->gpu, ALONE_ON_HOST, absent, error));
    return source_use_device(emulation->source, &emulation->gpu, plan->schedule.frames, error);
}

static void leave_gpu(struct emulation *emulation)
{
    if (emulation->source)
        source_leave_device(emulation->source);
    device_close(&emulation->gpu);
}

/* The bytes are the same either way, so a GPU that will not serve is no reason to fail. */
static void choose_who_draws(struct emulation *emulation, const struct plan *plan)
{
    const struct scenario *scenario = &plan->scenario;
    const struct schedule *schedule = &plan->schedule;
    const double pixels =
        (double)schedule_frames_made(schedule) * schedule->panels * (double)detector_pixels(&plan->detector);
    struct error error;
    bool absent = false;
    if (!emulation->may_use_gpu || scenario->device.backend == BACKEND_CPU ||
        scenario->source.replay.path[0] || scenario->source.scene.kind == SCENE_RAMP ||
        !device_is_worth_starting(pixels, emulation->workers))
        return;
    if (!take_gpu(emulation, plan, &absent, &error)) {
        log_line("drawing the frames on %s", emulation->gpu.name);
        return;
    }
    leave_gpu(emulation);
    if (!absent || scenario->device.backend == BACKEND_CUDA)
        log_line("drawing the frames on the CPU (%s)", error.message);
}

enum status emulation_open(struct emulation *emulation, const struct plan *plan, const char *address,
                           const char *golden_path, struct error *error)
{
    const struct scenario *scenario = &plan->scenario;
    const struct detector *detector = &plan->detector;
    const struct constants *constants = &emulation->constants;

    emulation->plan = plan;
    emulation->address = address;
    emulation->golden_path = golden_path;
    TRY(emulation_open_source(emulation, plan, error));
    const bool counts = codec_facts(scenario->reduce.codec)->counts_photons;
    struct fault_planter *planter = &emulation->planter;
    *planter = (struct fault_planter){{0},
                                      detector,
                                      constants,
                                      emulation->source,
                                      scenario->source.scene.seed,
                                      counts ? plan->extent.photon_kev : scenario->reduce.error_bound};
    TRY(faults_place(&scenario->faults, plan->schedule.triggers, scenario->source.scene.seed, &planter->list,
                     error));
    if (golden_path) {
        describe_run(emulation, detector);
        TRY(create_golden(emulation, plan, error));
        struct golden_faults faults = {planter->list,
                                       sequence_trigger_time(&plan->schedule, FAULT_STALLED_TRIGGERS)};
        TRY(golden_add_faults(emulation->golden, &faults, error));
    }
    struct observer observer = {
        .frame = add_frame, .event = add_event, .transition = add_transition, .context = emulation->golden};
    choose_who_draws(emulation, plan);
    TRY(emulator_open(&scenario->link, address, &plan->schedule, detector, emulation->source, planter,
                      golden_path ? &observer : NULL, &emulation->emulator, error));
    /* A pool is drawn by now, and the pipeline has the GPU to itself. */
    if (plan->schedule.slots == schedule_frames_made(&plan->schedule))
        leave_gpu(emulation);
    return STATUS_OK;
}

static enum status finish_golden(struct emulation *emulation, uint64_t withheld, struct error *error)
{
    json_t *report = source_report(emulation->source);
    char *text = report ? json_dumps(report, 0) : NULL;
    enum status status = text ? golden_describe_replay(emulation->golden, text, error) : STATUS_OK;
    free(text);
    json_decref(report);
    return status ? status : golden_finish(emulation->golden, &emulation->golden_plan, withheld, error);
}

static bool show_progress(void *context)
{
    const struct emulation *emulation = context;
    monitor_note(emulation->monitor, emulation->emulator);
    return false;
}

static enum status play(struct emulation *emulation, const struct schedule *schedule,
                        struct emulator_counts *counts, struct error *error)
{
    struct emulator *emulator = emulation->emulator;
    emulator_watch(emulator, (struct watcher){show_progress, emulation});
    enum status status = emulation->steering
                             ? steering_run(emulation->steering, emulator, schedule, &emulation->planter,
                                            emulation->monitor, counts, error)
                             : script_play(emulator, schedule, &emulation->conductor, counts, error);
    show_progress(emulation);
    return status;
}

/* Nothing was planned: what was sent is what was asked for, and each reader numbers its own runs. */
static enum status describe_steered(struct emulation *emulation, const struct emulator_counts *counts,
                                    struct error *error)
{
    const struct golden_faults faults = {emulation->planter.list, steering_least_stall(emulation->steering)};
    emulation->golden_plan.run = 0;
    emulation->golden_plan.triggers = counts->sent + counts->withheld - counts->orphaned - counts->stalled;
    return golden_add_faults(emulation->golden, &faults, error);
}

/* A capture keeps no time, and a steered emulator or a trial has no planned end. */
static bool has_deadline(const struct emulation *emulation, const struct schedule *schedule)
{
    const struct plan *plan = emulation->plan;
    return schedule == &plan->schedule && !emulation->steering && emulation->address &&
           endpoint_kind_of(plan->scenario.link.kind, emulation->address) != ENDPOINT_CAPTURE;
}

enum status emulation_run(struct emulation *emulation, const struct schedule *schedule,
                          struct emulator_counts *counts, struct error *error)
{
    if (!emulation->golden)
        return play(emulation, schedule, counts, error);
    struct error later;
    TRY(golden_forget_events(emulation->golden, error));
    enum status status = play(emulation, schedule, counts, error);
    struct error *cause = status ? &later : error;
    emulation->golden_plan.triggers = schedule->triggers;
    emulation->golden_plan.chunk_events = schedule->chunk_events;
    emulation->golden_plan.readout_group = (uint8_t)schedule->readout_group;
    emulation->golden_plan.stalled = counts->stalled;
    emulation->golden_plan.seconds_late =
        !status && has_deadline(emulation, schedule) ? rate_seconds_late(emulation->plan, counts) : 0;
    enum status finished = emulation->steering ? describe_steered(emulation, counts, cause) : STATUS_OK;
    finished = finished ? finished : finish_golden(emulation, counts->withheld - counts->orphaned, cause);
    return status ? status : finished;
}

static void *run_thread(void *argument)
{
    struct emulation *emulation = argument;
    emulation->status = emulation_run(emulation, emulation->schedule, &emulation->counts, &emulation->error);
    return NULL;
}

enum status emulation_start(struct emulation *emulation, const struct schedule *schedule, struct error *error)
{
    emulation->schedule = schedule;
    if (!pthread_create(&emulation->thread, NULL, run_thread, emulation))
        return STATUS_OK;
    emulation->schedule = NULL;
    return FAIL(error, STATUS_HOST, "cannot start the emulator's thread");
}

enum status emulation_join(struct emulation *emulation, struct error *error)
{
    if (emulation->schedule)
        pthread_join(emulation->thread, NULL);
    emulation->schedule = NULL;
    if (emulation->status)
        *error = emulation->error;
    return atomic_exchange(&emulation->status, STATUS_OK);
}

void emulation_close(struct emulation *emulation)
{
    emulator_close(emulation->emulator);
    golden_writer_close(emulation->golden);
    free(emulation->planter.list.items);
    leave_gpu(emulation);
    source_close(emulation->source);
    constants_free(&emulation->constants);
    workers_destroy(emulation->workers);
    json_decref(emulation->named_settings);
}
