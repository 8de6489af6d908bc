/* These are the steps of decoding `sz3` that the GPU takes too. */
#pragma once

#include "golden/decode/parts.h"

#define SZ3_MAGIC_NUMBER 0xF342F310U

enum {
    SZ3_NO_PREDICTION = 3,
    SZ3_FLAG_OF_OPENMP = 8,
    SZ3_LINEAR_QUANTISER = 2,
    SZ3_MOST_CODE_BITS = 32, /* of a canonical code */
    SZ3_BODY_SLACK = 8,      /* zeros after the body, so that bits can be read a word at a time */
};

struct sz3_envelope {
    uint64_t values, body_bytes;
    const uint8_t *packed;
    size_t packed_bytes;
    bool stores_tree;
};

struct sz3_quantiser {
    double error_bound;
    int32_t radius;
    uint64_t misfit_count;
    const uint8_t *misfits;
};

PORTABLE enum status sz3_check_version(const uint8_t *head, struct error *error)
{
    if (load_u32(head) != SZ3_MAGIC_NUMBER)
        return MALFORMED(error, "it does not begin with SZ3's magic number");
    if (load_u32(head + 4) != SZ3_DATA_VERSION && load_u32(head + 4) != SZ3_OLDER_DATA_VERSION)
        return MALFORMED(error, "it has data version %u.%u.%u, and this decoder reads only 3.3.2 and 3.4.0",
                         head[7], head[6], head[5]);
    return STATUS_OK;
}

const char *sz3_algorithm_name(unsigned algorithm);

PORTABLE enum status sz3_check_mode(unsigned algorithm, unsigned bound_mode, struct error *error)
{
    if (algorithm != SZ3_NO_PREDICTION)
        return MALFORMED(error, "it uses algorithm %u (%s), and this decoder reads only 3 (NOPRED)",
                         algorithm, sz3_algorithm_name(algorithm));
    if (bound_mode != 0)
        return MALFORMED(error, "it uses error bound mode %u, and this decoder reads only 0 (absolute)",
                         bound_mode);
    return STATUS_OK;
}

PORTABLE enum status sz3_read_shape(struct cursor *stream, uint64_t *values, struct error *error)
{
    const uint8_t *head, *extents, *count;
    TRY(cursor_take(stream, 2, "the rank", &head, error));
    size_t rank = head[0], width = head[1];
    if (rank < 1 || rank > 4 || width > 64)
        return MALFORMED(error, "its settings have %zu extents of %zu bits", rank, width);
    TRY(cursor_take(stream, divide_up(rank * width, 8), "the shape", &extents, error));
    TRY(cursor_take(stream, 8, "the number of values", &count, error));
    *values = load_u64(count);

    uint64_t product = 1;
    ROLLED
    for (size_t axis = 0, at = 0; axis < rank; axis++) {
        uint64_t extent = 0;
        ROLLED
        for (size_t bit = 0; bit < width; bit++, at++)
            extent |= (uint64_t)(extents[at / 8] >> at % 8 & 1) << bit;
        product *= extent;
    }
    if (product != *values)
        return MALFORMED(error, "its shape has %" PRIu64 " values, and it claims %" PRIu64, product, *values);
    return STATUS_OK;
}

PORTABLE enum status sz3_read_settings(struct cursor *stream, uint64_t *values, struct error *error)
{
    size_t start = stream->at;
    const uint8_t *size, *mode, *rest;
    TRY(cursor_take(stream, 1, "the size of the settings", &size, error));
    TRY(sz3_read_shape(stream, values, error));
    TRY(cursor_take(stream, 2, "the mode", &mode, error));
    TRY(sz3_check_mode(mode[0], mode[1], error));
    /* The bound, flags, type, and three settings that matter only to the encoder and to predictors. */
    TRY(cursor_take(stream, 19, "the rest of the settings", &rest, error));
    if (rest[8] & SZ3_FLAG_OF_OPENMP)
        return MALFORMED(error, "it is split for OpenMP, which this decoder does not read");
    if (rest[9] != 0)
        return MALFORMED(error, "it holds data type %u, and this decoder reads only 0 (float32)", rest[9]);
    if (stream->at - start != *size)
        return MALFORMED(error, "its settings at byte %zu take %zu bytes, and claim %u", start,
                         stream->at - start, *size);
    return cursor_check_end(stream, error);
}

PORTABLE enum status sz3_read_envelope(struct cursor stream, struct sz3_envelope *envelope,
                                       struct error *error)
{
    const uint8_t *head, *packed;
    TRY(cursor_take(&stream, 16, "the head", &head, error));
    TRY(sz3_check_version(head, error));
    uint64_t packed_bytes = load_u64(head + 8);
    TRY(cursor_take(&stream, packed_bytes, "the packed body", &packed, error));
    TRY(sz3_read_settings(&stream, &envelope->values, error));
    if (packed_bytes < 8)
        return MALFORMED(error, "its packed body has only %" PRIu64 " bytes", packed_bytes);
    envelope->body_bytes = load_u64(packed);
    envelope->stores_tree = load_u32(head + 4) == SZ3_OLDER_DATA_VERSION;
    envelope->packed = packed + 8;
    envelope->packed_bytes = packed_bytes - 8;
    return STATUS_OK;
}

