/* This decodes `photon`, in the order of docs/reference/photon.md. */
#include <Random123/philox.h>
#include <math.h>

#include "common/base/util.h"
#include "common/reduction/photon_tables.h"
#include "golden/decode/parts.h"

enum {
    HEAD_BYTES = 32,
    CHUNK_VALUES = 4096,
    RUN_VALUES = 128,
    GROUP_VALUES = 16,
    RUN_GROUPS = RUN_VALUES / GROUP_VALUES,
    CHUNK_RUNS = CHUNK_VALUES / RUN_VALUES,
    MOST_CODED_BYTES = 8000,
    FLOATS_BYTES = CHUNK_VALUES * sizeof(float),
    ESCAPE = 15,
    DITHER_ROUNDS = 7,

    KIND_EMPTY = 0,
    KIND_SPARSE = 1,
    KIND_HINTED = 3,
    KIND_PAIRS = 6,
    KIND_ROOT = 24,
    KIND_FINE = 28,
    KINDS = 32,
    INDICES = 256,
};

/* A counted value stays within this of its count. */
#define MOST_OFFSET (127.0 / 256)

struct head {
    uint32_t values, cols, panel;
    uint64_t key;
    double photon_kev, extra_beam_time;
    const uint8_t *chunk_sizes;
};

/* The codes of one length are consecutive numbers. Filled up to 16 bits, they lie below ends[length]. */
struct table {
    uint32_t ends[PHOTON_LONGEST_CODE + 1];
    uint16_t shorter[PHOTON_LONGEST_CODE + 2]; /* codes than each length */
    uint8_t indices[INDICES];                  /* in the order of their codes */
};

struct bits {
    const uint8_t *bytes;
    size_t words, at;
    bool overlong; /* a number had more digits than any has */
};

struct run {
    size_t place; /* of its first value in the stream */
    uint32_t kind;
    int32_t head_number;
    bool is_above[RUN_GROUPS];   /* the groups' hints */
    int8_t sevenths[RUN_VALUES]; /* the hints of the rows' ends */
    bool is_end[RUN_VALUES];     /* set only in a run with hints */
    int32_t numbers[RUN_VALUES]; /* or a float's bits */
    bool is_float[RUN_VALUES];
};

static enum status read_head(struct cursor *stream, struct head *head, struct error *error)
{
    const uint8_t *bytes;
    TRY(cursor_take(stream, HEAD_BYTES, "the head", &bytes, error));
    if (memcmp(bytes, "BRC1", 4) != 0)
        return MALFORMED(error, "it does not begin with BRC1");
    *head = (struct head){.values = load_u32(bytes + 4),
                          .photon_kev = load_f32(bytes + 8),
                          .panel = load_u32(bytes + 12),
                          .key = load_u64(bytes + 16),
                          .extra_beam_time = load_f32(bytes + 24),
                          .cols = load_u32(bytes + 28)};
    if (!(head->photon_kev > 0 && head->photon_kev < 1e6))
        return MALFORMED(error, "the photon energy at byte 8 is %g", head->photon_kev);
    if (!(head->extra_beam_time > 0 && head->extra_beam_time < 1))
        return MALFORMED(error, "the extra beam time at byte 24 is %g", head->extra_beam_time);
    if (!head->cols)
        return MALFORMED(error, "the number of columns at byte 28 is 0");
    const size_t table = 2 * divide_up(head->values, CHUNK_VALUES);
    TRY(cursor_take(stream, round_up(table, 4), "the size table", &head->chunk_sizes, error));
    if (table % 4 && load_u16(head->chunk_sizes + table))
        return MALFORMED(error, "the padding at byte %zu is not zero", HEAD_BYTES + table);
    return STATUS_OK;
}

static void make_table(uint32_t kind, struct table *table)
{
    uint16_t counts[PHOTON_LONGEST_CODE + 1] = {0};
    for (uint32_t index = 0; index < INDICES; index++)
        counts[photon_code_length(kind, index)]++;
    for (uint32_t length = 1; length <= PHOTON_LONGEST_CODE; length++) {
        table->ends[length] =
            table->ends[length - 1] + ((uint32_t)counts[length] << (PHOTON_LONGEST_CODE - length));
        table->shorter[length + 1] = table->shorter[length] + counts[length];
    }
    for (uint32_t index = INDICES; index--;) {
        const uint32_t length = photon_code_length(kind, index);
        table->indices[table->shorter[length] + --counts[length]] = (uint8_t)index;
    }
}

/* Gives the next 32 bits, with zeros past the chunk's end. The caller finds that out from `at`. */
static inline uint32_t peek(const struct bits *bits)
{
    const size_t word = bits->at / 32;
    const uint64_t first = word < bits->words ? load_u32(bits->bytes + 4 * word) : 0;
    const uint64_t second = word + 1 < bits->words ? load_u32(bits->bytes + 4 * word + 4) : 0;
    return (uint32_t)((first << 32 | second) >> (32 - bits->at % 32));
}

