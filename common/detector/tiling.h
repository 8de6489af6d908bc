/* On the wire and in XTC2, a panel's words are stored tile after tile, in the tiles' packing. */
#pragma once

#include "common/base/portable.h"
#include "common/detector/detector.h"

/* PACKING_UHR12 stores groups of 32 samples in 48 bytes. Each of 8 lanes has four of them as a little-endian
 * number of 48 bits, and byte j of that is byte 8j + lane of the group. */
enum {
    UHR12_ROWS = 168,
    UHR12_COLS = 192,
    UHR12_BITS = 12,
    UHR12_LANES = 8,
    UHR12_LANE_SAMPLES = 4,
    UHR12_LANE_BYTES = 6,
    UHR12_GROUP_SAMPLES = UHR12_LANES * UHR12_LANE_SAMPLES,
    UHR12_GROUP_BYTES = UHR12_LANES * UHR12_LANE_BYTES,
};

PORTABLE uint32_t packing_bytes(enum packing packing, uint32_t samples)
{
    return packing == PACKING_UHR12 ? samples / 2 * 3 : samples * 2;
}

PORTABLE uint32_t tiling_tile_bytes(const struct tiling *tiling)
{
    return packing_bytes(tiling->packing, tiling->rows * tiling->cols);
}

/* Packs half a group, the samples of four lanes, into the 4-byte pieces 0, 2, ... 10 of `pieces`. */
PORTABLE void uhr12_pack_half(const uint32_t samples[UHR12_GROUP_SAMPLES / 2], uint32_t *pieces)
{
    uint64_t lanes[UHR12_LANES / 2] = {0};
    for (unsigned i = 0; i < UHR12_GROUP_SAMPLES / 2; i++)
        lanes[i / UHR12_LANE_SAMPLES] |= (uint64_t)(samples[i] & 0xFFF)
                                         << i % UHR12_LANE_SAMPLES * UHR12_BITS;
    for (size_t j = 0; j < UHR12_LANE_BYTES; j++) {
        uint32_t piece = 0;
        for (unsigned lane = 0; lane < UHR12_LANES / 2; lane++)
            piece |= (uint32_t)(lanes[lane] >> 8 * j & 0xFF) << 8 * lane;
        pieces[2 * j] = piece;
    }
}

/* Fills in the pixel of the image that each stored sample is. */
void tiling_stored_order(const struct detector *detector, uint32_t *order);

/* Stores the pixels that `order` names, whole tiles of them, at a multiple of 4. Returns their bytes. */
uint32_t tiling_store(enum packing packing, const uint32_t *order, uint32_t samples, const uint16_t *image,
                      uint8_t *stored);

/* Undoes tiling_store(). `stored` may have any alignment. */
void tiling_load(enum packing packing, const uint32_t *order, size_t samples, const uint8_t *stored,
                 uint16_t *image);
