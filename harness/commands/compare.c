#include <unistd.h>

#include "common/base/files.h"
#include "common/base/log.h"
#include "common/base/stop.h"
#include "common/io/json_file.h"
#include "harness/commands/commands.h"
#include "harness/compare/compare.h"
#include "harness/compare/shots.h"
#include "harness/run/folder.h"
#include "harness/run/report.h"

static enum status write_result(struct comparison *comparison, const struct run_folder *folder,
                                json_t **result, struct error *error)
{
    TRY(compare_perform(comparison, folder->paths[RUN_CRYSTFEL], result, error));
    TRY(compare_write_sample(comparison, *result, folder->paths[RUN_SAMPLE], error));
    rmdir(folder->paths[RUN_LOGS]); /* which a comparison leaves empty */
    return json_file_save(json_incref(*result), folder->paths[RUN_RESULT], error);
}

static enum status judge(const struct options *options, struct comparison *comparison,
                         struct run_folder *folder, json_t **result, struct error *error)
{
    const struct output_guard guard = options_guard(options);
    TRY(run_folder_name(folder, options->out, error));
    /* Even --force would be taken to mean an earlier verdict, and not the data that it was made from. */
    if (path_exists(folder->paths[RUN_XTC]) || path_exists(folder->paths[RUN_GOLDEN]))
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s holds a run, which a comparison does not replace; choose another --out",
                    options->out);
    stop_catch_signals();
    TRY(run_folder_claim(folder, options->out, &guard, error));
    enum status status = write_result(comparison, folder, result, error);
    if (status)
        run_folder_undo(folder, &(struct error){""});
    return status ? status : run_folder_keep(folder, error);
}

static enum status run_compare(const struct options *options, struct error *error)
{
    const struct replay_settings *replay = &options->scenario.source.replay;
    if (options->argument_count == (replay->is_code ? 2 : 0))
        return FAIL(error, STATUS_BAD_INPUT, "give either ORIGINAL or --frames-from; usage: compare %s",
                    command_compare.usage);
    const struct compare_request request = {
        .original = replay->is_code ? replay->path : options->arguments[0],
        .reduced = options->arguments[!replay->is_code],
        .scenario = &options->scenario,
        .settings = options->own,
        .names_plug_in = options->plug_in[0] != '\0',
        .names_peak_floor = options_given(options, "peak-noise-floor"),
        .typed_as_energy = options->typed_as_energy,
    };
    struct comparison *comparison;
    struct run_folder folder = {0};
    json_t *result = NULL;
    struct error notice;
    enum status status = compare_open(&request, &comparison, error);
    status = status ? status : judge(options, comparison, &folder, &result, error);
    compare_close(comparison);
    if (!status && !options->no_report && report_write(folder.output->path, &notice))
        log_line("no report.html: %s", notice.message);
    if (!status) {
        compare_print(result, options->out, stdout);
        status = compare_passes(result) ? STATUS_OK : STATUS_WRONG_DATA;
        error->message[0] = '\0';
    }
    run_folder_release(&folder);
    json_decref(result);
    return status;
}

#define SETTING(flag, member, ...) OWN(flag, struct compare_settings, member, __VA_ARGS__)
#define COLUMN(flag, member, text) SETTING(flag, member, TEXT, .value_name = "[FILE:]DATASET", .help = (text))

const struct command command_compare = {
    .name = "compare",
    .usage = "ORIGINAL [REDUCED] --out DIR [options]",
    .summary =
        "Judge anyone's reduction of your frames by the fidelity gates, or a run by its prescaled events",
    .example = "beamrig compare original.h5 reduced.h5 --limits sfx --photon-energy 9.5 --out verdict",
    .groups = OPTIONS_DETECTOR | OPTIONS_CODEC | OPTIONS_LIMITS | OPTIONS_BACKEND | OPTIONS_THREADS,
    .options = COMMAND_OPTIONS(
        SETTING("filter", filter, TEXT, .value_name = "NAME[,VALUE...]",
                .help =
                    "in place of REDUCED: an HDF5 filter, as sz3, zfp, blosc or its number; + joins several"),
        SETTING("function", function, TEXT, .value_name = "FILE.py:NAME",
                .help = "in place of REDUCED: a Python function that gives back a frame as it is decoded"),
        SETTING("photon-signal", photon_signal, REAL, .value_name = "ADU", .low = 1e-30, .high = 1e30,
                .help = "what one photon gives, for values that are neither keV nor photons"),
        SETTING("reduced-units", reduced_units, CHOICE, .fallback = "auto", CHOICES(units_names),
                .help = "of REDUCED; auto takes what it states, or else the original's"),
        COLUMN("timestamps", timestamps, "of ORIGINAL, where they are not in a usual place"),
        COLUMN("reduced-timestamps", reduced_timestamps, "of REDUCED"),
        SETTING("by-order", by_order, FLAG,
                .help = "match the events by their order, whatever their timestamps"),
        SETTING("veto", veto, FLAG,
                .help = "events that REDUCED lacks were dropped, which is judged as a loss"),
        SETTING("sampled", sampled, FLAG, .help = "ORIGINAL has only a sample of the events of REDUCED"),
        COLUMN("pump", pump, "1 for each pumped shot, and 0 for the others"),
        COLUMN("delay", delay, "each shot's pump-probe delay"),
        COLUMN("monitor", monitor, "each shot's pulse energy, in any unit"),
        SETTING("delay-bins", delay_bins, COUNT, .fallback = "16", .value_name = "N", .low = 1,
                .high = DELAY_BINS_MOST, .help = "most bins into which the delays are put"),
        SETTING("all-metrics", all_metrics, FLAG,
                .help = "also measure what no gate needs, which takes longer"),
        NEEDS("out", "DIR", "the folder for result.json and report.html"), TAKES("force"), TAKES("no-report"),
        TAKES_AS("frames-from", NULL,
                 "in place of ORIGINAL: FILE.py:FUNCTION, or psana:exp=E,run=R,dir=D,detector=N"),
        TAKES_AS("panels", NULL, "in a frame of a headerless file (default 1)"),
        TAKES_AS("constants", NULL,
                 "which raw words need: an HDF5 file, a folder of psana's files or a PSI gain map"),
        TAKES_AS("common-mode", NULL, "that the reduction takes off raw words first, in psana's parameters"),
        TAKES_AS("units", NULL,
                 "of ORIGINAL; auto takes uint16 as raw, floats as keV, and other integers as photons"),
        TAKES_AS("geometry", NULL, "as psana or CrystFEL writes it"),
        TAKES_AS("photon-energy", NULL, "of the beam (default: the geometry's or the file's)"),
        TAKES_AS("distance", NULL, "from sample to detector"),
        TAKES_AS("beam-pixel", NULL, "where the beam meets a single image, with --detector's pitch"),
        TAKES_AS("events", NULL, "take only the first ones"), TAKES("peak-snr"), TAKES("peak-noise-floor"),
        TAKES_AS("codec", NULL, "in place of REDUCED"),
        TAKES_AS("error-bound", "VALUE",
                 "of the codec or filter, or that the reduction promises, in the values' unit"),
        TAKES("plug-in"), TAKES("stage"), TAKES("stage-settings"), TAKES("interfaces"), TAKES("address"),
        TAKES_CRYSTFEL,
        TAKES_AS("peer-timeout", NULL,
                 "how long a function, filter or plug-in may take for a frame (default 10min)")),
    .own_bytes = sizeof(struct compare_settings),
    .most_arguments = 2,
    .calls_plug_ins = true,
    .foreign_option = "filter",
    .run = run_compare,
};
