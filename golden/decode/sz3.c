/* SZ3 streams of float32 with an absolute bound and no prediction, whoever wrote them. The two data
 * versions differ in the Huffman code: 3.3.2 stores its tree, and 3.4.0 the lengths of a canonical code. */
#include "golden/decode/sz3.h"

#include <stdlib.h>
#include <zstd.h>

#define MOST_BODY_BYTES (512 * MIB)

enum {
    LOOKUP_BITS = 10,
    INNER_NODE = -1,
    NO_SYMBOL = -2,
};

/* A tree is an array of these, with its root first. */
struct node {
    uint32_t children[2]; /* for the bits 0 and 1 */
    int64_t symbol;       /* or INNER_NODE, or NO_SYMBOL where bits that are no code lead */
};

const char *sz3_algorithm_name(unsigned algorithm)
{
    static const char *const names[] = {"LORENZO_REG", "INTERP_LORENZO", "INTERP",  "NOPRED",
                                        "LOSSLESS",    "BIOMD",          "BIOMDXTC"};
    return algorithm < COUNT_OF(names) ? names[algorithm] : "unknown";
}

static enum status read_claims(struct cursor stream, struct stream_claims *claims, struct error *error)
{
    struct sz3_envelope envelope;
    TRY(sz3_read_envelope(stream, &envelope, error));
    claims->values = envelope.values;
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
            TRY(sz3_check_symbol(node->symbol, radius, error));
        }
        for (size_t side = 0; side < 2 && !is_leaf[i]; side++) {
            memcpy(&node->children[side], children + (side * count + i) * width, width);
            if (node->children[side] == 0 || node->children[side] >= count)
                return MALFORMED(error, "node %zu of %zu has child %u", i, count, node->children[side]);
        }
    }
    return STATUS_OK;
}

/* Makes the tree of a canonical code, which the caller frees as above. A lone symbol takes no bits. */
static enum status read_listed_tree(struct cursor *body, int64_t radius, size_t values, struct node **tree,
                                    struct error *error)
{
    struct sz3_list list;
    TRY(sz3_read_list(body, radius, values, &list, error));
    const size_t count = list.count;
    struct listed_code code = list.start;

    /* Only on the way to the highest code can a node lack a child. It then has node 1, which is no symbol. */
    const struct node inner = {{1, 1}, INNER_NODE};
    struct node *nodes = *tree = malloc((2 * count + SZ3_MOST_CODE_BITS) * sizeof **tree);
    if (!nodes)
        return FAIL_NO_MEMORY(error);
    nodes[0] = count == 1 ? (struct node){.symbol = code.symbol} : inner;
    nodes[1] = (struct node){.symbol = NO_SYMBOL};
    for (uint32_t i = 0, made = 2; count > 1 && i < count; i++) {
        TRY(sz3_read_listed_code(body, &code, error));
        const uint64_t bits = list.firsts[code.length]++;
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
static enum status read_codes(struct cursor body, const struct node *tree,
                              const struct sz3_quantiser *quantiser, float *values, size_t count,
                              uint64_t *bits, struct error *error)
{
    struct shortcut shortcuts[1 << LOOKUP_BITS];
    find_shortcuts(tree, shortcuts);
    const uint8_t *codes = body.bytes + body.at;
    uint64_t at = 0, end = 8 * (body.size - body.at), misfits = 0;
    for (size_t i = 0; i < count; i++) {
        struct shortcut way = shortcuts[sz3_bits_at(codes, at) >> (64 - LOOKUP_BITS)];
        size_t node = way.node;
        for (at += way.bits; tree[node].symbol == INNER_NODE && at <= end; at++)
            node = tree[node].children[codes[at / 8] >> (7 - at % 8) & 1];
        if (at > end)
            return MALFORMED(error, "its codes end at value %zu of %zu", i, count);
        const int64_t symbol = tree[node].symbol;
        if (symbol == NO_SYMBOL)
            return MALFORMED(error, "value %zu has a code that it does not list", i);
        if (symbol != 0)
            values[i] = sz3_value_of(quantiser, symbol);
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
    struct sz3_quantiser quantiser;
    const uint8_t *head, *codes;
    TRY(sz3_read_quantiser(&body, count, &quantiser, error));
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

static enum status unpack_body(const struct sz3_envelope *envelope, uint8_t *body, struct error *error)
{
    size_t size = ZSTD_decompress(body, envelope->body_bytes, envelope->packed, envelope->packed_bytes);
    if (ZSTD_isError(size))
        return MALFORMED(error, "zstd: %s", ZSTD_getErrorName(size));
    if (size != envelope->body_bytes)
        return MALFORMED(error, "it unpacks to %zu bytes, and claims %" PRIu64, size, envelope->body_bytes);
    memset(body + size, 0, SZ3_BODY_SLACK);
    return STATUS_OK;
}

static enum status decode(const struct panel_layout *layout, struct cursor stream, void *pixels,
                          struct error *error)
{
    struct sz3_envelope envelope;
    TRY(sz3_read_envelope(stream, &envelope, error));
    TRY(layout_check_count(layout, envelope.values, error));
    /* More than a misfit, a 128-bit code and two nodes for each value, beside a tree of every symbol. */
    if (envelope.body_bytes > min_u64(2 * MIB + 48 * envelope.values, MOST_BODY_BYTES))
        return MALFORMED(error, "a body of %" PRIu64 " bytes is too large for %" PRIu64 " values",
                         envelope.body_bytes, envelope.values);
    uint8_t *body = malloc(envelope.body_bytes + SZ3_BODY_SLACK);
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

const struct codec_decoder sz3_decoder = {
    .read_claims = read_claims, .decode = decode, .kernels_decode_only_ours = true};
