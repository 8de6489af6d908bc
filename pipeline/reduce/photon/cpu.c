/* The CPU quantises a run at a time in loops that vectorise, and then writes its codes one after the other.
 */
#include <stdlib.h>

#include "common/reduction/photon_tables.h"
#include "pipeline/reduce/encoder.h"
#include "pipeline/reduce/photon/format.h"

enum {
    RUN_PAIRS = PHOTON_RUN_VALUES / 2,
    MISFIT = INT32_MAX, /* the number of a value that is stored as a float */
};

struct quantised_run {
    _Alignas(64) int32_t numbers[PHOTON_RUN_VALUES];
    _Alignas(64) uint8_t symbols[PHOTON_RUN_VALUES];
    uint32_t kind;
    int32_t head_number; /* the remainder of a counted run, or the centre of a dithered one */
    int32_t splits;
    struct photon_bits hints[PHOTON_RUN_GROUPS]; /* of no length where there are none */
};

struct bit_writer {
    uint8_t *to;
    uint64_t pending;
    uint32_t count; /* of the pending bits, which is under 32 */
};

/* It takes up to 32 bits. It always stores a word, and moves on if that was full, so it has no branch. */
static inline void put_bits(struct bit_writer *writer, struct photon_bits code)
{
    writer->pending = writer->pending << code.length | code.bits;
    writer->count += code.length;
    store_u32(writer->to, (uint32_t)(writer->pending >> writer->count % 32));
    writer->to += writer->count / 32 * sizeof(uint32_t);
    writer->count %= 32;
}

static inline void put_two_codes(struct bit_writer *writer, uint32_t first, uint32_t second)
{
    const uint32_t length = (uint8_t)(first + second);
    const uint32_t joined = (first & 0xFFFF0000) | (second & 0xFFFF0000) >> first % 32;
    put_bits(writer, (struct photon_bits){joined >> (32 - length), length});
}

static inline struct photon_run count_run(const struct photon_coder *coder, const float *restrict values,
                                          struct quantised_run *restrict out, int32_t *restrict pair_sums)
{
    _Alignas(64) float fitting[PHOTON_RUN_VALUES];
    _Alignas(64) int8_t levels[PHOTON_RUN_VALUES];
    const float per_kev = coder->per_kev;
    int32_t level = 0, sum = 0, squares = 0, any = 0;
    for (size_t i = 0; i < PHOTON_RUN_VALUES; i++) {
        const int32_t count = photon_count(values[i], per_kev), fits = -(int32_t)photon_count_fits(count);
        const int32_t own_level = photon_clamp(count, PHOTON_ESCAPE) & fits;
        fitting[i] = float_of_bits(bits_of_float(values[i]) & (uint32_t)fits);
        out->numbers[i] = fits ? count : MISFIT;
        levels[i] = (int8_t)own_level;
        level += own_level;
        any |= count;
    }
    for (size_t i = 0; i < RUN_PAIRS; i++) {
        const float first = photon_remainder(fitting[2 * i], per_kev),
                    second = photon_remainder(fitting[2 * i + 1], per_kev);
        pair_sums[i] = photon_rounded(first + second + PHOTON_ROUND_FRACTION, PHOTON_ROUND_FRACTION);
        sum += pair_sums[i];
        squares += photon_rounded(fmaf(second, second, fmaf(first, first, PHOTON_ROUND_FRACTION)),
                                  PHOTON_ROUND_FRACTION);
    }
    struct photon_run run = {.level = level,
                             .remainder = sum,
                             .squares = squares,
                             .has_dim_group = level < coder->bright_level,
                             .has_count_past_three = (any & ~3) != 0};
    for (size_t first = 0; !run.has_dim_group && first < PHOTON_RUN_VALUES; first += GROUP_VALUES) {
        int32_t group_level = 0;
        for (size_t i = first; i < first + GROUP_VALUES; i++)
            group_level += levels[i];
        run.has_dim_group = photon_group_is_dim(coder, group_level);
    }
    return run;
}

