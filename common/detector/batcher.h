/* Frames may come in version 1 of SLAC's AxiStream batcher (docs/reference/framing.md). A batch is a head
 * line, and then for each sub-frame its data, padded to whole lines, and a tail line. The first sub-frame is
 * the timing header, or else a whole batch that this one only wraps. */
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
    BATCHER_SHORTEST_LINE = 8,
    BATCHER_LONGEST_LINE = 64,
    BATCHER_WRAPPED_STREAM = 2, /* of a batch within another */
    BATCHER_MOST_PIECES = 128,
    BATCHER_MOST_PIECE_PIXELS = 1 << 23,
    BATCHER_PACKET_PIXEL_BYTES = 8192,
};

struct batcher_tail {
    uint32_t bytes;
    uint8_t stream, first_user, last_user, width_code;
};

/* The pixels of a Jungfrau's packet follow this. common/link/packets/packet.h has all its fields. */
struct batcher_packet_head {
    uint64_t frame;
    uint32_t exposure, number;
    uint8_t unread[30];
    uint8_t detector_type, version;
};

/* The layout says what a batch must hold: pieces of the image, all of one size. They are tiles, of which the
 * kth is on stream first_stream + k, or the packets within that first stream. Other streams are passed over.
 */
struct batcher_layout {
    uint32_t first_stream;
    uint32_t pieces, piece_bytes;
    bool has_packets;
    uint64_t disabled; /* tiles that are not expected, and not taken */
};

#define BATCHER_ABSENT 0u /* as the start of a piece */

