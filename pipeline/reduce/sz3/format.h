/* The two back ends' encoders of `sz3` share the Huffman tree, and everything in a stream but the codes
 * and the misfits. Symbol 0 is a misfit, a value stored as a float; any other is a bin plus the radius. */
#pragma once

#include <string.h>

#include "common/reduction/codec.h"
#include "pipeline/reduce/quantiser.h"

enum {
    SZ3_RADIUS = 1024,
    SZ3_SYMBOL_BITS = 11,
    SZ3_SYMBOLS = 1 << SZ3_SYMBOL_BITS,
    SZ3_FEWEST_USES = 5,  /* a leaf costs 18 bytes, a misfit 4 */
    SZ3_WEIGHT_BITS = 17, /* weights that add up to little more give codes of at most 24 bits */
    SZ3_MOST_OVERHEAD = 37000,

    SZ3_BODY_OFFSET = 33,     /* SZ3's head and zstd's frame header */
    SZ3_BLOCK_BYTES = 131072, /* of the body, after a header of zstd's */
    SZ3_BLOCK_HEADER = 3,
    SZ3_MISFITS_OFFSET = 21, /* in the body */

    /* An entry of the code table has the code above these. */
    SZ3_LENGTH_MASK = 0x1F,
    SZ3_AS_MISFIT = 0x80,
    SZ3_CODE_SHIFT = 8,
};

/* Inner nodes are 0, the root, to leaves - 2; leaf i is node leaves - 1 + i. */
struct sz3_tree {
    uint32_t leaves;
    uint32_t keys[SZ3_SYMBOLS];          /* each leaf's weight above its symbol, ascending */
    uint32_t inner_weights[SZ3_SYMBOLS]; /* in the order of their making */
    uint16_t links[2 * SZ3_SYMBOLS];     /* each node's parent x 2, plus 1 in a right child */
};

/* Offsets are in the body, before it is cut into blocks. */
struct sz3_layout {
    uint32_t values, misfits, nodes, child_bytes;
    uint32_t tree, codes, body_bytes;
    uint32_t settings, extent_bits, stream_bytes; /* these offsets are in the stream */
};

PORTABLE uint32_t sz3_symbol(struct quantiser quantiser, float value)
{
    int32_t bin;
    uint32_t fits = quantise(quantiser, value, SZ3_RADIUS, &bin);
    return (uint32_t)(bin + SZ3_RADIUS) & -fits;
}

PORTABLE float sz3_bin_value(struct quantiser quantiser, uint32_t symbol)
{
    return (float)((int32_t)symbol - SZ3_RADIUS) * quantiser.step;
}

/* Two symbols always have a leaf, so that no tree is a lone root. */
PORTABLE bool sz3_has_leaf(uint32_t symbol, uint32_t uses)
{
    return uses >= SZ3_FEWEST_USES || symbol % SZ3_RADIUS == 0;
}

PORTABLE uint32_t sz3_key(uint32_t symbol, uint32_t uses, uint32_t values)
{
    for (; values >> SZ3_WEIGHT_BITS; values /= 2)
        uses /= 2;
    return (uses + 1) << SZ3_SYMBOL_BITS | symbol;
}

/* Builds the tree from the sorted keys, by Huffman's method with two queues. */
PORTABLE void sz3_link_tree(struct sz3_tree *tree)
{
    const uint32_t leaves = tree->leaves;
    for (uint32_t made = 0, leaf = 0, inner = 0; made < leaves - 1; made++) {
        uint32_t weight = 0;
        for (uint32_t side = 0; side < 2; side++) {
            uint32_t leaf_weight = leaf < leaves ? tree->keys[leaf] >> SZ3_SYMBOL_BITS : UINT32_MAX;
            uint32_t inner_weight = inner < made ? tree->inner_weights[inner] : UINT32_MAX;
            uint32_t node = leaf_weight <= inner_weight ? leaves - 1 + leaf++ : leaves - 2 - inner++;
            tree->links[node] = (uint16_t)((leaves - 2 - made) * 2 + side);
            weight += leaf_weight <= inner_weight ? leaf_weight : inner_weight;
        }
        tree->inner_weights[made] = weight;
    }
}

/* Gives the leaf's entry of the code table. */
PORTABLE uint32_t sz3_leaf_code(const struct sz3_tree *tree, uint32_t leaf)
{
    uint32_t code = 0, length = 0;
    for (uint32_t node = tree->leaves - 1 + leaf; node; node = tree->links[node] / 2)
        code |= (tree->links[node] & 1u) << length++;
    return code << SZ3_CODE_SHIFT | (tree->keys[leaf] % SZ3_SYMBOLS ? 0 : (uint32_t)SZ3_AS_MISFIT) | length;
}

PORTABLE uint32_t sz3_place(uint32_t body_offset)
{
    return SZ3_BODY_OFFSET + (body_offset / SZ3_BLOCK_BYTES + 1) * SZ3_BLOCK_HEADER + body_offset;
}

