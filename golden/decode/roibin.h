/* These are the steps of decoding `roibin`: the boxes, and then a `pack` stream of the binned image. */
#pragma once

#include "golden/decode/parts.h"
#include "golden/reference/roibin.h"

enum {
    BOXES_HEAD_BYTES = 24,
    BOXES_PADDED_TO = 16,
};

struct boxes_head {
    uint32_t preamble_bytes, rows, cols, radius, bin, boxes;
};

PORTABLE enum status boxes_read_head(struct cursor *stream, struct boxes_head *head, struct error *error)
{
    const uint8_t *bytes;
    TRY(cursor_take(stream, BOXES_HEAD_BYTES, "the head", &bytes, error));
    if (!has_magic(bytes, "BRR1"))
        return MALFORMED(error, "it does not begin with BRR1");
    const struct boxes_head fields = {load_u32(bytes + 4),  load_u32(bytes + 8),  load_u32(bytes + 12),
                                      load_u16(bytes + 16), load_u16(bytes + 18), load_u32(bytes + 20)};
    *head = fields;
    if (!head->rows || !head->cols || (uint64_t)head->rows * head->cols > DETECTOR_MAX_PIXELS)
        return MALFORMED(error, "the shape at byte 8 is %u x %u", head->rows, head->cols);
    if (head->radius > ROIBIN_RADIUS_MAX)
        return MALFORMED(error, "the radius at byte 16 is %u", head->radius);
    if (head->bin < 1 || head->bin > ROIBIN_BIN_MAX)
        return MALFORMED(error, "the bin at byte 18 is %u", head->bin);
    if (head->boxes > PEAKS_MAX)
        return MALFORMED(error, "the number of boxes at byte 20 is %u", head->boxes);
    return STATUS_OK;
}

/* Reads the head of a stream that is to fill the layout's pixels. */
PORTABLE enum status boxes_open(const struct panel_layout *layout, struct cursor *stream,
                                struct boxes_head *head, struct error *error)
{
    TRY(boxes_read_head(stream, head, error));
    TRY(layout_check_count(layout, (uint64_t)head->rows * head->cols, error));
    /* A caller that knows no shape asks for one long row. */
    if (layout->rows != 1 && layout->rows != head->rows)
        return MALFORMED(error, "its shape is %u x %u, where the panel has %u x %u", head->rows, head->cols,
                         layout->rows, layout->cols);
    return STATUS_OK;
}

PORTABLE enum status boxes_read_box(const struct boxes_head *head, const uint8_t *bytes, uint32_t number,
                                    struct pixel_area *box, struct error *error)
{
    const uint32_t centre = load_u32(bytes);
    if (centre >= head->rows * head->cols)
        return MALFORMED(error, "box %u is centred on pixel %u, outside the panel", number, centre);
    *box = roibin_box_round(head->rows, head->cols, centre / head->cols, centre % head->cols, head->radius);
    return STATUS_OK;
}

/* Moves from the boxes' last pixel to the binned image. */
PORTABLE enum status boxes_read_padding(const struct boxes_head *head, struct cursor *stream,
                                        struct error *error)
{
    while (stream->at % BOXES_PADDED_TO) {
        const uint8_t *byte;
        TRY(cursor_take(stream, 1, "the padding", &byte, error));
        if (*byte)
            return MALFORMED(error, "the padding at byte %zu is not zero", stream->at - 1);
    }
    if (stream->at != head->preamble_bytes)
        return MALFORMED(error, "the boxes end at byte %zu, and the head says %u", stream->at,
                         head->preamble_bytes);
    return STATUS_OK;
}

PORTABLE uint32_t boxes_binned(const struct boxes_head *head, uint32_t length)
{
    return (length + head->bin - 1) / head->bin;
}

PORTABLE uint32_t boxes_bin_of(const struct boxes_head *head, uint32_t row, uint32_t col)
{
    return row / head->bin * boxes_binned(head, head->cols) + col / head->bin;
}
