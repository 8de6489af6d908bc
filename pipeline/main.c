#include <errno.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/stop.h"
#include "common/base/text.h"
#include "common/cli/help.h"
#include "common/io/json_file.h"
#include "common/link/packets/packet.h"
#include "pipeline/ingest/front_end.h"
#include "pipeline/monitor/prometheus.h"
#include "pipeline/pipeline.h"
#include "pipeline/plan.h"
#include "pipeline/record/run_writer.h"

struct own_options {
    uint64_t run_number;
};

struct drp {
    struct ranks ranks;
    struct detector detector;
    struct trigger_settings trigger;
    struct constants constants;
    struct workers *workers;
    struct device device;
    const struct front_end *front_end;
    void *front_end_state;
    struct fibre fibre;
    struct frame_feed feed;
    struct pipeline_stats stats;
    struct output *json; /* or NULL */
    bool has_begun;      /* and so keeps its Prometheus file itself */
};

static enum status join_job(struct drp *program, const struct options *options, uint32_t first_run,
                            struct error *error)
{
    static char name[32];
    TRY(ranks_join(&program->ranks, options_given(options, "ranks") && options->scenario.ranks == 1, error));
    uint32_t rank = program->ranks.rank;
    snprintf(name, sizeof name, "drp-gpu rank %u", rank);
    if (program->ranks.count > 1)
        log_set_name(name);
    /* Which streams are the other ranks' is known only with the rate, and the recorder checks those. */
    if (!rank)
        TRY(run_writer_check_folder(options->out, first_run, 0, error));
    const struct output_guard never_forced = {0};
    char json[PATH_MAX] = "";

    if (options->json[0])
        TRY(pipeline_stats_path(json, options->json, rank, error));
    TRY(output_claim(&never_forced, json, &output_pipeline_figures, &program->json, error));
    /* `beamrig run` holds the claim for its child, and rank 0 for the other ranks. */
    return rank || process_has_our_parent() ? STATUS_OK : prometheus_claim(options->prometheus, error);
}

static enum status load_constants(struct drp *program, const struct options *options, uint32_t panels,
                                  struct error *error)
{
    return constants_load(options->scenario.detector.constants, &program->detector, panels, program->workers,
                          &program->constants, error);
}

/* The emulator may be long in coming, and a refusal after that would end its run too. Only the constants'
 * contents may have to wait, where it is the emulator that names the panels. */
static enum status check_before_waiting(struct drp *program, const struct options *options,
                                        struct error *error)
{
    const struct detector_settings *detector = &options->scenario.detector;
    char inside[PATH_MAX];
    if (sink_rows[options->scenario.sink].checks && !options->arguments[0])
        return FAIL(error, STATUS_BAD_INPUT,
                    "--sink check makes the frames again, so give drp-gpu the emulator's scenario file");
    if (detector->panels)
        TRY(load_constants(program, options, (uint32_t)detector->panels, error));
    else if (detector->constants[0] && access(detector->constants, R_OK))
        return FAIL(error, STATUS_BAD_INPUT, "%s: %s", detector->constants, strerror(errno));
    TRY(folder_create(options->out, error));
    TRY(path_join(inside, options->out, ".", error));
    return access(inside, W_OK)
               ? FAIL(error, STATUS_HOST, "cannot create files in %s: %s", options->out, strerror(errno))
               : STATUS_OK;
}

