#include "golden/reference/cnn.h"

#include <stdlib.h>

#include "golden/reference/triggers.h"

VECTORISED static uint32_t sum_evidence(const struct cnn_weights *weights, const float *image, size_t rows,
                                        size_t cols, uint8_t *restrict pooled, uint8_t *restrict map)
{
    const size_t down = rows / CNN_POOL, across = cols / CNN_POOL, border = NETWORK_BORDER;
    for (size_t row = 0; row < down; row++)
        for (size_t col = 0; col < across; col++)
            pooled[row * across + col] = network_pool(weights, image, cols, row, col);
    for (size_t row = 0; row < down - border; row++)
        for (size_t col = 0; col < across - border; col++)
            network_first(weights, pooled, across, row, col, map);
    uint32_t sum = 0;
    for (size_t row = 0; row < down - 2 * border; row++)
        for (size_t col = 0; col < across - 2 * border; col++)
            sum += network_evidence(weights, map, across - border, row, col);
    return sum;
}

enum status reference_cnn(const uint8_t *weights, size_t weights_bytes, const float *image, uint32_t rows,
                          uint32_t cols, uint32_t *score, struct error *error)
{
    struct cnn_weights parsed;
    TRY(cnn_weights_parse(weights, weights_bytes, &parsed, error));
    *score = 0;
    if (!network_fits(rows, cols))
        return STATUS_OK;

    const size_t cells = (size_t)(rows / CNN_POOL) * (cols / CNN_POOL);
    uint8_t *room = calloc(1 + CNN_FIRST_CHANNELS, cells);
    if (!room)
        return FAIL_NO_MEMORY(error);
    *score = sum_evidence(&parsed, image, rows, cols, room, room + cells);
    free(room);
    return STATUS_OK;
}
