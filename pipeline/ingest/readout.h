/* A set of cards with their DMA buffers: models or real ones, behind one interface. Whatever the route, a
 * frame ends up in the ring with its doorbell set, for doorbells->scan() to find.
 *
 * The order is open, allocate, arm, start; then poll, scan, clear and free for each frame; then finish and
 * close. No call after start waits. */
#pragma once

#include "common/link/fibre.h"
#include "firmware-models/card.h"
#include "pipeline/ingest/doorbells.h"

struct readout_settings {
    struct device *device; /* holds the buffers; close it after the readout */
    const char *paths;     /* of real cards, as --card takes them; NULL or empty for models */
    uint32_t first_panel, cards;
    struct fibre
        *fibre; /* feeds models. Real cards need none, but follow an emulator that sends through them */
    enum route_kind route; /* of real cards */

    /* Of models. */
    enum card_kind model;
    bool resident;
};

struct readout {
    const struct readout_ops *ops;
    struct readout_settings settings;
    const struct doorbell_ops *doorbells;
    struct buffer_ring ring; /* bus_width and cards are known once it is open */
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
    bool (*is_idle)(const struct readout *readout);
    void (*close)(struct readout *readout);
};

/* Close *readout after failure too. */
enum status readout_open(const struct readout_settings *settings, struct readout **readout,
                         struct error *error);

/* Turns writing off and leaves no address in a card. Takes NULL too. */
void readout_close(struct readout *readout);

/* Makes the ring, once, and tells the cards of it. Longer frames than `frame_bytes` will be cut. Buffers lie
 * `stride` apart: at least readout_stride(frame_bytes), and a multiple of 256. */
enum status readout_allocate(struct readout *readout, uint32_t buffers, uint64_t stride, uint32_t frame_bytes,
                             struct error *error);
uint64_t readout_stride(uint64_t frame_bytes);

/* Frees every buffer and turns writing on. Real cards deliver from here on. */
static inline enum status readout_arm(struct readout *readout, struct error *error)
{
    return readout->ops->arm(readout, error);
}

/* Lets the fibre's emulator begin. */
void readout_start(struct readout *readout);

/* Moves frames on the routes that need the host for it. Sets *busy if more work may be waiting. */
static inline enum status readout_poll(struct readout *readout, bool *busy, struct error *error)
{
    return readout->ops->poll(readout, busy, error);
}

/* Buffers go back in two steps, each for `count` buffers in rotation and for all cards: queue the first after
 * the work that reads them, and call the second when the queue has got that far. */
enum status readout_clear(struct readout *readout, struct device_queue *queue, uint32_t first, uint32_t count,
                          struct error *error);
enum status readout_free(struct readout *readout, uint32_t first, uint32_t count, struct error *error);

/* Fails if the emulator has gone without ending its run, or a card has stopped. Costs system calls. */
enum status readout_check_link(struct readout *readout, struct error *error);

/* No copy into the ring is under way. */
static inline bool readout_is_idle(const struct readout *readout)
{
    return readout->ops->is_idle(readout);
}

/* Tells the fibre's emulator that the run has arrived whole. */
void readout_finish(struct readout *readout);

/* The two kinds, and what they share. */
enum status readout_open_models(const struct readout_settings *settings, struct readout **readout,
                                struct error *error);
enum status readout_open_cards(const struct readout_settings *settings, struct readout **readout,
                               struct error *error);
struct readout readout_of(const struct readout_ops *ops, const struct readout_settings *settings);
struct card_buffers readout_buffers(const struct readout *readout, uint32_t card);
