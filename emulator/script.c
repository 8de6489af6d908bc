#include "emulator/script.h"

#include "common/base/clock.h"
#include "common/base/util.h"
#include "common/xtc2/format.h"

struct script {
    struct emulator *emulator;
    const struct sequence *sequence;
    const struct conductor *conductor; /* or NULL */
    struct emulator_counts *counts;
    struct cue cue;
    uint64_t conducted; /* nanoseconds that the conductor has taken since the last trigger */
};

static enum status send(struct script *script, enum transition transition, struct error *error)
{
    const struct conductor *conductor = script->conductor;
    const struct timing_system *timing = &script->sequence->timing;
    if (!conductor)
        return emulator_send_transition(script->emulator, transition, error);
    TRY(emulator_drain(script->emulator, error));
    const uint64_t start = clock_now();
    script->cue.transition = transition;
    script->cue.pulse_id = 0;
    TRY(conductor->before(conductor->context, &script->cue, error));
    TRY(emulator_send_transition(script->emulator, transition, error));
    script->cue.pulse_id = timing->pulse_id + timing->pulse_offset;
    TRY(conductor->after(conductor->context, &script->cue, error));
    script->conducted += clock_now() - start;
    return STATUS_OK;
}

/* Only a conductor stops the clock. A consumer that is slow to take the transitions gets dead time. */
static enum status enable(struct script *script, struct error *error)
{
    TRY(send(script, TRANSITION_ENABLE, error));
    if (script->counts->started_at && !script->conductor)
        return STATUS_OK;
    TRY(emulator_drain(script->emulator, error));
    script->counts->held += min_u64(emulator_resume(script->emulator), script->conducted);
    script->conducted = 0;
    return STATUS_OK;
}

static enum status play_step(struct script *script, uint64_t triggers, struct error *error)
{
    TRY(send(script, TRANSITION_BEGIN_STEP, error));
    while (triggers) {
        TRY(enable(script, error));
        TRY(emulator_give_triggers(script->emulator, &triggers, error));
        TRY(send(script, TRANSITION_DISABLE, error));
    }
    return send(script, TRANSITION_END_STEP, error);
}

static enum status play(struct script *script, const struct schedule *schedule, struct error *error)
{
    script->cue.run = XTC2_RUN;
    TRY(send(script, TRANSITION_CONFIGURE, error));
    for (uint32_t run = 0; run < schedule->runs; run++) {
        script->cue = (struct cue){.run = XTC2_RUN + run};
        TRY(send(script, TRANSITION_BEGIN_RUN, error));
        for (uint32_t step = 0; step < schedule->steps; step++) {
            script->cue.step = step;
            TRY(play_step(script, schedule_step_triggers(schedule, run, step), error));
        }
        TRY(send(script, TRANSITION_END_RUN, error));
    }
    TRY(send(script, TRANSITION_UNCONFIGURE, error));
    return emulator_drain(script->emulator, error);
}

enum status script_play(struct emulator *emulator, const struct schedule *schedule,
                        const struct conductor *conductor, struct emulator_counts *counts,
                        struct error *error)
{
    struct script script = {emulator, emulator_sequence(emulator),
                            conductor && conductor->before ? conductor : NULL, .counts = counts};
    TRY(emulator_begin(emulator, schedule, counts, error));
    enum status status = play(&script, schedule, error);
    for (struct error later; !script.conductor && script.sequence->state != STATE_UNCONFIGURED;)
        if (send(&script, state_rows[script.sequence->state].leave, &later))
            break;
    if (counts->started_at) {
        counts->held += script.conducted;
        counts->elapsed = clock_now() - counts->started_at;
    }
    return status ? status : emulator_end(emulator, error);
}
