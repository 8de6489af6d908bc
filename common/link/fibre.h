/* A fibre takes frames from one sender to its consumers: a pool of frames and a ring of descriptors in shared
 * memory. The memory has no name and is handed over an abstract socket, so nothing outlives the processes,
 * and each sees the other die.
 *
 * Descriptors are counted from 0 in each run. A consumer that has seen fibre_published() pass a descriptor
 * sees all that the sender wrote before publishing it. A sender that has seen fibre_released() pass it may
 * overwrite it and its pixels. */
#pragma once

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

/* This tells the check sink how timing_frame_number() leads to an event's frame. The verifier confirms each
 * such frame from the golden data, so a wrong number cannot make an event pass. */
struct frame_numbering {
    uint64_t frames; /* distinct; 0 where the events have no numbers */
    uint64_t events; /* at most */
    bool is_pool; /* The number is the frame's. Else it is the event's, which has frame number mod frames. */
    bool is_fed;  /* The sender draws nothing, and slot 0 stands for the frame that the consumer has drawn. */
};

/* find() gives a consumer's own panels of the numbered frame, on its device. It never waits, and gives NULL
 * until they have been drawn. They last until that event has been checked. */
struct frame_feed {
    const uint8_t *(*find)(void *context, uint32_t number);
    void *context;
};

struct fibre_shape {
    uint32_t panels, rows, cols;
    uint32_t slots;  /* of the pool, each with one event's panels */
    bool fixed_pool; /* filled before the run and never rewritten */
    bool paced;
    bool is_steered;       /* the sender outlasts its consumers, and its rate may change at any time */
    bool has_spare;        /* the pool has one more slot, for spoiled frames */
    bool prescaled;        /* some events have TIMING_KEEP_RAW */
    uint32_t consumers;    /* each takes its own panels of every descriptor */
    double rate;           /* of the timestamps, Hz */
    uint64_t period;       /* events after which the frames come again, or 0 */
    uint64_t chunk_events; /* after which a Disable and an Enable ask for the next chunk, or 0 */
    uint32_t counter_offset;
    struct frame_numbering numbering;
    struct framing framing;
    uint32_t body_bytes; /* of an event's batch; the slot after the last then has a transition's body */
};

/* A descriptor stands for one frame from every panel. */
struct fibre_descriptor {
    struct timing_header header;
    uint64_t arrival; /* on the monotonic clock, when paced */
    uint32_t slot;
    uint32_t pixel_bytes; /* of each panel's body: all that follows the timing header */
    struct {
        uint32_t lost_packet; /* unless 0, chooses one that is not sent */
        uint16_t stall_ms;    /* for which the cards hold the frame back */
        bool bus_error;
        /* Unless it is 0, only panel `panel` - 1 gets the frame as it is described, or lacks it. The others
         * get it unspoiled, unless they have had it. */
        uint8_t panel;
        bool panel_lacks_it, others_have_had_it;
    } planted;
};

struct fibre {
    struct fibre_shape *shape;   /* NULL while closed. The sender may change the timing between runs */
    struct packet_flow *packets; /* where the pixels go as packets, and the fibre carries the timing */
    uint8_t *pool;
    size_t pool_bytes;

    /* Only fibre.c uses the rest. */
    struct fibre_shared *shared;
    struct fibre_end *end; /* a consumer's own */
    uint64_t *last_use;    /* the sender's, by slot */
    int memory, listener, peers[RANKS_MAX];
    uint32_t peer_count;
};

#define FIBRE_CLOSED ((struct fibre){.memory = -1, .listener = -1})

/* A fibre's address is "fibre:NAME". The first looks only at the beginning, and the second at the name too.
 */
bool fibre_is_address(const char *address);
enum status fibre_check_address(const char *address, struct error *error);

/* This opens the sender's end. With a NULL `address` the process is its own consumer, and the shape may have
 * no slots. The caller closes a fibre also after a failure to create it or to connect. */
enum status fibre_create(struct fibre *fibre, const char *address, const struct fibre_shape *shape,
                         struct error *error);

/* The sender begins a run, and waits `limit` seconds for each consumer, where 0 is for ever. */
enum status fibre_accept(struct fibre *fibre, double limit, struct error *error);

/* These are its steps, for a sender that has other work meanwhile. A caller is taken without a wait. */
void fibre_begin_run(struct fibre *fibre);
bool fibre_lacks_consumer(const struct fibre *fibre);
bool fibre_has_caller(const struct fibre *fibre);
enum status fibre_take_caller(struct fibre *fibre, struct error *error);

/* A consumer waits for the emulator likewise, and refuses one of another build. The second form logs nothing,
 * and fails with STATUS_TOO_SLOW past its deadline. */
enum status fibre_connect(struct fibre *fibre, const char *address, double limit, struct error *error);
enum status fibre_connect_by(struct fibre *fibre, const char *address, uint64_t deadline,
                             struct error *error);
void fibre_close(struct fibre *fibre);

/* A consumer of a steered sender leaves and comes again. The fibre is closed if the sender has gone. */
enum status fibre_reconnect(struct fibre *fibre, const char *address, double limit, struct error *error);

/* Dismissed consumers take the sender for dead. They may use the memory until the fibre is vacant, so only
 * then may the sender accept others. */
