#include "common/json_file.h"

#include <errno.h>
#include <string.h>

enum status json_file_save(json_t *json, const char *path, struct error *error)
{
    enum status status = STATUS_OK;
    if (!json)
        return FAIL(error, STATUS_HOST, "cannot write %s: a value has no JSON form", path);
    if (json_dump_file(json, path, JSON_INDENT(2)))
        status = FAIL(error, STATUS_HOST, "cannot write %s: %s", path, strerror(errno));
    json_decref(json);
    return status;
}

enum status json_file_load(const char *path, json_t **json, struct error *error)
{
    json_error_t problem;
    *json = json_load_file(path, 0, &problem);
    return *json ? STATUS_OK : FAIL(error, STATUS_HOST, "%s: %s", path, problem.text);
}
