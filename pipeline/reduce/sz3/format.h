/* The two back ends' encoders of `sz3` share the Huffman code, and everything in a stream but the codes
 * and the misfits. Symbol 0 is a misfit, a value stored as a float; any other is a bin plus the radius. */
#pragma once

#include <string.h>

#include "common/reduction/codec.h"
#include "pipeline/reduce/quantiser.h"

enum {
    SZ3_RADIUS = 1024,
    SZ3_SYMBOL_BITS = 11,
    SZ3_SYMBOLS = 1 << SZ3_SYMBOL_BITS,
    SZ3_FEWEST_USES = 5,  /* rarer bins are misfits, since one thread works through all the leaves */
    SZ3_WEIGHT_BITS = 17, /* weights that add up to little more give no longer code than the next */
    SZ3_LONGEST_CODE = 24,
    SZ3_MOST_OVERHEAD = 4000,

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
    uint16_t parents[2 * SZ3_SYMBOLS];
    uint16_t symbols[SZ3_SYMBOLS];             /* of the leaves, ascending */
    uint32_t next_codes[SZ3_LONGEST_CODE + 1]; /* by length */
};

/* Offsets are in the body, before it is cut into blocks. */
struct sz3_layout {
    uint32_t values, misfits, leaves, code_bits;
    uint32_t lengths, codes, body_bytes;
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
            tree->parents[node] = (uint16_t)(leaves - 2 - made);
            weight += leaf_weight <= inner_weight ? leaf_weight : inner_weight;
        }
        tree->inner_weights[made] = weight;
    }
}

PORTABLE uint32_t sz3_leaf_depth(const struct sz3_tree *tree, uint32_t leaf)
{
    uint32_t depth = 0;
    for (uint32_t node = tree->leaves - 1 + leaf; node; node = tree->parents[node])
        depth++;
    return depth;
}

/* Completes the leaves' entries of the code table, which hold their depths. SZ3's codes are canonical: they
 * rise with their length, and then with their symbol. */
PORTABLE void sz3_assign_codes(struct sz3_tree *tree, uint32_t *table)
{
    uint32_t *next = tree->next_codes;
    for (uint32_t length = 0; length <= SZ3_LONGEST_CODE; length++)
        next[length] = 0;
    for (uint32_t i = 0; i < tree->leaves; i++)
        next[table[tree->symbols[i]]]++;
    for (uint32_t length = 1, first = 0; length <= SZ3_LONGEST_CODE; length++) {
        const uint32_t count = next[length];
        next[length] = first;
        first = 2 * (first + count);
    }
    for (uint32_t i = 0; i < tree->leaves; i++) {
        uint32_t *entry = &table[tree->symbols[i]];
        *entry |= next[*entry]++ << SZ3_CODE_SHIFT;
    }
    table[0] |= SZ3_AS_MISFIT;
}

PORTABLE uint32_t sz3_digits(uint32_t number)
{
    uint32_t digits = 0;
    while (number >> digits)
        digits++;
    return digits;
}

PORTABLE uint32_t sz3_place(uint32_t body_offset)
{
    return SZ3_BODY_OFFSET + (body_offset / SZ3_BLOCK_BYTES + 1) * SZ3_BLOCK_HEADER + body_offset;
}

PORTABLE struct sz3_layout sz3_lay_out(uint32_t values, uint32_t misfits, uint32_t leaves,
                                       uint32_t lengths_bytes, uint32_t code_bits)
{
    struct sz3_layout layout;
    layout.values = values;
    layout.misfits = misfits;
    layout.leaves = leaves;
    layout.code_bits = code_bits;
    layout.lengths = SZ3_MISFITS_OFFSET + 4 * misfits + 8;
    layout.codes = layout.lengths + lengths_bytes + 16;
    layout.body_bytes = layout.codes + (code_bits + 7) / 8;
    layout.settings = sz3_place(layout.body_bytes - 1) + 1;
    layout.extent_bits = sz3_digits(values);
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

/* Writes the list of the codes' lengths at this offset of the body, and gives its size. Without a stream it
 * only gives the size. Each leaf has two of Elias's gamma codes: the gap from the last leaf's symbol, which
 * the first leaf lacks, and the change in length, folded. */
PORTABLE uint32_t sz3_write_lengths(uint8_t *stream, uint32_t offset, const struct sz3_tree *tree,
                                    const uint32_t *table)
{
    uint64_t pending = 0;
    uint32_t count = 0, bytes = 0;
    for (uint32_t i = 0, last_symbol = 0, last_length = 0; i < tree->leaves; i++) {
        const uint32_t symbol = tree->symbols[i], length = table[symbol] & SZ3_LENGTH_MASK;
        const uint32_t gap = symbol - last_symbol, gap_bits = i ? 2 * sz3_digits(gap) - 1 : 0;
        const uint32_t change =
            length < last_length ? 2 * (last_length - length) : 2 * (length - last_length) + 1;
        const uint32_t change_bits = 2 * sz3_digits(change) - 1;
        pending = (pending << gap_bits | gap) << change_bits | change;
        for (count += gap_bits + change_bits; count >= 8; count -= 8, bytes++)
            if (stream)
                sz3_put_body(stream, offset + bytes, pending >> (count - 8), 1);
        last_symbol = symbol;
        last_length = length;
    }
    if (stream && count)
        sz3_put_body(stream, offset + bytes, pending << (8 - count), 1);
    return bytes + (count > 0);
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
    at = sz3_put_body(stream, at, layout->leaves, 4);
    sz3_put_body(stream, at, 0, 4); /* the first leaf's symbol */
    at = sz3_put_body(stream, layout->codes - 16, layout->values, 8);
    sz3_put_body(stream, at, layout->code_bits, 8);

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
