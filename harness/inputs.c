#include "harness/inputs.h"

#include <stdlib.h>

#include "common/util.h"

/* A replay's path may end in ":DATASET". */
static bool resolve(const char *input, char real[PATH_MAX])
{
    char path[PATH_MAX];
    memcpy(path, input, strlen(input) + 1);
    for (char *end; !realpath(path, real); *end = '\0')
        if (!(end = strrchr(path, ':')))
            return false;
    return true;
}

enum status inputs_check_apart(const struct options *options, const char *output, struct error *error)
{
    const char *const inputs[] = {options->replay, options->constants, options->detector};
    char target[PATH_MAX], input[PATH_MAX];
    if (!realpath(output, target))
        return STATUS_OK;
    size_t length = strlen(target);
    for (size_t i = 0; i < COUNT_OF(inputs); i++)
        if (resolve(inputs[i], input) && !strncmp(input, target, length) &&
            (!input[length] || input[length] == '/'))
            return FAIL(error, STATUS_BAD_INPUT, "%s is an input, and replacing %s would lose it", input,
                        output);
    return STATUS_OK;
}
