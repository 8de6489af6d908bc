#include <inttypes.h>

#include "common/base/stop.h"
#include "common/base/util.h"
#include "common/base/version.h"
#include "common/io/json_file.h"
#include "common/reduction/plug_in.h"
#include "harness/bench/bench.h"
#include "harness/bench/trial.h"
#include "harness/commands/commands.h"

#define WHOLE_DETECTOR_PIXELS (1 << 24)

struct bench {
    struct scenario scenario; /* with the input settled */
    const struct bench_request *request;
    struct workers *one_worker;
    struct device device;
    struct trials trials;
    json_t *report;
};

/* The cases take a whole detector, and so many distinct frames that no cache holds them. */
static enum status settle_input(struct scenario *scenario, const struct bench_request *request,
                                bool names_sink, struct error *error)
{
    struct detector detector;
    if (scenario->timing.rate > 0 || (names_sink && scenario->sink != SINK_HASH))
        return FAIL(error, STATUS_BAD_INPUT,
                    "bench sets the rate itself and uses the hash sink; for others, use run");
    if (scenario->faults.count)
        return FAIL(error, STATUS_BAD_INPUT, "bench measures runs without faults; for --fault, use run");
    if (request->find_rate ? scenario->timing.events || request->cases[0] : scenario->timing.duration > 0)
        return FAIL(error, STATUS_BAD_INPUT,
                    "--events and --cases are for the cases, and --duration for --find-rate");
    if (request->per_call && (request->find_rate || scenario->buffering.batch || scenario->ranks > 1))
        return FAIL(
            error, STATUS_BAD_INPUT,
            "--per-call gives one GPU one event a call, so it takes no --batch, --ranks or --find-rate");
    if (request->find_rate && link_has_packets(scenario->link.kind))
        return FAIL(error, STATUS_BAD_INPUT, "--find-rate is for --link pcie and resident");
    /* These run one codec, which must be the one whose setting was given. */
    if (scenario->reduce.extra_time_is_named && !request->cases[0] &&
        (request->per_call || request->find_rate || scenario->trigger.kind != TRIGGER_NONE))
        TRY(scenario_choose_codec(scenario, scenario->source.beam.photon_kev, error));
    if (request->find_rate || scenario->source.replay.path[0])
        return STATUS_OK;
    TRY(detector_load(scenario->detector.name, &detector, error));
    if (!scenario->detector.panels)
        scenario->detector.panels =
            min_u64(divide_up(WHOLE_DETECTOR_PIXELS, detector_pixels(&detector)), DETECTOR_MAX_PANELS);
    if (!scenario->timing.pool)
        scenario->timing.pool =
            trials_usual_pool(scenario->detector.panels * detector_pixels(&detector) * sizeof(uint16_t));
    return STATUS_OK;
}

static void describe(struct bench *bench, const struct device *gpu)
{
    const struct scenario *scenario = &bench->scenario;
    const struct plan *plan = &bench->trials.plan;
    const char *source = scenario->source.replay.path[0] ? scenario->source.replay.path
                                                         : scene_names[scenario->source.scene.kind];
    uint64_t bytes = plan->schedule.frames * bench->trials.event_bytes;
    json_object_set_new(bench->report, "input",
                        json_pack("{ss si ss sI sI sf}", "detector", plan->detector.name, "panels",
                                  (int)plan->schedule.panels, "source", source, "frames",
                                  (json_int_t)plan->schedule.frames, "bytes", (json_int_t)bytes,
                                  "error_bound", scenario->reduce.error_bound));
    printf("GPU: %s\nInput: %" PRIu64 " distinct frames of %u %s panels (%.2f GB) from %s; bound %g keV\n",
           gpu ? gpu->name : "none", plan->schedule.frames, plan->schedule.panels, plan->detector.name,
           (double)bytes / 1e9, source, scenario->reduce.error_bound);
    if (scenario->reduce.stage) {
        json_object_set_new(bench->report, "stage", json_string(stage_names[scenario->reduce.stage]));
        printf("Every case includes stage %s\n", stage_names[scenario->reduce.stage]);
    }
}

