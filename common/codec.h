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
    CODEC_COUNT,
};

/* NULL-terminated. */
extern const char *const codec_names[CODEC_COUNT + 1];

/* Written into Configure. SZ3's is the data version in upstream's streams. */
static inline unsigned codec_stream_version(enum codec codec)
{
    return codec == CODEC_SZ3 ? 0x03030200 : 1;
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
