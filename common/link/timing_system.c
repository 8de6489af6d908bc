#include "common/link/timing_system.h"

#include "common/base/clock.h"
#include "common/link/fibre.h"

static struct timing_header next_header(struct timing_system *timing, enum transition service)
{
    /* The ClearReadout before BeginRun resets the counter and reaches no consumer. */
    bool restarts = service == TRANSITION_CONFIGURE || service == TRANSITION_BEGIN_RUN;
    timing->counter = (restarts ? timing->counter_offset : timing->counter) + 1;
    struct timing_header header = timing_header_make(service, ++timing->pulse_id, timing->counter);
    header.pulse_and_control += timing->pulse_offset;
    return header;
}

size_t timing_begin_run(struct timing_system *timing, struct timing_header *headers)
{
    headers[0] = next_header(timing, TRANSITION_CONFIGURE);
    headers[1] = next_header(timing, TRANSITION_BEGIN_RUN);
    headers[2] = next_header(timing, TRANSITION_BEGIN_STEP);
    headers[3] = next_header(timing, TRANSITION_ENABLE);
    return FIBRE_OPENING_TRANSITIONS;
}

size_t timing_event(struct timing_system *timing, uint64_t event, uint64_t pulse_id,
                    struct timing_header *headers)
{
    size_t count = 0;
    uint64_t second = timing_nanoseconds(pulse_id - TIMING_FIRST_TRIGGER_PULSE) / NS_PER_SECOND;
    if (timing->slow_updates && second > timing->second) {
        timing->second = second;
        headers[count++] = next_header(timing, TRANSITION_SLOW_UPDATE);
    }
    if (event && event % timing->chunk_events == 0) {
        headers[count++] = next_header(timing, TRANSITION_DISABLE);
        headers[count++] = next_header(timing, TRANSITION_ENABLE);
    }
    timing->pulse_id = pulse_id - 1;
    headers[count] = next_header(timing, TRANSITION_L1_ACCEPT);
    if (timing->prescale && event % timing->prescale == 0)
        headers[count].env |= TIMING_KEEP_RAW;
    return count + 1;
}

size_t timing_end_run(struct timing_system *timing, struct timing_header *headers)
{
    headers[0] = next_header(timing, TRANSITION_DISABLE);
    headers[1] = next_header(timing, TRANSITION_END_STEP);
    headers[2] = next_header(timing, TRANSITION_END_RUN);
    headers[3] = next_header(timing, TRANSITION_UNCONFIGURE);
    return 4;
}

uint64_t timing_chunk_events(uint64_t asked, bool sink_keeps_bytes, uint64_t raw_event_bytes)
{
    const uint64_t usual_bytes = UINT64_C(500) << 30;
    return asked ? asked : sink_keeps_bytes ? usual_bytes / raw_event_bytes : UINT64_MAX;
}
