#include "emulator/sequence.h"

#include <math.h>

#include "common/clock.h"
#include "common/fibre.h"

/* A whole number of nanoseconds into the run's first second, after the opening transitions. */
#define FIRST_TRIGGER_PULSE 26

static uint64_t pulses_to(const struct run_plan *plan, uint64_t trigger)
{
    return (uint64_t)llroundl((long double)trigger * (TIMING_BASE_RATE_HZ / plan->rate));
}

uint64_t sequence_trigger_time(const struct run_plan *plan, uint64_t trigger)
{
    return timing_nanoseconds(pulses_to(plan, trigger));
}

static struct timing_header next_header(struct sequence *sequence, enum transition service)
{
    /* The ClearReadout before BeginRun resets the counter and reaches no consumer. */
    sequence->counter = service == TRANSITION_BEGIN_RUN ? 1 : sequence->counter + 1;
    return timing_header_make(service, ++sequence->pulse_id, sequence->counter);
}

size_t sequence_begin(struct sequence *sequence, const struct run_plan *plan, struct timing_header *headers)
{
    *sequence = (struct sequence){.plan = plan};
    headers[0] = next_header(sequence, TRANSITION_CONFIGURE);
    headers[1] = next_header(sequence, TRANSITION_BEGIN_RUN);
    headers[2] = next_header(sequence, TRANSITION_BEGIN_STEP);
    headers[3] = next_header(sequence, TRANSITION_ENABLE);
    return FIBRE_OPENING_TRANSITIONS;
}

size_t sequence_trigger(struct sequence *sequence, uint64_t trigger, struct timing_header *headers)
{
    const struct run_plan *plan = sequence->plan;
    size_t count = 0;
    uint64_t pulses = pulses_to(plan, trigger);
    uint64_t second = timing_nanoseconds(pulses) / NS_PER_SECOND;
    if (plan->slow_updates && second > sequence->second) {
        sequence->second = second;
        headers[count++] = next_header(sequence, TRANSITION_SLOW_UPDATE);
    }
    if (sequence->events && sequence->events % plan->chunk_events == 0) {
        headers[count++] = next_header(sequence, TRANSITION_DISABLE);
        headers[count++] = next_header(sequence, TRANSITION_ENABLE);
    }
    sequence->pulse_id = FIRST_TRIGGER_PULSE + pulses - 1;
    headers[count] = next_header(sequence, TRANSITION_L1_ACCEPT);
    if (plan->prescale && sequence->events % plan->prescale == 0)
        headers[count].env |= TIMING_KEEP_RAW;
    sequence->events++;
    return count + 1;
}

size_t sequence_end(struct sequence *sequence, struct timing_header *headers)
{
    headers[0] = next_header(sequence, TRANSITION_DISABLE);
    headers[1] = next_header(sequence, TRANSITION_END_STEP);
    headers[2] = next_header(sequence, TRANSITION_END_RUN);
    headers[3] = next_header(sequence, TRANSITION_UNCONFIGURE);
    return 4;
}
