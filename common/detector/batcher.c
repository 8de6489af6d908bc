#include "common/detector/batcher.h"

#include "common/detector/tiling.h"

_Static_assert(sizeof(struct batcher_tail) == 8, "a tail fills the shortest line");
_Static_assert(DETECTOR_MAX_TILES <= 64, "batcher_parse() has a bit for each tile");

_Static_assert(sizeof(struct batcher_packet_head) == 48, "the detector's header is 48 bytes");

struct batcher_layout batcher_layout_of(const struct detector *detector)
{
    const struct framing *framing = &detector->framing;
    const uint32_t tile_bytes = tiling_tile_bytes(&detector->tiling);
    if (framing->has_packets)
        return (struct batcher_layout){framing->first_stream, tile_bytes / BATCHER_PACKET_PIXEL_BYTES,
                                       BATCHER_PACKET_PIXEL_BYTES, .has_packets = true};
    return (struct batcher_layout){framing->first_stream, detector->tiling.count, tile_bytes,
                                   .disabled = framing->disabled};
}

/* The padding and the tail that follow so much data. */
static uint32_t closing_bytes(uint32_t line_bytes, uint32_t bytes)
{
    return (uint32_t)batcher_padded(line_bytes, bytes) - bytes + line_bytes;
}

static uint8_t *close_sub_frame(uint32_t line_bytes, uint32_t stream, uint32_t bytes, uint8_t *data_end)
{
    const struct batcher_tail tail = {bytes, (uint8_t)stream, BATCHER_START_OF_FRAME, 0,
                                      batcher_width_code(line_bytes)};
    uint8_t *end = data_end + closing_bytes(line_bytes, bytes);
    memset(data_end, 0, (size_t)(end - data_end));
    memcpy(end - line_bytes, &tail, sizeof tail);
    return end;
}

static uint32_t sub_frame_bytes(uint32_t line_bytes, uint32_t bytes)
{
    return bytes ? bytes + closing_bytes(line_bytes, bytes) : 0;
}

static uint8_t *add_zeros(uint32_t line_bytes, uint32_t stream, uint32_t bytes, uint8_t *at)
{
    memset(at, 0, bytes);
    return bytes ? close_sub_frame(line_bytes, stream, bytes, at + bytes) : at;
}

/* The wrapped batch began with its head and the timing header, before `body`. */
static void close_wrapping(const struct framing *framing, const uint8_t *body, uint8_t *end)
{
    const uint32_t line = framing->line_bytes;
    if (framing->is_wrapped)
        close_sub_frame(line, BATCHER_WRAPPED_STREAM,
                        (uint32_t)(line + sizeof(struct timing_header) + (size_t)(end - body)), end);
}

uint32_t batcher_transition_body_bytes(const struct framing *framing)
{
    return closing_bytes(framing->line_bytes, sizeof(struct timing_header)) +
           framing->is_wrapped * framing->line_bytes;
}

void batcher_write_transition_body(const struct framing *framing, uint8_t *body)
{
    close_wrapping(
        framing, body,
        close_sub_frame(framing->line_bytes, BATCHER_TRANSITION_STREAM, sizeof(struct timing_header), body));
}

static uint32_t tile_data_bytes(const struct detector *detector)
{
    const struct batcher_layout layout = batcher_layout_of(detector);
    const uint32_t line = detector->framing.line_bytes;
    if (!layout.has_packets)
        return layout.piece_bytes;
    return line +
           layout.pieces * sub_frame_bytes(line, sizeof(struct batcher_packet_head) + layout.piece_bytes);
}

uint32_t batcher_event_body_bytes(const struct detector *detector)
{
    const struct framing *framing = &detector->framing;
    const uint32_t line = framing->line_bytes,
                   tiles = detector->tiling.count - (uint32_t)__builtin_popcountll(framing->disabled);
    return batcher_transition_body_bytes(framing) +
           (framing->first_stream - 1) * sub_frame_bytes(line, framing->side_bytes) +
           tiles * sub_frame_bytes(line, tile_data_bytes(detector)) +
           sub_frame_bytes(line, framing->trailer_bytes);
}

/* SLAC's DAQ reads a batch backwards and expects rising numbers, so the last packet comes first. A pool's
 * frames serve many events, and so all have the frame number 1. */
static void write_packets(const struct detector *detector, const uint32_t *order, const uint16_t *image,
                          uint8_t *at)
{
    const uint32_t line = detector->framing.line_bytes, pixels = BATCHER_PACKET_PIXEL_BYTES / sizeof *image;
    memset(at, 0, line);
    *at = (uint8_t)batcher_head(line, &(struct timing_header){0});
    at += line;
    for (uint32_t number = batcher_layout_of(detector).pieces; number--;) {
        const struct batcher_packet_head head = {
            .frame = 1, .number = number, .detector_type = 3, .version = 2};
        memcpy(at, &head, sizeof head);
        at += sizeof head;
        at += tiling_store(PACKING_WORDS, order + (size_t)number * pixels, pixels, image, at);
        at = close_sub_frame(line, 0, sizeof head + BATCHER_PACKET_PIXEL_BYTES, at);
    }
}

void batcher_write_event_body(const struct detector *detector, const uint32_t *order, const uint16_t *image,
                              uint8_t *body)
{
    const struct framing *framing = &detector->framing;
    const struct tiling *tiling = &detector->tiling;
    const uint32_t line = framing->line_bytes, tile_bytes = tile_data_bytes(detector);
    const uint32_t tile_pixels = tiling->rows * tiling->cols;
    uint8_t *at = close_sub_frame(line, BATCHER_TRIGGER_STREAM, sizeof(struct timing_header), body);
    for (uint32_t stream = 1; stream < framing->first_stream; stream++)
        at = add_zeros(line, stream, framing->side_bytes, at);
    for (uint32_t tile = 0; tile < tiling->count; tile++, order += tile_pixels) {
        if (batcher_is_disabled(framing->disabled, tile))
            continue;
        if (framing->has_packets)
            write_packets(detector, order, image, at);
        else
            tiling_store(tiling->packing, order, tile_pixels, image, at);
        at = close_sub_frame(line, framing->first_stream + tile, tile_bytes, at + tile_bytes);
    }
    close_wrapping(framing, body,
                   add_zeros(line, framing->first_stream + tiling->count, framing->trailer_bytes, at));
}

void batcher_blank_disabled(const struct detector *detector, uint32_t panels, void *images, size_t width)
{
    const struct tiling *tiling = &detector->tiling;
    for (uint64_t left = detector->framing.disabled; left; left &= left - 1) {
        const struct tile *tile = &tiling->tiles[__builtin_ctzll(left)];
        for (size_t panel = 0; panel < panels; panel++)
            for (size_t row = tile->row; row < tile->row + tiling->rows; row++)
                memset((uint8_t *)images +
                           ((panel * detector->rows + row) * detector->cols + tile->col) * width,
                       0, tiling->cols * width);
    }
}
