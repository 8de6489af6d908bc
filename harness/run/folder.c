#include "harness/run/folder.h"

#include "common/files.h"
#include "harness/inputs.h"

static const char *const names[RUN_ENTRIES] = {
    [RUN_SCENARIO] = "scenario.yaml",
    [RUN_LOGS] = "logs",
    [RUN_GOLDEN] = "golden.h5",
    [RUN_XTC] = "xtc",
    [RUN_HASH] = "hash",
    [RUN_SAMPLE] = "sample.h5",
    [RUN_RESULT] = "result.json",
    [RUN_REPORT] = "report.html",
    [RUN_EMULATOR_LOG] = "logs/emulator.log",
    [RUN_EMULATOR_JSON] = "logs/emulator.json",
    [RUN_PIPELINE_LOG] = "logs/drp-gpu.log",
    [RUN_PIPELINE_JSON] = "logs/drp-gpu.json",
};

enum status run_folder_clear(const struct run_folder *folder, struct error *error)
{
    for (size_t i = 0; i < RUN_ENTRIES; i++)
        TRY(path_remove(folder->paths[i], error));
    return STATUS_OK;
}

enum status run_folder_prepare(struct run_folder *folder, const struct options *options, struct error *error)
{
    for (size_t i = 0; i < RUN_ENTRIES; i++) {
        TRY(path_join(folder->paths[i], options->out, names[i], error));
        TRY(path_check_writable(folder->paths[i], options->force, error));
        TRY(inputs_check_apart(options, folder->paths[i], error));
    }
    TRY(run_folder_clear(folder, error));
    return folder_create(folder->paths[RUN_LOGS], error);
}
