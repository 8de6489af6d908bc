/* What the decoders behind decode.h have in common. */
#pragma once

#include <inttypes.h>

#include "golden/decode/decode.h"

#define MALFORMED(error, ...) FAIL(error, STATUS_WRONG_DATA, __VA_ARGS__)

/* A place in a stream. */
struct cursor {
    const uint8_t *bytes;
    size_t size, at;
};

/* Points *part at the next `size` bytes and moves past them. The failure calls them `what`. */
enum status cursor_take(struct cursor *cursor, uint64_t size, const char *what, const uint8_t **part,
                        struct error *error);

enum status cursor_check_end(const struct cursor *cursor, struct error *error);

/* Each count_ reads a stream's head, and each decode_ a stream that has as many values as the layout. */
typedef enum status count_function(enum codec codec, struct cursor stream, uint64_t *values,
                                   struct error *error);
typedef enum status decode_function(const struct stream_layout *layout, struct cursor stream, void *pixels,
                                    struct error *error);

count_function count_pack, count_lc, count_sz3, count_roibin;
decode_function decode_pack, decode_lc, decode_sz3, decode_roibin;

static inline size_t layout_pixels(const struct stream_layout *layout)
{
    return (size_t)layout->rows * layout->cols;
}