static uint32_t take(struct bits *bits, uint32_t count)
{
    const uint32_t taken = peek(bits) >> (32 - count);
    bits->at += count;
    return taken;
}

static uint32_t take_golomb(struct bits *bits)
{
    enum {
        MOST_ZEROS = 11
    };
    uint32_t zeros = 0;
    while (zeros < MOST_ZEROS && !(peek(bits) << zeros >> 31))
        zeros++;
    const uint32_t code = take(bits, 2 * zeros + 4);
    bits->overlong |= !(code >> (zeros + 3));
    return bits->overlong ? 0 : code - 8;
}

static int32_t unfold(uint32_t folded)
{
    return folded % 2 ? -(int32_t)(folded / 2) - 1 : (int32_t)(folded / 2);
}

/* Every table is complete, so any 16 bits begin with a code. */
static inline uint32_t take_index(struct bits *bits, const struct table *table)
{
    const uint32_t next = peek(bits) >> (32 - PHOTON_LONGEST_CODE);
    uint32_t length = 1;
    while (next >= table->ends[length])
        length++;
    bits->at += length;
    return table->indices[table->shorter[length] +
                          ((next - table->ends[length - 1]) >> (PHOTON_LONGEST_CODE - length))];
}

static void read_fours(struct bits *bits, const struct table *table, int32_t *numbers)
{
    for (size_t first = 0; first < GROUP_VALUES; first += 4) {
        const uint32_t index = take_index(bits, table);
        for (size_t i = 0; i < 4; i++)
            numbers[first + i] = (int32_t)(index >> 2 * i & 3);
    }
}

static void read_pairs(struct bits *bits, const struct table *table, int32_t *numbers, bool *is_float)
{
    for (size_t i = 0; i < GROUP_VALUES; i += 2) {
        const uint32_t index = take_index(bits, table);
        numbers[i] = (int32_t)(index % 16);
        numbers[i + 1] = (int32_t)(index / 16);
    }
    for (size_t i = 0; i < GROUP_VALUES; i++) {
        if (numbers[i] != ESCAPE)
            continue;
        const int32_t excess = unfold(take_golomb(bits));
        is_float[i] = excess == 0;
        numbers[i] = is_float[i] ? (int32_t)take(bits, 32) : excess < 0 ? excess : ESCAPE - 1 + excess;
    }
}

static bool has_hints(const struct run *run)
{
    return run->kind >= KIND_HINTED && run->kind < KIND_ROOT && run->head_number != 0;
}

static void read_hints(struct bits *bits, size_t cols, size_t first, struct run *run)
{
    run->is_above[first / GROUP_VALUES] = take(bits, 1);
    size_t col = (run->place + first) % cols;
    for (size_t i = first; cols >= GROUP_VALUES && i < first + GROUP_VALUES; i++) {
        run->is_end[i] = col == 0 || col == cols - 1;
        if (run->is_end[i])
            run->sevenths[i] = (int8_t)((int)take(bits, 3) - 3);
        col = col + 1 < cols ? col + 1 : 0;
    }
}

static void read_run(struct bits *bits, struct table tables[KINDS], size_t cols, size_t place,
                     struct run *run)
{
    *run = (struct run){.place = place, .kind = take(bits, 5)};
    run->head_number = unfold(take_golomb(bits));
    if (run->kind == KIND_EMPTY)
        return;
    struct table *table = &tables[run->kind];
    if (!table->ends[PHOTON_LONGEST_CODE])
        make_table(run->kind, table);
    for (size_t first = 0; first < RUN_VALUES; first += GROUP_VALUES) {
        if (has_hints(run))
            read_hints(bits, cols, first, run);
        if (run->kind >= KIND_PAIRS)
            read_pairs(bits, table, run->numbers + first, run->is_float + first);
        else if (run->kind != KIND_SPARSE || take(bits, 1))
            read_fours(bits, table, run->numbers + first);
    }
}

static size_t lit_values(const struct run *run)
{
    size_t lit = 0;
    for (size_t i = 0; i < RUN_VALUES; i++)
        lit += (run->numbers[i] > 0) & !run->is_float[i];
    return lit;
}

static double clamp(double value, double most)
{
    return fmax(fmin(value, most), -most);
}

/* Gives the photons that counting took from the run. */
static double run_remainder(const struct run *run)
{
    return run->kind < KIND_HINTED ? run->head_number / 2.0 : run->head_number - (run->head_number > 0);
}

