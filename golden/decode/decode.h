/* The plain decoders are written from docs/reference/codecs.md. They share no code with the encoders, check
 * every length, and keep no state. A malformed stream is STATUS_WRONG_DATA, with its place in the stream. */
#pragma once

#include "common/detector/detector.h"
#include "common/reduction/codec.h"
#include "common/reduction/plug_in.h"

/* A run's Configure says this about one panel's streams. */
struct panel_layout {
    enum codec codec;
    uint32_t rows, cols;
    float error_bound;         /* where the codec is bounded */
    struct tiling tiling;      /* where it keeps tiles */
    bool values_in_tiles;      /* calibrated values lie tile after tile too, as SLAC's can */
    uint32_t adc_shift;        /* where it predicts words */
    const uint16_t *predicted; /* likewise: rows x cols rounded pedestals */
    struct plug_in plug_in;    /* where it comes from a plug-in */
};

/* Opens the decoder of a plug-in's codec, once the rest of the layout is filled. plug_in_close() ends it. */
enum status decode_open(struct panel_layout *layout, uint32_t panel, const char *settings,
                        struct error *error);

/* Fills rows x cols values in image order: uint16_t where the codec holds words, else float. */
enum status decode_stream(const struct panel_layout *layout, const uint8_t *stream, size_t bytes,
                          void *pixels, struct error *error);

/* This says which of a layout's streams the kernels of cuda.h decode. */
enum kernel_reach {
    KERNELS_DECODE_NONE,
    KERNELS_DECODE_OURS, /* They also refuse sound streams of other writers. */
    KERNELS_DECODE_ALL,
};

enum kernel_reach decode_kernel_reach(const struct panel_layout *layout);

/* A stream's head says this about it. What it does not say is 0. */
struct stream_claims {
    uint64_t values;
    float error_bound;
    bool has_origin; /* it was made for the event and the panel below, and fits no other */
    uint64_t timestamp;
    uint32_t panel;
};

enum status decode_claims(enum codec codec, const uint8_t *stream, size_t bytes, struct stream_claims *claims,
                          struct error *error);
