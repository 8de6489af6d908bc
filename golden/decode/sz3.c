/* SZ3 streams of float32 with an absolute bound and no prediction, whoever wrote them. The two data
 * versions differ in the Huffman code: 3.3.2 stores its tree, and 3.4.0 the lengths of a canonical code. */
#include <math.h>
#include <stdlib.h>
#include <zstd.h>

#include "common/base/util.h"
#include "golden/decode/parts.h"

#define MAGIC 0xF342F310U
#define MOST_BODY_BYTES (512 * MIB)

enum {
    ALGORITHM_NO_PREDICTION = 3,
    FLAG_OPENMP = 8,
    LINEAR_QUANTISER = 2,
    LOOKUP_BITS = 10,
    LONGEST_CODE = 32, /* of a canonical code */
    INNER_NODE = -1,
    NO_SYMBOL = -2,
    BODY_SLACK = 8, /* zeros after the body, so that bits can be read a word at a time */
};

struct envelope {
    uint64_t values, body_bytes;
    const uint8_t *packed;
    size_t packed_bytes;
    bool stores_tree;
};

struct quantiser {
    double error_bound;
    int32_t radius;
    uint64_t misfit_count;
    const uint8_t *misfits;
};

/* A tree is an array of these, with its root first. */
struct node {
    uint32_t children[2]; /* for the bits 0 and 1 */
    int64_t symbol;       /* or INNER_NODE, or NO_SYMBOL where bits that are no code lead */
};

static enum status check_version(const uint8_t *head, struct error *error)
{
    if (load_u32(head) != MAGIC)
        return MALFORMED(error, "it does not begin with SZ3's magic number");
    if (load_u32(head + 4) != SZ3_DATA_VERSION && load_u32(head + 4) != SZ3_OLDER_DATA_VERSION)
        return MALFORMED(error, "it has data version %u.%u.%u, and this decoder reads only 3.3.2 and 3.4.0",
                         head[7], head[6], head[5]);
    return STATUS_OK;
}

static enum status check_mode(unsigned algorithm, unsigned bound_mode, struct error *error)
{
    static const char *const algorithms[] = {"LORENZO_REG", "INTERP_LORENZO", "INTERP",  "NOPRED",
                                             "LOSSLESS",    "BIOMD",          "BIOMDXTC"};
    if (algorithm != ALGORITHM_NO_PREDICTION)
        return MALFORMED(error, "it uses algorithm %u (%s), and this decoder reads only 3 (NOPRED)",
                         algorithm, algorithm < COUNT_OF(algorithms) ? algorithms[algorithm] : "unknown");
    if (bound_mode != 0)
        return MALFORMED(error, "it uses error bound mode %u, and this decoder reads only 0 (absolute)",
                         bound_mode);
    return STATUS_OK;
}

static enum status read_shape(struct cursor *stream, uint64_t *values, struct error *error)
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
    for (size_t axis = 0, at = 0; axis < rank; axis++) {
        uint64_t extent = 0;
        for (size_t bit = 0; bit < width; bit++, at++)
            extent |= (uint64_t)(extents[at / 8] >> at % 8 & 1) << bit;
        product *= extent;
    }
    if (product != *values)
        return MALFORMED(error, "its shape has %" PRIu64 " values, and it claims %" PRIu64, product, *values);
    return STATUS_OK;
}

static enum status read_settings(struct cursor *stream, uint64_t *values, struct error *error)
{
    size_t start = stream->at;
    const uint8_t *size, *mode, *rest;
    TRY(cursor_take(stream, 1, "the size of the settings", &size, error));
    TRY(read_shape(stream, values, error));
    TRY(cursor_take(stream, 2, "the mode", &mode, error));
    TRY(check_mode(mode[0], mode[1], error));
    /* The bound, flags, type, and three settings that matter only to the encoder and to predictors. */
    TRY(cursor_take(stream, 19, "the rest of the settings", &rest, error));
    if (rest[8] & FLAG_OPENMP)
        return MALFORMED(error, "it is split for OpenMP, which this decoder does not read");
    if (rest[9] != 0)
        return MALFORMED(error, "it holds data type %u, and this decoder reads only 0 (float32)", rest[9]);
    if (stream->at - start != *size)
        return MALFORMED(error, "its settings at byte %zu take %zu bytes, and claim %u", start,
                         stream->at - start, *size);
    return cursor_check_end(stream, error);
}

