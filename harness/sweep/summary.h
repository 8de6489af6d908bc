/* A summary is the content of sweep.json (docs/reference/reports.md), and gives its lines on the terminal. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "harness/sweep/settings.h"

/* `planned` is the number of settings, or 0 for a search, which does not know it. */
json_t *summary_create(size_t planned, uint64_t event_budget);

/* Takes what it needs from the setting's result.json, in place of any earlier one, and recommends anew.
 * `folder` is below the sweep's. */
void summary_add(json_t *summary, const struct setting *setting, const char *folder, uint64_t events,
                 const json_t *result);

/* Says why no more events can be added, though the budget would allow it. */
void summary_note_obstacle(json_t *summary, const char *obstacle);

void summary_mark_complete(json_t *summary);

/* These lead from a setting to its entry, which is NULL until it is measured, and back. */
const json_t *summary_find(const json_t *summary, const struct setting *setting);
struct setting summary_setting(const json_t *entry);

/* Replaces the file in one step, so that it is whole whenever the sweep ends. */
enum status summary_save(json_t *summary, const char *path, struct error *error);

bool summary_recommends(const json_t *summary);

void summary_print_heading(FILE *to);
void summary_print_entry(const json_t *setting, FILE *to);
void summary_print_advice(const json_t *summary, FILE *to);
