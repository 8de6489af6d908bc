/* What encoders, files and decoders must agree on. docs/codecs.md specifies the streams. */
#pragma once

#include <stdbool.h>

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
    CODEC_COUNT,
};

/* NULL-terminated. */
extern const char *const codec_names[CODEC_COUNT + 1];

#define SZ3_DATA_VERSION 0x03030200u /* in upstream's streams */

/* Written into Configure. */
static inline unsigned codec_stream_version(enum codec codec)
{
    return codec == CODEC_SZ3 ? SZ3_DATA_VERSION : 1;
}

/* Its streams give back raw words; the others' give calibrated values. */
static inline bool codec_holds_words(enum codec codec)
{
    return codec == CODEC_RAW || codec == CODEC_LOSSLESS;
}

static inline bool codec_is_lossy(enum codec codec)
{
    return !codec_holds_words(codec) && codec != CODEC_CALIB;
}

/* Two events with the same frame may have different streams, so one cannot vouch for the other. */
static inline bool codec_varies_by_event(enum codec codec)
{
    return codec == CODEC_DITHER;
}
