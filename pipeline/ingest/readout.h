/* A readout is a set of cards, models or real ones, with their DMA buffers. Whatever the route, a frame ends
 * up in the ring with its doorbell set, for doorbells->scan() to find. The order is open, allocate, arm,
 * start; then poll, scan, clear and free for each frame; then finish and close. No call after start waits. */
#pragma once

#include "common/link/fibre.h"
#include "firmware-models/card.h"
#include "pipeline/ingest/dma_engine.h"

struct readout_settings {
    struct device *device; /* holds the buffers; close it after the readout */
    const char *paths;     /* of real cards, as --card takes them; NULL or empty for models */
    uint32_t first_panel, cards;
    struct fibre *fibre;   /* feeds models; real cards have one only if an emulator feeds them */
    enum route_kind route; /* of real cards */

    /* Only models use the rest. */
    enum card_kind model;
    bool resident;                 /* with a pool that stays in the buffers */
    const struct frame_feed *feed; /* of a resident link whose frames are all new; else NULL */
};

struct readout {
    const struct readout_ops *ops;
    struct readout_settings settings;
    const struct doorbell_ops *doorbells;
    struct buffer_ring ring;  /* bus_width and cards are known once it is open */
    struct dma_engine engine; /* unused where cards write by GPUDirect */
    uint8_t *allocation;      /* that holds the ring */
    /* NVIDIA orders a card's writes into a GPU only for work that starts after them. A head is then sound
     * only from a scan that began after an earlier one had seen its doorbell. */
    bool needs_second_scan;
    uint32_t most_buffers;
    uint32_t frame_bytes;
    uint64_t bytes_moved; /* by copies into the ring */
    char route[256];      /* how frames reach the ring, in words; settled by readout_allocate() */
};

struct readout_ops {
    enum status (*attach)(struct readout *readout, struct error *error); /* the ring has been allocated */
    enum status (*arm)(struct readout *readout, struct error *error);
    enum status (*poll)(struct readout *readout, bool *busy, struct error *error);
    enum status (*free)(struct readout *readout, uint32_t card, uint32_t buffer, struct error *error);
    enum status (*check)(struct readout *readout, struct error *error); /* may be NULL */
    void (*close)(struct readout *readout);
    /* These feed the engine. release() gets take()'s position once those frames and all earlier are copied.
     */
    enum status (*take)(struct readout *readout, struct dma_transfer *transfers, size_t capacity,
                        size_t *count, uint64_t *position, struct error *error);
    enum status (*release)(struct readout *readout, uint64_t position, struct error *error);
};

/* The caller closes *readout, also after a failure. */
enum status readout_open(const struct readout_settings *settings, struct readout **readout,
                         struct error *error);

/* Closing turns writing off and leaves no address in a card. The readout may be NULL. */
void readout_close(struct readout *readout);

/* This makes the ring, once, and tells the cards of it. A frame is cut at the first word of the bus that lies
 * beyond `frame_bytes`. Buffers lie `stride` apart, which is readout_stride() of at least that. */
enum status readout_allocate(struct readout *readout, uint32_t buffers, uint64_t stride, uint32_t frame_bytes,
                             struct error *error);
uint64_t readout_stride(uint64_t frame_bytes);

/* Arming frees every buffer and turns writing on. Real cards deliver from here on. */
static inline enum status readout_arm(struct readout *readout, struct error *error)
{
    return readout->ops->arm(readout, error);
}

/* The fibre's emulator may begin after this. */
void readout_start(struct readout *readout);

/* A poll moves frames on the routes that need the host for it. It sets *busy if more work may be waiting. */
static inline enum status readout_poll(struct readout *readout, bool *busy, struct error *error)
{
    return readout->ops->poll(readout, busy, error);
}

/* Buffers go back in two steps, each for `count` buffers in rotation and for all cards. The caller queues the
 * first after the work that reads them, and calls the second when the queue has got that far. */
enum status readout_clear(struct readout *readout, struct device_queue *queue, uint32_t first, uint32_t count,
                          struct error *error);
enum status readout_free(struct readout *readout, uint32_t first, uint32_t count, struct error *error);

/* This fails if the emulator has gone in mid-run, or a card has stopped. It costs system calls. */
enum status readout_check(struct readout *readout, struct error *error);

/* A readout is idle when no copy into the ring is under way. */
static inline bool readout_is_idle(const struct readout *readout)
{
    return dma_engine_idle(&readout->engine);
}

/* The fibre's emulator learns that the run has arrived whole. */
void readout_finish(struct readout *readout);

/* Only the two kinds of readout use the rest. */
enum status readout_open_models(const struct readout_settings *settings, struct readout **readout,
                                struct error *error);
enum status readout_open_cards(const struct readout_settings *settings, struct readout **readout,
                               struct error *error);
struct readout readout_of(const struct readout_ops *ops, const struct readout_settings *settings);
uint32_t readout_payload_limit(const struct readout *readout);
struct card_buffers readout_buffers(const struct readout *readout, uint32_t card);
