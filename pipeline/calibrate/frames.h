/* A batch of frames on the device, as every pixel stage takes it. Frame (event, panel) is number
 * event x panels + panel. */
#pragma once

#include "common/base/portable.h"
#include "pipeline/calibrate/calibration.h"
#include "pipeline/chunk.h"

enum {
    BATCH_MAX_EVENTS = 256
};

/* A run is 8 neighbouring pixels that are neighbouring words of a tile too. Its description has the tile's
 * number above the offset of its lowest word, which is a multiple of 8 bytes. */
enum {
    RUN_PIXELS = 8,
    RUN_TILE_SHIFT = 25,
    RUN_BACKWARDS = 1, /* the lowest word is the last pixel */
    RUN_OFFSET_MASK = (1 << RUN_TILE_SHIFT) - 8,
};

/* Frames that consist of runs can be read where the camera's batch has them, which saves a copy. */
struct frame_tiles {
    const uint32_t *runs;   /* of a panel's padded pixels; NULL where the frames are images */
    const uint32_t *starts; /* (buffer, panel, tile), in bytes, each a multiple of 8 */
    uint32_t count;
};

struct frames {
    uint32_t panels, rows, cols;
    uint32_t values, chunks; /* of one panel */

    const uint8_t *input; /* (buffer, panel); an image is readable to the end of its last chunk */
    uint64_t input_stride;
    bool input_is_float; /* calibrated already, and filled up with zeros */
    struct frame_tiles tiles;
    struct calibration calibration;

    uint32_t events;
    uint16_t buffer_of_event[BATCH_MAX_EVENTS];
};

PORTABLE struct frames frames_of_shape(uint32_t panels, uint32_t rows, uint32_t cols)
{
    struct frames frames;
    memset(&frames, 0, sizeof frames);
    frames.panels = panels;
    frames.rows = rows;
    frames.cols = cols;
    frames.values = rows * cols;
    frames.chunks = (frames.values + CHUNK_VALUES - 1) / CHUNK_VALUES;
    return frames;
}

/* For frames that a stage has written one after the other. */
PORTABLE void frames_number_in_order(struct frames *frames)
{
    for (uint32_t event = 0; event < frames->events; event++)
        frames->buffer_of_event[event] = (uint16_t)event;
}

PORTABLE const uint8_t *frames_pixels(const struct frames *frames, uint32_t event, uint32_t panel)
{
    return frames->input +
           ((uint64_t)frames->buffer_of_event[event] * frames->panels + panel) * frames->input_stride;
}

PORTABLE uint32_t frames_chunk_values(const struct frames *frames, uint32_t chunk)
{
    uint32_t left = frames->values - chunk * CHUNK_VALUES;
    return left < CHUNK_VALUES ? left : (uint32_t)CHUNK_VALUES;
}

/* Where a panel starts in a table of (panel, padded pixels). */
PORTABLE size_t frames_panel_start(const struct frames *frames, uint32_t panel)
{
    return (size_t)panel * frames->chunks * CHUNK_VALUES;
}

enum frames_kind {
    FRAMES_OF_WORDS,
    FRAMES_OF_TILES,
    FRAMES_OF_FLOATS,
};

PORTABLE enum frames_kind frames_kind_of(const struct frames *frames)
{
    return frames->input_is_float ? FRAMES_OF_FLOATS : frames->tiles.runs ? FRAMES_OF_TILES : FRAMES_OF_WORDS;
}

/* A view says where one frame's data and constants are. */
struct frame_view {
    const uint8_t *pixels;
    const uint32_t *tile_starts;
    size_t panel_start;
};

PORTABLE struct frame_view frames_view(const struct frames *frames, uint32_t event, uint32_t panel)
{
    const uint32_t first_tile =
        (frames->buffer_of_event[event] * frames->panels + panel) * frames->tiles.count;
    struct frame_view view = {frames_pixels(frames, event, panel),
                              frames->tiles.runs ? frames->tiles.starts + first_tile : NULL,
                              frames_panel_start(frames, panel)};
    return view;
}

PORTABLE const uint16_t *view_run_words(struct frame_view view, uint32_t run)
{
    return (const uint16_t *)(view.pixels +
                              (view.tile_starts[run >> RUN_TILE_SHIFT] + (run & RUN_OFFSET_MASK)));
}

/* These two take the frames' kind, so that a kernel that has it as a constant has no branch between its
 * loads. They are for sparse work: cpu.h and inputs.cuh do whole chunks far faster. */
PORTABLE uint16_t view_word(const struct frames *frames, enum frames_kind kind, struct frame_view view,
                            uint32_t pixel)
{
    if (kind == FRAMES_OF_WORDS)
        return ((const uint16_t *)view.pixels)[pixel];
    const uint32_t run = frames->tiles.runs[pixel / RUN_PIXELS];
    return view_run_words(view, run)[(run & RUN_BACKWARDS ? ~pixel : pixel) % RUN_PIXELS];
}

PORTABLE float view_value(const struct frames *frames, enum frames_kind kind, struct frame_view view,
                          uint32_t pixel)
{
    if (kind == FRAMES_OF_FLOATS)
        return ((const float *)view.pixels)[pixel];
    return calibrate_pixel(&frames->calibration, view.panel_start + pixel,
                           view_word(frames, kind, view, pixel));
}

PORTABLE float frames_value(const struct frames *frames, uint32_t event, uint32_t panel, uint32_t pixel)
{
    return view_value(frames, frames_kind_of(frames), frames_view(frames, event, panel), pixel);
}
