#include "harness/run/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "common/xtc2/format.h"

enum {
    RESULT_ROOM = 256 * 1024
};

/* All that is in this folder belongs to the run. */
#define WORK_FOLDER "logs/under-test"

static const char *const names[RUN_ENTRIES] = {
    [RUN_SCENARIO] = "scenario.yaml",
    [RUN_LOGS] = "logs",
    [RUN_GOLDEN] = "golden.h5",
    [RUN_XTC] = "xtc",
    [RUN_HASH] = "hash",
    [RUN_SAMPLE] = "sample.h5",
    [RUN_RESULT] = "result.json",
    [RUN_REPORT] = "report.html",
    [RUN_CRYSTFEL] = "crystfel",
    [RUN_SWEEP] = "sweep.json",
    [RUN_SWEEP_RUNS] = "sweep-runs",
    [RUN_EMULATOR_LOG] = "logs/emulator.log",
    [RUN_EMULATOR_JSON] = "logs/emulator.json",
    [RUN_PIPELINE_LOG] = "logs/drp-gpu.log",
    [RUN_PIPELINE_JSON] = "logs/drp-gpu.json",
    [RUN_PIPELINE_CONSTANTS] = "logs/constants.h5",
    [RUN_PIPELINE_SCENARIO] = "logs/pipeline.yaml",
    [RUN_PIPELINE_WORK] = WORK_FOLDER,
};

/* These patterns are of paths within the folder. A sweep has a run in each folder of sweep-runs/. */
#define SETTING "sweep-runs/+([!/])"
#define OF_A_RUN "?(" SETTING "/)"
#define RECORDING OF_A_RUN "@(xtc|hash)?(/smalldata)"
#define OWN_FOLDERS "@(crystfel|sweep-runs|" SETTING "|" OF_A_RUN "logs|" RECORDING ")"
#define LEFT_CLAIMS OF_A_RUN "?(logs/).@(golden.h5|report.html|*.json)" CLAIM_SUFFIX /* of a killed child */
#define VERDICTS "@(result|sweep).json"
#define ANY_XTC2 RECORDING "/*.xtc2"

/* A user may have a file of the same name as those with a kind.  */
static const struct own_file {
    const char *pattern;
    const struct output_kind *kind;
} own_files[] = {
    {OF_A_RUN "result.json", &output_verdict},
    {"sweep.json", &output_sweep},
    {OF_A_RUN "report.html", &output_page},
    {OF_A_RUN "scenario.yaml", &output_scenario},
    {OF_A_RUN "golden.h5", &output_golden},
    {OF_A_RUN "sample.h5", &output_sample},
    {OF_A_RUN "logs/@(@(emulator|drp-gpu).@(log|json?(.+([0-9])))|constants.h5|@(golden|pipeline).yaml)",
     NULL},
    {"crystfel/"
     "@(batch-in-hand|crystal.cell|detector.geom|halves.lst|symmetry.hkl|@(get_hkl|indexamajig|partialator)."
     "log)",
     NULL},
    {"crystfel/@(original|reduced)@(.stream|?(-half[12]).hkl?([12]))", NULL},
    {RECORDING "/@(" XTC2_EXPERIMENT "-r+([0-9])-s+([0-9])-c+([0-9])?(.smd)|distinct?(-*)).xtc2", NULL},
};

static bool matches(const char *pattern, const char *name)
{
    return !fnmatch(pattern, name, FNM_EXTMATCH);
}

static const struct own_file *own_file_of(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(own_files); i++)
        if (matches(own_files[i].pattern, name))
            return &own_files[i];
    return NULL;
}

struct walk {
    const char *root;
    /* It gets each entry of the root and of a run's own folders, a folder after what it holds. */
    enum status (*visit)(struct walk *walk, const char *path, const char *name, struct error *error);
    const struct output_guard *guard;
    const char *target;
    bool found_earlier, moves_verdicts;
};

static bool is_real_folder(const char *path)
{
    struct stat info;
    return !lstat(path, &info) && S_ISDIR(info.st_mode);
}

// NOLINTNEXTLINE(misc-no-recursion): only as deep as OWN_FOLDERS
static enum status walk_below(struct walk *walk, const char *within, struct error *error)
{
    char name[PATH_MAX], path[PATH_MAX];
    struct dirent **entries;
    TRY(path_join(path, walk->root, within, error));
    int count = scandir(path, &entries, NULL, alphasort);
    if (count < 0)
        return FAIL(error, STATUS_HOST, "cannot read %s: %s", path, strerror(errno));
    enum status status = STATUS_OK;
    for (int i = 0; i < count; free(entries[i++])) {
        if (status || matches("@(.|..)", entries[i]->d_name))
            continue;
        status =
            text_format(name, sizeof name, error, "%s%s%s", within, *within ? "/" : "", entries[i]->d_name);
        status = status ? status : path_join(path, walk->root, name, error);
        if (!status && matches(OWN_FOLDERS, name) && is_real_folder(path))
            status = walk_below(walk, name, error);
        status = status ? status : walk->visit(walk, path, name, error);
    }
    free((void *)entries);
    return status;
}

