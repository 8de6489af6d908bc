/* The writer and the reader of golden.h5 share the columns of its tables in /truth. */
#pragma once

#include "common/detector/truth.h"
#include "golden/file/table.h"

enum {
    TRUTH_MOST_COLUMNS = 12
};

struct column_list {
    struct column columns[TRUTH_MOST_COLUMNS + 1];
};

struct spot_row {
    uint64_t frame;
    struct bragg_spot spot;
};

/* These columns hold struct frame_truth. They come from a function because HDF5's types are no constants. */
static inline struct column_list shot_columns(void)
{
    return (struct column_list){{
        {"truth/hit", H5T_NATIVE_UINT8, offsetof(struct frame_truth, hit)},
        {"truth/pulse_scale", H5T_NATIVE_FLOAT, offsetof(struct frame_truth, pulse_scale)},
        {"truth/crystal_scale", H5T_NATIVE_FLOAT, offsetof(struct frame_truth, crystal_scale)},
        {"truth/pumped", H5T_NATIVE_UINT8, offsetof(struct frame_truth, pumped)},
        {"truth/delay", H5T_NATIVE_UINT16, offsetof(struct frame_truth, delay)},
        {"truth/pump_scale", H5T_NATIVE_FLOAT, offsetof(struct frame_truth, pump_scale)},
    }};
}

/* These columns hold struct spot_row, with the frame first. */
static inline struct column_list spot_columns(void)
{
    return (struct column_list){{
        {"truth/spots/frame", H5T_NATIVE_UINT64, offsetof(struct spot_row, frame)},
        {"truth/spots/panel", H5T_NATIVE_UINT32, offsetof(struct spot_row, spot.panel)},
        {"truth/spots/row", H5T_NATIVE_FLOAT, offsetof(struct spot_row, spot.row)},
        {"truth/spots/col", H5T_NATIVE_FLOAT, offsetof(struct spot_row, spot.col)},
        {"truth/spots/photons", H5T_NATIVE_FLOAT, offsetof(struct spot_row, spot.photons)},
        {"truth/spots/h", H5T_NATIVE_INT16, offsetof(struct spot_row, spot.h)},
        {"truth/spots/k", H5T_NATIVE_INT16, offsetof(struct spot_row, spot.k)},
        {"truth/spots/l", H5T_NATIVE_INT16, offsetof(struct spot_row, spot.l)},
        {"truth/spots/resolution", H5T_NATIVE_FLOAT, offsetof(struct spot_row, spot.resolution)},
        {"truth/spots/intensity", H5T_NATIVE_FLOAT, offsetof(struct spot_row, spot.intensity)},
        {"truth/spots/partiality", H5T_NATIVE_FLOAT, offsetof(struct spot_row, spot.partiality)},
    }};
}