static inline void make_symbols(struct quantised_run *run)
{
    for (size_t i = 0; i < PHOTON_RUN_VALUES; i++)
        run->symbols[i] = (uint8_t)photon_symbol(run->numbers[i]);
}

static inline void dither_run(const struct frame *frame, uint32_t first_group, const bool bright,
                              const float *restrict values, struct quantised_run *restrict out)
{
    const struct reduce_job *job = frame->job;
    const struct photon_coder coder = *JOB_OWN(job, struct photon_coder);
    _Alignas(64) union {
        philox4x32_ctr_t draws[PHOTON_RUN_GROUPS];
        uint8_t bytes[PHOTON_RUN_VALUES];
    } random;
    for (uint32_t i = 0; i < PHOTON_RUN_GROUPS; i++)
        random.draws[i] =
            dither_draw(job->timestamps[frame->event], job->first_panel + frame->panel, first_group + i);

    int32_t places = 0;
    for (size_t i = 0; i < PHOTON_RUN_VALUES; i++) {
        const float steps = photon_steps(&coder, bright, values[i]);
        const int32_t fits = -(int32_t)photon_steps_fit(steps), place = photon_place(steps) & fits;
        out->numbers[i] = fits ? place : MISFIT;
        places += place;
    }
    out->head_number = photon_centre(places);
    const int32_t origin = photon_origin(out->head_number);
    for (size_t i = 0; i < PHOTON_RUN_VALUES; i++)
        out->numbers[i] = out->numbers[i] == MISFIT
                              ? MISFIT
                              : (out->numbers[i] - origin + random.bytes[i]) >> PHOTON_DITHER_BITS;
    make_symbols(out);
    uint32_t spread = 0;
    for (size_t i = 0; i < PHOTON_RUN_VALUES; i++)
        spread += (uint32_t)abs(out->symbols[i] - PHOTON_MIDDLE);
    out->kind = photon_dithered_kind(bright, spread);
}

static inline void make_hints(const struct frame *frame, uint32_t first_group, const float *values,
                              const int32_t *pair_sums, int32_t run_remainder, struct quantised_run *out)
{
    const struct reduce_job *job = frame->job;
    const float per_kev = JOB_OWN(job, struct photon_coder)->per_kev;
    for (size_t i = 0; i < PHOTON_RUN_GROUPS; i++) {
        struct photon_group group = {0, 0};
        for (size_t j = i * GROUP_VALUES; j < (i + 1) * GROUP_VALUES; j++)
            group.level += out->numbers[j] == MISFIT ? 0 : photon_clamp(out->numbers[j], PHOTON_ESCAPE);
        for (size_t j = i * GROUP_VALUES / 2; j < (i + 1) * GROUP_VALUES / 2; j++)
            group.remainder += pair_sums[j];
        const uint32_t number = first_group + (uint32_t)i;
        out->hints[i] = photon_group_hint(
            group, run_remainder,
            photon_hint_dither(job->timestamps[frame->event], job->first_panel + frame->panel, number));
        for (uint32_t ends = photon_row_ends(JOB_OWN(job, struct photon_coder), number, job->frames.cols);
             ends; ends &= ends - 1)
            out->hints[i] = photon_add_end_hint(
                out->hints[i], values[i * GROUP_VALUES + (size_t)__builtin_ctz(ends)], per_kev);
    }
}