/* A group's members are its values that are neither floats, nor filling, nor the ends of rows. */
struct group {
    double members, lit, weight;
    double remainder;                         /* of the members */
    double parts[GROUP_VALUES], sum_of_parts; /* in which they share what the hint adds */
};

static bool is_near_count(const struct run *run, size_t at, size_t count)
{
    bool near = false;
    for (size_t i = at < 2 ? 0 : at - 2; i < min_u64(at + 3, count); i++)
        near |= (run->numbers[i] > 0) & !run->is_float[i];
    return near;
}

static struct group guess_group(const struct head *head, const struct run *run, size_t first, size_t count)
{
    struct group group = {0};
    int32_t level = 0;
    for (size_t i = first; i < min_u64(first + GROUP_VALUES, count); i++) {
        const int32_t number = run->is_float[i] ? 0 : run->numbers[i];
        level += number > ESCAPE ? ESCAPE : number < -ESCAPE ? -ESCAPE : number;
        group.members += !run->is_float[i] && !run->is_end[i];
        group.lit += number > 0 && !run->is_end[i];
        group.remainder -= run->sevenths[i] / 7.0;
    }
    /* The dither would drown the little noise of a shadow, such as a beam stop's, in a lit group. */
    for (size_t i = first; i < min_u64(first + GROUP_VALUES, count); i++)
        if (!run->is_float[i] && !run->is_end[i])
            group.sum_of_parts += group.parts[i - first] =
                level < 3 || is_near_count(run, i, count) ? 1 : 0.125;
    uint32_t mixed =
        (uint32_t)(head->key + (head->key >> 32) + (head->panel << 22) + (run->place + first) / GROUP_VALUES);
    mixed *= 0x9E3779B1U;
    mixed = (mixed ^ mixed >> 15) * 0x85EBCA77U;
    const double reach = (6 + fmin(fmax(level, 0), 10)) / 8, dither = ((mixed >> 24) - 127.5) / 128;
    group.remainder +=
        run_remainder(run) / RUN_GROUPS + reach * ((run->is_above[first / GROUP_VALUES] ? 1 : -1) - dither);
    group.weight = reach * reach;
    return group.members > 0 ? group : (struct group){0};
}

/* Gives what each value has beyond its count, unless that would change a count. */
static bool follow_hints(const struct head *head, const struct run *run, double bonus, double *offsets,
                         size_t count)
{
    struct group groups[RUN_GROUPS];
    double left = run_remainder(run), weights = 0;
    for (size_t i = 0; i < RUN_GROUPS; i++) {
        groups[i] = guess_group(head, run, i * GROUP_VALUES, count);
        left -= groups[i].remainder;
        weights += groups[i].weight;
    }
    for (size_t i = 0; i < count; i++)
        left -= run->sevenths[i] / 7.0;
    bool keeps_counts = weights > 0;
    for (size_t first = 0; keeps_counts && first < count; first += GROUP_VALUES) {
        const struct group *group = &groups[first / GROUP_VALUES];
        const double even = run_remainder(run) / RUN_VALUES;
        const double more = group->remainder + left * group->weight / weights - even * group->members;
        const double share = even - bonus * group->lit / fmax(group->members, 1);
        const double per_part = group->members > 0 ? more / group->sum_of_parts : 0;
        for (size_t i = first; i < min_u64(first + GROUP_VALUES, count); i++) {
            offsets[i] = run->is_end[i]
                             ? run->sevenths[i] / 7.0
                             : share + per_part * group->parts[i - first] + (run->numbers[i] > 0) * bonus;
            keeps_counts &= fabs(offsets[i]) <= MOST_OFFSET || run->is_float[i];
        }
    }
    return keeps_counts;
}

static void spread_evenly(const struct run *run, double bonus, double *offsets, size_t count)
{
    size_t counted = count;
    for (size_t i = 0; i < count; i++)
        counted -= run->is_float[i];
    const double members = fmax((double)counted, 1), share = clamp(run_remainder(run) / members, MOST_OFFSET);
    bonus = fabs(share) + fabs(bonus) <= MOST_OFFSET ? bonus : 0;
    const double offset = share - bonus * (double)lit_values(run) / members;
    for (size_t i = 0; i < count; i++)
        offsets[i] = offset + (run->numbers[i] > 0) * bonus;
}

static void decode_counted(const struct head *head, const struct run *run, double bonus, float *values,
                           size_t count)
{
    double offsets[RUN_VALUES];
    if (!has_hints(run) || !follow_hints(head, run, bonus, offsets, count))
        spread_evenly(run, bonus, offsets, count);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)((run->numbers[i] + offsets[i]) * head->photon_kev);
}

