/* These are the lengths of the Huffman codes of `photon`. They are a part of its format, like its magic. */
#pragma once

#include <stdint.h>

enum {
    PHOTON_LONGEST_CODE = 16
};

/* `kind` is a run's, from 1 to 31, and `index` is from 0 to 255. */
uint32_t photon_code_length(uint32_t kind, uint32_t index);
