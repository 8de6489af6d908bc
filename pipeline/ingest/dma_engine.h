/* Carries out the card models' transfers with the device's copy engines. It lives in the consumer because a
 * second process can write into a busy GPU at only a few GB/s. */
#pragma once

#include "firmware-models/card_bank.h"
#include "pipeline/ingest/doorbells.h"
#include "pipeline/run.h"

enum {
    DMA_ENGINE_DEPTH = 4
};

struct dma_submission {
    struct dma_transfer *transfers;
    struct device_mark *copied, *rung;
    uint64_t position;
};

struct dma_engine {
    struct device *device;
    const struct doorbell_ops *doorbells;
    struct card_bank *bank;
    struct buffer_ring ring;
    struct device_queue *copy_queue, *doorbell_queue;
    struct dma_submission submissions[DMA_ENGINE_DEPTH];
    uint64_t submitted, retired;
    size_t capacity; /* of a submission */
    uint32_t *stale;
    const uint8_t **resident; /* (buffer, card): the pixels that lie there; NULL over PCIe */
    uint64_t bytes_moved;
};

/* A resident link loads the fibre's pool into the buffers now, and later copies only pixels that are not
 * where they belong. Close it after failure too. */
enum status dma_engine_open(struct dma_engine *engine, const struct pipeline_run *run, struct card_bank *bank,
                            const struct buffer_ring *ring, struct error *error);
void dma_engine_close(struct dma_engine *engine);

/* Never waits. Sets *busy if more work may be waiting. */
enum status dma_engine_poll(struct dma_engine *engine, bool *busy, struct error *error);

static inline bool dma_engine_idle(const struct dma_engine *engine)
{
    return engine->submitted == engine->retired;
}
