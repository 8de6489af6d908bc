/* `photon` on the CPU. */
#include <pthread.h>

#include "golden/decode/photon_values.h"

static struct code_table tables[CODED_KINDS];

static void make_table(uint32_t kind, struct code_table *table)
{
    uint16_t counts[PHOTON_LONGEST_CODE + 1] = {0};
    for (uint32_t index = 0; index < CODED_INDICES; index++)
        counts[photon_code_length(kind, index)]++;
    for (uint32_t length = 1; length <= PHOTON_LONGEST_CODE; length++) {
        table->ends[length] =
            table->ends[length - 1] + ((uint32_t)counts[length] << (PHOTON_LONGEST_CODE - length));
        table->shorter[length + 1] = table->shorter[length] + counts[length];
    }
    for (uint32_t index = CODED_INDICES; index--;) {
        const uint32_t length = photon_code_length(kind, index);
        table->indices[table->shorter[length] + --counts[length]] = (uint8_t)index;
    }
    for (uint32_t start = 0; start < COUNT_OF(table->quick); start++) {
        const uint32_t code = coded_search(table, start << (PHOTON_LONGEST_CODE - CODED_QUICK_BITS), 1);
        table->quick[start] = code >> 8 <= CODED_QUICK_BITS ? (uint16_t)code : 0;
    }
}

static void make_tables(void)
{
    for (uint32_t kind = CODED_KIND_EMPTY + 1; kind < CODED_KINDS; kind++)
        make_table(kind, &tables[kind]);
}

const struct code_table *coded_tables(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_tables);
    return tables;
}

static void decode_counted(const struct coded_head *head, struct coded_run run, double bonus,
                           const struct coded_group *coded, uint32_t place, int32_t *numbers)
{
    struct counted_group groups[CODED_RUN_GROUPS];
    double offsets[CODED_RUN_GROUPS][DECODE_GROUP];
    for (uint32_t i = 0, first = 0; i < CODED_RUN_GROUPS; i++, first += DECODE_GROUP)
        groups[i] = counted_guess(head, run, coded[i], numbers + first, place + first);
    const struct counted_run sums = counted_sum_run(run, groups);
    bool follows_hints = sums.weight > 0;
    for (uint32_t i = 0; follows_hints && i < CODED_RUN_GROUPS; i++)
        follows_hints = counted_follow_hints(&sums, groups, i, bonus, offsets[i]);
    for (uint32_t i = 0, first = 0; i < CODED_RUN_GROUPS; i++, first += DECODE_GROUP) {
        if (!follows_hints)
            counted_spread_evenly(&sums, coded[i].lit, bonus, offsets[i]);
        counted_to_values(head, coded[i].floats, offsets[i], numbers + first);
    }
}

VECTORISED static enum status decode_chunk(const struct coded_head *head, const uint8_t *chunk, size_t size,
                                           uint32_t place, float *values, struct error *error)
{
    const size_t count = min_u64(DECODE_CHUNK, head->claims.values - place);
    TRY(coded_check_size(size, error));
    if (size == CODED_FLOATS_BYTES) {
        memcpy(values, chunk, count * sizeof *values);
        return STATUS_OK;
    }
    struct coded_outline outline;
    struct coded_contents contents;
    TRY(coded_read_chunk(chunk, size, coded_tables(), head->cols, place, &outline, &contents, error));
    for (uint32_t first = 0; first < count; first += CODED_RUN) {
        const struct coded_run run = contents.runs[first / CODED_RUN];
        const struct coded_group *groups = contents.groups + first / DECODE_GROUP;
        int32_t *numbers = contents.numbers + first;
        if (run.kind < CODED_KIND_ROOT)
            decode_counted(head, run, outline.bonus, groups, place + first, numbers);
        else
            for (uint32_t at = 0; at < CODED_RUN; at += DECODE_GROUP)
                dithered_to_values(head, run, groups[at / DECODE_GROUP].floats, place + first + at,
                                   numbers + at);
    }
    memcpy(values, contents.numbers, count * sizeof *values);
    return STATUS_OK;
}

static enum status read_claims(struct cursor stream, struct stream_claims *claims, struct error *error)
{
    struct coded_head head;
    TRY(coded_read_head(&stream, &head, error));
    *claims = head.claims;
    return STATUS_OK;
}

static enum status decode(const struct panel_layout *layout, struct cursor stream, void *pixels,
                          struct error *error)
{
    struct coded_head head;
    TRY(coded_read_head(&stream, &head, error));
    TRY(layout_check_count(layout, head.claims.values, error));
    for (size_t index = 0, first = 0; first < head.claims.values; index++, first += DECODE_CHUNK) {
        const size_t size = load_u16(head.chunk_sizes + 2 * index);
        const uint8_t *chunk;
        TRY(cursor_take(&stream, size, "a chunk", &chunk, error));
        if (decode_chunk(&head, chunk, size, (uint32_t)first, (float *)pixels + first, error)) {
            error_prefix(error, "chunk %zu at byte %zu", index, stream.at - size);
            return STATUS_WRONG_DATA;
        }
    }
    return cursor_check_end(&stream, error);
}

const struct codec_decoder photon_decoder = {.read_claims = read_claims, .decode = decode};
