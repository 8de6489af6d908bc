/* A user asks for faults, and this places them among the events (docs/reference/faults.md). */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/text.h"
#include "common/xtc2/format.h"

/* Golden files store these numbers. */
enum fault_kind {
    FAULT_DROP,
    FAULT_DUPLICATE,
    FAULT_REORDER,
    FAULT_TRUNCATE,
    FAULT_OVERSIZE,
    FAULT_HEADER_ERROR,
    FAULT_COUNTER_JUMP,
    FAULT_DMA_ERROR,
    FAULT_STALL,
    FAULT_PACKET_LOSS,
    FAULT_TEB_TIMEOUT,
    FAULT_BITFLIP,
    FAULT_SWAP_PANELS,
    FAULT_STALE_BUFFER,
    FAULT_GAIN_ERROR,
    FAULT_TIGHT_DISABLE,
    FAULT_KINDS,
};

/* A fault shows by XTC2's damage bits, and by these. */
enum fault_sign {
    SIGN_MISSING = 1 << 16,
    SIGN_COUNTER_JUMP = 1 << 17,
    SIGN_OUT_OF_ORDER = 1 << 18,
    SIGN_DUPLICATE = 1 << 19,
    SIGN_HEADER_ERROR = 1 << 20,
    SIGN_DEAD_TIME = 1 << 21,
    SIGN_CAUGHT = 1 << 22, /* the fault changes pixels, and a check failed at its event */
    SIGN_TIGHT_DISABLE = 1 << 23,
    /* Only another pipeline's description asks for these. */
    SIGN_ERROR_BIT = 1 << 29, /* The event's env has the timing header's error bit. */
    SIGN_ABORT = 1 << 30,
};

/* Frames reach the pipeline by one of these ways. */
enum fault_way {
    BY_CARD_MODEL = 1, /* within drp-gpu, or served */
    BY_DRIVER = 2,     /* sent out through a card */
    BY_PACKETS = 4,
};

extern const struct fault_row {
    const char *name;
    unsigned ways;        /* that can carry it */
    unsigned signs;       /* that it must show, and no others */
    unsigned panel_signs; /* the same where it strikes one panel; 0 if it cannot */
    bool needs_two_panels, needs_two_frames;
} fault_rows[FAULT_KINDS];

enum {
    FAULT_MOST_REQUESTS = 100,
    FAULTS_MAX = 10000, /* in a run */
    FAULT_STALLED_TRIGGERS = 4,
    FAULT_SKIPPED_COUNTS = 1000, /* by a counter-jump */
};

struct fault_requests {
    uint64_t count;
    struct fault_request {
        enum fault_kind kind;
        uint64_t event;
        double percent; /* of the run's events, in place of `event`; or 0 */
        uint32_t panel; /* as in struct fault */
    } items[FAULT_MOST_REQUESTS];
};

struct fault {
    uint64_t event;
    enum fault_kind kind;
    uint32_t panel; /* 0 strikes all; else it is 1 more than the one that is struck */
};

/* The list is sorted by event, and an event has one fault at most. */
struct fault_list {
    size_t count;
    struct fault *items;
};

/* `text` is KIND or KIND:PANEL, and leaves the event to the caller. */
enum status fault_request_parse_kind(const char *text, struct fault_request *request, struct error *error);

/* The text is KIND@EVENT, with :PANEL where it has one. */
struct short_text fault_text(const struct fault *fault);

/* `text` is a list of KIND@EVENT or KIND@SHARE%, each perhaps with :PANEL, and with commas between. */
enum status fault_requests_add(struct fault_requests *requests, const char *text, struct error *error);
void fault_requests_format(const struct fault_requests *requests, char *text, size_t size);
unsigned fault_requests_signs(const struct fault_requests *requests);

/* These refuse a fault that cannot go that `way`, and one that could not show in so small a run. */
enum status fault_requests_check_way(const struct fault_requests *requests, enum fault_way way,
                                     struct error *error);
enum status fault_requests_check_size(const struct fault_requests *requests, uint32_t panels, uint32_t ranks,
                                      uint64_t frames, struct error *error);

/* The caller frees the list, also after a failure. */
enum status faults_place(const struct fault_requests *requests, uint64_t events, uint64_t seed,
                         struct fault_list *list, struct error *error);

/* This appends a fault at its event or, where faults are waiting, at the first free one after them. */
enum status faults_append(struct fault_list *list, struct fault *fault, struct error *error);

/* This gives the place in the list of the first fault at or after `event`. */
size_t faults_from(const struct fault_list *list, uint64_t event);

/* An event without a fault gives NULL. */
const struct fault *fault_at(const struct fault_list *list, uint64_t event);

static inline unsigned fault_signs(const struct fault *fault)
{
    return fault->panel ? fault_rows[fault->kind].panel_signs : fault_rows[fault->kind].signs;
}

static inline bool fault_changes_pixels(enum fault_kind kind)
{
    return fault_rows[kind].signs & SIGN_CAUGHT;
}
