/* SZ3 streams of float32 with an absolute bound and no prediction, whoever wrote them. */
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
    BODY_SLACK = 8, /* zeros after the body, so that bits can be read a word at a time */
};

struct envelope {
    uint64_t values, body_bytes;
    const uint8_t *packed;
    size_t packed_bytes;
};

struct quantiser {
    double error_bound;
    int32_t radius;
    uint64_t misfit_count;
    const uint8_t *misfits;
};

/* The arrays as they lie in the body. */
struct tree {
    size_t nodes, child_bytes;
    int32_t symbol_offset;
    const uint8_t *children, *symbols, *is_leaf;
};

static enum status check_version(const uint8_t *head, struct error *error)
{
    unsigned ours = SZ3_DATA_VERSION;
    if (load_u32(head) != MAGIC)
        return MALFORMED(error, "it does not begin with SZ3's magic number");
    if (load_u32(head + 4) != ours)
        return MALFORMED(error, "it has data version %u.%u.%u, and this decoder reads only %u.%u.%u", head[7],
                         head[6], head[5], ours >> 24, ours >> 16 & 255, ours >> 8 & 255);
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

/* `side` is 0 for left and 1 for right. */
static size_t tree_child(const struct tree *tree, size_t node, size_t side)
{
    const uint8_t *child = tree->children + (side * tree->nodes + node) * tree->child_bytes;
    return tree->child_bytes == 1 ? *child : tree->child_bytes == 2 ? load_u16(child) : load_u32(child);
}

static int64_t tree_symbol(const struct tree *tree, size_t leaf)
{
    return (int64_t)(int32_t)load_u32(tree->symbols + 4 * leaf) + tree->symbol_offset;
}

static enum status read_tree(struct cursor *body, int64_t radius, struct tree *tree, struct error *error)
{
    const uint8_t *head;
    TRY(cursor_take(body, 13, "the tree's head", &head, error));
    tree->symbol_offset = (int32_t)load_u32(head);
    tree->nodes = __builtin_bswap32(load_u32(head + 4));
    tree->child_bytes = tree->nodes <= 256 ? 1 : tree->nodes <= 65536 ? 2 : 4;
    if (tree->nodes == 0)
        return MALFORMED(error, "its tree is empty");
    TRY(cursor_take(body, 2 * tree->nodes * tree->child_bytes, "the tree", &tree->children, error));
    TRY(cursor_take(body, 4 * tree->nodes, "the tree", &tree->symbols, error));
    TRY(cursor_take(body, tree->nodes, "the tree", &tree->is_leaf, error));
    for (size_t node = 0; node < tree->nodes; node++) {
        if (tree->is_leaf[node] && (tree_symbol(tree, node) < 0 || tree_symbol(tree, node) > 2 * radius))
            return MALFORMED(error, "leaf %zu has symbol %" PRId64 ", outside 0 to %" PRId64, node,
                             tree_symbol(tree, node), 2 * radius);
        for (size_t side = 0; side < 2 && !tree->is_leaf[node]; side++)
            if (tree_child(tree, node, side) == 0 || tree_child(tree, node, side) >= tree->nodes)
                return MALFORMED(error, "node %zu of %zu has child %zu", node, tree->nodes,
                                 tree_child(tree, node, side));
    }
    return STATUS_OK;
}

/* Where the next LOOKUP_BITS bits lead from the root, and how many of them that takes. */
struct shortcut {
    uint32_t node, bits;
};

static void find_shortcuts(const struct tree *tree, struct shortcut shortcuts[1 << LOOKUP_BITS])
{
    for (size_t prefix = 0; prefix < 1 << LOOKUP_BITS; prefix++) {
        struct shortcut way = {0, 0};
        while (way.bits < LOOKUP_BITS && !tree->is_leaf[way.node])
            way.node = (uint32_t)tree_child(tree, way.node, prefix >> (LOOKUP_BITS - ++way.bits) & 1);
        shortcuts[prefix] = way;
    }
}

static enum status read_codes(const uint8_t *codes, uint64_t code_bytes, const struct tree *tree,
                              const struct quantiser *quantiser, float *values, size_t count,
                              struct error *error)
{
    struct shortcut shortcuts[1 << LOOKUP_BITS];
    find_shortcuts(tree, shortcuts);
    uint64_t at = 0, end = 8 * code_bytes, misfits = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t ahead = __builtin_bswap64(load_u64(codes + at / 8)) << at % 8;
        struct shortcut way = shortcuts[ahead >> (64 - LOOKUP_BITS)];
        size_t node = way.node;
        for (at += way.bits; !tree->is_leaf[node] && at <= end; at++)
            node = tree_child(tree, node, codes[at / 8] >> (7 - at % 8) & 1);
        if (at > end)
            return MALFORMED(error, "its codes end at value %zu of %zu", i, count);
        int64_t symbol = tree_symbol(tree, node);
        if (symbol != 0)
            values[i] = (float)((double)(2 * (symbol - quantiser->radius)) * quantiser->error_bound);
        else if (misfits++ < quantiser->misfit_count)
            memcpy(&values[i], quantiser->misfits + (misfits - 1) * sizeof *values, sizeof *values);
    }
    if (misfits != quantiser->misfit_count)
        return MALFORMED(error, "its codes take %" PRIu64 " misfits, and it lists %" PRIu64, misfits,
                         quantiser->misfit_count);
    if (divide_up(at, 8) != code_bytes)
        return MALFORMED(error, "its codes take %" PRIu64 " bytes, and claim %" PRIu64, divide_up(at, 8),
                         code_bytes);
    return STATUS_OK;
}

static enum status decode_body(struct cursor body, float *values, size_t count, struct error *error)
{
    struct quantiser quantiser;
    struct tree tree;
    const uint8_t *head, *codes;
    TRY(read_quantiser(&body, count, &quantiser, error));
    TRY(read_tree(&body, quantiser.radius, &tree, error));
    TRY(cursor_take(&body, 16, "the codes' head", &head, error));
    if (load_u64(head) != count)
        return MALFORMED(error, "it has codes for %" PRIu64 " values, not %zu", load_u64(head), count);
    TRY(cursor_take(&body, load_u64(head + 8), "the run of codes", &codes, error));
    TRY(cursor_check_end(&body, error));
    return read_codes(codes, load_u64(head + 8), &tree, &quantiser, values, count, error);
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
    enum status status = unpack_body(&envelope, body, error);
    if (!status)
        status = decode_body((struct cursor){body, envelope.body_bytes, 0, stream.codec}, pixels,
                             layout_pixels(layout), error);
    if (status)
        error_prefix(error, "body");
    free(body);
    return status;
}

const struct codec_decoder sz3_decoder = {.read_claims = read_claims, .decode = decode};
