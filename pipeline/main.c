#include "common/files.h"
#include "common/json_file.h"
#include "common/log.h"
#include "common/stop.h"
#include "pipeline/pipeline.h"
#include "pipeline/record/run_writer.h"

struct program {
    struct detector detector;
    struct constants constants;
    struct workers *workers;
    struct device device;
    struct fibre fibre;
    struct pipeline_stats stats;
};

static enum status serve(struct program *program, const struct options *options, struct error *error)
{
    TRY(fibre_check_address(options->from, error));
    TRY(run_writer_check_folder(options->out, error));
    if (options->json[0] && path_exists(options->json))
        return FAIL(error, STATUS_BAD_INPUT, "%s exists; choose another name", options->json);
    TRY(detector_load(options->detector, &program->detector, error));
    TRY(workers_create((unsigned)options->threads, &program->workers, error));
    TRY(device_open(&program->device, options, program->workers, error));
    TRY(fibre_connect(&program->fibre, options->from, error));
    uint32_t panels = options->panels ? (uint32_t)options->panels : program->fibre.shared->shape.panels;
    TRY(constants_load(options->constants, &program->detector, panels, program->workers, &program->constants,
                       error));

    struct pipeline_setup setup = {options,         &program->detector, &program->constants, &program->device,
                                   &program->fibre, options->out,       .shows_status = true};
    TRY(pipeline_run(&setup, &program->stats, error));
    return options->json[0] ? json_file_save(pipeline_stats_to_json(&program->stats), options->json, error)
                            : STATUS_OK;
}

static enum status run(const struct options *options, struct error *error)
{
    struct program program = {.fibre = FIBRE_CLOSED};
    stop_catch_signals();
    enum status status = serve(&program, options, error);
    device_close(&program.device);
    fibre_close(&program.fibre);
    constants_free(&program.constants);
    workers_destroy(program.workers);
    return status;
}

int main(int argc, char **argv)
{
    static const struct command command = {
        .name = "drp-gpu",
        .usage = "[SCENARIO.yaml] --from fibre:NAME --out XTC_DIR [options]",
        .summary = "Read one run from the cards, calibrate and reduce it, and record it as XTC2",
        .example = "drp-gpu --from fibre:det --codec lc --out xtc",
        .groups = (OPTIONS_SCENARIO & ~OPTIONS_SOURCE) | OPTIONS_FROM | OPTIONS_OUT | OPTIONS_JSON,
        .required = OPTIONS_FROM | OPTIONS_OUT,
        .most_arguments = 1,
        .takes_scenario = true,
        .run = run,
    };
    log_set_name(command.name);
    return command_main(&command, argc - 1, argv + 1);
}