static enum status read_envelope(struct cursor stream, struct envelope *envelope, struct error *error)
{
    const uint8_t *head, *packed;
    TRY(cursor_take(&stream, 16, "the head", &head, error));
    TRY(check_version(head, error));
    uint64_t packed_bytes = load_u64(head + 8);
    TRY(cursor_take(&stream, packed_bytes, "the packed body", &packed, error));
    TRY(read_settings(&stream, &envelope->values, error));
    if (packed_bytes < 8)
        return MALFORMED(error, "its packed body has only %" PRIu64 " bytes", packed_bytes);
    envelope->body_bytes = load_u64(packed);
    envelope->stores_tree = load_u32(head + 4) == SZ3_OLDER_DATA_VERSION;
    envelope->packed = packed + 8;
    envelope->packed_bytes = packed_bytes - 8;
    return STATUS_OK;
}

static enum status read_claims(struct cursor stream, struct stream_claims *claims, struct error *error)
{
    struct envelope envelope;
    TRY(read_envelope(stream, &envelope, error));
    claims->values = envelope.values;
    return STATUS_OK;
}

static enum status read_quantiser(struct cursor *body, uint64_t values, struct quantiser *quantiser,
                                  struct error *error)
{
    const uint8_t *head;
    TRY(cursor_take(body, 21, "the quantiser", &head, error));
    *quantiser =
        (struct quantiser){load_f64(head + 1), (int32_t)load_u32(head + 9), load_u64(head + 13), NULL};
    if (head[0] != LINEAR_QUANTISER)
        return MALFORMED(error, "it uses quantiser %u, and this decoder reads only 2 (linear)", head[0]);
    if (!(quantiser->error_bound > 0 && isfinite(quantiser->error_bound)) || quantiser->radius < 1 ||
        quantiser->misfit_count > values)
        return MALFORMED(error, "its quantiser has bound %g, radius %d and %" PRIu64 " misfits",
                         quantiser->error_bound, quantiser->radius, quantiser->misfit_count);
    return cursor_take(body, quantiser->misfit_count * sizeof(float), "the list of misfits",
                       &quantiser->misfits, error);
}

static enum status check_symbol(int64_t symbol, int64_t radius, struct error *error)
{
    if (symbol < 0 || symbol > 2 * radius)
        return MALFORMED(error, "it has a code for symbol %" PRId64 ", outside 0 to %" PRId64, symbol,
                         2 * radius);
    return STATUS_OK;
}

/* The caller frees the tree, after a failure too. */
static enum status read_stored_tree(struct cursor *body, int64_t radius, struct node **tree,
                                    struct error *error)
{
    const uint8_t *head, *children, *symbols, *is_leaf;
    TRY(cursor_take(body, 13, "the tree's head", &head, error));
    const size_t count = __builtin_bswap32(load_u32(head + 4));
    const size_t width = count <= 256 ? 1 : count <= 65536 ? 2 : 4;
    if (count == 0)
        return MALFORMED(error, "its tree is empty");
    TRY(cursor_take(body, 2 * count * width, "the tree", &children, error));
    TRY(cursor_take(body, 4 * count, "the tree", &symbols, error));
    TRY(cursor_take(body, count, "the tree", &is_leaf, error));
    if (!(*tree = calloc(count, sizeof **tree)))
        return FAIL_NO_MEMORY(error);
    for (size_t i = 0; i < count; i++) {
        struct node *node = *tree + i;
        node->symbol = INNER_NODE;
        if (is_leaf[i]) {
            node->symbol = (int64_t)(int32_t)load_u32(symbols + 4 * i) + (int32_t)load_u32(head);
            TRY(check_symbol(node->symbol, radius, error));
        }
        for (size_t side = 0; side < 2 && !is_leaf[i]; side++) {
            memcpy(&node->children[side], children + (side * count + i) * width, width);
            if (node->children[side] == 0 || node->children[side] >= count)
                return MALFORMED(error, "node %zu of %zu has child %u", i, count, node->children[side]);
        }
    }
    return STATUS_OK;
}

/* Gives the next 57 bits or more, the first one highest. */
static uint64_t bits_at(const uint8_t *bytes, uint64_t at)
{
    return __builtin_bswap64(load_u64(bytes + at / 8)) << at % 8;
}

/* A canonical code's list gives each symbol and its length as differences from the last. */
struct listed_code {
    int64_t symbol, length;
    uint64_t end; /* in bits of the body */
};

/* Elias's gamma code is a number in binary, after a zero for each digit but the first. */
static enum status read_gamma(const struct cursor *body, uint64_t *at, int64_t *number, struct error *error)
{
    const uint64_t zeros = (uint64_t)__builtin_clzll(bits_at(body->bytes, *at) | 1);
    if (zeros >= 32 || *at + 2 * zeros + 1 > 8 * body->size)
        return MALFORMED(error, "its list of codes has no number at byte %" PRIu64, *at / 8);
    *number = (int64_t)(bits_at(body->bytes, *at + zeros) >> (63 - zeros));
    *at += 2 * zeros + 1;
    return STATUS_OK;
}

