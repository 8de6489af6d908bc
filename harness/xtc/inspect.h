/* What `beamrig xtc` prints about a file. */
#pragma once

#include <jansson.h>

#include "common/xtc2/reader.h"

/* Both print what they could read before they return a failure. `configure_from` may be empty. */
enum status xtc_dump(struct xtc2_reader *reader, const char *configure_from, struct error *error);
enum status xtc_stat(struct xtc2_reader *reader, const char *configure_from, struct error *error);

/* As NumPy spells it. */
const char *xtc_type_name(const struct xtc2_field_record *field);

/* A scalar, a text, or an array's element. Null for what JSON cannot hold: NaN, infinities, broken UTF-8. */
json_t *xtc_element_json(const struct xtc2_value *value, uint64_t index);

/* Exact for integers while it stays below 2^64. */
long double xtc_sum(const struct xtc2_value *value);
json_t *xtc_number_json(long double number, const struct xtc2_field_record *field);
json_t *xtc_shape_json(const struct xtc2_value *value);