PORTABLE enum status sz3_read_quantiser(struct cursor *body, uint64_t values, struct sz3_quantiser *quantiser,
                                        struct error *error)
{
    const uint8_t *head;
    TRY(cursor_take(body, 21, "the quantiser", &head, error));
    quantiser->error_bound = load_f64(head + 1);
    quantiser->radius = (int32_t)load_u32(head + 9);
    quantiser->misfit_count = load_u64(head + 13);
    if (head[0] != SZ3_LINEAR_QUANTISER)
        return MALFORMED(error, "it uses quantiser %u, and this decoder reads only 2 (linear)", head[0]);
    if (!(quantiser->error_bound > 0 && isfinite(quantiser->error_bound)) || quantiser->radius < 1 ||
        quantiser->misfit_count > values)
        return MALFORMED(error, "its quantiser has bound %g, radius %d and %" PRIu64 " misfits",
                         quantiser->error_bound, quantiser->radius, quantiser->misfit_count);
    return cursor_take(body, quantiser->misfit_count * sizeof(float), "the list of misfits",
                       &quantiser->misfits, error);
}

PORTABLE enum status sz3_check_symbol(int64_t symbol, int64_t radius, struct error *error)
{
    if (symbol < 0 || symbol > 2 * radius)
        return MALFORMED(error, "it has a code for symbol %" PRId64 ", outside 0 to %" PRId64, symbol,
                         2 * radius);
    return STATUS_OK;
}

/* Gives the next 57 bits or more, the first one highest. */
PORTABLE uint64_t sz3_bits_at(const uint8_t *bytes, uint64_t at)
{
    const uint8_t *from = bytes + at / 8;
    uint64_t bits = 0;
    for (size_t i = 0; i < 8; i++)
        bits |= (uint64_t)from[i] << (56 - 8 * i);
    return bits << at % 8;
}

/* A canonical code's list gives each symbol and its length as differences from the last. */
struct listed_code {
    int64_t symbol, length;
    uint64_t end; /* in bits of the body */
};

/* The arrays go by the length of a code. */
struct sz3_list {
    struct listed_code start; /* from which the first symbol is read */
    size_t count;
    uint64_t counts[SZ3_MOST_CODE_BITS + 1], firsts[SZ3_MOST_CODE_BITS + 1];
};

/* Elias's gamma code is a number in binary, after a zero for each digit but the first. */
PORTABLE enum status sz3_read_gamma(const struct cursor *body, uint64_t *at, int64_t *number,
                                    struct error *error)
{
    const uint64_t next = sz3_bits_at(body->bytes, *at);
    uint64_t zeros = 0;
    ROLLED
    while (zeros < 32 && !(next << zeros >> 63))
        zeros++;
    if (zeros >= 32 || *at + 2 * zeros + 1 > 8 * body->size)
        return MALFORMED(error, "its list of codes has no number at byte %" PRIu64, *at / 8);
    *number = (int64_t)(sz3_bits_at(body->bytes, *at + zeros) >> (63 - zeros));
    *at += 2 * zeros + 1;
    return STATUS_OK;
}

PORTABLE enum status sz3_read_listed_code(const struct cursor *body, struct listed_code *code,
                                          struct error *error)
{
    int64_t gap = 0, change;
    if (code->length)
        TRY(sz3_read_gamma(body, &code->end, &gap, error));
    TRY(sz3_read_gamma(body, &code->end, &change, error));
    code->symbol += gap;
    code->length += change % 2 ? change / 2 : -change / 2;
    if (code->length < 1 || code->length > SZ3_MOST_CODE_BITS)
        return MALFORMED(error, "symbol %" PRId64 " has a code of %" PRId64 " bits", code->symbol,
                         code->length);
    return STATUS_OK;
}

/* Reads the list once, to find the first code of each length. Codes rise with their length. */
PORTABLE enum status sz3_find_first_codes(const struct cursor *body, int64_t radius, struct sz3_list *list,
                                          struct error *error)
{
    struct listed_code code = list->start;
    uint64_t *counts = list->counts, *firsts = list->firsts;
    for (size_t i = 0; i < list->count; i++) {
        TRY(sz3_read_listed_code(body, &code, error));
        TRY(sz3_check_symbol(code.symbol, radius, error));
        counts[code.length]++;
    }
    ROLLED
    for (size_t length = 1; length <= SZ3_MOST_CODE_BITS; length++) {
        firsts[length] = 2 * (firsts[length - 1] + counts[length - 1]);
        if (firsts[length] + counts[length] > UINT64_C(1) << length)
            return MALFORMED(error, "it lists more codes of %zu bits than there are", length);
    }
    return STATUS_OK;
}

PORTABLE enum status sz3_read_list(struct cursor *body, int64_t radius, size_t values, struct sz3_list *list,
                                   struct error *error)
{
    const uint8_t *head;
    TRY(cursor_take(body, 8, "the head of the list of codes", &head, error));
    const struct listed_code start = {(int32_t)load_u32(head + 4), 0, 8 * body->at};
    memset(list, 0, sizeof *list);
    list->start = start;
    list->count = load_u32(head);
    /* Two symbols have a code even if they are not used. */
    if (list->count == 0 || list->count > values + 2)
        return MALFORMED(error, "it lists %zu codes for %zu values", list->count, values);
    return list->count == 1 ? sz3_check_symbol(start.symbol, radius, error)
                            : sz3_find_first_codes(body, radius, list, error);
}

/* Symbol 0 is a misfit, and has no such value. */
PORTABLE float sz3_value_of(const struct sz3_quantiser *quantiser, int64_t symbol)
{
    return (float)((double)(2 * (symbol - quantiser->radius)) * quantiser->error_bound);
}
