#include "harness/doctor/doctor.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *const finding_state_names[FINDING_STATES] = {"ok", "absent", "not measured", "warning",
                                                         "problem"};

void doctor_find(struct doctor *doctor, const char *check, enum finding_state state, const char *remedy,
                 const char *format, ...)
{
    char text[2 * PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    printf("%-13s %-14s %s\n", finding_state_names[state], check, text);
    if (remedy)
        printf("%28s -> %s\n", "", remedy);
    fflush(stdout);
    doctor->counts[state]++;
    json_t *finding = json_pack("{ss ss ss ss?}", "check", check, "state", finding_state_names[state], "text",
                                text, "remedy", remedy);
    if (json_array_append_new(doctor->findings, finding)) {
        json_decref(doctor->findings);
        doctor->findings = NULL;
    }
}

static FILE *host_open(const struct doctor *doctor, const char *path)
{
    char whole[2 * PATH_MAX];
    snprintf(whole, sizeof whole, "%s%s", doctor->root, path);
    return fopen(whole, "re");
}

ssize_t host_read(const struct doctor *doctor, char bytes[HOST_TEXT_BYTES], const char *format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    bytes[0] = '\0';
    FILE *stream = host_open(doctor, path);
    if (!stream)
        return -1;
    size_t size = fread(bytes, 1, HOST_TEXT_BYTES - 1, stream);
    bytes[size] = '\0';
    bool failed = ferror(stream);
    fclose(stream);
    return failed ? -1 : (ssize_t)size;
}

bool host_number(const struct doctor *doctor, const char *folder, const char *name, const char *key,
                 double *value)
{
    char text[HOST_TEXT_BYTES], *end;
    const char *start = host_read(doctor, text, "%s/%s", folder, name) > 0 ? strstr(text, key) : NULL;
    if (!start)
        return false;
    start += strlen(key);
    *value = strtod(start, &end);
    return end != start;
}

bool host_line(const struct doctor *doctor, const char *path, const char *key, char line[HOST_TEXT_BYTES])
{
    FILE *stream = host_open(doctor, path);
    const char *found = NULL;
    while (stream && !found && fgets(line, HOST_TEXT_BYTES, stream))
        found = strstr(line, key);
    if (stream)
        fclose(stream);
    size_t length = found ? strcspn(found, "\n") : 0;
    if (found)
        memmove(line, found, length);
    line[length] = '\0';
    return found;
}

bool host_resolve(const struct doctor *doctor, const char *folder, const char *name, char path[PATH_MAX])
{
    char root[PATH_MAX], whole[3 * PATH_MAX], real[PATH_MAX];
    const char *given = doctor->root;
    snprintf(whole, sizeof whole, "%s%s/%s", given, folder, name);
    if (!realpath(*given ? given : "/", root) || !realpath(whole, real))
        return false;
    size_t length = strcmp(root, "/") ? strlen(root) : 0;
    snprintf(path, PATH_MAX, "%s", strncmp(real, root, length) ? real : real + length);
    return true;
}
