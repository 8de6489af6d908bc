/* This is the weights file of the `cnn` trigger, byte for byte (docs/reference/triggers.md). */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"

enum {
    CNN_POOL = 2,   /* pixels along the side of a cell */
    CNN_KERNEL = 3, /* the side of the first two layers' kernels */
    CNN_FIRST_CHANNELS = 4,
    CNN_SECOND_CHANNELS = 8,
    CNN_LAYERS = 3,
    CNN_CURVE_ENTRIES = 1024,
};

struct cnn_weights {
    char magic[8];
    uint32_t version;
    uint32_t threshold;
    float levels_per_kev;
    uint32_t shifts[CNN_LAYERS];
    int32_t first_biases[CNN_FIRST_CHANNELS], second_biases[CNN_SECOND_CHANNELS], last_bias;
    int8_t first[CNN_FIRST_CHANNELS][CNN_KERNEL][CNN_KERNEL];
    int8_t second[CNN_SECOND_CHANNELS][CNN_KERNEL][CNN_KERNEL][CNN_FIRST_CHANNELS];
    int8_t last[CNN_SECOND_CHANNELS];
    uint8_t curve[CNN_CURVE_ENTRIES]; /* from the sum of a cell's levels to its value */
};

/* With weights that pass, no sum in the network leaves 32 bits. A message names the place but not the file.
 */
enum status cnn_weights_parse(const uint8_t *bytes, size_t size, struct cnn_weights *weights,
                              struct error *error);
