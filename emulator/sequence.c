#include "emulator/sequence.h"

#include <math.h>

static uint64_t pulses_to(const struct schedule *schedule, uint64_t trigger)
{
    return (uint64_t)llroundl((long double)trigger * (TIMING_BASE_RATE_HZ / schedule->rate));
}

uint64_t sequence_trigger_time(const struct schedule *schedule, uint64_t trigger)
{
    return timing_nanoseconds(pulses_to(schedule, trigger));
}

size_t sequence_begin(struct sequence *sequence, const struct schedule *schedule,
                      struct timing_header *headers)
{
    *sequence = (struct sequence){schedule, .timing = {schedule->chunk_events, schedule->prescale,
                                                       schedule->slow_updates, schedule->counter_offset,
                                                       schedule->pulse_offset}};
    return timing_begin_run(&sequence->timing, headers);
}

size_t sequence_trigger(struct sequence *sequence, uint64_t trigger, struct timing_header *headers)
{
    return timing_event(&sequence->timing, sequence->events++,
                        TIMING_FIRST_TRIGGER_PULSE + pulses_to(sequence->schedule, trigger), headers);
}

size_t sequence_end(struct sequence *sequence, struct timing_header *headers)
{
    return timing_end_run(&sequence->timing, headers);
}
