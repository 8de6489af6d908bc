/* These steps read the bits of a `photon` stream, in the order of docs/reference/photon.md. */
#pragma once

#include "common/reduction/photon_tables.h"
#include "golden/decode/parts.h"

enum {
    CODED_HEAD_BYTES = 32,
    CODED_RUN = 128, /* values */
    CODED_RUN_GROUPS = CODED_RUN / DECODE_GROUP,
    CODED_RUNS = DECODE_CHUNK / CODED_RUN,
    CODED_MOST_BYTES = 8000, /* of a chunk */
    CODED_FLOATS_BYTES = DECODE_CHUNK * sizeof(float),
    CODED_ESCAPE = 15,
    CODED_INDICES = 256,
    CODED_QUICK_BITS = 10,

    CODED_KIND_EMPTY = 0,
    CODED_KIND_SPARSE = 1,
    CODED_KIND_HINTED = 3,
    CODED_KIND_PAIRS = 6,
    CODED_KIND_ROOT = 24,
    CODED_KIND_FINE = 28,
    CODED_KINDS = 32,
};

struct coded_head {
    struct stream_claims claims;
    uint32_t cols;
    double photon_kev, extra_beam_time;
    const uint8_t *chunk_sizes;
};

/* The codes of one length are consecutive numbers. Filled up to 16 bits, they lie below ends[length]. */
struct code_table {
    uint32_t ends[PHOTON_LONGEST_CODE + 1];
    uint16_t shorter[PHOTON_LONGEST_CODE + 2]; /* codes than each length */
    uint8_t indices[CODED_INDICES];            /* in the order of their codes */
    uint16_t quick[1 << CODED_QUICK_BITS];     /* what coded_search() gives for a short code; else 0 */
};

/* Gives the tables of all kinds. */
const struct code_table *coded_tables(void);

struct bit_reader {
    const uint8_t *bytes; /* On a GPU they lie at a multiple of 4. */
    uint32_t words, at;
    uint64_t window; /* the word that `at` is in, above the next */
    bool overlong;   /* a number had more digits than any has */
};

struct coded_run {
    uint32_t kind;
    int32_t head_number;
};

/* The masks have a bit for each value. */
struct coded_group {
    uint16_t floats;
    uint16_t lit;       /* the numbers above 0 */
    uint16_t ends;      /* of rows, in a run with hints; there are two at most */
    int8_t sevenths[2]; /* their hints */
    bool is_above;      /* the group's hint */
};

PORTABLE enum status coded_read_head(struct cursor *stream, struct coded_head *head, struct error *error)
{
    const uint8_t *bytes;
    TRY(cursor_take(stream, CODED_HEAD_BYTES, "the head", &bytes, error));
    if (!has_magic(bytes, "BRC1"))
        return MALFORMED(error, "it does not begin with BRC1");
    const struct stream_claims claims = {load_u32(bytes + 4), 0, true, load_u64(bytes + 16),
                                         load_u32(bytes + 12)};
    head->claims = claims;
    head->photon_kev = load_f32(bytes + 8);
    head->extra_beam_time = load_f32(bytes + 24);
    head->cols = load_u32(bytes + 28);
    if (!(head->photon_kev > 0 && head->photon_kev < 1e6))
        return MALFORMED(error, "the photon energy at byte 8 is %g", head->photon_kev);
    if (!(head->extra_beam_time > 0 && head->extra_beam_time < 1))
        return MALFORMED(error, "the extra beam time at byte 24 is %g", head->extra_beam_time);
    if (!head->cols)
        return MALFORMED(error, "the number of columns at byte 28 is 0");
    const size_t table = 2 * divide_up(claims.values, DECODE_CHUNK);
    TRY(cursor_take(stream, round_up(table, 4), "the size table", &head->chunk_sizes, error));
    if (table % 4 && load_u16(head->chunk_sizes + table))
        return MALFORMED(error, "the padding at byte %zu is not zero", CODED_HEAD_BYTES + table);
    return STATUS_OK;
}

PORTABLE enum status coded_check_size(size_t size, struct error *error)
{
    if (size != CODED_FLOATS_BYTES && (size % 4 || size > CODED_MOST_BYTES))
        return MALFORMED(error, "no chunk has %zu bytes", size);
    return STATUS_OK;
}

