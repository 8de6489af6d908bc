#include "common/detector/tiling.h"

#include "common/base/util.h"

enum {
    CLUSTER_ROWS = 12,
    CLUSTER_COLS = 6,
    CLUSTERS_DOWN = UHR12_ROWS / CLUSTER_ROWS,
    HALF_COLS = CLUSTER_COLS / 2,
    HALF_PIXELS = CLUSTER_ROWS * HALF_COLS,
};

struct position {
    uint32_t row, col;
};

/* A group holds the same pixel of the 32 clusters that lie side by side. Groups go up through the clusters,
 * and then on to the next pixel: up a cluster's left half, then up its mirrored right half. */
static struct position uhr12_position(uint32_t sample)
{
    uint32_t group = sample / UHR12_GROUP_SAMPLES, pixel = group / CLUSTERS_DOWN;
    uint32_t height = group % CLUSTERS_DOWN * CLUSTER_ROWS + pixel % HALF_PIXELS / HALF_COLS;
    uint32_t col = pixel < HALF_PIXELS ? pixel % HALF_COLS : CLUSTER_COLS - 1 - pixel % HALF_COLS;
    return (struct position){UHR12_ROWS - 1 - height, sample % UHR12_GROUP_SAMPLES * CLUSTER_COLS + col};
}

void tiling_stored_order(const struct detector *detector, uint32_t *order)
{
    const struct tiling *tiling = &detector->tiling;
    for (const struct tile *tile = tiling->tiles; tile < tiling->tiles + tiling->count; tile++) {
        for (uint32_t sample = 0; sample < tiling->rows * tiling->cols; sample++) {
            struct position at = tiling->packing == PACKING_UHR12
                                     ? uhr12_position(sample)
                                     : (struct position){sample / tiling->cols, sample % tiling->cols};
            *order++ = (tile->row + (tile->flip_rows ? tiling->rows - 1 - at.row : at.row)) * detector->cols +
                       tile->col + (tile->flip_cols ? tiling->cols - 1 - at.col : at.col);
        }
    }
}

static void store_uhr12(const uint32_t *order, uint32_t samples, const uint16_t *image, uint8_t *stored)
{
    uint32_t half[UHR12_GROUP_SAMPLES / 2];
    for (size_t number = 0; number < samples / (UHR12_GROUP_SAMPLES / 2); number++) {
        for (size_t i = 0; i < UHR12_GROUP_SAMPLES / 2; i++)
            half[i] = image[*order++];
        uhr12_pack_half(half, (uint32_t *)(stored + number / 2 * UHR12_GROUP_BYTES) + number % 2);
    }
}

uint32_t tiling_store(enum packing packing, const uint32_t *order, uint32_t samples, const uint16_t *image,
                      uint8_t *stored)
{
    if (packing == PACKING_UHR12)
        store_uhr12(order, samples, image, stored);
    else
        for (uint32_t i = 0; i < samples; i++)
            ((uint16_t *)stored)[i] = image[order[i]];
    return packing_bytes(packing, samples);
}

static uint16_t load_uhr12(const uint8_t *stored, size_t sample)
{
    size_t lane = sample % UHR12_GROUP_SAMPLES / UHR12_LANE_SAMPLES,
           bit = sample % UHR12_LANE_SAMPLES * UHR12_BITS;
    const uint8_t *low =
        stored + sample / UHR12_GROUP_SAMPLES * UHR12_GROUP_BYTES + bit / 8 * UHR12_LANES + lane;
    return (low[0] | low[UHR12_LANES] << 8) >> bit % 8 & 0xFFF;
}

void tiling_load(enum packing packing, const uint32_t *order, size_t samples, const uint8_t *stored,
                 uint16_t *image)
{
    for (size_t i = 0; i < samples; i++)
        image[order[i]] = packing == PACKING_UHR12 ? load_uhr12(stored, i) : load_u16(stored + 2 * i);
}
