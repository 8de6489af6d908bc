/* What the writer and the reader of golden.h5 share (docs/formats.md). */
#pragma once

enum {
    GOLDEN_FORMAT_VERSION = 1,
    GOLDEN_BLOCK_ROWS = 4096, /* of a table, written or read at once */
};