/* A case that the user named is refused instead, when its turn comes. */
static void leave_out(const struct bench *bench, size_t work, const char *need, struct choice *choice)
{
    bool chosen = false;
    for (enum path path = 0; path < PATHS && !strcasestr(bench->request->cases, work_name(work)); path++) {
        chosen |= choice->cases[path][work];
        choice->cases[path][work] = false;
    }
    if (chosen)
        printf("%s %s is left out, since it needs %s\n", work < CODECS_MAX ? "Codec" : "Case",
               work_name(work), need);
}

static void leave_out_impossible(const struct bench *bench, struct choice *choice)
{
    const struct plan *plan = &bench->trials.plan;
    for (enum codec codec = 0; codec < FIRST_PLUG_IN_CODEC; codec++)
        if (codec_facts(codec)->counts_photons && plan->extent.photon_kev == 0 &&
            !bench->scenario.reduce.codec_is_named)
            leave_out(bench, codec, "--photon-energy", choice);
    if (!bench_batcher_of(plan))
        leave_out(bench, WORK_BATCHER, "a detector with a batcher", choice);
}

static enum status run_trials(struct bench *bench, struct choice *choice, struct device *gpu,
                              struct error *error)
{
    const struct scenario *scenario = &bench->scenario;
    /* --threads is for drp-gpu: making and checking frames may use every core. */
    struct scenario input = *scenario;
    input.threads = 0;
    TRY(trials_open(&bench->trials, &input, error));
    describe(bench, gpu);
    leave_out_impossible(bench, choice);
    return bench->request->find_rate
               ? bench_find_rate(&bench->trials, scenario, bench->report, error)
               : bench_cases(&bench->trials, scenario, choice, gpu, bench->report, error);
}

static enum status perform(struct bench *bench, const struct options *options, struct error *error)
{
    const struct scenario *scenario = &bench->scenario;
    struct output *json;
    TRY(options_claim(options, options->json, &output_bench, &json, error));
    TRY(settle_input(&bench->scenario, bench->request, options_given(options, "sink"), error));
    TRY(workers_create(1, &bench->one_worker, error));
    TRY(device_open(&bench->device, &scenario->device, bench->one_worker, ALONE_ON_HOST, error));
    struct device *gpu = bench->device.kind == BACKEND_CUDA ? &bench->device : NULL;
    struct choice choice;
    TRY(choice_make(scenario, bench->request, gpu, &choice, error));
    choice.fits_pool = scenario->timing.pool != options->scenario.timing.pool;
    stop_catch_signals();
    bench->report = json_pack("{ss? ss}", "gpu", gpu ? gpu->name : NULL, "commit", beamrig_commit);
    enum status status = choice.any_case ? run_trials(bench, &choice, gpu, error) : STATUS_OK;
    if (!status && choice.any_named) {
        trials_close(&bench->trials);
        status = bench_named(scenario, choice.named, gpu, bench->report, error);
    }
    if (!status && choice.any_link)
        status = bench_network(scenario, &choice, bench->report, error);
    if (!status || status == STATUS_WRONG_DATA)
        TRY(output_keep_json(json, json_incref(bench->report), error));
    return status;
}

static enum status run_bench(const struct options *options, struct error *error)
{
    struct bench bench = {.scenario = options->scenario, .request = options->own};
    enum status status = perform(&bench, options, error);
    json_decref(bench.report);
    trials_close(&bench.trials);
    device_close(&bench.device);
    workers_destroy(bench.one_worker);
    return status;
}

const struct command command_bench = {
    .name = "bench",
    .usage = "[options]",
    .summary =
        "Measure this node's ceilings and every codec's verified rate (default: a whole 16 Mpx detector)",
    .example = "beamrig bench --cases resident/pack,pcie --json bench.json",
    .groups = OPTIONS_SCENARIO & ~OPTIONS_LIMITS,
    .options = COMMAND_OPTIONS(
        OWN("cases", struct bench_request, cases, TEXT, .value_name = "LIST",
            .help = "only these, as resident/pack,pcie or sz3,proof"),
        OWN("find-rate", struct bench_request, find_rate, FLAG,
            .help = "search for the highest rate with no dead time"),
        OWN("per-call", struct bench_request, per_call, FLAG,
            .help = "give the codec 1, 2, 4 and more panels a call, and count the cards that it serves"),
        TAKES("plug-in"), TAKES("json"), TAKES("force"), IGNORES("rate"), IGNORES("sink"), IGNORES("fault"),
        IGNORES("chunk-events")),
    .own_bytes = sizeof(struct bench_request),
    .run = run_bench,
};
