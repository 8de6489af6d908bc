/* For unit tests that play whole runs of a small detector, in a folder of their own. */
#pragma once

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/cli/option_table.h"
#include "common/link/fibre.h"
#include "harness/run/emulation.h"
#include "tests/unit/check.h"

/* For what a test cannot go on without. Needs an `error` in scope. */
#define MUST(call) must((call), #call, &error)

static inline void must(enum status status, const char *call, const struct error *error)
{
    if (!status)
        return;
    fprintf(stderr, "%s: %s\n", call, error->message);
    exit(1);
}

static char scratch_folder[PATH_MAX];

static inline void remove_scratch_folder(void)
{
    path_remove(scratch_folder, &(struct error){""});
}

static inline void enter_scratch_folder(void)
{
    static const char detector[] = "name: small\nrows: 13\ncols: 19\nranges:\n"
                                   "  - {gain: 40, pedestal: 2500, noise: 12}\n";
    struct error error;
    MUST(path_join(scratch_folder, P_tmpdir, "beamrig-unit-XXXXXX", &error));
    if (!mkdtemp(scratch_folder) || chdir(scratch_folder) || atexit(remove_scratch_folder))
        MUST(FAIL(&error, STATUS_HOST, "cannot use %s", scratch_folder));
    MUST(file_write("small.yaml", detector, strlen(detector), &error));
}

static inline void set_option(struct options *options, const char *name, const char *value)
{
    struct error error;

    MUST(option_set(options, option_named(name), value, &error));
}

/* Takes names and values in turn, and then NULL. */
static inline void small_options(struct options *options, ...)
{
    va_list words;
    va_start(words, options);
    options_set_defaults(options);
    set_option(options, "detector", "./small.yaml");
    set_option(options, "scene", "dark");
    set_option(options, "threads", "2");
    for (const char *name; (name = va_arg(words, const char *));)
        set_option(options, name, va_arg(words, const char *));
    va_end(words);
}

static inline void new_address(char *address, size_t size)
{
    static unsigned count;
    snprintf(address, size, "fibre:%s-%u", strrchr(scratch_folder, '/') + 1, count++);
}
