/* The plain decoders, written from docs/reference/codecs.md. They share no code with the encoders, check
 * every length, and keep no state. A malformed stream is STATUS_WRONG_DATA, with its place in the stream. */
#pragma once

#include "common/detector/detector.h"
#include "common/reduction/codec.h"
#include "common/reduction/plug_in.h"

/* What a run's Configure says about one panel's streams. */
struct stream_layout {
    enum codec codec;
    uint32_t rows, cols;
    float error_bound;         /* lossy codecs */
    struct tiling tiling;      /* raw */
    uint32_t adc_shift;        /* lossless */
    const uint16_t *predicted; /* lossless: rows x cols rounded pedestals */
    struct plug_in plug_in;    /* a plug-in's codec */
};

/* For a plug-in's codec, opens its decoder; do it last. plug_in_close() ends it. */
enum status decode_open(struct stream_layout *layout, uint32_t panel, const char *settings,
                        struct error *error);

/* Fills rows x cols values in image order: uint16_t where codec_holds_words(), else float. */
enum status decode_stream(const struct stream_layout *layout, const uint8_t *stream, size_t bytes,
                          void *pixels, struct error *error);

/* How many values a stream of calibrated values says it holds. */
enum status decode_count_values(enum codec codec, const uint8_t *stream, size_t bytes, uint64_t *values,
                                struct error *error);

/* What a `dither` stream says that its random numbers were drawn for. */
struct dither_key {
    uint64_t timestamp;
    uint32_t panel;
};

enum status decode_dither_key(const uint8_t *stream, size_t bytes, struct dither_key *key,
                              struct error *error);
