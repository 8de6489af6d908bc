/* `roibin` on the CPU. */
#include "golden/decode/roibin.h"

#include <stdlib.h>

static enum status read_claims(struct cursor stream, struct stream_claims *claims, struct error *error)
{
    struct boxes_head head;
    TRY(boxes_read_head(&stream, &head, error));
    claims->values = (uint64_t)head.rows * head.cols;
    return STATUS_OK;
}

static enum status read_boxes(const struct boxes_head *head, struct cursor *stream, uint8_t *marks,
                              float *image, struct error *error)
{
    const size_t pixels = (size_t)head->rows * head->cols;
    const uint8_t *bytes;
    for (uint32_t box = 0; box < head->boxes; box++) {
        TRY(cursor_take(stream, sizeof(uint32_t), "a box's centre", &bytes, error));
        struct pixel_area area;
        TRY(boxes_read_box(head, bytes, box, &area, error));
        roibin_mark(marks, head->cols, area);
    }
    for (size_t pixel = 0; pixel < pixels; pixel++)
        if (marks[pixel]) {
            TRY(cursor_take(stream, sizeof *image, "a box's pixel", &bytes, error));
            memcpy(image + pixel, bytes, sizeof *image);
        }
    return boxes_read_padding(head, stream, error);
}

static enum status read_rest(const struct boxes_head *head, struct cursor stream, const uint8_t *marks,
                             float *image, struct error *error)
{
    const struct panel_layout layout = {
        .codec = CODEC_PACK, .rows = boxes_binned(head, head->rows), .cols = boxes_binned(head, head->cols)};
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
                image[pixel] = binned[boxes_bin_of(head, row, col)];
    free(binned);
    return status;
}

static enum status decode(const struct panel_layout *layout, struct cursor stream, void *pixels,
                          struct error *error)
{
    struct boxes_head head;
    TRY(boxes_open(layout, &stream, &head, error));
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
