/* The fuzz targets. Each takes any bytes, and aborts where a parser breaks its promise. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "common/base/util.h"
#include "tests/fuzz/input.h"

typedef void target_function(struct input input);

target_function fuzz_xtc2, fuzz_batcher, fuzz_packets, fuzz_npy, fuzz_text, fuzz_yaml;
target_function fuzz_raw, fuzz_pack, fuzz_dither, fuzz_photon, fuzz_lossless, fuzz_lc, fuzz_pfpl, fuzz_sleek,
    fuzz_sz3, fuzz_roibin;

/* libFuzzer's own. */
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

/* Changes a few bytes in place, away from the zeros that pad Names and make up most of a small file. */
size_t mutate_xtc2(uint8_t *data, size_t size, unsigned seed);

/* Changes what lies inside the stream's zstd frame. Returns 0 if it has none. */
size_t mutate_sz3_body(uint8_t *data, size_t size, size_t most);
