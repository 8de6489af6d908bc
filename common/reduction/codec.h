/* What encoders, files and decoders must agree on. docs/reference/codecs.md specifies the streams. */
#pragma once

#include <stdbool.h>

#include "common/reduction/beamrig.h"

enum {
    PLUG_INS_MAX = 8,
    CODEC_MOST_VALUES = 40000000, /* of one stream: the GPU keeps its chunk offsets in shared memory */
};

enum codec {
    CODEC_RAW,
    CODEC_CALIB,
    CODEC_PACK,
    CODEC_LC,
    CODEC_PFPL,
    CODEC_SZ3,
    CODEC_LOSSLESS,
    CODEC_ROIBIN,
    CODEC_DITHER,
    CODEC_FIRST_PLUG_IN,
    CODEC_COUNT = CODEC_FIRST_PLUG_IN + PLUG_INS_MAX,
};

/* NULL-terminated. Loading a plug-in adds to both. */
extern const char *codec_names[CODEC_COUNT + 1];
extern const struct beamrig_codec *codec_plug_ins[CODEC_COUNT]; /* NULL for a codec of our own */

#define SZ3_DATA_VERSION 0x03030200u /* in upstream's streams */

/* Written into Configure. */
static inline unsigned codec_stream_version(enum codec codec)
{
    if (codec_plug_ins[codec])
        return codec_plug_ins[codec]->plug_in.version;
    return codec == CODEC_SZ3 ? SZ3_DATA_VERSION : 1;
}

static inline bool codec_has_flag(enum codec codec, enum beamrig_codec_flag flag)
{
    return codec_plug_ins[codec] && codec_plug_ins[codec]->flags & flag;
}

/* Its streams give back raw words; the others' give calibrated values. */
static inline bool codec_holds_words(enum codec codec)
{
    return codec == CODEC_RAW || codec == CODEC_LOSSLESS;
}

static inline bool codec_is_lossy(enum codec codec)
{
    return !codec_holds_words(codec) && codec != CODEC_CALIB && !codec_has_flag(codec, BEAMRIG_CODEC_EXACT);
}

/* Two events with the same frame may have different streams, so one cannot vouch for the other. */
static inline bool codec_varies_by_event(enum codec codec)
{
    return codec == CODEC_DITHER || codec_has_flag(codec, BEAMRIG_CODEC_VARIES_BY_EVENT);
}

/* A stage changes values, and neither the words nor the peaks that roibin keeps. */
static inline bool codec_can_follow_stage(enum codec codec)
{
    return !codec_holds_words(codec) && codec != CODEC_ROIBIN;
}