/* Keeps the constants of this rank's share of the emulator's panels. */
static enum status take_share(struct drp *program, const struct options *options, uint32_t *first_panel,
                              struct error *error)
{
    const struct fibre_shape *shape = program->fibre.shape;
    const struct detector *detector = &program->detector;
    const struct ranks *ranks = &program->ranks;
    uint32_t panels =
        options->scenario.detector.panels ? (uint32_t)options->scenario.detector.panels : shape->panels;
    if (shape->panels != panels || shape->rows != detector->rows || shape->cols != detector->cols)
        return FAIL(error, STATUS_BAD_INPUT, "%s sends %u panels of %u x %u, not %u of %u x %u (%s)",
                    fibre_is_address(options->from) ? "the emulator" : options->from, shape->panels,
                    shape->rows, shape->cols, panels, detector->rows, detector->cols, detector->name);
    if (!shape->framing.line_bytes != !detector->framing.line_bytes)
        return FAIL(error, STATUS_BAD_INPUT, "the emulator sends %s, and %s has the other framing",
                    shape->framing.line_bytes ? "batches" : "plain frames", detector->name);
    if (ranks->count > panels || shape->consumers != ranks->local_count)
        return FAIL(error, STATUS_BAD_INPUT,
                    "the emulator has %u panels and --ranks %u, but drp-gpu has %u ranks, %u on this host",
                    panels, shape->consumers, ranks->count, ranks->local_count);
    if (!options->scenario.detector.panels)
        TRY(load_constants(program, options, panels, error));
    *first_panel = panels * ranks->rank / ranks->count;
    constants_keep_panels(&program->constants, *first_panel,
                          panels * (ranks->rank + 1) / ranks->count - *first_panel);
    return STATUS_OK;
}

/* Whoever runs drp-gpu by hand has no verdict that would tell of lost and damaged frames. */
static void tell_counters(json_t *counters)
{
    char text[256] = "";
    for (void *at = json_object_iter(counters); at; at = json_object_iter_next(counters, at)) {
        const json_int_t count = json_integer_value(json_object_iter_value(at));
        if (count)
            text_append(text, sizeof text, "%s%" JSON_INTEGER_FORMAT " %s", text[0] ? ", " : "", count,
                        json_object_iter_key(at));
    }
    if (text[0] && !process_has_our_parent())
        log_line("not every frame came whole and in order: counted %s", text);
}

static enum status record(struct drp *program, const struct pipeline_run *run, struct error *error)
{
    enum status status = pipeline_serve(run, &program->stats, error);
    json_t *figures = status ? NULL : pipeline_stats_to_json(&program->stats);
    if (program->front_end->finish)
        status = program->front_end->finish(program->front_end_state, status, figures, error);
    tell_counters(json_object_get(figures, "counters"));
    /* A run can tell from the packets' counts whether the link or a busy host lost them. */
    const bool parent_judges = program->front_end == &packet_front_end && process_has_our_parent();
    if (!status && program->stats.flow.loss.message[0] && !parent_judges)
        status = FAIL(error, STATUS_WRONG_DATA, "%s", program->stats.flow.loss.message);
    prometheus_note_packets(run->prometheus, json_object_get(figures, "packets"));
    /* Also where the front end has found fault with the run, since they say why. */
    struct error later;
    enum status saved =
        figures ? output_keep_json(program->json, json_incref(figures), status ? &later : error) : STATUS_OK;
    json_decref(figures);
    return status ? status : saved;
}

/* Such a run is over in less time than the GPU takes to start. */
static bool is_brief(const struct scenario *scenario)
{
    enum {
        MOST_FRAMES = 2000
    };
    const struct timing_settings *timing = &scenario->timing;
    const uint64_t frames = timing->events * scenario->detector.panels; /* 0 where either is not known */
    return timing->rate == 0 && frames && frames <= MOST_FRAMES;
}

static enum status read_out(struct drp *program, const struct options *options, struct pipeline_run *run,
                            struct error *error)
{
    const struct ranks *ranks = run->ranks;
    TRY(workers_create((unsigned)options->scenario.threads, &program->workers, error));
    struct device_settings device = options->scenario.device;
    device.has_many_queues = !is_brief(&options->scenario);
    TRY(device_open(&program->device, &device, program->workers,
                    (struct host_place){ranks->local_rank, ranks->local_count}, error));
    TRY(check_before_waiting(program, options, error));
    TRY(program->front_end->open(run, &program->front_end_state, error));
    TRY(take_share(program, options, &run->first_panel, error));
    return record(program, run, error);
}

