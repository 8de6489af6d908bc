#include <stdlib.h>

#include "pipeline/reduce/encoder.h"
#include "pipeline/reduce/sz3/format.h"

enum {
    HISTOGRAMS = 4 /* neighbours often share a symbol, and would wait for each other's increment */
};

struct workspace {
    uint16_t *symbols;
    float *unfit; /* the values of symbol 0, in order */
    uint8_t *codes;
    uint32_t uses[SZ3_SYMBOLS], table[SZ3_SYMBOLS];
    struct sz3_tree tree;
};

static size_t scratch_bytes(const struct reduce_job *job)
{
    return (size_t)job->frames.chunks * CHUNK_VALUES * (sizeof(uint16_t) + sizeof(float) + 3) + STREAM_SLACK;
}

VECTORISED static void quantise_frame(const struct frame *frame, struct workspace *work)
{
    _Alignas(64) float values[CHUNK_VALUES];
    uint32_t histograms[HISTOGRAMS][SZ3_SYMBOLS + 16] = {{0}};
    const struct quantiser quantiser = frame->job->quantiser;
    float *unfit = work->unfit;
    for (uint32_t chunk = 0; chunk < frame->job->frames.chunks; chunk++) {
        uint16_t *symbols = work->symbols + (size_t)chunk * CHUNK_VALUES;
        uint16_t lowest = UINT16_MAX;
        frame_load_chunk(frame, chunk, values);
        for (size_t i = 0; i < CHUNK_VALUES; i++) {
            symbols[i] = (uint16_t)sz3_symbol(quantiser, values[i]);
            lowest = symbols[i] < lowest ? symbols[i] : lowest;
        }
        for (size_t i = 0; i < CHUNK_VALUES; i += HISTOGRAMS)
            for (size_t j = 0; j < HISTOGRAMS; j++)
                histograms[j][symbols[i + j]]++;
        for (size_t i = 0; !lowest && i < CHUNK_VALUES; i++)
            if (!symbols[i])
                *unfit++ = values[i];
    }
    for (size_t symbol = 0; symbol < SZ3_SYMBOLS; symbol++) {
        work->uses[symbol] = 0;
        for (size_t j = 0; j < HISTOGRAMS; j++)
            work->uses[symbol] += histograms[j][symbol];
    }
    work->uses[SZ3_RADIUS] -=
        frame->job->frames.chunks * CHUNK_VALUES - frame->job->frames.values; /* the zeros that fill up */
}

static int compare_keys(const void *a, const void *b)
{
    return (load_u32(a) > load_u32(b)) - (load_u32(a) < load_u32(b));
}

static struct sz3_layout choose_codes(struct workspace *work, uint32_t values)
{
    struct sz3_tree *tree = &work->tree;
    uint32_t *uses = work->uses, code_bits = 0;
    tree->leaves = 0;
    for (uint32_t symbol = SZ3_SYMBOLS; symbol--;) {
        if (sz3_has_leaf(symbol, uses[symbol]))
            tree->keys[tree->leaves++] = sz3_key(symbol, uses[symbol], values);
        else
            uses[0] += uses[symbol];
    }
    for (uint32_t i = 0; i < tree->leaves; i++)
        tree->symbols[i] = tree->keys[tree->leaves - 1 - i] % SZ3_SYMBOLS;
    qsort(tree->keys, tree->leaves, sizeof *tree->keys, compare_keys);
    sz3_link_tree(tree);
    for (uint32_t leaf = 0; leaf < tree->leaves; leaf++) {
        uint32_t symbol = tree->keys[leaf] % SZ3_SYMBOLS;
        work->table[symbol] = sz3_leaf_depth(tree, leaf);
        code_bits += uses[symbol] * work->table[symbol];
    }
    sz3_assign_codes(tree, work->table);
    for (uint32_t symbol = 0; symbol < SZ3_SYMBOLS; symbol++)
        if (!sz3_has_leaf(symbol, uses[symbol]))
            work->table[symbol] = work->table[0];
    return sz3_lay_out(values, uses[0], tree->leaves, sz3_write_lengths(NULL, 0, tree, work->table),
                       code_bits);
}