static inline void quantise_run(const struct frame *frame, uint32_t first_group, const float *values,
                                struct quantised_run *out)
{
    const struct photon_coder *coder = JOB_OWN(frame->job, struct photon_coder);
    _Alignas(64) int32_t pair_sums[RUN_PAIRS];
    const struct photon_run run = count_run(coder, values, out, pair_sums);
    int32_t splits = 0;
    if (photon_run_is_bright(coder, run)) {
        dither_run(frame, first_group, true, values, out);
    } else if (photon_run_is_blurred(coder, run)) {
        dither_run(frame, first_group, false, values, out);
    } else {
        make_symbols(out);
        out->kind = photon_counted_kind(run, sqrtf(run.level > 0 ? (float)run.level : 0));
        out->head_number = photon_counted_number(out->kind, run);
        for (size_t i = 0; i < RUN_PAIRS; i++)
            splits += photon_split(pair_sums[i], run);
    }
    out->splits = photon_run_shows_splits(run) ? splits : 0;
    if (photon_has_hints(out->kind, out->head_number))
        make_hints(frame, first_group, values, pair_sums, run.remainder, out);
    else
        memset(out->hints, 0, sizeof out->hints);
}

static inline void put_fours(struct bit_writer *writer, const uint32_t *codes,
                             const struct quantised_run *run)
{
    _Alignas(32) uint8_t indices[PHOTON_RUN_VALUES / 4];
    for (size_t i = 0; i < sizeof indices; i++)
        indices[i] = (uint8_t)(load_u32(run->symbols + 4 * i) * 0x01041040 >> 24);
    for (const uint8_t *group = indices; group < indices + sizeof indices; group += GROUP_VALUES / 4) {
        put_bits(writer, run->hints[(group - indices) / (GROUP_VALUES / 4)]);
        if (run->kind == PHOTON_KIND_SPARSE) {
            put_bits(writer, (struct photon_bits){load_u32(group) != 0, 1});
            if (!load_u32(group))
                continue;
        }
        put_two_codes(writer, codes[group[0]], codes[group[1]]);
        put_two_codes(writer, codes[group[2]], codes[group[3]]);
    }
}

static inline void put_escapes(struct bit_writer *writer, const int32_t *numbers, const float *values)
{
    for (size_t i = 0; i < GROUP_VALUES; i++) {
        if (photon_symbol(numbers[i]) == PHOTON_ESCAPE)
            put_bits(writer, photon_golomb(numbers[i] == MISFIT ? 0 : photon_excess(numbers[i])));
        if (numbers[i] == MISFIT)
            put_bits(writer, (struct photon_bits){bits_of_float(values[i]), 32});
    }
}

static inline void put_pairs(struct bit_writer *writer, const uint32_t *codes,
                             const struct quantised_run *run, const float *values)
{
    const uint64_t ones = 0x0101010101010101;
    _Alignas(64) uint8_t indices[RUN_PAIRS];
    for (size_t i = 0; i < RUN_PAIRS; i++)
        indices[i] = (uint8_t)(run->symbols[2 * i] | run->symbols[2 * i + 1] << 4);
    for (size_t first = 0; first < PHOTON_RUN_VALUES; first += GROUP_VALUES) {
        put_bits(writer, run->hints[first / GROUP_VALUES]);
#pragma GCC unroll 4
        for (size_t i = 0; i < GROUP_VALUES / 2; i += 2)
            put_two_codes(writer, codes[indices[first / 2 + i]], codes[indices[first / 2 + i + 1]]);
        /* Only an escape carries into the fifth bit of its byte. */
        const uint8_t *symbols = run->symbols + first;
        if (((load_u64(symbols) + ones) | (load_u64(symbols + 8) + ones)) & ones << 4)
            put_escapes(writer, run->numbers + first, values + first);
    }
}

