/* A batch of frames on the device, as every pixel stage takes it. Frame (event, panel) is number
 * event x panels + panel. */
#pragma once

#include "common/base/portable.h"
#include "pipeline/calibrate/calibration.h"
#include "pipeline/chunk.h"

enum {
    BATCH_MAX_EVENTS = 256
};

struct frames {
    uint32_t panels, rows, cols;
    uint32_t values, chunks; /* of one panel */

    const uint8_t *input; /* (buffer, panel), each readable to the end of its last chunk */
    uint64_t input_stride;
    bool input_is_float; /* calibrated already, and filled up with zeros */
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

/* One calibrated pixel. For sparse work: cpu.h and inputs.cuh do whole chunks far faster. */
PORTABLE float frames_value(const struct frames *frames, uint32_t event, uint32_t panel, uint32_t pixel)
{
    const uint8_t *pixels = frames_pixels(frames, event, panel);
    if (frames->input_is_float)
        return ((const float *)pixels)[pixel];
    return calibrate_pixel(&frames->calibration, frames_panel_start(frames, panel) + pixel,
                           ((const uint16_t *)pixels)[pixel]);
}
