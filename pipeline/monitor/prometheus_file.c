#include "pipeline/monitor/prometheus_file.h"

#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "common/link/settings.h"

enum {
    LABELS_SIZE = 4096
};

/* One rank's file is held in memory, with the labels that all its series share. */
struct rank_file {
    char path[PATH_MAX], labels[LABELS_SIZE];
    char *text;
};

enum status prometheus_path(const char *given, uint32_t rank, char path[PATH_MAX], struct error *error)
{
    TRY(prometheus_check_name(given, error));
    const int stem = (int)(strlen(given) - strlen(PROMETHEUS_SUFFIX));
    return rank ? text_format(path, PATH_MAX, error, "%.*s.%u" PROMETHEUS_SUFFIX, stem, given, rank)
                : text_format(path, PATH_MAX, error, "%s", given);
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
    TRY(prometheus_claim_name(given, error));
    for (uint32_t rank = 0; given[0] && rank < RANKS_MAX; rank++) {
        if (read_own(given, rank, &file)) {
            unlink(file.path);
            free(file.text);
        }
    }
    return STATUS_OK;
}

/* drp-gpu writes these lines itself where it refuses to start. */
static bool is_of_the_verdict(const char *line)
{
    static const char name[] = "beamrig_run_";
    return !strncmp(line + (line[0] == '#' ? strnlen(line, strlen("# HELP ")) : 0), name, strlen(name));
}

static void print_ended(const struct prometheus_page *page, struct rank_file *file, enum status outcome)
{
    static const char *const zero_at_the_end[] = {"drp_event_rate{", "drp_pgp_byte_rate{", "drp_deadtime{",
                                                  "beamrig_pipeline_running{"};
    if (!strstr(file->text, "\nbeamrig_pipeline_running{"))
        prometheus_print_count(page, "beamrig_pipeline_running", "gauge", "1 until drp-gpu ends", 0);
    if (!strstr(file->text, "\nbeamrig_pipeline_exit_status{"))
        prometheus_print_count(page, "beamrig_pipeline_exit_status", "gauge",
                               "The run's, as drp-gpu left none", outcome);
    char *rest;
    for (char *line = strtok_r(file->text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        const char *zeroed = NULL;
        for (size_t i = 0; i < COUNT_OF(zero_at_the_end); i++)
            if (!strncmp(line, zero_at_the_end[i], strlen(zero_at_the_end[i])))
                zeroed = zero_at_the_end[i];
        if (zeroed)
            fprintf(page->text, "%s%s} 0\n", zeroed, file->labels);
        else if (!is_of_the_verdict(line))
            fprintf(page->text, "%s\n", line);
    }
    prometheus_print_count(page, "beamrig_run_exit_status", "gauge", "Of the whole run; 0 is a pass",
                           outcome);
    prometheus_print_count(page, "beamrig_run_ended_timestamp_seconds", "gauge", "When the verdict came",
                           (uint64_t)time(NULL));
}

static void replace(struct rank_file *file, enum status outcome)
{
    struct prometheus_page page;
    struct error error;
    if (!prometheus_page_begin(&page, file->path, file->labels, &error)) {
        print_ended(&page, file, outcome);
        if (!prometheus_page_finish(&page, &error))
            return;
    }
    log_line("%s", error.message);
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
    fputs(",rank=\"0\"", labels);
    fclose(labels);
    file.text = (char[]){""};
    replace(&file, outcome);
}

void prometheus_refuse(const char *given, enum status outcome)
{
    if (!prometheus_claim(given, &(struct error){""}))
        prometheus_conclude(given, outcome);
}
