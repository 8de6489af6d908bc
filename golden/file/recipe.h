/* A golden file of version 3 stores only its first frames, and says how the rest are made again
 * (docs/reference/formats.md). What the texts mean is for the drawer to know. */
#pragma once

#include "golden/file/table.h"

#define GOLDEN_RECIPE "recipe"

struct golden_recipe {
    uint64_t frames;          /* that the events may name */
    uint32_t drawing_version; /* of a scene; 0 for a replay */
    char *options;            /* a JSON object of a scenario's keys */
    char *detector;           /* its description in YAML */
};

enum status golden_recipe_write(hid_t file, const struct golden_recipe *recipe, struct error *error);

/* The caller frees the recipe, after failure too. */
enum status golden_recipe_read(hid_t file, struct golden_recipe *recipe, struct error *error);
void golden_recipe_free(struct golden_recipe *recipe);

/* These make and open the table whose row is a frame's checksum_frame(). The caller frees it, after failure
 * too. */
enum status golden_hashes_create(hid_t file, struct table **table, struct error *error);
enum status golden_hashes_open(hid_t file, struct table **table, uint64_t *rows, struct error *error);
