#include "harness/run/outputs.h"

#include <errno.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/util.h"

bool input_resolve(const char *input, char real[PATH_MAX])
{
    char path[PATH_MAX];
    memcpy(path, input, strlen(input) + 1);
    for (char *end; !realpath(path, real); *end = '\0')
        if (!(end = strrchr(path, ':')))
            return false;
    return true;
}

enum status output_spares(const char *input, const char *output, struct error *error)
{
    char target[PATH_MAX], real[PATH_MAX];
    if (!realpath(output, target) || !input_resolve(input, real))
        return STATUS_OK;
    size_t length = strlen(target);
    if (!strncmp(real, target, length) && (!real[length] || real[length] == '/'))
        return FAIL(error, STATUS_BAD_INPUT, "%s is an input, and replacing %s would lose it", real, output);
    return STATUS_OK;
}

enum status output_check(const struct output_guard *guard, const char *output, struct error *error)
{
    if (!guard->force && path_exists(output))
        return FAIL(error, STATUS_BAD_INPUT, "%s exists; choose another name, or replace it with --force",
                    output);
    const char *const inputs[] = {guard->scenario->source.replay.path,
                                  guard->scenario->detector.constants,
                                  guard->scenario->source.replay.geometry,
                                  guard->scenario->detector.name,
                                  guard->scenario->trigger.weights,
                                  guard->scenario->limits,
                                  output == guard->golden ? "" : guard->golden};
    for (size_t i = 0; i < COUNT_OF(inputs); i++)
        TRY(output_spares(inputs[i], output, error));
    return STATUS_OK;
}

enum status output_check_file(const struct output_guard *guard, const char *path, struct error *error)
{
    char folder[PATH_MAX];
    memcpy(folder, path, strlen(path) + 1);
    if (!fnmatch("*.xtc2", path, 0))
        return FAIL(error, STATUS_BAD_INPUT, "%s is the name of an XTC2 file; choose another", path);
    if (access(dirname(folder), F_OK))
        return FAIL(error, STATUS_BAD_INPUT, "cannot create %s: %s", path, strerror(errno));
    return output_check(guard, path, error);
}
