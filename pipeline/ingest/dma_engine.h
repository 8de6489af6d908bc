/* The DMA engine copies frames from host memory into the ring with the device's copy engines, and rings their
 * doorbells. It lives in the consumer because a second process writes into a busy GPU at only a few GB/s. */
#pragma once

#include "pipeline/ingest/doorbells.h"

struct readout;

enum {
    DMA_ENGINE_DEPTH = 4
};

struct dma_submission {
    struct dma_transfer *transfers;
    struct device_mark *copied, *rung;
    uint64_t position;
};

struct dma_engine {
    struct readout *readout;
    struct device *device;
    struct buffer_ring ring;
    struct device_queue *copy_queue, *doorbell_queue;
    struct dma_submission submissions[DMA_ENGINE_DEPTH];
    uint64_t submitted, retired;
    size_t capacity; /* of a submission */
    uint32_t *stale;
    const uint8_t **resident; /* (buffer, card): the pixels that lie there; NULL over PCIe */
    uint8_t *pool;            /* a resident link's copy of the fibre's, on the device */
};

/* The caller closes the engine, also after a failure. */
enum status dma_engine_open(struct dma_engine *engine, struct readout *readout, struct error *error);
void dma_engine_close(struct dma_engine *engine);

/* A resident link loads the fibre's pool into the buffers now. Later only pixels that are not where they
 * belong are copied, within the device. */
enum status dma_engine_load_pool(struct dma_engine *engine, struct error *error);

/* A poll never waits. It sets *busy if more work may be waiting. */
enum status dma_engine_poll(struct dma_engine *engine, bool *busy, struct error *error);

static inline bool dma_engine_idle(const struct dma_engine *engine)
{
    return engine->submitted == engine->retired;
}