/* Gives zeros past the chunk's end. The caller finds that out from `at`. */
PORTABLE uint32_t bits_word(const struct bit_reader *bits, uint32_t word)
{
#ifdef __CUDA_ARCH__
    return word < bits->words ? ((const uint32_t *)bits->bytes)[word] : 0;
#else
    return word < bits->words ? load_u32(bits->bytes + 4 * (size_t)word) : 0;
#endif
}

PORTABLE struct bit_reader bits_from(const uint8_t *chunk, size_t size, uint32_t at)
{
    struct bit_reader bits = {chunk, (uint32_t)(size / 4), at, 0, false};
    bits.window = (uint64_t)bits_word(&bits, at / 32) << 32 | bits_word(&bits, at / 32 + 1);
    return bits;
}

PORTABLE uint32_t bits_peek(const struct bit_reader *bits)
{
    return (uint32_t)(bits->window << bits->at % 32 >> 32);
}

/* Takes 1 to 32 bits. */
PORTABLE uint32_t bits_take(struct bit_reader *bits, uint32_t count)
{
    const uint32_t taken = bits_peek(bits) >> (32 - count), word = bits->at / 32;
    bits->at += count;
    if (bits->at / 32 != word)
        bits->window = bits->window << 32 | bits_word(bits, word + 2);
    return taken;
}

PORTABLE int32_t bits_take_number(struct bit_reader *bits)
{
    const uint32_t most_zeros = 11;
    uint32_t zeros = 0;
    ROLLED
    while (zeros < most_zeros && !(bits_peek(bits) << zeros >> 31))
        zeros++;
    const uint32_t code = bits_take(bits, 2 * zeros + 4);
    bits->overlong |= !(code >> (zeros + 3));
    const uint32_t folded = bits->overlong ? 0 : code - 8;
    return folded % 2 ? -(int32_t)(folded / 2) - 1 : (int32_t)(folded / 2);
}

/* Gives the length of the code that these 16 bits begin with, above its index. Every table is complete, so
 * there is one. */
PORTABLE uint32_t coded_search(const struct code_table *table, uint32_t next, uint32_t least_length)
{
    uint32_t length = least_length;
    while (next >= table->ends[length])
        length++;
    return length << 8 | table->indices[table->shorter[length] +
                                        ((next - table->ends[length - 1]) >> (PHOTON_LONGEST_CODE - length))];
}

PORTABLE uint32_t bits_take_index(struct bit_reader *bits, const struct code_table *table)
{
    uint32_t code = table->quick[bits_peek(bits) >> (32 - CODED_QUICK_BITS)];
    if (!code)
        code = coded_search(table, bits_peek(bits) >> (32 - PHOTON_LONGEST_CODE), CODED_QUICK_BITS + 1);
    bits_take(bits, code >> 8);
    return code & 0xFF;
}

PORTABLE struct coded_run coded_read_run(struct bit_reader *bits)
{
    struct coded_run run;
    run.kind = bits_take(bits, 5);
    run.head_number = bits_take_number(bits);
    return run;
}

PORTABLE bool coded_has_hints(struct coded_run run)
{
    return run.kind >= CODED_KIND_HINTED && run.kind < CODED_KIND_ROOT && run.head_number != 0;
}

PORTABLE void coded_read_hints(struct bit_reader *bits, uint32_t cols, uint32_t place,
                               struct coded_group *group)
{
    group->is_above = bits_take(bits, 1);
    if (cols < DECODE_GROUP)
        return;
    const uint32_t col = place % cols, to_first = col ? cols - col : 0, to_last = cols - 1 - col;
    group->ends = (uint16_t)((to_first < DECODE_GROUP ? 1u << to_first : 0) |
                             (to_last < DECODE_GROUP ? 1u << to_last : 0));
    if (group->ends)
        group->sevenths[0] = (int8_t)((int)bits_take(bits, 3) - 3);
    if (count_ones(group->ends) == 2)
        group->sevenths[1] = (int8_t)((int)bits_take(bits, 3) - 3);
}

/* Reads the group at this place in the stream's values. `numbers` gets its integers, or a float's bits, and
 * may be NULL. */