static enum status read_listed_code(const struct cursor *body, struct listed_code *code, struct error *error)
{
    int64_t gap = 0, change;
    if (code->length)
        TRY(read_gamma(body, &code->end, &gap, error));
    TRY(read_gamma(body, &code->end, &change, error));
    code->symbol += gap;
    code->length += change % 2 ? change / 2 : -change / 2;
    if (code->length < 1 || code->length > LONGEST_CODE)
        return MALFORMED(error, "symbol %" PRId64 " has a code of %" PRId64 " bits", code->symbol,
                         code->length);
    return STATUS_OK;
}

/* Reads the list once, to find the first code of each length. Codes rise with their length. */
static enum status find_first_codes(const struct cursor *body, struct listed_code code, size_t count,
                                    int64_t radius, uint64_t firsts[LONGEST_CODE + 1], struct error *error)
{
    uint64_t counts[LONGEST_CODE + 1] = {0};
    for (size_t i = 0; i < count; i++) {
        TRY(read_listed_code(body, &code, error));
        TRY(check_symbol(code.symbol, radius, error));
        counts[code.length]++;
    }
    for (size_t length = 1; length <= LONGEST_CODE; length++) {
        firsts[length] = 2 * (firsts[length - 1] + counts[length - 1]);
        if (firsts[length] + counts[length] > UINT64_C(1) << length)
            return MALFORMED(error, "it lists more codes of %zu bits than there are", length);
    }
    return STATUS_OK;
}

/* Makes the tree of a canonical code, which the caller frees as above. A lone symbol takes no bits. */
static enum status read_listed_tree(struct cursor *body, int64_t radius, size_t values, struct node **tree,
                                    struct error *error)
{
    const uint8_t *head;
    TRY(cursor_take(body, 8, "the head of the list of codes", &head, error));
    const size_t count = load_u32(head);
    struct listed_code code = {.symbol = (int32_t)load_u32(head + 4), .end = 8 * body->at};
    uint64_t next_codes[LONGEST_CODE + 1] = {0};
    if (count == 0 || count > values + 2) /* two symbols have a code even if they are not used */
        return MALFORMED(error, "it lists %zu codes for %zu values", count, values);
    TRY(count == 1 ? check_symbol(code.symbol, radius, error)
                   : find_first_codes(body, code, count, radius, next_codes, error));

    /* Only on the way to the highest code can a node lack a child. It then has node 1, which is no symbol. */
    const struct node inner = {{1, 1}, INNER_NODE};
    struct node *nodes = *tree = malloc((2 * count + LONGEST_CODE) * sizeof **tree);
    if (!nodes)
        return FAIL_NO_MEMORY(error);
    nodes[0] = count == 1 ? (struct node){.symbol = code.symbol} : inner;
    nodes[1] = (struct node){.symbol = NO_SYMBOL};
    for (uint32_t i = 0, made = 2; count > 1 && i < count; i++) {
        TRY(read_listed_code(body, &code, error));
        const uint64_t bits = next_codes[code.length]++;
        struct node *node = nodes;
        for (int64_t bit = code.length - 1; bit >= 0; bit--) {
            uint32_t *child = &node->children[bits >> bit & 1];
            if (*child == 1)
                nodes[ *child = made++] = inner;
            node = &nodes[*child];
        }
        node->symbol = code.symbol;
    }
    body->at = divide_up(code.end, 8);
    return STATUS_OK;
}

/* Where the next LOOKUP_BITS bits lead from the root, and how many of them that takes. */
struct shortcut {
    uint32_t node, bits;
};

static void find_shortcuts(const struct node *tree, struct shortcut shortcuts[1 << LOOKUP_BITS])
{
    for (size_t prefix = 0; prefix < 1 << LOOKUP_BITS; prefix++) {
        struct shortcut way = {0, 0};
        while (way.bits < LOOKUP_BITS && tree[way.node].symbol == INNER_NODE)
            way.node = tree[way.node].children[prefix >> (LOOKUP_BITS - ++way.bits) & 1];
        shortcuts[prefix] = way;
    }
}

