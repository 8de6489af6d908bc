/* The decoders behind decode.h have these parts in common. */
#pragma once

#include <inttypes.h>

#include "golden/decode/decode.h"

#define MALFORMED(error, ...) FAIL(error, STATUS_WRONG_DATA, __VA_ARGS__)

/* A cursor is a place in a stream of some codec. */
struct cursor {
    const uint8_t *bytes;
    size_t size, at;
    enum codec codec;
};

/* Points *part at the next `size` bytes and moves past them. The failure calls them `what`. */
enum status cursor_take(struct cursor *cursor, uint64_t size, const char *what, const uint8_t **part,
                        struct error *error);

enum status cursor_check_end(const struct cursor *cursor, struct error *error);

/* Each codec defines one of these rows, as NAME_decoder. */
struct codec_decoder {
    /* Reads a stream's head into claims that start zeroed. */
    enum status (*read_claims)(struct cursor stream, struct stream_claims *claims, struct error *error);
    /* Fills the layout's pixels, and fails unless the stream holds as many. */
    enum status (*decode)(const struct panel_layout *layout, struct cursor stream, void *pixels,
                          struct error *error);
};

#define DECLARE_DECODER(constant, name, ...) extern const struct codec_decoder name##_decoder;
BUILT_IN_CODECS(DECLARE_DECODER)

/* Fails unless the layout's panel has so many values. */
enum status layout_check_count(const struct panel_layout *layout, uint64_t values, struct error *error);

static inline size_t layout_pixels(const struct panel_layout *layout)
{
    return (size_t)layout->rows * layout->cols;
}

/* Puts words or floats, of `width` bytes each, that lie tile after tile into the order of the image. */
enum status layout_place_tiles(const struct panel_layout *layout, const uint8_t *from, size_t width,
                               void *pixels, struct error *error);
