/* What the emulator knows about the frames and events that it sends. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct bragg_spot {
    uint32_t panel;
    float row, col; /* of its centre; pixel centres are whole numbers */
    float photons;  /* expected */
};

/* All zero for a replayed frame. */
struct frame_truth {
    bool hit;
    float pulse_scale;
    size_t spot_count;
    const struct bragg_spot *spots;
};

struct event_truth {
    uint64_t timestamp, pulse_id;
    uint64_t frame;
    bool hit;
};