/* The codes are the rest of the body. `bits` is how many of its bits they took. */
static enum status read_codes(struct cursor body, const struct node *tree, const struct quantiser *quantiser,
                              float *values, size_t count, uint64_t *bits, struct error *error)
{
    struct shortcut shortcuts[1 << LOOKUP_BITS];
    find_shortcuts(tree, shortcuts);
    const uint8_t *codes = body.bytes + body.at;
    uint64_t at = 0, end = 8 * (body.size - body.at), misfits = 0;
    for (size_t i = 0; i < count; i++) {
        struct shortcut way = shortcuts[bits_at(codes, at) >> (64 - LOOKUP_BITS)];
        size_t node = way.node;
        for (at += way.bits; tree[node].symbol == INNER_NODE && at <= end; at++)
            node = tree[node].children[codes[at / 8] >> (7 - at % 8) & 1];
        if (at > end)
            return MALFORMED(error, "its codes end at value %zu of %zu", i, count);
        const int64_t symbol = tree[node].symbol;
        if (symbol == NO_SYMBOL)
            return MALFORMED(error, "value %zu has a code that it does not list", i);
        if (symbol != 0)
            values[i] = (float)((double)(2 * (symbol - quantiser->radius)) * quantiser->error_bound);
        else if (misfits++ < quantiser->misfit_count)
            memcpy(&values[i], quantiser->misfits + (misfits - 1) * sizeof *values, sizeof *values);
    }
    if (misfits != quantiser->misfit_count)
        return MALFORMED(error, "its codes take %" PRIu64 " misfits, and it lists %" PRIu64, misfits,
                         quantiser->misfit_count);
    *bits = at;
    return STATUS_OK;
}

/* The older version gives the size of the codes in bytes, and the newer one in bits. */
static enum status decode_body(struct cursor body, bool stores_tree, struct node **tree, float *values,
                               size_t count, struct error *error)
{
    struct quantiser quantiser;
    const uint8_t *head, *codes;
    TRY(read_quantiser(&body, count, &quantiser, error));
    TRY(stores_tree ? read_stored_tree(&body, quantiser.radius, tree, error)
                    : read_listed_tree(&body, quantiser.radius, count, tree, error));
    TRY(cursor_take(&body, 16, "the codes' head", &head, error));
    if (load_u64(head) != count)
        return MALFORMED(error, "it has codes for %" PRIu64 " values, not %zu", load_u64(head), count);
    uint64_t bits;
    TRY(read_codes(body, *tree, &quantiser, values, count, &bits, error));
    const uint64_t size = stores_tree ? divide_up(bits, 8) : bits;
    if (size != load_u64(head + 8))
        return MALFORMED(error, "its codes take %" PRIu64 " %s, and claim %" PRIu64, size,
                         stores_tree ? "bytes" : "bits", load_u64(head + 8));
    TRY(cursor_take(&body, divide_up(bits, 8), "the run of codes", &codes, error));
    return cursor_check_end(&body, error);
}

static enum status unpack_body(const struct envelope *envelope, uint8_t *body, struct error *error)
{
    size_t size = ZSTD_decompress(body, envelope->body_bytes, envelope->packed, envelope->packed_bytes);
    if (ZSTD_isError(size))
        return MALFORMED(error, "zstd: %s", ZSTD_getErrorName(size));
    if (size != envelope->body_bytes)
        return MALFORMED(error, "it unpacks to %zu bytes, and claims %" PRIu64, size, envelope->body_bytes);
    memset(body + size, 0, BODY_SLACK);
    return STATUS_OK;
}

static enum status decode(const struct panel_layout *layout, struct cursor stream, void *pixels,
                          struct error *error)
{
    struct envelope envelope;
    TRY(read_envelope(stream, &envelope, error));
    TRY(layout_check_count(layout, envelope.values, error));
    /* More than a misfit, a 128-bit code and two nodes for each value, beside a tree of every symbol. */
    if (envelope.body_bytes > min_u64(2 * MIB + 48 * envelope.values, MOST_BODY_BYTES))
        return MALFORMED(error, "a body of %" PRIu64 " bytes is too large for %" PRIu64 " values",
                         envelope.body_bytes, envelope.values);
    uint8_t *body = malloc(envelope.body_bytes + BODY_SLACK);
    if (!body)
        return FAIL_NO_MEMORY(error);
    struct node *tree = NULL;
    enum status status = unpack_body(&envelope, body, error);
    if (!status)
        status = decode_body((struct cursor){body, envelope.body_bytes, 0, stream.codec},
                             envelope.stores_tree, &tree, pixels, layout_pixels(layout), error);
    if (status)
        error_prefix(error, "body");
    free(tree);
    free(body);
    return status;
}

const struct codec_decoder sz3_decoder = {.read_claims = read_claims, .decode = decode};
