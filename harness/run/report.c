#include "harness/run/report.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "common/io/outputs.h"

static enum status draw(const char *folder, const char *page, struct error *error)
{
    char python[PATH_MAX], script[PATH_MAX];
    TRY(find_python(python, error));
    TRY(path_installed(script, "share/beamrig/page/report.py", error));
    if (!path_exists(script))
        return FAIL(error, STATUS_HOST, "%s is missing from this installation", script);
    struct process process = {.name = python};
    if (process_start(&process, (const char *[]){python, script, folder, page, NULL}, error)) {
        error_prefix(error, "report.html needs Python");
        return STATUS_HOST;
    }
    processes_wait(&process, 1, NULL);
    /* The page's program has said why on standard error. */
    int code = process_exit_code(&process);
    return code ? FAIL(error, code == STATUS_BAD_INPUT ? STATUS_BAD_INPUT : STATUS_HOST,
                       "%s did not draw %s/report.html", python, folder)
                : STATUS_OK;
}

enum status report_write(const char *folder, struct error *error)
{
    char path[PATH_MAX];
    struct output *page = NULL;
    TRY(path_join(path, folder, "report.html", error));
    enum status status = output_claim(&(struct output_guard){0}, path, &output_page, &page, error);
    status = status ? status : draw(folder, page->draft, error);
    if (!status)
        return output_keep(page, error);
    output_release(page);
    return status;
}
