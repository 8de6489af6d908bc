/* Every frame opens with the LCLS-II timing header, whose times come from the machine's clock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* These numbers are both the timing header's "service" and XTC2's transition id. */
enum transition {
    TRANSITION_CLEAR_READOUT = 0,
    TRANSITION_RESET = 1,
    TRANSITION_CONFIGURE = 2,
    TRANSITION_UNCONFIGURE = 3,
    TRANSITION_BEGIN_RUN = 4,
    TRANSITION_END_RUN = 5,
    TRANSITION_BEGIN_STEP = 6,
    TRANSITION_END_STEP = 7,
    TRANSITION_ENABLE = 8,
    TRANSITION_DISABLE = 9,
    TRANSITION_SLOW_UPDATE = 10,
    TRANSITION_L1_ACCEPT = 12,
    TRANSITION_IDS = 16,
};

struct timing_header {
    uint64_t pulse_and_control; /* pulse ID in bits 55:0; service in 59:56; error in 63 */
    uint64_t timestamp;         /* seconds since 1990 above nanoseconds, as psana's */
    uint32_t env;
    uint32_t counter; /* 24 bits; the top byte is the header's version, 0 */
    uint64_t opaque;
};

#define TIMING_BASE_RATE_HZ (13e6 / 14)
#define TIMING_RATE_35KHZ (TIMING_BASE_RATE_HZ / 26)
/* Transitions need up to three free pulses between two triggers. */
#define TIMING_HIGHEST_RATE_HZ (TIMING_BASE_RATE_HZ / 4)
/* This pulse follows the opening transitions, and is one of 35 kHz. */
#define TIMING_FIRST_TRIGGER_PULSE 338
#define TIMING_COUNTER_MASK 0xFFFFFFu
#define TIMING_READOUT_GROUPS_MASK 0xFFFFu
#define TIMING_KEEP_RAW (1u << 22) /* in an event's env: the prescale */
#define TIMING_ERROR (UINT64_C(1) << 63)
/* With this upper half of `opaque`, the emulated event builder loses every contribution to the event. */
#define TIMING_UNANSWERED UINT64_C(0x7265776E00000000)

/* The emulated detector is in readout group 0. */
#define TIMING_READOUT_GROUPS 0x1u

/* Every run starts at the same time, so that the same seed gives the same files. */
struct timing_header timing_header_make(enum transition service, uint64_t pulse_id, uint32_t counter);

/* Returns the time from pulse 0 to this one. */
uint64_t timing_nanoseconds(uint64_t pulse_id);

/* Returns the name as psana spells it, such as "L1Accept". */
const char *transition_name(enum transition transition);

static inline uint64_t timing_pulse_id(const struct timing_header *header)
{
    return header->pulse_and_control & (UINT64_MAX >> 8);
}

static inline enum transition timing_service(const struct timing_header *header)
{
    return (enum transition)(header->pulse_and_control >> 56 & 0xF);
}

static inline bool timing_is_unanswered(const struct timing_header *header)
{
    return (header->opaque ^ TIMING_UNANSWERED) <= UINT32_MAX;
}

/* For the check sink, the emulator says in the lower half of `opaque` what an event carries. */
static inline uint32_t timing_frame_number(const struct timing_header *header)
{
    return (uint32_t)header->opaque;
}

static inline unsigned timing_error_bit(const struct timing_header *header)
{
    return (header->pulse_and_control & TIMING_ERROR) != 0;
}