PORTABLE struct sz3_layout sz3_lay_out(uint32_t values, uint32_t misfits, uint32_t leaves, uint32_t code_bits)
{
    struct sz3_layout layout;
    layout.values = values;
    layout.misfits = misfits;
    layout.nodes = 2 * leaves - 1;
    layout.child_bytes = layout.nodes <= 256 ? 1 : 2;
    layout.tree = SZ3_MISFITS_OFFSET + 4 * misfits + 13;
    layout.codes = layout.tree + layout.nodes * (2 * layout.child_bytes + 5) + 16;
    layout.body_bytes = layout.codes + (code_bits + 7) / 8;
    layout.settings = sz3_place(layout.body_bytes - 1) + 1;
    for (layout.extent_bits = 0; values >> layout.extent_bits;)
        layout.extent_bits++;
    layout.stream_bytes = layout.settings + 32 + (layout.extent_bits + 7) / 8;
    return layout;
}

PORTABLE uint8_t *sz3_put(uint8_t *to, uint64_t value, uint32_t bytes)
{
    for (uint32_t i = 0; i < bytes; i++)
        *to++ = (uint8_t)(value >> 8 * i);
    return to;
}

PORTABLE uint32_t sz3_put_body(uint8_t *stream, uint32_t offset, uint64_t value, uint32_t bytes)
{
    for (uint32_t i = 0; i < bytes; i++)
        stream[sz3_place(offset++)] = (uint8_t)(value >> 8 * i);
    return offset;
}

PORTABLE uint32_t sz3_big_endian(uint32_t value)
{
    return value << 24 | (value & 0xFF00) << 8 | (value >> 8 & 0xFF00) | value >> 24;
}

/* Writes a node's symbol and kind, and its place among its parent's children. Any order of nodes will do. */
PORTABLE void sz3_write_node(uint8_t *stream, const struct sz3_layout *layout, const struct sz3_tree *tree,
                             uint32_t node)
{
    const uint32_t width = layout->child_bytes, side_bytes = layout->nodes * width;
    const uint32_t symbols = layout->tree + 2 * side_bytes;
    bool is_leaf = node >= tree->leaves - 1;
    if (node)
        sz3_put_body(stream,
                     layout->tree + tree->links[node] % 2 * side_bytes + tree->links[node] / 2 * width, node,
                     width);
    for (uint32_t side = 0; is_leaf && side < 2; side++)
        sz3_put_body(stream, layout->tree + side * side_bytes + node * width, 0, width);
    sz3_put_body(stream, symbols + 4 * node,
                 is_leaf ? tree->keys[node - (tree->leaves - 1)] % SZ3_SYMBOLS : 0, 4);
    sz3_put_body(stream, symbols + 4 * layout->nodes + node, is_leaf, 1);
}

PORTABLE void sz3_write_framing(uint8_t *stream, const struct sz3_layout *layout, float error_bound)
{
    const double wide_bound = error_bound;
    uint64_t bound;
    memcpy(&bound, &wide_bound, sizeof bound);

    uint8_t *to = sz3_put(stream, 0xF342F310, 4);
    to = sz3_put(to, SZ3_DATA_VERSION, 4);
    to = sz3_put(to, layout->settings - 16, 8);
    to = sz3_put(to, layout->body_bytes, 8);
    to = sz3_put(to, 0xA0FD2FB528, 5); /* a zstd frame of one segment, whose size follows */
    sz3_put(to, layout->body_bytes, 4);
    for (uint32_t start = 0; start < layout->body_bytes; start += SZ3_BLOCK_BYTES) {
        uint32_t left = layout->body_bytes - start;
        uint32_t header = left <= SZ3_BLOCK_BYTES ? left << 3 | 1 : (uint32_t)SZ3_BLOCK_BYTES << 3;
        sz3_put(stream + sz3_place(start) - SZ3_BLOCK_HEADER, header, SZ3_BLOCK_HEADER);
    }

    uint32_t at = sz3_put_body(stream, 0, 2, 1); /* the linear quantiser */
    at = sz3_put_body(stream, at, bound, 8);
    at = sz3_put_body(stream, at, SZ3_RADIUS, 4);
    at = sz3_put_body(stream, at, layout->misfits, 8) + 4 * layout->misfits;
    at = sz3_put_body(stream, at, 0, 4); /* added to every symbol */
    at = sz3_put_body(stream, at, sz3_big_endian(layout->nodes), 4);
    at = sz3_put_body(stream, at, sz3_big_endian(SZ3_RADIUS + 1), 4);
    sz3_put_body(stream, at, 0, 1); /* little-endian */
    at = sz3_put_body(stream, layout->codes - 16, layout->values, 8);
    sz3_put_body(stream, at, layout->body_bytes - layout->codes, 8);

    to = sz3_put(stream + layout->settings, layout->stream_bytes - layout->settings, 1);
    to = sz3_put(to, 1, 1); /* rank */
    to = sz3_put(to, layout->extent_bits, 1);
    to = sz3_put(to, layout->values, (layout->extent_bits + 7) / 8);
    to = sz3_put(to, layout->values, 8);
    to = sz3_put(to, 3, 2); /* no prediction; an absolute bound */
    to = sz3_put(to, bound, 8);
    to = sz3_put(to, 0xA0, 2); /* upstream's default flags; float */
    to = sz3_put(to, SZ3_SYMBOLS, 4);
    sz3_put(to, 0, 5);
}