struct code_writer {
    uint8_t *to;
    uint64_t pending; /* in its low `count` bits */
    uint32_t count;
};

static inline void put_code(struct code_writer *writer, uint64_t code, uint32_t length)
{
    writer->pending = writer->pending << length | code;
    writer->count += length;
    store_u64(writer->to, __builtin_bswap64(writer->pending << (64 - writer->count)));
    writer->to += writer->count / 8;
    writer->count %= 8;
}

/* Codes go to the workspace, misfits straight into the stream. */
VECTORISED static void write_symbols(const struct reduce_job *job, const struct workspace *work,
                                     uint8_t *stream)
{
    const struct quantiser quantiser = job->quantiser;
    const uint16_t *symbols = work->symbols;
    const uint32_t *table = work->table;
    const float *unfit = work->unfit;
    struct code_writer writer = {.to = work->codes};
    uint32_t misfit_offset = SZ3_MISFITS_OFFSET;
    for (size_t i = 0, count = job->frames.values; i < count;) {
        /* Four common symbols at a time, joined before they meet the chain through the writer. */
        for (; i + 4 <= count; i += 4) {
            uint32_t a = table[symbols[i]], b = table[symbols[i + 1]];
            uint32_t c = table[symbols[i + 2]], d = table[symbols[i + 3]];
            uint32_t length = (uint8_t)a + (uint8_t)b + (uint8_t)c + (uint8_t)d;
            if (length > 56) /* as it is with SZ3_AS_MISFIT */
                break;
            uint64_t front = (uint64_t)(a >> SZ3_CODE_SHIFT) << (b & 63) | b >> SZ3_CODE_SHIFT;
            uint64_t back = (uint64_t)(c >> SZ3_CODE_SHIFT) << (d & 63) | d >> SZ3_CODE_SHIFT;
            put_code(&writer, front << ((c + d) & 63) | back, length);
        }
        if (i == count)
            break;
        uint32_t symbol = symbols[i++], entry = table[symbol];
        put_code(&writer, entry >> SZ3_CODE_SHIFT, entry & SZ3_LENGTH_MASK);
        if (entry & SZ3_AS_MISFIT)
            misfit_offset =
                sz3_put_body(stream, misfit_offset,
                             symbol ? bits_of_float(sz3_bin_value(quantiser, symbol)) : load_u32(unfit++), 4);
    }
}

static size_t encode(const struct frame *frame, uint8_t *stream)
{
    const struct reduce_job *job = frame->job;
    const size_t padded = (size_t)job->frames.chunks * CHUNK_VALUES;
    struct workspace work;
    work.symbols = frame->scratch;
    work.unfit = (float *)(work.symbols + padded);
    work.codes = (uint8_t *)(work.unfit + padded);

    quantise_frame(frame, &work);
    struct sz3_layout layout = choose_codes(&work, job->frames.values);
    sz3_write_framing(stream, &layout, job->quantiser.bound);
    sz3_write_lengths(stream, layout.lengths, &work.tree, work.table);
    write_symbols(job, &work, stream);
    for (uint32_t at = layout.codes, piece; at < layout.body_bytes; at += piece) {
        piece = (uint32_t)min_u64(layout.body_bytes - at, SZ3_BLOCK_BYTES - at % SZ3_BLOCK_BYTES);
        memcpy(stream + sz3_place(at), work.codes + (at - layout.codes), piece);
    }
    return layout.stream_bytes;
}

static enum status prepare(struct reduce_job *job, const struct reduce_setup *setup, struct error *error)
{
    (void)error;
    job->quantiser = quantiser_for(setup, 2);
    job_reserve_output(job, CHUNK_VALUES * 11 / 2, SZ3_MOST_OVERHEAD);
    return STATUS_OK;
}

const struct encoder sz3_encoder = {
    .prepare = prepare, .cpu_scratch_bytes = scratch_bytes, .cpu_encode = encode};