static enum status serve(struct drp *program, const struct options *options, struct error *error)
{
    const struct ranks *ranks = &program->ranks;
    struct pipeline_run run = pipeline_run_of(&options->scenario);
    run.first_run = (uint32_t)((const struct own_options *)options->own)->run_number;
    run.from = options->from;
    run.folder = options->out;
    run.detector = &program->detector;
    run.trigger = &program->trigger;
    run.ranks = ranks;
    run.constants = &program->constants;
    run.device = &program->device;
    run.fibre = &program->fibre;
    run.feed = &program->feed;
    run.scenario_path = options->arguments[0];
    TRY(front_end_find(&run, &program->front_end, error));
    TRY(detector_load(options->scenario.detector.name, &program->detector, error));
    if (program->front_end == &packet_front_end)
        packet_drop_framing(&program->detector);
    TRY(pipeline_check(&options->scenario, &program->detector, error));
    TRY(trigger_settings_load(&options->scenario.trigger, &program->trigger, error));
    TRY(join_job(program, options, run.first_run, error));
    stop_catch_signals();
    program->has_begun = true;
    enum status status = prometheus_open(&run, options->prometheus, &run.prometheus, error);
    status = status ? status : read_out(program, options, &run, error);
    prometheus_close(run.prometheus, status);
    TRY(status);
    return ranks->leave ? ranks->leave(options->scenario.link.peer_timeout, error) : STATUS_OK;
}

static void on_refusal(const struct options *options, enum status status)
{
    prometheus_refuse(options->prometheus, status);
}

static enum status run_program(const struct options *options, struct error *error)
{
    struct drp program = {.fibre = FIBRE_CLOSED};
    struct options settled = *options;
    const double photon_kev = settled.scenario.source.beam.photon_kev;
    enum status status = scenario_choose_codec(&settled.scenario, photon_kev, error);
    status = status ? status : reduce_settle(&settled.scenario.reduce, photon_kev, error);
    status = status ? status : serve(&program, &settled, error);
    if (!program.has_begun)
        on_refusal(options, status);
    json_decref(program.stats.flow.measured);
    device_close(&program.device);
    if (program.front_end_state)
        program.front_end->close(program.front_end_state);
    fibre_close(&program.fibre);
    constants_free(&program.constants);
    trigger_settings_free(&program.trigger);
    workers_destroy(program.workers);
    return status;
}

int main(int argc, char **argv)
{
    const struct command command = {
        .name = "drp-gpu",
        .usage = "[SCENARIO.yaml] --from SOURCE --out XTC_DIR [options]",
        .summary = "Read runs from the cards, calibrate and reduce them, and record them as XTC2",
        .example = "drp-gpu --from fibre:det --codec lc --out xtc",
        .groups = OPTIONS_SCENARIO & ~(OPTIONS_SOURCE | OPTIONS_LIMITS),
        .ignored_groups = OPTIONS_LIMITS,
        .options = COMMAND_OPTIONS(
            NEEDS("out", "XTC_DIR", "where to record"), TAKES("from"), TAKES("json"), TAKES("events"),
            TAKES("rate"), TAKES("chunk-events"), TAKES("prescale"), TAKES("fault"), TAKES("counter-offset"),
            TAKES("readout-group"), TAKES("prometheus"),
            TAKES_AS("photon-energy", "KEV", "of the beam, which makes photon the default codec"),
            IGNORES("send-card"), IGNORES("emulator-eal"),
            OWN("run-number", struct own_options, run_number, COUNT, .fallback = "1", .value_name = "N",
                .help = "of the first run; later ones count up from it", .low = 1, .high = 999999)),
        .own_bytes = sizeof(struct own_options),
        .most_arguments = 1,
        .takes_scenario = true,
        .calls_plug_ins = true,
        .run = run_program,
        .on_refusal = on_refusal,
    };
    const struct program program = {command.name, "beamrig's data-reduction pipeline",
                                    (const struct command *const[]){&command, NULL}};
    if (argc > 1 && program_describe(&program, argv[1]))
        return STATUS_OK;
    log_set_name(command.name);
    return command_main(&command, argc - 1, argv + 1);
}
