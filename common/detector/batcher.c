#include "common/detector/batcher.h"

#include "common/detector/tiling.h"

_Static_assert(sizeof(struct batcher_tail) == 8, "a tail fills the shortest line");
_Static_assert(DETECTOR_MAX_TILES <= 64, "batcher_parse() has a bit for each tile");

struct batcher_layout batcher_layout_of(const struct detector *detector)
{
    return (struct batcher_layout){detector->framing.line_bytes, detector->framing.first_stream,
                                   detector->tiling.count, tiling_tile_bytes(&detector->tiling)};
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

uint32_t batcher_transition_body_bytes(uint32_t line_bytes)
{
    return closing_bytes(line_bytes, sizeof(struct timing_header));
}

void batcher_write_transition_body(uint32_t line_bytes, uint8_t *body)
{
    close_sub_frame(line_bytes, BATCHER_TRANSITION_STREAM, sizeof(struct timing_header), body);
}

static uint32_t side_streams(const struct framing *framing)
{
    return framing->side_bytes ? framing->first_stream - 1 : 0;
}

uint32_t batcher_event_body_bytes(const struct detector *detector)
{
    const struct framing *framing = &detector->framing;
    const uint32_t line = framing->line_bytes, tile_bytes = tiling_tile_bytes(&detector->tiling);
    return closing_bytes(line, sizeof(struct timing_header)) +
           side_streams(framing) * (framing->side_bytes + closing_bytes(line, framing->side_bytes)) +
           detector->tiling.count * (tile_bytes + closing_bytes(line, tile_bytes));
}

void batcher_write_event_body(const struct detector *detector, const uint32_t *order, const uint16_t *image,
                              uint8_t *body)
{
    const struct framing *framing = &detector->framing;
    const struct tiling *tiling = &detector->tiling;
    const uint32_t line = framing->line_bytes, tile_bytes = tiling_tile_bytes(tiling);
    const uint32_t tile_pixels = tiling->rows * tiling->cols;
    body = close_sub_frame(line, BATCHER_TRIGGER_STREAM, sizeof(struct timing_header), body);
    for (uint32_t stream = 1; stream <= side_streams(framing); stream++) {
        memset(body, 0, framing->side_bytes);
        body = close_sub_frame(line, stream, framing->side_bytes, body + framing->side_bytes);
    }
    for (uint32_t tile = 0; tile < tiling->count; tile++, order += tile_pixels) {
        body += tiling_store(tiling->packing, order, tile_pixels, image, body);
        body = close_sub_frame(line, framing->first_stream + tile, tile_bytes, body);
    }
}