void fibre_dismiss(struct fibre *fibre);
bool fibre_is_vacant(const struct fibre *fibre);
void fibre_stop_listening(struct fibre *fibre);

/* A loop that is `waiting` for its peer calls this in each round. It fails once --peer-timeout has gone by.
 */
enum status fibre_keep_waiting(struct wait_limit *limit, const char *waiting, struct error *error);

/* Says whether a failure is that of such a wait. */
bool fibre_gave_up(const struct error *error);

/* The peer has gone if it is the sender and has died or cut the fibre, or a consumer that left unfinished.
 * Asking costs system calls. */
bool fibre_peer_gone(const struct fibre *fibre);

/* The sender calls these. It may publish while fewer than FIBRE_RING descriptors are unreleased, and may
 * change a slot once fibre_released() has reached its last use. Of several consumers, the lowest number
 * counts. */
void fibre_publish(struct fibre *fibre, const struct fibre_descriptor *descriptor);
void fibre_set_withheld(struct fibre *fibre, uint64_t triggers);
void fibre_cut(struct fibre *fibre);
uint64_t fibre_last_use(const struct fibre *fibre, uint32_t slot);
uint64_t fibre_released(const struct fibre *fibre);
uint64_t fibre_pause_depth(const struct fibre *fibre); /* 0 until all consumers have started */

/* Either end may ask these. */
uint64_t fibre_published(const struct fibre *fibre);
uint64_t fibre_withheld(const struct fibre *fibre);

/* A consumer calls these. It starts by saying how many unreleased descriptors make its cards pause, peeks at
 * those that are published, releases the first `count` when it has done with them, and finishes before it
 * goes. */
void fibre_start(struct fibre *fibre, uint64_t pause_depth);
const struct fibre_descriptor *fibre_peek(const struct fibre *fibre, uint64_t position);
void fibre_release(struct fibre *fibre, uint64_t count);
void fibre_finish(struct fibre *fibre);
bool fibre_has_finished(const struct fibre *fibre);

/* This copies up to `room` bytes of a panel's frame as a card gets it, from byte `first` on, and returns the
 * size of the whole. */
size_t fibre_payload(const struct fibre *fibre, const struct fibre_descriptor *descriptor, uint32_t panel,
                     size_t first, uint8_t *to, size_t room);

/* The fields that a detector does not decide are 0. */
static inline struct fibre_shape fibre_shape_of(const struct detector *detector, uint32_t panels)
{
    struct fibre_shape shape = {.panels = panels, .rows = detector->rows, .cols = detector->cols};
    shape.framing = detector->framing;
    shape.body_bytes = detector->framing.line_bytes ? batcher_event_body_bytes(detector) : 0;
    return shape;
}

/* One panel's body takes this many bytes in an event. */
static inline size_t fibre_panel_bytes(const struct fibre_shape *shape)
{
    return shape->body_bytes ? shape->body_bytes : (size_t)shape->rows * shape->cols * sizeof(uint16_t);
}

/* This gives the descriptor as it holds for one panel, or false if that panel sends nothing for it. */
static inline bool fibre_describe_panel(const struct fibre_shape *shape, const struct fibre_descriptor *all,
                                        uint32_t panel, struct fibre_descriptor *own)
{
    *own = *all;
    if (!all->planted.panel || all->planted.panel == panel + 1) {
        /* A wrapped batch that a fault cuts after its timing header still needs the outer tail. */
        if (shape->framing.is_wrapped && all->pixel_bytes == batcher_transition_body_bytes(&shape->framing))
            own->slot = shape->slots;
        return !all->planted.panel_lacks_it;
    }
    own->header.pulse_and_control &= ~TIMING_ERROR;
    own->pixel_bytes = (uint32_t)fibre_panel_bytes(shape);
    own->planted.bus_error = false;
    return !all->planted.others_have_had_it;
}

static inline uint32_t fibre_payload_bytes(const struct fibre_shape *shape, size_t body_bytes)
{
    return (uint32_t)(batcher_lead_bytes(&shape->framing) + sizeof(struct timing_header) + body_bytes);
}

/* One panel's whole frame takes this many bytes in an event. */
static inline uint32_t fibre_event_bytes(const struct detector *detector)
{
    const struct fibre_shape shape = fibre_shape_of(detector, 1);
    return fibre_payload_bytes(&shape, fibre_panel_bytes(&shape));
}

/* A card takes frames up to this size. */
static inline uint32_t fibre_payload_limit(const struct fibre_shape *shape)
{
    return fibre_payload_bytes(shape, fibre_panel_bytes(shape) +
                                          (shape->body_bytes ? batcher_spare_bytes(&shape->framing) : 0));
}

/* A ring of this length would get the same frame in the same place on each lap, and so hide a stale one. */
static inline bool fibre_keeps_step(const struct fibre_shape *shape, uint64_t ring_length)
{
    return shape->period > 1 && ring_length % shape->period == 0;
}

static inline uint32_t fibre_spare_slot(const struct fibre_shape *shape)
{
    return shape->slots + (shape->body_bytes != 0);
}

static inline uint8_t *fibre_pixels(const struct fibre *fibre, uint32_t slot, uint32_t panel)
{
    return fibre->pool + ((size_t)slot * fibre->shape->panels + panel) * fibre_panel_bytes(fibre->shape);
}
