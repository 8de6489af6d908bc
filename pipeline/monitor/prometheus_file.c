#include "pipeline/monitor/prometheus_file.h"

#include <errno.h>
#include <fnmatch.h>
#include <jansson.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "common/io/outputs.h"
#include "common/link/settings.h"

enum {
    LABELS_SIZE = 4096
};

/* One rank's file is held in memory, with the labels that all its series share. */
struct rank_file {
    char path[PATH_MAX], labels[LABELS_SIZE];
    char *text;
};

static enum status check_name(const char *given, struct error *error)
{

    if (fnmatch("?*" PROMETHEUS_SUFFIX, basename(given), 0))
        return FAIL(error, STATUS_BAD_INPUT, "%s is not NAME" PROMETHEUS_SUFFIX ", as node_exporter wants it",
                    given);
    json_t *utf8 = json_string(basename(given));
    if (!utf8)
        return FAIL(error, STATUS_BAD_INPUT, "the file's name becomes a label, which takes only UTF-8");
    json_decref(utf8);
    return STATUS_OK;
}

enum status prometheus_path(const char *given, uint32_t rank, char path[PATH_MAX], struct error *error)
{
    TRY(check_name(given, error));
    const int stem = (int)(strlen(given) - strlen(PROMETHEUS_SUFFIX));
    return rank ? text_format(path, PATH_MAX, error, "%.*s.%u" PROMETHEUS_SUFFIX, stem, given, rank)
                : text_format(path, PATH_MAX, error, "%s", given);
}

void prometheus_print_label(FILE *text, const char *name, const char *value)
{
    fprintf(text, "%s=\"", name);
    for (const char *at = value; *at; at++) {
        if (strchr("\\\"\n", *at))
            fputc('\\', text);
        fputc(*at == '\n' ? 'n' : *at, text);
    }
    fputs("\",", text);
}

void prometheus_print_alias(FILE *text, const char *given)
{
    char alias[NAME_MAX + 1];
    const char *name = basename(given);
    snprintf(alias, sizeof alias, "%.*s", (int)(strlen(name) - strlen(PROMETHEUS_SUFFIX)), name);
    prometheus_print_label(text, "alias", alias);
}

/* Returns true, with the file's text, if beamrig wrote it for this rank. "rig.1.prom" can also be the first
 * file of a run whose alias is "rig.1". */
static bool read_own(const char *given, uint32_t rank, struct rank_file *file)
{
    static const char series[] = "\nbeamrig_pipeline_running{";
    struct error unused;
    char rank_label[32];
    void *bytes;
    size_t size;
    if (prometheus_path(given, rank, file->path, &unused) || file_read(file->path, &bytes, &size, &unused))
        return false;
    file->text = strndup(bytes, size);
    free(bytes);
    snprintf(rank_label, sizeof rank_label, ",rank=\"%u\"}", rank);
    const char *labels = file->text ? strstr(file->text, series) : NULL;
    const char *last = labels ? strstr(labels, rank_label) : NULL;
    if (!last) {
        free(file->text);
        return false;
    }
    labels += strlen(series);
    snprintf(file->labels, LABELS_SIZE, "%.*s", (int)(last + strlen(rank_label) - 1 - labels), labels);
    return true;
}

enum status prometheus_claim(const char *given, struct error *error)
{
    struct rank_file file;
    struct output *claim;
    enum status status = given[0] ? check_name(given, error) : STATUS_OK;
    status =
        status ? status : output_claim(&(struct output_guard){0}, given, &output_counters, &claim, error);
    if (status) {
        error_prefix(error, "--prometheus");
        return status;
    }
    for (uint32_t rank = 0; given[0] && rank < RANKS_MAX; rank++) {
        if (read_own(given, rank, &file)) {
            unlink(file.path);
            free(file.text);
        }
    }
    return STATUS_OK;
}

static void print_gauge(FILE *to, const struct rank_file *file, const char *name, const char *help,
                        long value)
{
    fprintf(to, "# HELP %s %s\n# TYPE %s gauge\n%s{%s} %ld\n", name, help, name, name, file->labels, value);
}

/* drp-gpu writes these lines itself where it refuses to start. */
static bool is_of_the_verdict(const char *line)
{
    static const char name[] = "beamrig_run_";
    return !strncmp(line + (line[0] == '#' ? strnlen(line, strlen("# HELP ")) : 0), name, strlen(name));
}

static void print_ended(FILE *to, struct rank_file *file, enum status outcome)
{
    static const char *const zero_at_the_end[] = {"drp_event_rate{", "drp_pgp_byte_rate{", "drp_deadtime{",
                                                  "beamrig_pipeline_running{"};
    if (!strstr(file->text, "\nbeamrig_pipeline_running{"))
        print_gauge(to, file, "beamrig_pipeline_running", "1 until drp-gpu ends", 0);
    if (!strstr(file->text, "\nbeamrig_pipeline_exit_status{"))
        print_gauge(to, file, "beamrig_pipeline_exit_status", "The run's, as drp-gpu left none", outcome);
    char *rest;
    for (char *line = strtok_r(file->text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        const char *zeroed = NULL;
        for (size_t i = 0; i < COUNT_OF(zero_at_the_end); i++)
            if (!strncmp(line, zero_at_the_end[i], strlen(zero_at_the_end[i])))
                zeroed = zero_at_the_end[i];
        if (zeroed)
            fprintf(to, "%s%s} 0\n", zeroed, file->labels);
        else if (!is_of_the_verdict(line))
            fprintf(to, "%s\n", line);
    }
    print_gauge(to, file, "beamrig_run_exit_status", "Of the whole run; 0 is a pass", outcome);
    print_gauge(to, file, "beamrig_run_ended_timestamp_seconds", "When the verdict came", time(NULL));
}

static void replace(struct rank_file *file, enum status outcome)
{
    char draft[PATH_MAX + 32];
    snprintf(draft, sizeof draft, "%s.%d.new", file->path, (int)getpid());
    FILE *to = fopen(draft, "we");
    if (to) {
        print_ended(to, file, outcome);
        bool whole = !ferror(to);
        if (!fclose(to) && whole && !rename(draft, file->path))
            return;
    }
    log_line("cannot write %s: %s", file->path, strerror(errno));
    unlink(draft);
    /* No file is better than one that hides the failure. */
    if (outcome)
        unlink(file->path);
}

void prometheus_conclude(const char *given, enum status outcome)
{
    struct rank_file file;
    struct error unused;
    for (uint32_t rank = 0; given[0] && rank < RANKS_MAX; rank++) {
        if (read_own(given, rank, &file)) {
            replace(&file, outcome);
            free(file.text);
        }
    }
    if (prometheus_path(given, 0, file.path, &unused) || path_exists(file.path))
        return;
    FILE *labels = fmemopen(file.labels, LABELS_SIZE, "w");
    if (!labels)
        return;
    prometheus_print_alias(labels, given);
    fputs("rank=\"0\"", labels);
    fclose(labels);
    file.text = (char[]){""};
    replace(&file, outcome);
}

void prometheus_refuse(const char *given, enum status outcome)
{
    if (!prometheus_claim(given, &(struct error){""}))
        prometheus_conclude(given, outcome);
}