enum batcher_verdict {
    BATCHER_WHOLE,
    BATCHER_PARTIAL, /* well formed, but some pieces are absent or short */
    BATCHER_EMPTY,   /* all are, as in a transition */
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

/* Gives the length of the lines that a head's first byte states, or 0 if it is no head that we read. */
PORTABLE uint32_t batcher_line_of(uint8_t head)
{
    const uint32_t line = 2u << (head >> 4);
    return (head & 0xF) == BATCHER_VERSION && line >= BATCHER_SHORTEST_LINE && line <= BATCHER_LONGEST_LINE
               ? line
               : 0;
}

/* Gives the bytes before the timing header: one head line, or two where the batch wraps another. A head has
 * nothing above its second byte, where a timing header has its service. Without a head this gives
 * `otherwise`. */
PORTABLE uint32_t batcher_find_lead(const volatile uint64_t *words, uint32_t otherwise)
{
    const uint32_t line = batcher_line_of((uint8_t)words[0]);
    if (!line)
        return otherwise;
    const uint64_t second = words[line / sizeof *words];
    return line + (second >> 16 ? 0 : batcher_line_of((uint8_t)second));
}

/* A walk goes through a batch backwards, since only the tails have sizes. Its places count from the frame's
 * start. After a step, the sub-frame of `tail` starts at `at`. */
struct batcher_walk {
    const uint8_t *frame;
    uint32_t line, first, at, steps;
    struct batcher_tail tail;
};

/* These two give false for a malformed batch. */
PORTABLE bool batcher_enter(struct batcher_walk *walk, const uint8_t *frame, uint32_t start, uint32_t size)
{
    walk->frame = frame;
    walk->line = size ? batcher_line_of(frame[start]) : 0;
    walk->first = start + walk->line;
    walk->at = start + size;
    walk->steps = 0;
    return walk->line && size > walk->line && size % walk->line == 0;
}

PORTABLE bool batcher_step(struct batcher_walk *walk)
{
    const struct batcher_tail *tail = &walk->tail;
    walk->at -= walk->line;
    memcpy(&walk->tail, walk->frame + walk->at, sizeof walk->tail);
    const uint64_t padded = batcher_padded(walk->line, tail->bytes);
    if (walk->steps++ == BATCHER_STREAMS || !tail->bytes || padded > walk->at - walk->first ||
        tail->width_code != batcher_width_code(walk->line) || tail->last_user & BATCHER_FRAME_ERROR)
        return false;
    walk->at -= (uint32_t)padded;
    return true;
}

/* This moves a fresh walk into the batch that its own wraps, if there is one. */
PORTABLE bool batcher_unwrap(struct batcher_walk *walk)
{
    uint64_t second;
    memcpy(&second, walk->frame + walk->first, sizeof second);
    if (second >> 16 || !batcher_line_of((uint8_t)second))
        return true;
    while (walk->at > walk->first)
        if (!batcher_step(walk))
            return false;
    return batcher_enter(walk, walk->frame, walk->at, walk->tail.bytes);
}

/* A packet's own number gives its place. As in SLAC's DAQ, one with a number past the last is passed over. */
PORTABLE bool batcher_find_packets(const struct batcher_layout *layout, const struct batcher_walk *outer,
                                   uint32_t *starts)
{
    struct batcher_walk walk;
    struct batcher_packet_head head;
    uint64_t frame = 0;
    if (!batcher_enter(&walk, outer->frame, outer->at, outer->tail.bytes))
        return false;
    while (walk.at > walk.first) {
        if (!batcher_step(&walk) || walk.tail.bytes != sizeof head + layout->piece_bytes)
            return false;
        memcpy(&head, walk.frame + walk.at, sizeof head);
        if (walk.steps > 1 && head.frame != frame)
            return false;
        frame = head.frame;
        if (head.number >= layout->pieces)
            continue;
        if (starts[head.number] != BATCHER_ABSENT)
            return false;
        starts[head.number] = walk.at + (uint32_t)sizeof head;
    }
    return true;
}

PORTABLE bool batcher_is_disabled(uint64_t disabled, uint32_t piece)
{
    return piece < DETECTOR_MAX_TILES && disabled >> piece & 1;
}

PORTABLE bool batcher_find_pieces(const struct batcher_layout *layout, struct batcher_walk *walk,
                                  uint32_t *starts)
{
    const uint32_t streams = layout->has_packets ? 1 : layout->pieces;
    for (uint64_t seen = 0; walk->at > walk->first;) {
        if (!batcher_step(walk))
            return false;
        const uint32_t tile = walk->tail.stream - layout->first_stream, bytes = walk->tail.bytes;
        if (walk->at == walk->first && (tile < streams || bytes < sizeof(struct timing_header)))
            return false;
        if (tile >= streams)
            continue;
        if (seen >> tile & 1 ||
            (layout->has_packets ? !batcher_find_packets(layout, walk, starts) : bytes > layout->piece_bytes))
            return false;
        seen |= (uint64_t)1 << tile;
        if (!layout->has_packets && bytes == layout->piece_bytes &&
            !batcher_is_disabled(layout->disabled, tile))
            starts[tile] = walk->at;
    }
    return true;
}

/* Finds where each whole piece starts. Whatever the `size` bytes of `frame` are, it reads no others, and the
 * pieces that it finds lie inside them. */
PORTABLE enum batcher_verdict batcher_parse(const struct batcher_layout *layout, const uint8_t *frame,
                                            uint32_t size, uint32_t *starts)
{
    struct batcher_walk walk;
    uint32_t found = 0, wanted = 0;
    for (uint32_t piece = 0; piece < layout->pieces; piece++)
        starts[piece] = BATCHER_ABSENT;
    if (!batcher_enter(&walk, frame, 0, size) || !batcher_unwrap(&walk) ||
        !batcher_find_pieces(layout, &walk, starts))
        return BATCHER_MALFORMED;
    for (uint32_t piece = 0; piece < layout->pieces; piece++) {
        found += starts[piece] != BATCHER_ABSENT;
        wanted += !batcher_is_disabled(layout->disabled, piece);
    }
    return found == wanted ? BATCHER_WHOLE : found ? BATCHER_PARTIAL : BATCHER_EMPTY;
}

struct batcher_layout batcher_layout_of(const struct detector *detector);

/* The emulator sends this many bytes before the timing header. */
static inline uint32_t batcher_lead_bytes(const struct framing *framing)
{
    return framing->line_bytes << framing->is_wrapped;
}

/* A camera's batch may be this much longer than the emulator's, by its side streams and its lines. */
static inline uint32_t batcher_spare_bytes(const struct framing *framing)
{
    return BATCHER_SPARE_BYTES + (framing->has_packets ? BATCHER_MOST_PIECES : 0) * 2 * BATCHER_LONGEST_LINE;
}

/* A body is all of a frame that follows its timing header. */
uint32_t batcher_event_body_bytes(const struct detector *detector);
uint32_t batcher_transition_body_bytes(const struct framing *framing);

/* `order` comes from tiling_stored_order(). */
void batcher_write_event_body(const struct detector *detector, const uint32_t *order, const uint16_t *image,
                              uint8_t *body);
void batcher_write_transition_body(const struct framing *framing, uint8_t *body);

/* This zeroes the disabled tiles of `panels` images, whose pixels have `width` bytes. */
void batcher_blank_disabled(const struct detector *detector, uint32_t panels, void *images, size_t width);
