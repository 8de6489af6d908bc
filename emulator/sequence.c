#include "emulator/sequence.h"

#include <math.h>

static uint64_t pulses_to(const struct run_plan *plan, uint64_t trigger)
{
    return (uint64_t)llroundl((long double)trigger * (TIMING_BASE_RATE_HZ / plan->rate));
}

uint64_t sequence_trigger_time(const struct run_plan *plan, uint64_t trigger)
{
    return timing_nanoseconds(pulses_to(plan, trigger));
}

size_t sequence_begin(struct sequence *sequence, const struct run_plan *plan, struct timing_header *headers)
{
    *sequence = (struct sequence){plan, .timing = {plan->chunk_events, plan->prescale, plan->slow_updates,
                                                   plan->counter_offset, plan->pulse_offset}};
    return timing_begin_run(&sequence->timing, headers);
}

size_t sequence_trigger(struct sequence *sequence, uint64_t trigger, struct timing_header *headers)
{
    return timing_event(&sequence->timing, sequence->events++,
                        TIMING_FIRST_TRIGGER_PULSE + pulses_to(sequence->plan, trigger), headers);
}

size_t sequence_end(struct sequence *sequence, struct timing_header *headers)
{
    return timing_end_run(&sequence->timing, headers);
}
