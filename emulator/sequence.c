#include "emulator/sequence.h"

#include <math.h>

#include "common/base/clock.h"
#include "common/base/util.h"
#include "common/xtc2/format.h"

const struct state_row state_rows[STATES] = {
    [STATE_UNCONFIGURED] = {"unconfigured", TRANSITION_RESET, TRANSITION_RESET},
    [STATE_CONFIGURED] = {"configured", TRANSITION_CONFIGURE, TRANSITION_UNCONFIGURE},
    [STATE_STARTING] = {"starting", TRANSITION_BEGIN_RUN, TRANSITION_END_RUN},
    [STATE_PAUSED] = {"paused", TRANSITION_BEGIN_STEP, TRANSITION_END_STEP},
    [STATE_RUNNING] = {"running", TRANSITION_ENABLE, TRANSITION_DISABLE},
};

static uint64_t pulses_to(const struct schedule *schedule, uint64_t trigger)
{
    return (uint64_t)llroundl((long double)trigger * (TIMING_BASE_RATE_HZ / schedule->rate));
}

uint64_t sequence_trigger_time(const struct schedule *schedule, uint64_t trigger)
{
    return timing_nanoseconds(pulses_to(schedule, trigger));
}

void sequence_begin(struct sequence *sequence, const struct schedule *schedule)
{
    *sequence = (struct sequence){
        .schedule = schedule,
        .timing = {UINT64_MAX, schedule->prescale, schedule->slow_updates, schedule->counter_offset,
                   schedule->pulse_offset, schedule->readout_group},
        .origin = TIMING_FIRST_TRIGGER_PULSE,
    };
}

void sequence_reset(struct sequence *sequence, uint64_t events)
{
    sequence->state = STATE_UNCONFIGURED;
    sequence->events = events;
    sequence->is_tight = false;
}

/* The machine does not wait for the transitions, so the triggers go on in step with the earlier ones. */
static void pass_over_disabled_triggers(struct sequence *sequence)
{
    const uint64_t earliest = sequence->timing.pulse_id + TIMING_TRANSITION_GAP;
    while (sequence->origin + pulses_to(sequence->schedule, sequence->trigger) < earliest)
        sequence->trigger++;
}

static struct timing_header slow_update(struct sequence *sequence)
{
    const struct timing_header header =
        timing_transition(&sequence->timing, TRANSITION_SLOW_UPDATE, TIMING_TRANSITION_GAP);
    pass_over_disabled_triggers(sequence);
    return header;
}

struct timing_header sequence_transition(struct sequence *sequence, enum transition transition)
{
    if (transition == TRANSITION_SLOW_UPDATE)
        return slow_update(sequence);
    const struct timing_header header =
        timing_transition(&sequence->timing, transition, sequence->is_tight ? 1 : TIMING_TRANSITION_GAP);
    sequence->is_tight = false;
    sequence->state += transition == state_rows[sequence->state].leave ? -1 : 1;
    if (transition == TRANSITION_BEGIN_RUN) {
        sequence->runs++;
        sequence->steps = 0;
        sequence->chunk_start = sequence->events;
    }
    sequence->steps += transition == TRANSITION_BEGIN_STEP;
    sequence->configurations += transition == TRANSITION_CONFIGURE;
    if (transition != TRANSITION_ENABLE)
        return header;
    if (xtc2_chunk_is_due(0, sequence->events - sequence->chunk_start, sequence->schedule->chunk_events))
        sequence->chunk_start = sequence->events;
    pass_over_disabled_triggers(sequence);
    return header;
}

size_t sequence_event(struct sequence *sequence, struct timing_header headers[TIMING_MOST_HEADERS])
{
    return timing_event(&sequence->timing, sequence->events++,
                        sequence->origin + pulses_to(sequence->schedule, sequence->trigger++), headers);
}

void sequence_change_rate(struct sequence *sequence)
{
    sequence->origin = max_u64(sequence->timing.pulse_id + TIMING_TRANSITION_GAP, TIMING_FIRST_TRIGGER_PULSE);
    sequence->trigger = 0;
}
