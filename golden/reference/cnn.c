/* The network of docs/reference/triggers.md, layer by layer over a whole panel. */
#include <stdlib.h>

#include "common/base/util.h"
#include "common/reduction/cnn_weights.h"
#include "golden/reference/triggers.h"

struct map {
    size_t rows, cols, channels;
    uint8_t *values; /* in that order */
};

struct layer {
    size_t side, channels;
    const int8_t *weights; /* (channels, side, side, the input's channels) */
    const int32_t *biases;
    uint32_t shift;
};

static unsigned level_of(float kev, float levels_per_kev)
{
    float level = kev * levels_per_kev;
    if (level >= UINT8_MAX)
        return UINT8_MAX;
    return level > 0 ? (unsigned)level : 0;
}

static struct map pool(const struct cnn_weights *weights, const float *image, size_t rows, size_t cols,
                       uint8_t *room)
{
    struct map cells = {rows / CNN_POOL, cols / CNN_POOL, 1, room};
    for (size_t row = 0; row < cells.rows; row++) {
        for (size_t col = 0; col < cells.cols; col++) {
            const float *corner = image + (row * cols + col) * CNN_POOL;
            unsigned sum = 0;
            for (size_t down = 0; down < CNN_POOL; down++)
                for (size_t across = 0; across < CNN_POOL; across++)
                    sum += level_of(corner[down * cols + across], weights->levels_per_kev);
            room[row * cells.cols + col] = weights->curve[sum];
        }
    }
    return cells;
}

static uint8_t neuron(const struct layer *layer, size_t channel, const uint8_t *window, size_t length)
{
    int32_t sum = layer->biases[channel];
    for (size_t i = 0; i < length; i++)
        sum += layer->weights[channel * length + i] * window[i];
    return sum < 0 ? 0 : (uint8_t)min_u64(sum >> layer->shift, UINT8_MAX);
}

static struct map convolve(struct map in, struct layer layer, uint8_t *room)
{
    struct map out = {in.rows + 1 - layer.side, in.cols + 1 - layer.side, layer.channels, room};
    size_t width = layer.side * in.channels;
    for (size_t row = 0; row < out.rows; row++) {
        for (size_t col = 0; col < out.cols; col++) {
            uint8_t window[CNN_KERNEL * CNN_KERNEL * CNN_SECOND_CHANNELS];
            for (size_t down = 0; down < layer.side; down++)
                memcpy(window + down * width, in.values + ((row + down) * in.cols + col) * in.channels,
                       width);
            for (size_t channel = 0; channel < out.channels; channel++)
                *room++ = neuron(&layer, channel, window, layer.side * width);
        }
    }
    return out;
}

/* `one` and `other` each have room for the largest map. */
VECTORISED static uint32_t sum_evidence(const struct cnn_weights *weights, const float *image, size_t rows,
                                        size_t cols, uint8_t *one, uint8_t *other)
{
    const struct layer first = {CNN_KERNEL, CNN_FIRST_CHANNELS, (const int8_t *)&weights->first,
                                weights->first_biases, weights->shifts[0]};
    const struct layer second = {CNN_KERNEL, CNN_SECOND_CHANNELS, (const int8_t *)&weights->second,
                                 weights->second_biases, weights->shifts[1]};
    const struct layer last = {1, 1, weights->last, &weights->last_bias, weights->shifts[2]};

    struct map map = pool(weights, image, rows, cols, one);
    map = convolve(map, first, other);
    map = convolve(map, second, one);
    map = convolve(map, last, other);

    uint32_t sum = 0;
    for (size_t i = 0; i < map.rows * map.cols; i++)
        sum += map.values[i];
    return sum;
}

enum status reference_cnn(const uint8_t *weights, size_t weights_bytes, const float *image, uint32_t rows,
                          uint32_t cols, uint32_t *score, struct error *error)
{
    struct cnn_weights parsed;
    TRY(cnn_weights_parse(weights, weights_bytes, &parsed, error));
    *score = 0;
    if (min_u64(rows, cols) / CNN_POOL < 2 * CNN_KERNEL - 1)
        return STATUS_OK;

    size_t map_bytes = (size_t)(rows / CNN_POOL) * (cols / CNN_POOL) * CNN_SECOND_CHANNELS;
    uint8_t *room = calloc(2, map_bytes);
    if (!room)
        return FAIL_NO_MEMORY(error);
    *score = sum_evidence(&parsed, image, rows, cols, room, room + map_bytes);
    free(room);
    return STATUS_OK;
}
