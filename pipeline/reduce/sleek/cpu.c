#include "pipeline/reduce/encoder.h"
#include "pipeline/reduce/sleek/format.h"

VECTORISED static size_t sleek_chunk(const struct frame *frame, uint32_t chunk, uint8_t *to)
{
    _Alignas(64) float values[CHUNK_VALUES];
    uint8_t widths[SLEEK_RUNS];
    uint16_t words[2 * CHUNK_VALUES + 1], *end = words;
    const uint32_t exact_exponent = sleek_exact_exponent(frame->job->quantiser.bound);
    const size_t length = frames_chunk_values(&frame->job->frames, chunk) * sizeof(float);

    frame_load_chunk(frame, chunk, values);
    for (size_t run = 0; run < SLEEK_RUNS; run++) {
        uint32_t codes[SLEEK_RUN_VALUES], any_bits = 0;
        for (size_t i = 0; i < SLEEK_RUN_VALUES; i++)
            any_bits |= codes[i] =
                sleek_code(bits_of_float(values[run * SLEEK_RUN_VALUES + i]), exact_exponent);
        widths[run] = (uint8_t)sleek_width(any_bits);
        for (size_t first = 0; first < SLEEK_RUN_VALUES; first += GROUP_VALUES, end += widths[run])
            sleek_pack_group(codes + first, widths[run], end);
    }
    *end++ = (uint16_t)length;
    const size_t size = sizeof widths + (size_t)(end - words) * sizeof *words;
    if (size >= length) {
        memcpy(to, values, length);
        return length;
    }
    memcpy(to, widths, sizeof widths);
    memcpy(to + sizeof widths, words, size - sizeof widths);
    return size;
}

static size_t encode(const struct frame *frame, uint8_t *stream)
{
    return frame_encode_chunks(frame, sleek_chunk, stream);
}

const struct encoder sleek_encoder = {.prepare = lc_prepare, .cpu_encode = encode};
