/* Encoders, files and decoders must agree on these facts. docs/reference/codecs.md specifies the streams. */
#pragma once

#include <stdbool.h>

#include "common/reduction/beamrig.h"

enum {
    PLUG_INS_MAX = 8,
    STREAM_MOST_VALUES = 40000000, /* the GPU keeps a stream's chunk offsets in shared memory */
};

struct codec_facts {
    uint32_t version;       /* of its streams, which Configure states */
    uint32_t older_version; /* the oldest that is still read; 0 where there is no other */
    bool holds_words;       /* its streams give back raw words, and not calibrated values */
    bool keeps_tiles;       /* they are the detector's own array, so a prescaled event needs no other */
    bool predicts_words;    /* they hold differences from the pedestals, which Configure gives */
    bool bounded;           /* it is judged by the error bound, and not bit for bit */
    bool counts_photons;    /* it has `struct photon_settings`, and is judged by the promise that they give */
    bool varies_by_event;   /* two events with the same frame may have different streams */
    bool keeps_boxes;       /* it needs the peaks, keeps a box of pixels round each, and averages the rest */
    bool follows_stage;     /* it needs only calibrated values, so a stage may change them first */
    bool states_bound;      /* its streams claim their error bound, which SLAC's Configure does not state */
    float least_pixel_bytes; /* of a codec that does not compress; else 0 */
    const char *slac_name;   /* the algorithm under which SLAC's GPU pipeline writes it, or NULL */
    const struct beamrig_codec *plug_in; /* NULL for a built-in codec */
};

struct photon_settings {
    double kev;             /* of one photon; 0 where that is not known */
    double extra_beam_time; /* as a share */
};

/* Upstream's streams state their data version. Both are read, and the first is written. */
#define SZ3_DATA_VERSION 0x03040000u
#define SZ3_OLDER_DATA_VERSION 0x03030200u

/* Each row has a codec's constant, its NAME and its facts. By that name, pipeline/reduce/ finds NAME_encoder
 * and NAME_cuda_ops, and golden/decode/ finds NAME_decoder. Add a row at the end. */
#define BUILT_IN_CODECS(ROW)                                                                                 \
    ROW(CODEC_RAW, raw, .version = 1, .holds_words = true, .keeps_tiles = true, .least_pixel_bytes = 1.5f)   \
    ROW(CODEC_CALIB, calib, .version = 1, .follows_stage = true, .slac_name = "noOp",                        \
        .least_pixel_bytes = 4)                                                                              \
    ROW(CODEC_PACK, pack, .version = 1, .bounded = true, .follows_stage = true)                              \
    ROW(CODEC_LC, lc, .version = 1, .bounded = true, .follows_stage = true, .slac_name = "lc")               \
    ROW(CODEC_PFPL, pfpl, .version = 1, .bounded = true, .follows_stage = true, .slac_name = "pfpl",         \
        .states_bound = true)                                                                                \
    ROW(CODEC_SZ3, sz3, .version = SZ3_DATA_VERSION, .older_version = SZ3_OLDER_DATA_VERSION,                \
        .bounded = true, .follows_stage = true)                                                              \
    ROW(CODEC_LOSSLESS, lossless, .version = 1, .holds_words = true, .predicts_words = true)                 \
    ROW(CODEC_DITHER, dither, .version = 1, .bounded = true, .follows_stage = true, .varies_by_event = true) \
    ROW(CODEC_ROIBIN, roibin, .version = 1, .bounded = true, .keeps_boxes = true)                            \
    ROW(CODEC_PHOTON, photon, .version = 1, .counts_photons = true, .follows_stage = true,                   \
        .varies_by_event = true)                                                                             \
    ROW(CODEC_SLEEK, sleek, .version = 1, .bounded = true, .follows_stage = true, .slac_name = "sleek")

#define CONSTANT_OF_CODEC(constant, ...) constant,

enum codec {
    BUILT_IN_CODECS(CONSTANT_OF_CODEC) FIRST_PLUG_IN_CODEC,
    CODECS_MAX = FIRST_PLUG_IN_CODEC + PLUG_INS_MAX,
    NO_CODEC = CODECS_MAX,
    /* reduce_choose_codec() takes one of these three. */
    COUNTING_CODEC = CODEC_PHOTON,
    EXACT_WORDS_CODEC = CODEC_LOSSLESS,
    EXACT_VALUES_CODEC = CODEC_CALIB,

    PRESCALE_CODEC = CODEC_RAW, /* in which a prescaled event keeps its raw words */
};

/* The list ends with NULL, after the plug-ins that are loaded. */
extern const char *codec_names[CODECS_MAX + 1];

const struct codec_facts *codec_facts(enum codec codec);

/* Such a codec of SLAC's scales its values by a bound that its streams do not state. */
bool codec_needs_given_bound(enum codec codec);

/* Fills the free row `codec` from a plug-in's table. */
void codec_add_plug_in(enum codec codec, const struct beamrig_codec *table);
