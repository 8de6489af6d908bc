#include "pipeline/reduce/cpu.h"
#include "pipeline/reduce/pack/dither.h"

enum {
    BLOCK_VALUES = PACK_BLOCK_GROUPS * GROUP_VALUES,
    BLOCK_EIGHTS = BLOCK_VALUES / 8,
};

/* A block's numbers, packed: each eight of them take as many bytes as they have bits. */
struct packed_block {
    uint64_t codes[PACK_BLOCK_GROUPS];
    uint64_t low[BLOCK_EIGHTS], high[BLOCK_EIGHTS];
};

/* Four numbers, 16 bits apart, moved together to `width` bits apart. */
static inline uint64_t squeeze_four(uint64_t numbers, uint64_t width)
{
    numbers = (numbers & 0x0000FFFF0000FFFF) | (numbers >> 16 & 0x0000FFFF0000FFFF) << width;
    return (numbers & UINT32_MAX) | numbers >> 32 << 2 * width;
}

/* Every loop here vectorises, with a group or half of one in each lane. */
static inline void pack_block(const uint16_t *numbers, struct packed_block *packed)
{
    uint64_t widths[BLOCK_EIGHTS];
    for (size_t group = 0; group < PACK_BLOCK_GROUPS; group++) {
        const uint16_t *own = numbers + group * GROUP_VALUES;
        uint64_t any = load_u64(own) | load_u64(own + 4) | load_u64(own + 8) | load_u64(own + 12);
        any |= any >> 32;
        /* A float's exponent counts the bits. */
        uint32_t bits = (bits_of_float((float)(int32_t)(2 * ((any | any >> 16) & 0xFFFF) + 1)) >> 23) - 127;
        packed->codes[group] = pack_code_of_bits(bits);
        widths[2 * group] = widths[2 * group + 1] = pack_width_of_code(pack_code_of_bits(bits));
    }
    for (size_t i = 0; i < BLOCK_EIGHTS; i++) {
        uint64_t width = widths[i];
        uint64_t first = squeeze_four(load_u64(numbers + 8 * i), width),
                 second = squeeze_four(load_u64(numbers + 8 * i + 4), width);
        packed->low[i] = first | second << 2 * width << 2 * width;
        packed->high[i] = second >> (32 - 2 * width) >> (32 - 2 * width);
    }
}

/* Bit g is set where group g must be stored as floats. */
static inline uint32_t find_misfits(const int32_t *bins, int32_t *base)
{
    uint32_t misfits = 0;
    *base = INT32_MAX;
    for (uint32_t group = 0; group < PACK_BLOCK_GROUPS; group++, bins += GROUP_VALUES) {
        int32_t lowest = INT32_MAX, highest = INT32_MIN;
        for (size_t i = 0; i < GROUP_VALUES; i++) {
            lowest = bins[i] < lowest ? bins[i] : lowest;
            highest = bins[i] > highest ? bins[i] : highest;
        }
        if (!pack_bins_fit(lowest, highest))
            misfits |= 1u << group;
        else if (lowest < *base)
            *base = lowest;
    }
    if (misfits == UINT32_MAX)
        *base = PACK_BIN_ZERO;
    return misfits;
}

static inline uint8_t *put_block(uint8_t *chunk, size_t block, const int32_t *bins, const float *values,
                                 uint8_t *to)
{
    int32_t base = INT32_MAX, highest = INT32_MIN;
    for (size_t i = 0; i < BLOCK_VALUES; i++) {
        base = bins[i] < base ? bins[i] : base;
        highest = bins[i] > highest ? bins[i] : highest;
    }
    uint32_t misfits = values && !pack_bins_fit(base, highest) ? find_misfits(bins, &base) : 0;
    store_u16(chunk + 2 * block, (uint16_t)base);

    uint16_t numbers[BLOCK_VALUES];
    for (size_t i = 0; i < BLOCK_VALUES; i++)
        numbers[i] = (uint16_t)((uint32_t)bins[i] - (uint32_t)base);

    struct packed_block packed;
    uint64_t *codes = packed.codes;
    pack_block(numbers, &packed);
    for (size_t group = 0; group < PACK_BLOCK_GROUPS; group++) {
        size_t width = pack_width_of_code((uint32_t)codes[group]);
        if (values && misfits >> group & 1) {
            codes[group] = PACK_CODE_FLOATS;
            memcpy(to, values + group * GROUP_VALUES, GROUP_VALUES * sizeof(float));
            to += GROUP_VALUES * sizeof(float);
            continue;
        }
        /* The stores run on into room that is written later. */
        for (size_t i = 2 * group; i < 2 * group + 2; i++, to += width) {
            store_u64(to, packed.low[i]);
            store_u64(to + 8, packed.high[i]);
        }
    }
    for (size_t i = 0; i < PACK_BLOCK_GROUPS / 2; i++)
        chunk[PACK_CODES_OFFSET + block * PACK_BLOCK_GROUPS / 2 + i] =
            (uint8_t)(codes[2 * i] | codes[2 * i + 1] << 4);
    return to;
}

