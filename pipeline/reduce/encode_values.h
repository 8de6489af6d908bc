/* This runs the pipeline's encoders on values that are calibrated already. */
#pragma once

#include <stddef.h>

#include "common/base/workers.h"
#include "common/reduction/settings.h"

struct device;
struct value_encoder;

/* `reduce` and `workers` must outlive the encoder. The caller closes it after a failure too. */
enum status value_encoder_open(const struct reduce_settings *reduce, const struct device_settings *backend,
                               uint32_t panels, uint32_t rows, uint32_t cols, struct workers *workers,
                               struct value_encoder **encoder, struct error *error);

/* Encodes (panels, rows, cols) values. Different frames need different timestamps, which seed any dither. */
enum status value_encoder_encode(struct value_encoder *encoder, const float *values, uint64_t timestamp,
                                 struct error *error);

/* Gives one panel's stream of the last frame, in the memory of the encoder's device. */
const uint8_t *value_encoder_stream(const struct value_encoder *encoder, uint32_t panel, size_t *bytes);

/* Gives a copy of that on the host, which holds until the next call. */
enum status value_encoder_fetch(struct value_encoder *encoder, uint32_t panel, const uint8_t **stream,
                                size_t *bytes, struct error *error);

struct device *value_encoder_device(struct value_encoder *encoder);

void value_encoder_close(struct value_encoder *encoder);

/* Encodes whole rows of `cols` values as one stream. The caller frees *stream. */
enum status encode_values(const struct reduce_settings *reduce, const struct device_settings *backend,
                          const float *values, size_t count, uint32_t cols, uint8_t **stream, size_t *bytes,
                          struct error *error);
