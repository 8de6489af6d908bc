/* The decoders. An input is a stream; that of `raw` follows a layout. */
#include <zstd.h>

#include "common/base/text.h"
#include "golden/decode/decode.h"
#include "tests/fuzz/targets.h"

enum {
    MOST_VALUES = 1 << 17, /* for speed: a short stream may rightly hold millions */
    SZ3_PACKED_SIZE = 8,   /* offsets in the stream */
    SZ3_BODY_SIZE = 16,
    SZ3_FRAME = 24,
};

/* Twice, onto different bytes: a value that the decoder leaves unwritten would be an earlier frame's. */
static void decode(const struct panel_layout *layout, struct input stream)
{
    struct error error = {""};
    size_t bytes = (size_t)layout->rows * layout->cols * (codec_facts(layout->codec)->holds_words ? 2 : 4);
    uint8_t *first = memset(exact_memory(bytes), 0, bytes);
    if (accepted(decode_stream(layout, stream.bytes, stream.size, first, &error), &error)) {
        uint8_t *second = memset(exact_memory(bytes), 0xFF, bytes);
        REQUIRE(!decode_stream(layout, stream.bytes, stream.size, second, &error));
        REQUIRE(!memcmp(first, second, bytes));
        free(second);
    }
    free(first);
}

/* As `beamrig codec decode` does, and then for a panel of another size. */
static void decode_as_claimed(enum codec codec, struct input stream)
{
    struct error error = {""};
    struct stream_claims claims;
    if (!accepted(decode_claims(codec, stream.bytes, stream.size, &claims, &error), &error) ||
        claims.values > MOST_VALUES)
        return;
    const uint64_t values = claims.values;
    uint16_t *predicted = memset(exact_memory(2 * values), 0x5A, 2 * values);
    struct panel_layout layout = {.codec = codec,
                                  .rows = 1,
                                  .cols = (uint32_t)values,
                                  .error_bound = 3,
                                  .adc_shift = values % 16,
                                  .predicted = predicted};
    decode(&layout, stream);
    layout.rows = 2;
    layout.cols = (uint32_t)values / 2;
    if (stream.size % 8 == 4)
        decode(&layout, stream);
    free(predicted);
}

static enum codec codec_named(const char *name)
{
    size_t codec;
    REQUIRE(!name_find(name, codec_names, "codec", &codec, &(struct error){""}));
    return (enum codec)codec;
}

#define DEFINE_TARGET(name)                                                                                  \
    void fuzz_##name(struct input input)                                                                     \
    {                                                                                                        \
        decode_as_claimed(codec_named(#name), input);                                                        \
    }

DEFINE_TARGET(pack)
DEFINE_TARGET(dither)
DEFINE_TARGET(photon)
DEFINE_TARGET(lossless)
DEFINE_TARGET(lc)
DEFINE_TARGET(pfpl)
DEFINE_TARGET(sleek)
DEFINE_TARGET(sz3)
DEFINE_TARGET(roibin)

/* Any words are valid, so the input is only the layout and the stream's length. */
void fuzz_raw(struct input input)
{
    uint32_t kind = input_u8(&input) % 3;
    struct panel_layout layout = {.codec = codec_named(kind == 2 ? "calib" : "raw")};
    struct tiling *tiling = &layout.tiling;
    size_t bytes = input_u16(&input);
    bytes |= (size_t)(input_u8(&input) % 4) << 16;
    tiling->packing = kind == 1 ? PACKING_UHR12 : PACKING_WORDS;
    layout.rows = input_u16(&input) % 512;
    layout.cols = input_u16(&input) % 512;
    tiling->rows = input_u16(&input);
    tiling->cols = input_u16(&input);
    tiling->count = input_u8(&input);
    for (struct tile *tile = tiling->tiles; tile < tiling->tiles + DETECTOR_MAX_TILES; tile++) {
        tile->row = (uint32_t)(int16_t)input_u16(&input);
        tile->col = (uint32_t)(int16_t)input_u16(&input);
        tile->flip_rows = input_u8(&input);
        tile->flip_cols = input_u8(&input);
    }
    uint8_t *stream = memset(exact_memory(bytes), 0x5A, bytes);
    decode(&layout, (struct input){stream, bytes});
    free(stream);
}

size_t mutate_sz3_body(uint8_t *data, size_t size, size_t most)
{
    static uint8_t body[1 << 16], frame[ZSTD_COMPRESSBOUND(sizeof body)];
    uint64_t packed = size > SZ3_FRAME ? load_u64(data + SZ3_PACKED_SIZE) : 0;
    if (packed <= SZ3_FRAME - SZ3_BODY_SIZE || packed > size - SZ3_BODY_SIZE)
        return 0;
    size_t end = SZ3_BODY_SIZE + packed;
    size_t body_bytes = ZSTD_decompress(body, sizeof body, data + SZ3_FRAME, end - SZ3_FRAME);
    if (ZSTD_isError(body_bytes) || !body_bytes)
        return 0;
    body_bytes = LLVMFuzzerMutate(body, body_bytes, sizeof body);
    size_t frame_bytes = ZSTD_compress(frame, sizeof frame, body, body_bytes, 1);
    if (ZSTD_isError(frame_bytes) || SZ3_FRAME + frame_bytes + size - end > most)
        return 0;
    memmove(data + SZ3_FRAME + frame_bytes, data + end, size - end);
    memcpy(data + SZ3_FRAME, frame, frame_bytes);
    store_u64(data + SZ3_PACKED_SIZE, SZ3_FRAME - SZ3_BODY_SIZE + frame_bytes);
    store_u64(data + SZ3_BODY_SIZE, body_bytes);
    return SZ3_FRAME + frame_bytes + size - end;
}
