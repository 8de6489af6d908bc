/* The pipeline's encoders on values that are calibrated already. */
#pragma once

#include <stddef.h>

#include "common/cli/options.h"

/* Uses the codec, error bound, back end and GPU of `options`. The caller frees *stream. */
enum status encode_values(const struct options *options, const float *values, size_t count, uint8_t **stream,
                          size_t *bytes, struct error *error);
