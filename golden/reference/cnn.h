/* These are the steps of the network of docs/reference/triggers.md, for one cell each. A map holds (rows,
 * cols, channels) bytes. */
#pragma once

#include <stdbool.h>

#include "common/base/util.h"
#include "common/reduction/cnn_weights.h"

enum {
    NETWORK_BORDER = CNN_KERNEL - 1, /* by which each of the first two layers shrinks its map */
};

struct network_layer {
    uint32_t side, inputs, channels;
    const int8_t *weights; /* (channels, side, side, inputs) */
    const int32_t *biases;
    uint32_t shift;
};

/* A smaller panel has the score 0. */
PORTABLE bool network_fits(uint32_t rows, uint32_t cols)
{
    return min_u64(rows, cols) / CNN_POOL > (uint64_t)2 * NETWORK_BORDER;
}

PORTABLE unsigned network_level(float kev, float levels_per_kev)
{
    float level = kev * levels_per_kev;
    if (level >= UINT8_MAX)
        return UINT8_MAX;
    return level > 0 ? (unsigned)level : 0;
}

PORTABLE uint8_t network_pool(const struct cnn_weights *weights, const float *image, size_t cols, size_t row,
                              size_t col)
{
    const float *corner = image + (row * cols + col) * CNN_POOL;
    unsigned sum = 0;
    for (size_t down = 0; down < CNN_POOL; down++)
        for (size_t across = 0; across < CNN_POOL; across++)
            sum += network_level(corner[down * cols + across], weights->levels_per_kev);
    return weights->curve[sum];
}

/* Fills a cell's channels from the window with this corner, in a map of `cols` columns. */
PORTABLE void network_convolve(struct network_layer layer, const uint8_t *corner, size_t cols, uint8_t *cell)
{
    const size_t width = (size_t)layer.side * layer.inputs, length = layer.side * width;
    uint8_t window[CNN_KERNEL * CNN_KERNEL * CNN_FIRST_CHANNELS];
    UNROLLED
    for (size_t down = 0; down < layer.side; down++)
        memcpy(window + down * width, corner + down * cols * layer.inputs, width);
    UNROLLED
    for (size_t channel = 0; channel < layer.channels; channel++) {
        int32_t sum = layer.biases[channel];
        UNROLLED
        for (size_t i = 0; i < length; i++)
            sum += layer.weights[channel * length + i] * window[i];
        cell[channel] = sum < 0 ? 0 : (uint8_t)min_u64((uint32_t)sum >> layer.shift, UINT8_MAX);
    }
}

/* Fills a cell of the first layer's map. The pooled map has `cols` columns. */
PORTABLE void network_first(const struct cnn_weights *weights, const uint8_t *pooled, size_t cols, size_t row,
                            size_t col, uint8_t *map)
{
    const struct network_layer first = {
        CNN_KERNEL,        1, CNN_FIRST_CHANNELS, (const int8_t *)&weights->first, weights->first_biases,
        weights->shifts[0]};
    network_convolve(first, pooled + row * cols + col, cols,
                     map + (row * (cols - NETWORK_BORDER) + col) * CNN_FIRST_CHANNELS);
}

/* Gives what the other two layers make of a cell. The first layer's map has `cols` columns. */
PORTABLE uint8_t network_evidence(const struct cnn_weights *weights, const uint8_t *map, size_t cols,
                                  size_t row, size_t col)
{
    const struct network_layer second = {CNN_KERNEL,
                                         CNN_FIRST_CHANNELS,
                                         CNN_SECOND_CHANNELS,
                                         (const int8_t *)&weights->second,
                                         weights->second_biases,
                                         weights->shifts[1]};
    const struct network_layer last = {
        1, CNN_SECOND_CHANNELS, 1, weights->last, &weights->last_bias, weights->shifts[2]};
    uint8_t cell[CNN_SECOND_CHANNELS], evidence;
    network_convolve(second, map + (row * cols + col) * CNN_FIRST_CHANNELS, cols, cell);
    network_convolve(last, cell, 1, &evidence);
    return evidence;
}
