/* A page is the text of one file for the textfile collector of Prometheus's node_exporter. Every such file is
 * written here: as a draft, which then takes the file's name, so that no scrape sees half of it. */
#pragma once

#include <limits.h>
#include <stdint.h>
#include <stdio.h>

#include "common/base/error.h"

#define PROMETHEUS_SUFFIX ".prom"

struct prometheus_page {
    FILE *text;
    const char *path;
    const char *labels; /* that all its series share */
    char draft[PATH_MAX];
};

/* Checks the name that the user has given, and claims it until the command ends. An empty one asks for
 * nothing. */
enum status prometheus_claim_name(const char *given, struct error *error);
enum status prometheus_check_name(const char *given, struct error *error);

/* Each prints a label, and no comma. The alias is the file's name, which keeps apart the series of two files
 * in one folder. */
void prometheus_print_label(FILE *text, const char *name, const char *value);
void prometheus_print_alias(FILE *text, const char *given);

/* A page that has been begun must be finished. */
enum status prometheus_page_begin(struct prometheus_page *page, const char *path, const char *labels,
                                  struct error *error);
enum status prometheus_page_finish(struct prometheus_page *page, struct error *error);

void prometheus_print_head(const struct prometheus_page *page, const char *name, const char *type,
                           const char *help);

/* These print a head too. The ratio is a gauge, and 0 where `part` is. */
void prometheus_print_count(const struct prometheus_page *page, const char *name, const char *type,
                            const char *help, uint64_t value);
void prometheus_print_ratio(const struct prometheus_page *page, const char *name, const char *help,
                            double part, double whole);
