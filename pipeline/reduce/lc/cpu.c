#include "pipeline/reduce/encoder.h"
#include "pipeline/reduce/lc/format.h"

/* Writes the planes of the bytes in use and the words after the last whole group, then zeros up to a
 * multiple of 8 bytes. Returns the offset before which everything would be zero. */
static inline size_t transpose(const uint32_t *words, size_t count, uint8_t *planes)
{
    const size_t groups = count / LC_PLANE_GROUP, whole = groups * LC_PLANE_GROUP, plane_bytes = 4 * groups;
    uint32_t any_bits = 0;
    for (size_t i = 0; i < whole; i++)
        any_bits |= words[i];
    const size_t levels = lc_bytes_in_use(any_bits);
    for (size_t level = 0; level < levels; level++) {
        _Alignas(64) uint8_t bytes[CHUNK_VALUES];
        for (size_t i = 0; i < CHUNK_VALUES; i++)
            bytes[i] = (uint8_t)(words[i] >> 8 * level);
        /* A group's first value goes to the top bit of a plane's word. */
        for (size_t i = 0; i < CHUNK_VALUES; i += 8)
            store_u64(bytes + i, lc_transpose_bits(__builtin_bswap64(load_u64(bytes + i))));
        for (size_t bit = 0; bit < 8; bit++) {
            uint8_t *plane = planes + (31 - 8 * level - bit) * plane_bytes;
            for (size_t group = 0; group < groups; group++) {
                const uint8_t *own = bytes + LC_PLANE_GROUP * group + bit;
                store_u32(plane + 4 * group, (uint32_t)own[0] << 24 | own[8] << 16 | own[16] << 8 | own[24]);
            }
        }
    }
    memcpy(planes + 4 * whole, words + whole, 4 * (count - whole));
    memset(planes + 4 * count, 0, 4);
    return (4 - levels) * 8 * plane_bytes;
}

/* Keeps the bytes that differ from zero or, in a bitmap, from the byte before, and flags them. */
static inline uint8_t *keep_changes(const uint8_t *from, size_t bytes, bool is_bitmap, uint8_t *flags,
                                    uint8_t *to)
{
    uint64_t previous = 0;
    for (size_t i = 0; i < bytes; i += 8) {
        uint64_t eight = load_u64(from + i);
        uint64_t changes = is_bitmap ? eight ^ (eight << 8 | previous >> 56) : eight;
        uint32_t kept = changes ? lc_nonzero_bytes_64(changes) : 0;
        flags[i / 8] = (uint8_t)kept;
        previous = eight;
        if (kept == 0xFF) {
            store_u64(to, eight);
            to += 8;
        } else if (kept) {
            for (size_t j = 0; j < 8; j++) {
                *to = from[i + j];
                to += kept >> j & 1;
            }
        }
    }
    return to;
}

static inline size_t remove_zeros(const uint8_t *planes, size_t start, size_t length, uint8_t *record)
{
    uint8_t bitmaps[LC_BITMAP_BYTES + 256 + 32 + 4] = {0};
    uint8_t *to = keep_changes(planes + start, length - start, false, bitmaps + start / 8, record);
    if (to > record) {
        uint8_t *bitmap = bitmaps;
        for (size_t bytes = LC_BITMAP_BYTES; bytes > 4; bitmap += bytes, bytes /= 8)
            to = keep_changes(bitmap, bytes, true, bitmap + bytes, to);
        memcpy(to, bitmap, 4);
        to += 4;
    }
    store_u16(to, (uint16_t)length);
    return (size_t)(to - record) + 2;
}

VECTORISED static size_t lc_chunk(const struct frame *frame, uint32_t chunk, uint8_t *to)
{
    _Alignas(64) float values[CHUNK_VALUES];
    _Alignas(64) uint32_t words[CHUNK_VALUES], deltas[CHUNK_VALUES];
    _Alignas(64) uint8_t planes[LC_CHUNK_BYTES + 8], record[LC_LONGEST_RECORD + 8];
    const struct quantiser quantiser = frame->job->quantiser;
    const size_t count = frames_chunk_values(&frame->job->frames, chunk), length = 4 * count;
    const bool pfpl = frame->job->codec == CODEC_PFPL;

    frame_load_chunk(frame, chunk, values);
    for (size_t i = 0; i < CHUNK_VALUES; i++)
        words[i] = lc_word(quantiser, values[i], bits_of_float(values[i]));
    if (pfpl) {
        deltas[0] = pfpl_delta(words[0], 0);
        for (size_t i = 1; i < CHUNK_VALUES; i++)
            deltas[i] = pfpl_delta(words[i], words[i - 1]);
    }
    size_t size = remove_zeros(planes, transpose(pfpl ? deltas : words, count, planes), length, record);
    const void *unchanged = pfpl ? (const void *)values : (const void *)words;
    memcpy(to, size < length ? record : unchanged, min_u64(size, length));
    return min_u64(size, length);
}

static size_t encode(const struct frame *frame, uint8_t *stream)
{
    return frame_encode_chunks(frame, lc_chunk, stream);
}

enum status lc_prepare(struct reduce_job *job, const struct reduce_setup *setup, struct error *error)
{
    (void)error;
    job->quantiser = quantiser_for(setup, 2);
    store_u64(job->head.prefix, job->frames.values * sizeof(float));
    store_f32(job->head.prefix + 8, job->quantiser.bound);
    job->head.prefix_bytes = job->codec == CODEC_PFPL ? 16 : 8;
    job->head.bytes = job->head.prefix_bytes + 2 * job->frames.chunks;
    job_reserve_output(job, LC_CHUNK_BYTES, 0);
    return STATUS_OK;
}

const struct encoder lc_encoder = {.prepare = lc_prepare, .cpu_encode = encode};
const struct encoder pfpl_encoder = {.prepare = lc_prepare, .cpu_encode = encode};
