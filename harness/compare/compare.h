/* A comparison judges anyone's reduction of a user's frames by the fidelity gates
 * (docs/reference/compare.md). */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "harness/compare/settings.h"

struct comparison;

/* Opens the files, and makes every refusal that needs no more than their first bytes. What `request` points
 * to must outlive the comparison. The caller closes it after a failure too. */
enum status compare_open(const struct compare_request *request, struct comparison **comparison,
                         struct error *error);

/* Streams the events through the metrics, and gives the content of result.json, which the caller releases.
 * CrystFEL, if it was asked for, works in `crystfel_folder`. */
enum status compare_perform(struct comparison *comparison, const char *crystfel_folder, json_t **result,
                            struct error *error);

/* Writes the worst panel, for the page, unless no pixel was measured. */
enum status compare_write_sample(const struct comparison *comparison, const json_t *result, const char *path,
                                 struct error *error);

void compare_close(struct comparison *comparison);

bool compare_passes(const json_t *result);
void compare_print(const json_t *result, const char *out, FILE *to);
