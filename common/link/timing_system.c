#include "common/link/timing_system.h"

#include "common/base/clock.h"
#include "common/link/fibre.h"

struct timing_header timing_transition(struct timing_system *timing, enum transition service, uint64_t gap)
{
    /* The ClearReadout before BeginRun resets the counter and reaches no consumer. */
    bool restarts = service == TRANSITION_CONFIGURE || service == TRANSITION_BEGIN_RUN;
    timing->counter = (restarts ? timing->counter_offset : timing->counter) + 1;
    struct timing_header header = timing_header_make(service, timing->pulse_id += gap, timing->counter);
    header.pulse_and_control += timing->pulse_offset;
    header.env = (header.env & ~TIMING_READOUT_GROUPS_MASK) | 1u << timing->readout_group;
    return header;
}

size_t timing_begin_run(struct timing_system *timing, struct timing_header *headers)
{
    headers[0] = timing_transition(timing, TRANSITION_CONFIGURE, TIMING_TRANSITION_GAP);
    headers[1] = timing_transition(timing, TRANSITION_BEGIN_RUN, TIMING_TRANSITION_GAP);
    headers[2] = timing_transition(timing, TRANSITION_BEGIN_STEP, TIMING_TRANSITION_GAP);
    headers[3] = timing_transition(timing, TRANSITION_ENABLE, TIMING_TRANSITION_GAP);
    return FIBRE_OPENING_TRANSITIONS;
}

size_t timing_event(struct timing_system *timing, uint64_t event, uint64_t pulse_id,
                    struct timing_header *headers)
{
    size_t count = 0;
    if (event && event % timing->chunk_events == 0) {
        /* A detector that sends packets does not pause for the receiver's transitions. */
        uint64_t gap = pulse_id - timing->pulse_id >= 3 * TIMING_TRANSITION_GAP ? TIMING_TRANSITION_GAP : 1;
        headers[count++] = timing_transition(timing, TRANSITION_DISABLE, gap);
        headers[count++] = timing_transition(timing, TRANSITION_ENABLE, gap);
    }
    uint64_t second = timing_nanoseconds(pulse_id - TIMING_FIRST_TRIGGER_PULSE) / NS_PER_SECOND;
    if (timing->slow_updates && second > timing->second) {
        timing->second = second;
        headers[count++] = timing_transition(timing, TRANSITION_SLOW_UPDATE, 1);
    }
    headers[count] = timing_transition(timing, TRANSITION_L1_ACCEPT, pulse_id - timing->pulse_id);
    if (timing->prescale && event % timing->prescale == 0)
        headers[count].env |= TIMING_KEEP_RAW;
    return count + 1;
}

size_t timing_end_run(struct timing_system *timing, struct timing_header *headers)
{
    headers[0] = timing_transition(timing, TRANSITION_DISABLE, TIMING_TRANSITION_GAP);
    headers[1] = timing_transition(timing, TRANSITION_END_STEP, TIMING_TRANSITION_GAP);
    headers[2] = timing_transition(timing, TRANSITION_END_RUN, TIMING_TRANSITION_GAP);
    headers[3] = timing_transition(timing, TRANSITION_UNCONFIGURE, TIMING_TRANSITION_GAP);
    return 4;
}

uint64_t timing_chunk_events(uint64_t asked, bool sink_keeps_bytes, uint64_t raw_event_bytes)
{
    const uint64_t usual_bytes = UINT64_C(500) << 30;
    return asked ? asked : sink_keeps_bytes ? usual_bytes / raw_event_bytes : UINT64_MAX;
}
