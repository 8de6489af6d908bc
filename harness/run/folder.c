#include "harness/run/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/text.h"
#include "harness/run/outputs.h"

enum {
    RESULT_ROOM = 256 * 1024
};

static const char *const names[RUN_ENTRIES] = {
    [RUN_SCENARIO] = "scenario.yaml",
    [RUN_LOGS] = "logs",
    [RUN_GOLDEN] = "golden.h5",
    [RUN_XTC] = "xtc",
    [RUN_HASH] = "hash",
    [RUN_SAMPLE] = "sample.h5",
    [RUN_RESULT] = "result.json",
    [RUN_REPORT] = "report.html",
    [RUN_SWEEP] = "sweep.json",
    [RUN_SWEEP_RUNS] = "sweep-runs",
    [RUN_EMULATOR_LOG] = "logs/emulator.log",
    [RUN_EMULATOR_JSON] = "logs/emulator.json",
    [RUN_PIPELINE_LOG] = "logs/drp-gpu.log",
    [RUN_PIPELINE_JSON] = "logs/drp-gpu.json",
    [RUN_PIPELINE_CONSTANTS] = "logs/constants.h5",
};

static enum status move(const char *from, const char *to, struct error *error)
{
    if (rename(from, to) && errno != ENOENT)
        return FAIL(error, STATUS_HOST, "cannot move %s to %s: %s", from, to, strerror(errno));
    return STATUS_OK;
}

enum status run_folder_name(struct run_folder *folder, const char *out, struct error *error)
{
    for (size_t i = 0; i < RUN_ENTRIES; i++)
        TRY(path_join(folder->paths[i], out, names[i], error));
    return STATUS_OK;
}

enum status run_folder_prepare(struct run_folder *folder, const char *out, const struct output_guard *guard,
                               struct error *error)
{
    char aside[PATH_MAX];
    TRY(run_folder_name(folder, out, error));
    for (size_t i = 0; i < RUN_ENTRIES; i++)
        TRY(output_check(guard, folder->paths[i], error));
    TRY(text_format(folder->earlier, PATH_MAX, error, "%s/earlier-run-%d", out, (int)getpid()));
    for (size_t i = 0; i < RUN_ENTRIES; i++) {
        if (!path_exists(folder->paths[i]))
            continue;
        TRY(folder_create(folder->earlier, error));
        TRY(path_join(aside, folder->earlier, names[i], error));
        TRY(move(folder->paths[i], aside, error));
    }
    return folder_create(folder->paths[RUN_LOGS], error);
}

enum status run_folder_hold_room(const struct run_folder *folder, FILE **room, struct error *error)
{
    const char *path = folder->paths[RUN_RESULT];
    if (!(*room = fopen(path, "we")) || unlink(path) ||
        (errno = posix_fallocate(fileno(*room), 0, RESULT_ROOM)))
        return FAIL(error, STATUS_HOST, "cannot make room for %s: %s", path, strerror(errno));
    return STATUS_OK;
}

enum status run_folder_drop_earlier(const struct run_folder *folder, struct error *error)
{
    return path_remove(folder->earlier, error);
}

enum status run_folder_undo(const struct run_folder *folder, struct error *error)
{
    char aside[PATH_MAX];
    for (size_t i = 0; i < RUN_ENTRIES; i++)
        TRY(path_remove(folder->paths[i], error));
    for (size_t i = 0; i < RUN_ENTRIES; i++) {
        TRY(path_join(aside, folder->earlier, names[i], error));
        TRY(move(aside, folder->paths[i], error));
    }
    return run_folder_drop_earlier(folder, error);
}
