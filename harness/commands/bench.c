#include <inttypes.h>

#include "common/base/stop.h"
#include "common/base/util.h"
#include "common/base/version.h"
#include "common/io/json_file.h"
#include "common/reduction/plug_in.h"
#include "firmware-models/registers.h"
#include "harness/bench/bench.h"
#include "harness/commands/commands.h"
#include "harness/run/outputs.h"

#define WHOLE_DETECTOR_PIXELS (1 << 24)
#define INPUT_BYTES 1000000000

struct bench {
    struct options options;
    struct workers *one_worker;
    struct device device;
    struct trials trials;
    json_t *report;
};

/* The cases take a whole detector, and so many distinct frames that no cache holds them. */
static enum status settle_input(struct options *options, struct error *error)
{
    struct detector detector;
    if (options->rate > 0 || (options_given(options, "sink") && options->sink != SINK_HASH))
        return FAIL(error, STATUS_BAD_INPUT,
                    "bench sets the rate itself and uses the hash sink; for others, use run");
    if (options->faults.count)
        return FAIL(error, STATUS_BAD_INPUT, "bench measures runs without faults; for --fault, use run");
    if (options->find_rate ? options->events || options->cases[0] : options->duration > 0)
        return FAIL(error, STATUS_BAD_INPUT,
                    "--events and --cases are for the cases, and --duration for --find-rate");
    if (options->find_rate && link_has_packets(options->link))
        return FAIL(error, STATUS_BAD_INPUT, "--find-rate is for --link pcie and resident");
    if (options->find_rate || options->replay[0])
        return STATUS_OK;
    TRY(detector_load(options->detector, &detector, error));
    if (!options->panels)
        options->panels =
            min_u64(divide_up(WHOLE_DETECTOR_PIXELS, detector_pixels(&detector)), DETECTOR_MAX_PANELS);
    if (options->pool)
        return STATUS_OK;
    uint64_t event_bytes = options->panels * detector_pixels(&detector) * sizeof(uint16_t);
    for (options->pool = 1; options->pool < CARD_MAX_BUFFERS && options->pool * event_bytes < INPUT_BYTES;)
        options->pool *= 2;
    return STATUS_OK;
}

static void describe(struct bench *bench, const struct device *gpu)
{
    const struct options *options = &bench->options;
    const struct emulation *emulation = &bench->trials.emulation;
    const char *source = options->replay[0] ? options->replay : scene_names[options->scene];
    uint64_t bytes = emulation->plan.frames * bench->trials.event_bytes;
    json_object_set_new(bench->report, "input",
                        json_pack("{ss si ss sI sI sf}", "detector", emulation->detector.name, "panels",
                                  (int)emulation->plan.panels, "source", source, "frames",
                                  (json_int_t)emulation->plan.frames, "bytes", (json_int_t)bytes,
                                  "error_bound", options->error_bound));
    printf("GPU: %s\nInput: %" PRIu64 " distinct frames of %u %s panels (%.2f GB) from %s; bound %g keV\n",
           gpu ? gpu->name : "none", emulation->plan.frames, emulation->plan.panels, emulation->detector.name,
           (double)bytes / 1e9, source, options->error_bound);
    if (options->stage) {
        json_object_set_new(bench->report, "stage", json_string(stage_names[options->stage]));
        printf("Every case includes stage %s\n", stage_names[options->stage]);
    }
}

static enum status run_trials(struct bench *bench, const struct choice *choice, struct device *gpu,
                              struct error *error)
{
    const struct options *options = &bench->options;
    /* --threads is for drp-gpu: making and checking frames may use every core. */
    struct options input = *options;
    input.threads = 0;
    TRY(trials_open(&bench->trials, &input, error));
    describe(bench, gpu);
    return options->find_rate ? bench_find_rate(&bench->trials, options, bench->report, error)
                              : bench_cases(&bench->trials, options, choice, gpu, bench->report, error);
}

static enum status perform(struct bench *bench, struct error *error)
{
    const struct options *options = &bench->options;
    if (options->json[0])
        TRY(output_check_file(options, options->json, error));
    TRY(settle_input(&bench->options, error));
    TRY(workers_create(1, &bench->one_worker, error));
    TRY(device_open(&bench->device, options, bench->one_worker, ALONE_ON_HOST, error));
    struct device *gpu = bench->device.kind == BACKEND_CUDA ? &bench->device : NULL;
    struct choice choice;
    TRY(choice_make(options, gpu, &choice, error));
    stop_catch_signals();
    bench->report = json_pack("{ss? ss}", "gpu", gpu ? gpu->name : NULL, "commit", beamrig_commit);
    enum status status = choice.any_case ? run_trials(bench, &choice, gpu, error) : STATUS_OK;
    if (!status && choice.any_link)
        status = bench_network(options, &choice, bench->report, error);
    if (options->json[0] && (!status || status == STATUS_WRONG_DATA))
        TRY(json_file_save(json_incref(bench->report), options->json, error));
    return status;
}

static enum status run_bench(const struct options *options, struct error *error)
{
    struct bench bench = {.options = *options};
    enum status status = perform(&bench, error);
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
    .options =
        COMMAND_OPTIONS(TAKES("cases"), TAKES("find-rate"), TAKES("plug-in"), TAKES("json"), TAKES("force")),
    .run = run_bench,
};
