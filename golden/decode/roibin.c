/* `roibin`: the boxes, and then a `pack` stream of the binned image. */
#include <stdlib.h>

#include "common/base/util.h"
#include "golden/decode/parts.h"
#include "golden/reference/roibin.h"

enum {
    HEAD_BYTES = 24,
    ALIGNMENT = 16,
};

struct head {
    uint32_t preamble_bytes, rows, cols, radius, bin, boxes;
};

static enum status read_head(struct cursor *stream, struct head *head, struct error *error)
{
    const uint8_t *bytes;
    TRY(cursor_take(stream, HEAD_BYTES, "the head", &bytes, error));
    if (memcmp(bytes, "BRR1", 4) != 0)
        return MALFORMED(error, "it does not begin with BRR1");
    *head = (struct head){load_u32(bytes + 4),  load_u32(bytes + 8),  load_u32(bytes + 12),
                          load_u16(bytes + 16), load_u16(bytes + 18), load_u32(bytes + 20)};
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

static enum status read_claims(struct cursor stream, struct stream_claims *claims, struct error *error)
{
    struct head head;
    TRY(read_head(&stream, &head, error));
    claims->values = (uint64_t)head.rows * head.cols;
    return STATUS_OK;
}

static enum status read_boxes(const struct head *head, struct cursor *stream, uint8_t *marks, float *image,
                              struct error *error)
{
    const size_t pixels = (size_t)head->rows * head->cols;
    const uint8_t *bytes;
    for (uint32_t box = 0; box < head->boxes; box++) {
        TRY(cursor_take(stream, sizeof(uint32_t), "a box's centre", &bytes, error));
        uint32_t centre = load_u32(bytes);
        if (centre >= pixels)
            return MALFORMED(error, "box %u is centred on pixel %u, outside the panel", box, centre);
        roibin_mark_box(marks, head->rows, head->cols, centre / head->cols, centre % head->cols,
                        head->radius);
    }
    for (size_t pixel = 0; pixel < pixels; pixel++)
        if (marks[pixel]) {
            TRY(cursor_take(stream, sizeof *image, "a box's pixel", &bytes, error));
            memcpy(image + pixel, bytes, sizeof *image);
        }
    while (stream->at % ALIGNMENT) {
        TRY(cursor_take(stream, 1, "the padding", &bytes, error));
        if (*bytes)
            return MALFORMED(error, "the padding at byte %zu is not zero", stream->at - 1);
    }
    if (stream->at != head->preamble_bytes)
        return MALFORMED(error, "the boxes end at byte %zu, and the head says %u", stream->at,
                         head->preamble_bytes);
    return STATUS_OK;
}

static enum status read_rest(const struct head *head, struct cursor stream, const uint8_t *marks,
                             float *image, struct error *error)
{
    const struct panel_layout layout = {.codec = CODEC_PACK,
                                        .rows = (uint32_t)divide_up(head->rows, head->bin),
                                        .cols = (uint32_t)divide_up(head->cols, head->bin)};
    float *binned = malloc(layout_pixels(&layout) * sizeof *binned);
    if (!binned)
        return FAIL_NO_MEMORY(error);
    enum status status =
        decode_stream(&layout, stream.bytes + stream.at, stream.size - stream.at, binned, error);
    if (status)
        error_prefix(error, "the binned image at byte %zu", stream.at);
    for (uint32_t row = 0, pixel = 0; !status && row < head->rows; row++)
        for (uint32_t col = 0; col < head->cols; col++, pixel++)
            if (!marks[pixel])
                image[pixel] = binned[row / head->bin * layout.cols + col / head->bin];
    free(binned);
    return status;
}

static enum status decode(const struct panel_layout *layout, struct cursor stream, void *pixels,
                          struct error *error)
{
    struct head head;
    TRY(read_head(&stream, &head, error));
    TRY(layout_check_count(layout, (uint64_t)head.rows * head.cols, error));
    /* A caller that knows no shape asks for one long row. */
    if (layout->rows != 1 && layout->rows != head.rows)
        return MALFORMED(error, "its shape is %u x %u, where the panel has %u x %u", head.rows, head.cols,
                         layout->rows, layout->cols);
    uint8_t *marks = calloc(head.rows, head.cols);
    if (!marks)
        return FAIL_NO_MEMORY(error);
    enum status status = read_boxes(&head, &stream, marks, pixels, error);
    if (!status)
        status = read_rest(&head, stream, marks, pixels, error);
    free(marks);
    return status;
}

const struct codec_decoder roibin_decoder = {.read_claims = read_claims, .decode = decode};