/* `values` is NULL where every bin fits. */
static inline size_t put_chunk(const int32_t *bins, const float *values, uint8_t *chunk)
{
    uint8_t *to = chunk + PACK_CHUNK_HEAD;
    for (size_t first = 0; first < CHUNK_VALUES; first += BLOCK_VALUES)
        to = put_block(chunk, first / BLOCK_VALUES, bins + first, values ? values + first : NULL, to);
    memset(to, 0, PACK_ALIGNMENT);
    return round_up((size_t)(to - chunk), PACK_ALIGNMENT);
}

VECTORISED static size_t pack_chunk(const struct frame *frame, uint32_t chunk, uint8_t *to)
{
    _Alignas(64) float values[CHUNK_VALUES];
    _Alignas(64) int32_t bins[CHUNK_VALUES];
    const float inverse_step = frame->job->quantiser.inverse_step;
    frame_load_chunk(frame, chunk, values);
    for (size_t i = 0; i < CHUNK_VALUES; i++)
        bins[i] = (int32_t)bits_of_float(pack_biased_bin(values[i], inverse_step));
    return put_chunk(bins, values, to);
}

VECTORISED static size_t dither_chunk(const struct frame *frame, uint32_t chunk, uint8_t *to)
{
    enum {
        DRAWS = CHUNK_VALUES / DITHER_DRAW_VALUES
    };
    _Alignas(64) float values[CHUNK_VALUES];
    _Alignas(64) int32_t bins[CHUNK_VALUES];
    _Alignas(64) union {
        uint32_t words[DRAWS][4];
        uint16_t halves[CHUNK_VALUES];
    } random;
    const float inverse_step = frame->job->quantiser.inverse_step;
    const uint64_t key = frame->job->timestamps[frame->event];
    const uint32_t panel = frame->job->first_panel + frame->panel;
    for (uint32_t i = 0; i < DRAWS; i++) {
        const philox4x32_ctr_t draw = dither_draw(key, panel, chunk * DRAWS + i);
        for (size_t word = 0; word < 4; word++)
            random.words[i][word] = draw.v[word];
    }
    frame_load_chunk(frame, chunk, values);
    for (size_t i = 0; i < CHUNK_VALUES; i++)
        bins[i] = (int32_t)bits_of_float(dither_biased_bin(values[i], inverse_step, random.halves[i]));
    return put_chunk(bins, values, to);
}

VECTORISED static size_t lossless_chunk(const struct frame *frame, uint32_t chunk, uint8_t *to)
{
    _Alignas(64) int32_t bins[CHUNK_VALUES];
    const size_t first = (size_t)chunk * CHUNK_VALUES,
                 count = frames_chunk_values(&frame->job->frames, chunk);
    const uint16_t *words = frame_words(frame) + first;
    const uint16_t *predicted =
        frame->job->predicted + frames_panel_start(&frame->job->frames, frame->panel) + first;
    const uint32_t adc_shift = frame->job->frames.calibration.adc_shift;
    for (size_t i = 0; i < CHUNK_VALUES; i++)
        bins[i] = lossless_biased_bin(words[i], adc_shift, predicted[i]);
    for (size_t i = count; i < CHUNK_VALUES; i++)
        bins[i] = PACK_BIN_ZERO;
    return put_chunk(bins, NULL, to);
}

size_t cpu_encode_pack(const struct frame *frame, uint8_t *stream)
{
    return frame_encode_chunks(frame, pack_chunk, stream);
}

size_t cpu_encode_dither(const struct frame *frame, uint8_t *stream)
{
    size_t bytes = frame_encode_chunks(frame, dither_chunk, stream);
    store_u32(stream + DITHER_PANEL_OFFSET, frame->job->first_panel + frame->panel);
    store_u64(stream + DITHER_KEY_OFFSET, frame->job->timestamps[frame->event]);
    return bytes;
}

size_t cpu_encode_lossless(const struct frame *frame, uint8_t *stream)
{
    return frame_encode_chunks(frame, lossless_chunk, stream);
}