static void decode_dithered(const struct head *head, const struct run *run, float *values, size_t count)
{
    const double fine_step = sqrt(head->extra_beam_time), root_step_squared = 2.5 * head->extra_beam_time;
    for (size_t first = 0; first < count; first += GROUP_VALUES) {
        const philox4x32_ctr_t random = philox4x32_R(
            DITHER_ROUNDS,
            (philox4x32_ctr_t){{(uint32_t)((run->place + first) / GROUP_VALUES), head->panel, 0, 0}},
            (philox4x32_key_t){{(uint32_t)head->key, (uint32_t)(head->key >> 32)}});
        for (size_t i = 0; i < min_u64(GROUP_VALUES, count - first); i++) {
            const double dither = ((random.v[i / 4] >> i % 4 * 8 & 0xFF) - 127.5) / 256;
            const double steps = run->numbers[first + i] - 7.0 + run->head_number / 4.0 - dither;
            const double photons = run->kind < KIND_FINE
                                       ? root_step_squared * (steps * steps - 1.0 / 12) - 0.25
                                       : fine_step * steps;
            values[first + i] = (float)(photons * head->photon_kev);
        }
    }
}

static enum status read_chunk(struct bits bits, struct table tables[KINDS], size_t cols, size_t place,
                              struct run runs[CHUNK_RUNS], double *bonus, struct error *error)
{
    const int16_t splits = (int16_t)take(&bits, 16);
    size_t lit = 0;
    for (struct run *run = runs; run < runs + CHUNK_RUNS; run++) {
        read_run(&bits, tables, cols, place + (size_t)(run - runs) * RUN_VALUES, run);
        if (bits.at > 32 * bits.words)
            return MALFORMED(error, "it ends within run %td", run - runs);
        if (bits.overlong)
            return MALFORMED(error, "a number of run %td has too many digits", run - runs);
        lit += run->kind < KIND_ROOT ? lit_values(run) : 0;
    }
    if (divide_up(bits.at, 32) != bits.words)
        return MALFORMED(error, "its size is %zu, and its runs need %" PRIu64, 4 * bits.words,
                         4 * divide_up(bits.at, 32));
    if (peek(&bits))
        return MALFORMED(error, "its padding is not zero");
    *bonus = lit ? clamp(2.0 * splits / (double)lit, 0.25) : 0;
    return STATUS_OK;
}

static enum status decode_chunk(const struct head *head, struct table tables[KINDS], const uint8_t *chunk,
                                size_t size, size_t place, float *values, struct error *error)
{
    const size_t count = min_u64(CHUNK_VALUES, head->values - place);
    if (size == FLOATS_BYTES) {
        memcpy(values, chunk, count * sizeof *values);
        return STATUS_OK;
    }
    if (size % 4 || size > MOST_CODED_BYTES)
        return MALFORMED(error, "no chunk has %zu bytes", size);
    struct run runs[CHUNK_RUNS];
    double bonus;
    TRY(read_chunk((struct bits){.bytes = chunk, .words = size / 4}, tables, head->cols, place, runs, &bonus,
                   error));
    for (size_t first = 0; first < count; first += RUN_VALUES) {
        const struct run *run = &runs[first / RUN_VALUES];
        const size_t wanted = min_u64(RUN_VALUES, count - first);
        if (run->kind < KIND_ROOT)
            decode_counted(head, run, bonus, values + first, wanted);
        else
            decode_dithered(head, run, values + first, wanted);
        for (size_t i = 0; i < wanted; i++)
            if (run->is_float[i])
                memcpy(&values[first + i], &run->numbers[i], sizeof(float));
    }
    return STATUS_OK;
}

static enum status read_claims(struct cursor stream, struct stream_claims *claims, struct error *error)
{
    struct head head;
    TRY(read_head(&stream, &head, error));
    *claims = (struct stream_claims){
        .values = head.values, .has_origin = true, .timestamp = head.key, .panel = head.panel};
    return STATUS_OK;
}

static enum status decode(const struct panel_layout *layout, struct cursor stream, void *pixels,
                          struct error *error)
{
    struct head head;
    struct table tables[KINDS] = {0}; /* each is made when a run first needs it */
    TRY(read_head(&stream, &head, error));
    TRY(layout_check_count(layout, head.values, error));
    for (size_t index = 0, first = 0; first < head.values; index++, first += CHUNK_VALUES) {
        const size_t size = load_u16(head.chunk_sizes + 2 * index);
        const uint8_t *chunk;
        TRY(cursor_take(&stream, size, "a chunk", &chunk, error));
        if (decode_chunk(&head, tables, chunk, size, first, (float *)pixels + first, error)) {
            error_prefix(error, "chunk %zu at byte %zu", index, stream.at - size);
            return STATUS_WRONG_DATA;
        }
    }
    return cursor_check_end(&stream, error);
}

const struct codec_decoder photon_decoder = {.read_claims = read_claims, .decode = decode};
