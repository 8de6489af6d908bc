/* The faults that a user asks for, and the events that they fall on (docs/reference/faults.md). */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"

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
    FAULT_KINDS,
};

extern const char *const fault_names[];

/* Sets of kinds. */
#define FAULT_BIT(name) (1u << FAULT_##name)
#define FAULTS_ALL ((1u << FAULT_KINDS) - 1)
#define FAULTS_OF_PIXELS                                                                                     \
    (FAULT_BIT(BITFLIP) | FAULT_BIT(SWAP_PANELS) | FAULT_BIT(STALE_BUFFER) | FAULT_BIT(GAIN_ERROR))
#define FAULTS_OF_THE_CARD_MODEL (FAULT_BIT(OVERSIZE) | FAULT_BIT(DMA_ERROR) | FAULT_BIT(STALL))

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
    } items[FAULT_MOST_REQUESTS];
};

struct fault {
    uint64_t event;
    enum fault_kind kind;
};

/* By event, and one at most for each. */
struct fault_list {
    size_t count;
    struct fault *items;
};

/* Adds each KIND@EVENT or KIND@SHARE% of a list with commas. */
enum status fault_requests_add(struct fault_requests *requests, const char *text, struct error *error);
void fault_requests_format(const struct fault_requests *requests, char *text, size_t size);
unsigned fault_requests_kinds(const struct fault_requests *requests);

/* Fails if a kind outside `possible` is asked for, with "--fault KIND " and `reason`. */
enum status fault_requests_check(const struct fault_requests *requests, unsigned possible, const char *reason,
                                 struct error *error);

/* Free the list after failure too. */
enum status faults_place(const struct fault_requests *requests, uint64_t events, uint64_t seed,
                         struct fault_list *list, struct error *error);

/* The place in the list of the first fault at or after `event`. */
size_t faults_from(const struct fault_list *list, uint64_t event);

/* NULL where the event has none. */
const struct fault *fault_at(const struct fault_list *list, uint64_t event);

static inline bool fault_changes_pixels(enum fault_kind kind)
{
    return FAULTS_OF_PIXELS >> kind & 1;
}