static enum status check_entry(struct walk *walk, const char *path, const char *name, struct error *error)
{
    const struct own_file *own = own_file_of(name);
    if (own) {
        walk->found_earlier = true;
        return output_check_replaceable(walk->guard, path, own->kind, error);
    }
    const bool is_work = !strcmp(name, WORK_FOLDER), is_own = is_work || matches(OWN_FOLDERS, name);
    if (is_work && !walk->guard->force)
        return FAIL(error, STATUS_BAD_INPUT, "%s exists; choose another name, or replace it with --force",
                    path);
    walk->found_earlier |= is_work;
    if (is_own && !matches(SETTING, name) && !is_real_folder(path))
        return FAIL(error, STATUS_BAD_INPUT, "%s is a file or a link, where a run needs its own folder",
                    path);
    if (is_own)
        TRY(output_spares_all(walk->guard, path, error));
    if (matches(ANY_XTC2, name))
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s is not beamrig's, and would be read as part of the run; choose another folder", path);
    return STATUS_OK;
}

static enum status remove_own(struct walk *walk, const char *path, const char *name, struct error *error)
{
    (void)walk;
    if (own_file_of(name) || matches(LEFT_CLAIMS, name) || !strcmp(name, WORK_FOLDER))
        return path_remove(path, error);
    if (matches(OWN_FOLDERS, name))
        rmdir(path); /* which leaves one that holds a user's files */
    return STATUS_OK;
}

static enum status move_to_target(struct walk *walk, const char *path, const char *name, struct error *error)
{
    char to[PATH_MAX], copy[PATH_MAX];
    if (matches(VERDICTS, name) != walk->moves_verdicts || matches(OWN_FOLDERS, name))
        return STATUS_OK;
    TRY(path_join(to, walk->target, name, error));
    TRY(folder_create(dirname(memcpy(copy, to, sizeof copy)), error));
    return rename(path, to) ? FAIL(error, STATUS_HOST, "cannot move %s to %s: %s", path, to, strerror(errno))
                            : STATUS_OK;
}

static enum status put_on_disk(struct walk *walk, const char *path, const char *name, struct error *error)
{
    (void)walk;
    if (matches("@(.golden.h5|logs/.*)" CLAIM_SUFFIX, name))
        return path_remove(path, error); /* A child that was killed has left it. */
    return own_file_of(name) ? path_sync(path, error) : STATUS_OK;
}

static const char *root_of(const struct run_folder *folder)
{
    return folder->is_draft ? folder->output->draft : folder->output->path;
}

enum status run_folder_name(struct run_folder *folder, const char *out, struct error *error)
{
    for (size_t i = 0; i < RUN_ENTRIES; i++)
        TRY(path_join(folder->paths[i], out, names[i], error));
    return STATUS_OK;
}

enum status run_folder_claim(struct run_folder *folder, const char *out, const struct output_guard *guard,
                             struct error *error)
{
    TRY(output_claim_folder(out, &folder->output, error));
    struct walk walk = {folder->output->path, check_entry, .guard = guard};
    TRY(walk_below(&walk, "", error));
    folder->is_draft = walk.found_earlier;
    TRY(run_folder_name(folder, root_of(folder), error));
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

/* The earlier verdict goes first and the new one comes last, so that none ever stands beside another run's
 * files. */
enum status run_folder_keep(struct run_folder *folder, struct error *error)
{
    struct walk move = {folder->output->draft, move_to_target, .target = folder->output->path};
    TRY(walk_below(&(struct walk){root_of(folder), .visit = put_on_disk}, "", error));
    if (!folder->is_draft)
        return STATUS_OK;
    /* Someone may have put a file in the way while the draft was written. */
    TRY(walk_below(&(struct walk){move.target, check_entry, .guard = &(struct output_guard){.force = true}},
                   "", error));
    folder->is_draft = false;
    TRY(run_folder_name(folder, root_of(folder), error));
    TRY(path_remove(folder->paths[RUN_RESULT], error));
    TRY(path_remove(folder->paths[RUN_SWEEP], error));
    TRY(run_folder_undo(folder, error));
    TRY(walk_below(&move, "", error));
    move.moves_verdicts = true;
    return walk_below(&move, "", error);
}

enum status run_folder_undo(const struct run_folder *folder, struct error *error)
{
    return walk_below(&(struct walk){root_of(folder), .visit = remove_own}, "", error);
}

void run_folder_release(struct run_folder *folder)
{
    output_release(folder->output);
    folder->output = NULL;
}
