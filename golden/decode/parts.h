/* The decoders behind decode.h have these parts in common. What a codec's header NAME.h holds is compiled
 * into the kernels of cuda.cu too. */
#pragma once

#include <inttypes.h>
#include <math.h>

#include "common/base/util.h"
#include "golden/decode/decode.h"

/* A kernel only tells that a stream is malformed. The host finds the words by decoding it again. */
#ifdef __CUDACC__
#define MALFORMED(error, ...) ((void)sizeof(error_format(error, __VA_ARGS__), 0), STATUS_WRONG_DATA)
#else
#define MALFORMED(error, ...) FAIL(error, STATUS_WRONG_DATA, __VA_ARGS__)
#endif

enum {
    DECODE_CHUNK = 4096, /* values, in every codec that has chunks */
    DECODE_GROUP = 16,
    DECODE_GROUPS = DECODE_CHUNK / DECODE_GROUP,
};

/* A cursor is a place in a stream of some codec. */
struct cursor {
    const uint8_t *bytes;
    size_t size, at;
    enum codec codec;
};

/* Points *part at the next `size` bytes and moves past them. The failure calls them `what`. */
PORTABLE enum status cursor_take(struct cursor *cursor, uint64_t size, const char *what, const uint8_t **part,
                                 struct error *error)
{
    if (size > cursor->size - cursor->at)
        return MALFORMED(error, "cut short: %s at byte %zu needs %" PRIu64 " bytes, and %zu are left", what,
                         cursor->at, size, cursor->size - cursor->at);
    *part = cursor->bytes + cursor->at;
    cursor->at += size;
    return STATUS_OK;
}

PORTABLE enum status cursor_check_end(const struct cursor *cursor, struct error *error)
{
    if (cursor->at != cursor->size)
        return MALFORMED(error, "%zu bytes follow its end at byte %zu", cursor->size - cursor->at,
                         cursor->at);
    return STATUS_OK;
}

PORTABLE bool has_magic(const uint8_t *bytes, const char magic[4])
{
    return load_u32(bytes) == load_u32(magic);
}

PORTABLE uint32_t count_ones(uint32_t bits)
{
#ifdef __CUDA_ARCH__
    return (uint32_t)__popc(bits);
#else
    return (uint32_t)__builtin_popcount(bits);
#endif
}

/* Each codec defines one of these rows, as NAME_decoder. */
struct codec_decoder {
    /* Reads a stream's head into claims that start zeroed. */
    enum status (*read_claims)(struct cursor stream, struct stream_claims *claims, struct error *error);
    /* Fills the layout's pixels, and fails unless the stream holds as many. */
    enum status (*decode)(const struct panel_layout *layout, struct cursor stream, void *pixels,
                          struct error *error);
    bool kernels_decode_only_ours; /* The GPU refuses some sound streams of other writers. */
};

#define DECLARE_DECODER(constant, name, ...) extern const struct codec_decoder name##_decoder;
BUILT_IN_CODECS(DECLARE_DECODER)

PORTABLE size_t layout_pixels(const struct panel_layout *layout)
{
    return (size_t)layout->rows * layout->cols;
}

PORTABLE enum status check_count_range(uint64_t values, struct error *error)
{
    if (values == 0 || values > STREAM_MOST_VALUES)
        return MALFORMED(error, "it claims %" PRIu64 " values, outside 1 to %d", values, STREAM_MOST_VALUES);
    return STATUS_OK;
}

/* Fails unless the layout's panel has so many values. */
PORTABLE enum status layout_check_count(const struct panel_layout *layout, uint64_t values,
                                        struct error *error)
{
    TRY(check_count_range(values, error));
    if (values != layout_pixels(layout))
        return MALFORMED(error, "it holds %" PRIu64 " values, where the panel has %u x %u", values,
                         layout->rows, layout->cols);
    return STATUS_OK;
}

/* Fails unless the tiles cover each pixel once, and suit their packing. */
enum status layout_check_tiling(const struct panel_layout *layout, enum packing packing, struct error *error);

/* Puts words or floats, of `width` bytes each, that lie tile after tile into the order of the image. */
enum status layout_place_tiles(const struct panel_layout *layout, const uint8_t *from, size_t width,
                               void *pixels, struct error *error);