PORTABLE struct coded_group coded_read_group(struct bit_reader *bits, const struct code_table *tables,
                                             struct coded_run run, uint32_t cols, uint32_t place,
                                             int32_t *numbers)
{
    struct coded_group group = {0, 0, 0, {0, 0}, false};
    if (coded_has_hints(run))
        coded_read_hints(bits, cols, place, &group);

    /* The indices, one after the other, are 16 digits of 2 bits or of 4. */
    const uint32_t width = run.kind < CODED_KIND_PAIRS ? 2 : 4;
    const bool has_codes =
        run.kind != CODED_KIND_EMPTY && (run.kind != CODED_KIND_SPARSE || bits_take(bits, 1));
    uint64_t digits = 0;
    ROLLED
    for (uint32_t code = 0; has_codes && code < 2 * width; code++)
        digits |= (uint64_t)bits_take_index(bits, &tables[run.kind]) << 8 * code;

    uint32_t lit = 0, escapes = 0;
    UNROLLED
    for (uint32_t i = 0; i < DECODE_GROUP; i++, digits >>= width) {
        const uint32_t digit = (uint32_t)digits & ((1u << width) - 1);
        lit |= (uint32_t)(digit != 0) << i;
        escapes |= (uint32_t)(digit == CODED_ESCAPE) << i;
        if (numbers)
            numbers[i] = (int32_t)digit;
    }
    for (uint32_t i = 0; escapes >> i; i++) {
        if (!(escapes >> i & 1))
            continue;
        const int32_t excess = bits_take_number(bits);
        const int32_t number = excess == 0  ? (int32_t)bits_take(bits, 32)
                               : excess < 0 ? excess
                                            : CODED_ESCAPE - 1 + excess;
        group.floats |= (uint16_t)((excess == 0) << i);
        lit &= ~((uint32_t)(excess <= 0) << i);
        if (numbers)
            numbers[i] = number;
    }
    group.lit = (uint16_t)lit;
    return group;
}

/* A chunk's groups can be read at once by threads that know this. */
struct coded_outline {
    double bonus;
    uint16_t starts[DECODE_GROUPS]; /* in bits; a run's first group starts with the run's head */
};

struct coded_contents {
    struct coded_run runs[CODED_RUNS];
    struct coded_group groups[DECODE_GROUPS];
    int32_t numbers[DECODE_CHUNK];
};

PORTABLE double keep_within(double value, double most)
{
    return value > most ? most : value < -most ? -most : value;
}

/* Walks through a chunk of bits, and checks it. `contents` may be NULL. */
PORTABLE enum status coded_read_chunk(const uint8_t *chunk, size_t size, const struct code_table *tables,
                                      uint32_t cols, uint32_t place, struct coded_outline *outline,
                                      struct coded_contents *contents, struct error *error)
{
    struct bit_reader bits = bits_from(chunk, size, 0);
    const int16_t splits = (int16_t)bits_take(&bits, 16);
    uint32_t lit = 0;
    for (uint32_t number = 0, index = 0; number < CODED_RUNS; number++) {
        uint32_t start = bits.at;
        const struct coded_run run = coded_read_run(&bits);
        if (contents)
            contents->runs[number] = run;
        for (; index < (number + 1) * CODED_RUN_GROUPS; index++, start = bits.at) {
            const uint32_t first = index * DECODE_GROUP;
            const struct coded_group group = coded_read_group(&bits, tables, run, cols, place + first,
                                                              contents ? contents->numbers + first : NULL);
            lit += run.kind < CODED_KIND_ROOT ? count_ones(group.lit) : 0;
            outline->starts[index] = (uint16_t)start;
            if (contents)
                contents->groups[index] = group;
        }
        if (bits.at > 32 * bits.words)
            return MALFORMED(error, "it ends within run %u", number);
        if (bits.overlong)
            return MALFORMED(error, "a number of run %u has too many digits", number);
    }
    if (divide_up(bits.at, 32) != bits.words)
        return MALFORMED(error, "its size is %zu, and its runs need %" PRIu64, size,
                         4 * divide_up(bits.at, 32));
    if (bits_peek(&bits))
        return MALFORMED(error, "its padding is not zero");
    outline->bonus = lit ? keep_within(2.0 * splits / lit, 0.25) : 0;
    return STATUS_OK;
}
