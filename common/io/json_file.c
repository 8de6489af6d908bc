#include "common/io/json_file.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/files.h"

enum status json_file_save(json_t *json, const char *path, struct error *error)
{
    char *text = json_dumps(json, JSON_INDENT(2));
    json_decref(json);
    if (!text)
        return FAIL(error, STATUS_HOST, "cannot write %s: a value has no JSON form", path);
    enum status status = file_write(path, text, strlen(text), error);
    free(text);
    return status;
}

enum status json_file_load(const char *path, json_t **json, struct error *error)
{
    json_error_t problem;
    *json = NULL;
    TRY(path_refuse_pipe(path, error));
    *json = json_load_file(path, 0, &problem);
    return *json ? STATUS_OK : FAIL(error, STATUS_HOST, "%s: %s", path, problem.text);
}

enum status json_take(json_t *json, const char *path, struct error *error, const char *format, ...)
{
    json_error_t problem;
    va_list arguments;
    va_start(arguments, format);
    int failed = json_vunpack_ex(json, &problem, 0, format, arguments);
    va_end(arguments);
    return failed ? FAIL(error, STATUS_HOST, "%s: %s", path, problem.text) : STATUS_OK;
}
