#include "common/detector/timing.h"

#include "common/base/clock.h"

_Static_assert(sizeof(struct timing_header) == 32, "the firmware's header is 32 bytes");

/* The first trigger comes 28 us into 2026, UTC. */
#define FIRST_TRIGGER_NS (UINT64_C(1136073600) * NS_PER_SECOND + 28000)

#define ENV_L0_ACCEPT (1u << 16)
#define ENV_L1_EXPECT (1u << 24)
#define ENV_L1_ACCEPT (1u << 25)
#define ENV_IS_EVENT (1u << 31)

uint64_t timing_nanoseconds(uint64_t pulse_id)
{
    return pulse_id * 14000 / 13;
}

struct timing_header timing_header_make(enum transition service, uint64_t pulse_id, uint32_t counter)
{
    uint64_t time =
        FIRST_TRIGGER_NS - timing_nanoseconds(TIMING_FIRST_TRIGGER_PULSE) + timing_nanoseconds(pulse_id);
    uint32_t tag = counter & 0x1F;
    uint32_t event = ENV_IS_EVENT | ENV_L0_ACCEPT | tag << 17 | ENV_L1_EXPECT | ENV_L1_ACCEPT | tag << 26;
    return (struct timing_header){
        .pulse_and_control = pulse_id | (uint64_t)service << 56,
        .timestamp = (time / NS_PER_SECOND) << 32 | time % NS_PER_SECOND,
        .env = TIMING_READOUT_GROUPS | (service == TRANSITION_L1_ACCEPT ? event : (uint32_t)service << 24),
        .counter = counter & TIMING_COUNTER_MASK,
    };
}

const char *transition_name(enum transition transition)
{
    static const char *const names[TRANSITION_IDS] = {
        "ClearReadout", "Reset",     "Configure", "Unconfigure", "BeginRun",   "EndRun",
        "BeginStep",    "EndStep",   "Enable",    "Disable",     "SlowUpdate", "Unused_11",
        "L1Accept",     "Unused_13", "Unused_14", "Unused_15",
    };
    return names[transition % TRANSITION_IDS];
}
