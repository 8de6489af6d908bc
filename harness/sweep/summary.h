/* A summary is the content of sweep.json (docs/guide/reports.md), and gives its lines on the terminal. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "harness/sweep/settings.h"

json_t *summary_create(size_t planned);

/* Takes what it needs from the setting's result.json, and recommends anew. `folder` is below the sweep's. */
void summary_add(json_t *summary, const struct setting *setting, const char *folder, const json_t *result);

/* Replaces the file in one step, so that it is whole whenever the sweep ends. */
enum status summary_save(json_t *summary, const char *path, struct error *error);

bool summary_recommends(const json_t *summary);

void summary_print_heading(FILE *to);
void summary_print_last(const json_t *summary, FILE *to);
void summary_print_advice(const json_t *summary, FILE *to);