VECTORISED static size_t photon_chunk(const struct frame *frame, uint32_t chunk, uint8_t *to)
{
    _Alignas(64) float values[CHUNK_VALUES];
    const uint32_t *tables = JOB_OWN(frame->job, struct photon_coder)->codes;
    struct bit_writer writer = {to, 0, PHOTON_SPLITS_BITS};
    int32_t splits = 0;
    frame_load_chunk(frame, chunk, values);
    for (uint32_t first = 0; first < CHUNK_VALUES && writer.to <= to + PHOTON_MOST_CODED_BYTES;
         first += PHOTON_RUN_VALUES) {
        struct quantised_run run;
        quantise_run(frame, chunk * CHUNK_GROUPS + first / GROUP_VALUES, values + first, &run);
        const uint32_t *codes = tables + (size_t)run.kind * PHOTON_TABLE_SIZE;
        splits += run.splits;
        put_bits(&writer, photon_run_head(run.kind, run.head_number));
        if (run.kind >= PHOTON_KIND_PAIRS)
            put_pairs(&writer, codes, &run, values + first);
        else if (run.kind != PHOTON_KIND_EMPTY)
            put_fours(&writer, codes, &run);
    }
    put_bits(&writer, (struct photon_bits){0, 31});
    if (writer.to > to + PHOTON_MOST_CODED_BYTES) {
        memcpy(to, values, sizeof values);
        return sizeof values;
    }
    store_u32(to, load_u32(to) | (uint32_t)splits << (32 - PHOTON_SPLITS_BITS));
    return (size_t)(writer.to - to);
}

static size_t encode(const struct frame *frame, uint8_t *stream)
{
    size_t bytes = frame_encode_chunks(frame, photon_chunk, stream);
    store_u32(stream + DITHER_PANEL_OFFSET, frame->job->first_panel + frame->panel);
    store_u64(stream + DITHER_KEY_OFFSET, frame->job->timestamps[frame->event]);
    return bytes;
}

/* Canonical codes rise with their length, and then with their index. */
static void make_codes(uint32_t kind, uint32_t codes[PHOTON_TABLE_SIZE])
{
    uint32_t next = 0;
    for (uint32_t length = 1; length <= PHOTON_LONGEST_CODE; length++)
        for (uint32_t index = 0; index < PHOTON_TABLE_SIZE; index++)
            if (photon_code_length(kind, index) == length) {
                codes[index] = next | length;
                next += 1u << (32 - length);
            }
}

static enum status prepare(struct reduce_job *job, const struct reduce_setup *setup, struct error *error)
{
    const float kev = (float)setup->settings->photon.kev,
                extra = (float)setup->settings->photon.extra_beam_time;
    struct photon_coder coder = {.per_kev = 1 / kev,
                                 .root_scale = 1 / sqrtf(2.5f * extra),
                                 .fine_scale = 1 / (sqrtf(extra) * kev),
                                 .bright_level = (int32_t)ceil(PHOTON_RUN_VALUES / (3.0 * extra)),
                                 .squares_per_level = (int32_t)(extra * (1 << PHOTON_FRACTION_BITS)),
                                 .rows_per_pixel = UINT32_MAX / job->frames.cols};
    uint32_t codes[PHOTON_KINDS][PHOTON_TABLE_SIZE] = {{0}};
    for (uint32_t kind = PHOTON_KIND_SPARSE; kind < PHOTON_KINDS; kind++)
        make_codes(kind, codes[kind]);
    TRY(device_upload(setup->device, codes, sizeof codes, &coder.codes, error));
    JOB_SET_OWN(job, coder);

    memcpy(job->head.prefix, "BRC1", 4);
    store_u32(job->head.prefix + 4, job->frames.values);
    store_f32(job->head.prefix + 8, kev);
    store_f32(job->head.prefix + PHOTON_EXTRA_TIME_OFFSET, extra);
    store_u32(job->head.prefix + PHOTON_COLUMNS_OFFSET, job->frames.cols);
    job->head.prefix_bytes = PHOTON_PREFIX_BYTES;
    job->head.bytes = (uint32_t)round_up(PHOTON_PREFIX_BYTES + 2 * (uint64_t)job->frames.chunks, 4);
    job_reserve_output(job, CHUNK_VALUES * sizeof(float), 0);
    return STATUS_OK;
}

const struct encoder photon_encoder = {.prepare = prepare, .cpu_encode = encode};
