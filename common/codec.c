#include "common/codec.h"

const char *const codec_names[CODEC_COUNT + 1] = {"raw", "calib",    "pack",   "lc",    "pfpl",
                                                  "sz3", "lossless", "roibin", "dither"};
