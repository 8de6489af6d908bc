#include "common/io/prometheus_page.h"

#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "common/base/text.h"
#include "common/io/outputs.h"

enum status prometheus_check_name(const char *given, struct error *error)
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

enum status prometheus_claim_name(const char *given, struct error *error)
{
    struct output *claim;
    enum status status = given[0] ? prometheus_check_name(given, error) : STATUS_OK;
    status =
        status ? status : output_claim(&(struct output_guard){0}, given, &output_counters, &claim, error);
    if (status)
        error_prefix(error, "--prometheus");
    return status;
}

void prometheus_print_label(FILE *text, const char *name, const char *value)
{
    fprintf(text, "%s=\"", name);
    for (const char *at = value; *at; at++) {
        if (strchr("\\\"\n", *at))
            fputc('\\', text);
        fputc(*at == '\n' ? 'n' : *at, text);
    }
    fputc('"', text);
}

void prometheus_print_alias(FILE *text, const char *given)
{
    char alias[NAME_MAX + 1];
    const char *name = basename(given);
    snprintf(alias, sizeof alias, "%.*s", (int)(strlen(name) - strlen(PROMETHEUS_SUFFIX)), name);
    prometheus_print_label(text, "alias", alias);
}

enum status prometheus_page_begin(struct prometheus_page *page, const char *path, const char *labels,
                                  struct error *error)
{
    page->path = path;
    page->labels = labels;
    TRY(text_format(page->draft, sizeof page->draft, error, "%s.%d.new", path, (int)getpid()));
    page->text = fopen(page->draft, "we");
    return page->text ? STATUS_OK : FAIL(error, STATUS_HOST, "cannot write %s: %s", path, strerror(errno));
}

enum status prometheus_page_finish(struct prometheus_page *page, struct error *error)
{
    bool whole = !ferror(page->text);
    if (!fclose(page->text) && whole && !rename(page->draft, page->path))
        return STATUS_OK;
    error_format(error, "cannot write %s: %s", page->path, strerror(errno));
    unlink(page->draft);
    return STATUS_HOST;
}

void prometheus_print_head(const struct prometheus_page *page, const char *name, const char *type,
                           const char *help)
{
    fprintf(page->text, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

void prometheus_print_count(const struct prometheus_page *page, const char *name, const char *type,
                            const char *help, uint64_t value)
{
    prometheus_print_head(page, name, type, help);
    fprintf(page->text, "%s{%s} %" PRIu64 "\n", name, page->labels, value);
}

void prometheus_print_ratio(const struct prometheus_page *page, const char *name, const char *help,
                            double part, double whole)
{
    prometheus_print_head(page, name, "gauge", help);
    fprintf(page->text, "%s{%s} %.9g\n", name, page->labels, part > 0 ? part / whole : 0);
}
