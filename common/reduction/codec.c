#include "common/reduction/codec.h"

const char *codec_names[CODEC_COUNT + 1] = {"raw", "calib",    "pack",   "lc",    "pfpl",
                                            "sz3", "lossless", "roibin", "dither"};

const struct beamrig_codec *codec_plug_ins[CODEC_COUNT];
