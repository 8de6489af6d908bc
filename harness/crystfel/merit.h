/* A figure of merit has a value for the original frames, one for the reduced ones, and their difference. Each
 * of the three has a standard error, and that of the difference is taken pair by pair. */
#pragma once

#include <jansson.h>

#include "harness/crystfel/output.h"

/* get_hkl expands this reflection into its symmetry mates. Its indices are powers of three, so each index of
 * a mate spells a row of the operator that made it, and we need no table of point groups. */
#define SYMMETRY_PROBE                                                                                       \
    "CrystFEL reflection list version 2.0\nSymmetry: 1\n   h    k    l          I    phase   sigma(I)   "    \
    "nmeas\n"                                                                                                \
    "   1    3    9       1.00        -       1.00       1\nEnd of reflections\n"

/* Adds `frames`, `counts` and `indexing_rate` to `report`. */
void merit_of_indexing(const struct frame_fate *fates, size_t frames, json_t *report);

/* Adds `overall` and `shells` to `report`, unless the original frames gave too few reflections. `mates` are
 * those of the probe. It sorts `list`. */
enum status merit_of_merging(struct merged_list *list, const struct merged_list *mates,
                             const struct stream_header *header, json_t *report, struct error *error);
