#include "harness/run/report.h"

#include <errno.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/text.h"
#include "common/base/util.h"

enum status find_python(char python[PATH_MAX], struct error *error)
{
    const char *chosen = getenv("BEAMRIG_PYTHON");
    if (chosen && *chosen)
        return text_format(python, PATH_MAX, error, "%s", chosen);
    /* An installation's own, or the link of a build to its checkout's .venv. */
    static const char *const own[] = {"libexec/beamrig/venv/bin/python", "venv/bin/python"};
    for (size_t i = 0; i < COUNT_OF(own); i++) {
        TRY(path_installed(python, own[i], error));
        if (!access(python, X_OK))
            return STATUS_OK;
    }
    return text_format(python, PATH_MAX, error, "python3");
}

/* The page's program says why it failed on standard error. */
static enum status wait_for_page(pid_t child, const char *python, const char *folder, struct error *error)
{
    int outcome;
    while (waitpid(child, &outcome, 0) < 0)
        if (errno != EINTR)
            return FAIL(error, STATUS_HOST, "cannot wait for %s: %s", python, strerror(errno));
    if (outcome == 0)
        return STATUS_OK;
    bool bad_input = WIFEXITED(outcome) && WEXITSTATUS(outcome) == STATUS_BAD_INPUT;
    return FAIL(error, bad_input ? STATUS_BAD_INPUT : STATUS_HOST, "%s did not draw %s/report.html", python,
                folder);
}

enum status report_write(const char *folder, struct error *error)
{
    char python[PATH_MAX], script[PATH_MAX];
    TRY(find_python(python, error));
    TRY(path_installed(script, "share/beamrig/page/report.py", error));
    if (!path_exists(script))
        return FAIL(error, STATUS_HOST, "%s is missing from this installation", script);
    char *const words[] = {python, script, (char *)folder, NULL};
    pid_t child;
    int problem = posix_spawnp(&child, python, NULL, NULL, words, environ);
    if (problem)
        return FAIL(error, STATUS_HOST, "report.html needs Python, and %s does not start: %s", python,
                    strerror(problem));
    return wait_for_page(child, python, folder, error);
}
