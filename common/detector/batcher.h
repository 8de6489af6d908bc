/* Frames may come in version 1 of SLAC's AxiStream batcher (docs/reference/framing.md). A batch is a head
 * line, and then for each sub-frame its data, padded to whole lines, and a tail line. The first sub-frame is
 * the timing header. */
#pragma once

#include <string.h>

#include "common/base/portable.h"
#include "common/detector/detector.h"
#include "common/detector/timing.h"

enum {
    BATCHER_VERSION = 1,
    BATCHER_TRIGGER_STREAM = 0,    /* of an event's timing header */
    BATCHER_TRANSITION_STREAM = 1, /* of a transition's */
    BATCHER_STREAMS = 256,         /* and so the most sub-frames of an event */
    BATCHER_START_OF_FRAME = 0x2,  /* in a first user byte */
    BATCHER_FRAME_ERROR = 0x1,     /* in a last one */
    BATCHER_SPARE_BYTES = 4096,    /* by which a batch may be longer than its description says */
    BATCHER_LONGEST_LINE = 64,
};

struct batcher_tail {
    uint32_t bytes;
    uint8_t stream, first_user, last_user, width_code;
};

/* The layout says what a batch must hold. Tile k is on stream first_stream + k; other streams are passed
 * over. */
struct batcher_layout {
    uint32_t line_bytes, first_stream;
    uint32_t tiles, tile_bytes;
};

enum batcher_verdict {
    BATCHER_WHOLE,
    BATCHER_INCOMPLETE, /* well formed, but a tile is absent or short */
    BATCHER_MALFORMED,
};

/* Lines have 8, 16, 32 or 64 bytes. */
PORTABLE uint8_t batcher_width_code(uint32_t line_bytes)
{
    return (uint8_t)(2 + (line_bytes > 8) + (line_bytes > 16) + (line_bytes > 32));
}

PORTABLE uint64_t batcher_padded(uint32_t line_bytes, uint64_t bytes)
{
    return (bytes + line_bytes - 1) & ~(uint64_t)(line_bytes - 1);
}

/* Returns the head line's first 8 bytes; the rest are 0. Its sequence number follows the event counter. */
PORTABLE uint64_t batcher_head(uint32_t line_bytes, const struct timing_header *timing)
{
    return BATCHER_VERSION | (uint64_t)batcher_width_code(line_bytes) << 4 | (timing->counter & 0xFF) << 8;
}

/* Finds where each tile starts, walking backwards since only the tails have sizes. Whatever the `size` bytes
 * of `batch` are, it reads no others, and the tiles of a whole batch lie inside them. */
PORTABLE enum batcher_verdict batcher_parse(const struct batcher_layout *layout, const uint8_t *batch,
                                            uint32_t size, uint32_t *tile_starts)
{
    const uint32_t line = layout->line_bytes;
    const uint8_t width_code = batcher_width_code(line);
    if (size <= line || size % line || batch[0] != (BATCHER_VERSION | width_code << 4))
        return BATCHER_MALFORMED;

    uint64_t seen = 0;
    uint32_t whole_tiles = 0;
    for (uint32_t end = size, count = 0; end > line; count++) {
        struct batcher_tail tail;
        end -= line;
        memcpy(&tail, batch + end, sizeof tail);
        const uint64_t padded = batcher_padded(line, tail.bytes);
        if (count == BATCHER_STREAMS || !tail.bytes || padded > end - line || tail.width_code != width_code ||
            tail.last_user & BATCHER_FRAME_ERROR)
            return BATCHER_MALFORMED;
        end -= (uint32_t)padded;

        const uint32_t tile = tail.stream - layout->first_stream;
        if (end == line && (tile < layout->tiles || tail.bytes < sizeof(struct timing_header)))
            return BATCHER_MALFORMED;
        if (tile >= layout->tiles)
            continue;
        if (seen >> tile & 1 || tail.bytes > layout->tile_bytes)
            return BATCHER_MALFORMED;
        seen |= (uint64_t)1 << tile;
        whole_tiles += tail.bytes == layout->tile_bytes;
        tile_starts[tile] = end;
    }
    return whole_tiles == layout->tiles ? BATCHER_WHOLE : BATCHER_INCOMPLETE;
}

struct batcher_layout batcher_layout_of(const struct detector *detector);

/* A body is all of a batch that follows its timing header. */
uint32_t batcher_event_body_bytes(const struct detector *detector);
uint32_t batcher_transition_body_bytes(uint32_t line_bytes);

/* `order` comes from tiling_stored_order(). */
void batcher_write_event_body(const struct detector *detector, const uint32_t *order, const uint16_t *image,
                              uint8_t *body);
void batcher_write_transition_body(uint32_t line_bytes, uint8_t *body);
