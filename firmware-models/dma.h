/* A card writes these records into a DMA buffer. */
#pragma once

#include "common/detector/timing.h"

/* The header lies at the start of the buffer. It is written after the payload, and in one piece. */
struct dma_header {
    uint32_t status;
    uint32_t bytes; /* of the payload; not 0 is the doorbell */
};

#define DMA_SLAVE_ERROR 0x2u /* a bus response */
#define DMA_OVERFLOW (1u << 2)
#define DMA_START_OF_FRAME (0x2u << 24)

/* The status holds a frame's first and last user byte, which the driver's flags have in that order. */
static inline uint32_t dma_user_bytes(uint32_t flags)
{
    return (flags & 0xFF) << 24 | (flags & 0xFF00) << 8;
}

/* A transfer takes a frame into a buffer: first the timing header and the pixels, then the doorbell. */
struct dma_transfer {
    struct timing_header timing;
    struct dma_header header;
    uint64_t address;
    const uint8_t *pixels; /* header.bytes less the timing header and any batcher line before it */
    uint32_t card, buffer;
};
