/* This runs the pipeline's encoders on values that are calibrated already. */
#pragma once

#include <stddef.h>

#include "common/base/error.h"
#include "common/reduction/settings.h"

/* The caller frees *stream. */
enum status encode_values(const struct reduce_settings *reduce, const struct device_settings *backend,
                          const float *values, size_t count, uint8_t **stream, size_t *bytes,
                          struct error *error);
