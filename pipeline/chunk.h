/* The unit of work of every pixel stage: a thread block on the GPU, a few cache-sized arrays on the CPU. */
#pragma once

enum {
    CHUNK_VALUES = 4096,
    GROUP_VALUES = 16, /* a GPU thread's share */
    CHUNK_GROUPS = CHUNK_VALUES / GROUP_VALUES,
};
