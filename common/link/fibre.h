/* The link from the emulator to the card models: a pool of frames and a ring of descriptors in shared memory.
 * The memory has no name and is handed over an abstract socket, so nothing outlives the two processes, and
 * each sees the other die. */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "common/base/clock.h"
#include "common/detector/batcher.h"
#include "common/detector/detector.h"
#include "common/detector/timing.h"
#include "common/link/packets/flow.h"
#include "common/link/settings.h"

enum {
    FIBRE_RING = 4096,             /* more than any card holds before it pauses */
    FIBRE_OPENING_TRANSITIONS = 4, /* descriptors before the first event */
};

struct fibre_shape {
    uint32_t panels, rows, cols;
    uint32_t slots;  /* of the pool, each with one event's panels */
    bool fixed_pool; /* filled before the run and never rewritten; event i uses slot i mod slots */
    bool paced;
    bool has_spare;     /* a slot, for spoiled frames */
    bool prescaled;     /* some events have TIMING_KEEP_RAW */
    uint32_t consumers; /* each takes its own panels of every descriptor */
    double rate;        /* of the timestamps, Hz */
    uint32_t counter_offset;
    struct framing framing;
    uint32_t body_bytes; /* of an event's batch; the slot after the last then has a transition's body */
};

/* One frame from every panel. */
struct fibre_descriptor {
    struct timing_header header;
    uint64_t arrival; /* on the monotonic clock, when paced */
    uint32_t slot;
    uint32_t pixel_bytes; /* of each panel's body: all that follows the timing header */
    struct {
        uint32_t lost_packet; /* unless 0, chooses one that is not sent */
        uint16_t stall_ms;    /* for which the cards hold the frame back */
        bool bus_error;
    } mishap; /* planted */
};

/* The counters run freely; a store releases what the other side's load acquires. */
struct fibre_shared {
    uint64_t magic;
    struct fibre_shape shape;
    alignas(64) _Atomic uint64_t published; /* by the emulator: descriptors and their pixels */
    _Atomic uint64_t withheld;
    atomic_bool cut; /* the thread that feeds a local fibre has failed */
    struct fibre_end {
        alignas(64) _Atomic uint64_t released; /* by a consumer: all its cards have moved these */
        _Atomic uint64_t pause_depth;          /* frames waiting at which they pause; 0 until armed */
        atomic_bool finished;                  /* it may go now */
    } ends[RANKS_MAX];
    struct packet_flow packets; /* where the pixels go as packets, and the fibre carries the timing */
    alignas(64) struct fibre_descriptor ring[FIBRE_RING];
};

struct fibre {
    struct fibre_shared *shared;
    uint8_t *pool;
    size_t pool_bytes;
    struct fibre_end *end; /* a consumer's own */
    int memory, listener;
    uint32_t peer_count;
    int peers[RANKS_MAX];
};

#define FIBRE_CLOSED ((struct fibre){.memory = -1, .listener = -1})

/* Whether it begins with "fibre:". */
bool fibre_is_address(const char *address);

/* Checks that `address` is "fibre:NAME". */
enum status fibre_check_address(const char *address, struct error *error);

/* The emulator's end. Close it after failure too. */
enum status fibre_create(struct fibre *fibre, const char *address, const struct fibre_shape *shape,
                         struct error *error);

/* A fibre within one process, which holds both ends. The shape may have no slots. Close it after failure too.
 */
enum status fibre_create_local(struct fibre *fibre, const struct fibre_shape *shape, struct error *error);

/* Whether fibre_accept() would not have to wait. */
bool fibre_has_caller(const struct fibre *fibre);

/* Waits for each consumer for `limit` seconds, where 0 is for ever, and starts the counters from 0. */
enum status fibre_accept(struct fibre *fibre, double limit, struct error *error);

/* The consumer's end; waits for the emulator likewise. Close it after failure too. */
enum status fibre_connect(struct fibre *fibre, const char *address, double limit, struct error *error);

/* The same without a word to the log. Past the deadline it fails with STATUS_TOO_SLOW. */
enum status fibre_connect_by(struct fibre *fibre, const char *address, uint64_t deadline,
                             struct error *error);

/* Looks at the time, and fails once --peer-timeout has gone by in `waiting`, as "waiting for a consumer". */
enum status fibre_keep_waiting(struct patience *patience, const char *waiting, struct error *error);

/* Whether the emulator has gone or, asked by it, a consumer before its time. Costs system calls. */
bool fibre_peer_gone(const struct fibre *fibre);

/* The lowest of all consumers'. */
uint64_t fibre_released(const struct fibre *fibre);
uint64_t fibre_pause_depth(const struct fibre *fibre);

void fibre_close(struct fibre *fibre);

/* Copies up to `room` bytes of a panel's frame as a card gets it. Returns the size of the whole. */
size_t fibre_payload(const struct fibre *fibre, const struct fibre_descriptor *descriptor, uint32_t panel,
                     uint8_t *to, size_t room);

/* The rest is 0. */
static inline struct fibre_shape fibre_shape_of(const struct detector *detector, uint32_t panels)
{
    struct fibre_shape shape = {.panels = panels, .rows = detector->rows, .cols = detector->cols};
    shape.framing = detector->framing;
    shape.body_bytes = detector->framing.line_bytes ? batcher_event_body_bytes(detector) : 0;
    return shape;
}

/* Of an event's body. */
static inline size_t fibre_panel_bytes(const struct fibre_shape *shape)
{
    return shape->body_bytes ? shape->body_bytes : (size_t)shape->rows * shape->cols * sizeof(uint16_t);
}

static inline uint32_t fibre_payload_bytes(const struct fibre_shape *shape, size_t body_bytes)
{
    return (uint32_t)(shape->framing.line_bytes + sizeof(struct timing_header) + body_bytes);
}

/* Of one panel's whole frame. */
static inline uint32_t fibre_event_bytes(const struct detector *detector)
{
    const struct fibre_shape shape = fibre_shape_of(detector, 1);
    return fibre_payload_bytes(&shape, fibre_panel_bytes(&shape));
}

/* For a card. A camera's side streams may be longer than the emulator's. */
static inline uint32_t fibre_payload_limit(const struct fibre_shape *shape)
{
    return fibre_payload_bytes(shape,
                               fibre_panel_bytes(shape) + (shape->body_bytes ? BATCHER_SPARE_BYTES : 0));
}

static inline uint32_t fibre_spare_slot(const struct fibre_shape *shape)
{
    return shape->slots + (shape->body_bytes != 0);
}

static inline uint8_t *fibre_pixels(const struct fibre *fibre, uint32_t slot, uint32_t panel)
{
    const struct fibre_shape *shape = &fibre->shared->shape;
    return fibre->pool + ((size_t)slot * shape->panels + panel) * fibre_panel_bytes(shape);
}
