#include "emulator/steering.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/stop.h"
#include "common/base/util.h"
#include "emulator/control_socket.h"
#include "emulator/order.h"

#define SECONDS_TO_QUIT 10.0 /* for which a reader may then stand still */

enum {
    IDLE_MS = 10,
    NO_CALLER = -1,
};

struct steering {
    struct control_socket control;
    enum fault_way way;
    atomic_bool quits, has_ended;
    int quitter;

    struct emulator *emulator;
    const struct sequence *sequence;
    struct schedule schedule;
    struct fault_planter *planter;
    struct monitor *monitor;
    struct emulator_counts *counts;

    size_t call_count;
    struct call {
        int caller;
        struct order order;
    } calls[CONTROL_MOST_CALLERS]; /* that wait for their turn */

    uint64_t triggers_left; /* of the last Enable that was asked for */
    int enabler;            /* who waits for those */
    uint64_t dead_at_configure, least_stall;
    struct short_text last_line;
};

enum status steering_open(const char *name, enum fault_way way, struct steering **opened, struct error *error)
{
    struct steering *steering = *opened = calloc(1, sizeof *steering);
    if (!steering)
        return FAIL_NO_MEMORY(error);
    steering->way = way;
    steering->quitter = steering->enabler = NO_CALLER;
    return control_listen(&steering->control, name, error);
}

static struct short_text status_line(const struct steering *steering)
{
    const struct emulator_survey survey = emulator_survey(steering->emulator);
    return survey_text(&survey);
}

static void answer(int *caller, enum status status, const char *text)
{
    if (*caller != NO_CALLER)
        control_answer(*caller, status, text);
    *caller = NO_CALLER;
}

static void answer_status(const struct steering *steering, int caller)
{
    const struct emulator_survey survey = emulator_survey(steering->emulator);
    json_t *json = survey_to_json(&survey);
    char *text = json_dumps(json, JSON_REAL_PRECISION(9));
    control_answer(caller, text ? STATUS_OK : STATUS_HOST, text ? text : "out of memory");
    free(text);
    json_decref(json);
}

/* The emulator may be in the middle of anything, so all but `status` must wait for their turn. */
static void take_call(struct steering *steering, int caller, const char *words)
{
    struct order order;
    struct error refusal;
    if (order_parse(words, &order, &refusal)) {
        control_answer(caller, STATUS_BAD_INPUT, refusal.message);
    } else if (order.kind == ORDER_STATUS) {
        answer_status(steering, caller);
    } else if (steering->quits) {
        control_answer(caller, STATUS_HOST, "the emulator is quitting");
    } else if (order.kind == ORDER_QUIT) {
        steering->quitter = caller;
        steering->quits = true;
    } else if (steering->call_count == COUNT_OF(steering->calls)) {
        control_answer(caller, STATUS_HOST, "too many calls wait for the emulator");
    } else {
        steering->calls[steering->call_count++] = (struct call){caller, order};
    }
}

static bool look(void *context)
{
    struct steering *steering = context;
    char words[CONTROL_WORDS_SIZE];
    for (int caller; control_take(&steering->control, &caller, words);)
        take_call(steering, caller, words);
    double *timeout = &steering->schedule.peer_timeout;
    if (steering->quits && (*timeout == 0 || *timeout > SECONDS_TO_QUIT))
        *timeout = SECONDS_TO_QUIT;
    monitor_note(steering->monitor, steering->emulator);
    return steering->call_count || steering->quits;
}

static uint64_t dead_triggers(const struct steering *steering)
{
    return steering->counts->withheld - steering->counts->stalled;
}

static enum status send_transition(struct steering *steering, enum transition transition, struct error *error)
{
    if (transition == TRANSITION_CONFIGURE)
        steering->dead_at_configure = dead_triggers(steering);
    TRY(emulator_send_transition(steering->emulator, transition, error));
    TRY(emulator_drain(steering->emulator, error));
    if (transition == TRANSITION_ENABLE)
        emulator_resume(steering->emulator);
    if (transition != TRANSITION_UNCONFIGURE)
        return STATUS_OK;
    emulator_release_reader(steering->emulator, false);
    return emulator_end(steering->emulator, error);
}

static void end_triggers(struct steering *steering, enum status status, const char *why)
{
    steering->triggers_left = 0;
    answer(&steering->enabler, status, why);
}

/* A reader that is lost takes its run along, and the emulator waits for the next. Any other failure ends it.
 */
static enum status outlive_reader(struct steering *steering, enum status status, struct error *error)
{
    if (!status)
        return STATUS_OK;
    end_triggers(steering, status, error->message);
    if (!emulator_lost_reader(steering->emulator))
        return status;
    if (steering->sequence->state != STATE_UNCONFIGURED) {
        log_line("%s; back to unconfigured, for the next reader", error->message);
        steering->counts->readers_lost++;
        steering->counts->orphaned += dead_triggers(steering) - steering->dead_at_configure;
    }
    emulator_release_reader(steering->emulator, true);
    error->message[0] = '\0';
    return STATUS_OK;
}

static enum status check_transition(enum run_state state, enum transition transition, struct error *error)
{
    const enum transition up = state == STATE_RUNNING ? TRANSITION_SLOW_UPDATE : state_rows[state + 1].enter;
    if (transition == up || transition == state_rows[state].leave || transition == TRANSITION_RESET)
        return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "the state is %s, which takes %s or %s, and not %s",
                state_rows[state].name, transition_name(up), transition_name(state_rows[state].leave),
                transition_name(transition));
}

static enum status make_transition(struct steering *steering, struct call *call, struct error *error)
{
    const enum transition transition = call->order.transition;
    if (transition == TRANSITION_DISABLE || transition == TRANSITION_RESET)
        end_triggers(steering, STATUS_HOST, "another call ended the triggers before the last");
    if (transition == TRANSITION_RESET)
        return emulator_reset(steering->emulator, error);
    TRY(send_transition(steering, transition, error));
    if (transition != TRANSITION_ENABLE)
        return STATUS_OK;
    const uint64_t triggers = call->order.triggers ? call->order.triggers : steering->schedule.triggers;
    steering->triggers_left = triggers ? triggers : UINT64_MAX;
    if (triggers) {
        steering->enabler = call->caller;
        call->caller = NO_CALLER;
    }
    return STATUS_OK;
}

static void change_rate(struct steering *steering, double rate)
{
    steering->schedule.paced = rate > 0;
    steering->schedule.rate = rate > 0 ? rate : TIMING_RATE_35KHZ;
    steering->least_stall =
        min_u64(steering->least_stall, sequence_trigger_time(&steering->schedule, FAULT_STALLED_TRIGGERS));
    emulator_change_rate(steering->emulator);
}

/* `said` gets the fault's place, or why it has none. */
static enum status plant(struct steering *steering, const struct fault_request *request, struct error *said)
{
    const struct fault_requests requests = {1, {*request}};
    struct fault fault = {steering->sequence->events, request->kind, request->panel};
    TRY(fault_requests_check_way(&requests, steering->way, said));
    TRY(fault_requests_check_size(&requests, steering->schedule.panels, steering->schedule.consumers,
                                  steering->schedule.frames, said));
    TRY(faults_append(&steering->planter->list, &fault, said));
    error_format(said, "%s", fault_text(&fault).text);
    return STATUS_OK;
}

/* A refusal is the caller's failure alone. */
static enum status obey(struct steering *steering, struct call *call, struct error *error)
{
    const struct order *order = &call->order;
    struct error said;
    enum status status = STATUS_OK;
    if (order->kind == ORDER_FAULT) {
        enum status planted = plant(steering, &order->fault, &said);
        answer(&call->caller, planted, said.message);
    } else if (order->kind == ORDER_RATE) {
        change_rate(steering, order->rate);
    } else if (check_transition(steering->sequence->state, order->transition, &said)) {
        answer(&call->caller, STATUS_BAD_INPUT, said.message);
    } else {
        status = make_transition(steering, call, error);
    }
    answer(&call->caller, status, status ? error->message : status_line(steering).text);
    return status;
}

static bool awaits_reader(const struct steering *steering, const struct order *order)
{
    return order->kind == ORDER_TRANSITION && order->transition == TRANSITION_CONFIGURE &&
           steering->sequence->state == STATE_UNCONFIGURED &&
           emulator_survey(steering->emulator).reader != READER_READY;
}

/* Calls are obeyed in order, but one that waits for a reader holds up no other. One whose caller has given up
 * is dropped. */
static enum status obey_calls(struct steering *steering, struct error *error)
{
    for (size_t i = 0; i < steering->call_count && !steering->quits;) {
        struct call call = steering->calls[i];
        const bool is_abandoned = control_has_hung_up(call.caller);
        if (!is_abandoned && awaits_reader(steering, &call.order)) {
            i++;
            continue;
        }
        memmove(&steering->calls[i], &steering->calls[i + 1], (--steering->call_count - i) * sizeof call);
        if (is_abandoned)
            answer(&call.caller, STATUS_HOST, "");
        else
            TRY(obey(steering, &call, error));
    }
    return STATUS_OK;
}

static enum status give_triggers(struct steering *steering, struct error *error)
{
    if (sequence_owes_pause(steering->sequence)) {
        TRY(emulator_send_transition(steering->emulator, TRANSITION_DISABLE, error));
        TRY(emulator_send_transition(steering->emulator, TRANSITION_ENABLE, error));
    }
    TRY(emulator_give_triggers(steering->emulator, &steering->triggers_left, error));
    if (steering->triggers_left)
        return STATUS_OK;
    TRY(emulator_drain(steering->emulator, error));
    end_triggers(steering, STATUS_OK, status_line(steering).text);
    return STATUS_OK;
}

static enum status take_turn(struct steering *steering, struct error *error)
{
    TRY(stop_check(error));
    TRY(emulator_attend(steering->emulator, error));
    look(steering);
    TRY(obey_calls(steering, error));
    if (steering->triggers_left)
        return give_triggers(steering, error);
    control_await(&steering->control, IDLE_MS);
    return STATUS_OK;
}

/* After a signal no wait is possible, and the reader still gets its closing transitions. */
static enum status wind_down(struct steering *steering, struct error *error)
{
    const struct sequence *sequence = steering->sequence;
    if (sequence->state == STATE_UNCONFIGURED)
        return STATUS_OK;
    while (sequence->state != STATE_UNCONFIGURED)
        TRY(emulator_send_transition(steering->emulator, state_rows[sequence->state].leave, error));
    TRY(emulator_drain(steering->emulator, error));
    return emulator_end(steering->emulator, error);
}

enum status steering_run(struct steering *steering, struct emulator *emulator,
                         const struct schedule *schedule, struct fault_planter *planter,
                         struct monitor *monitor, struct emulator_counts *counts, struct error *error)
{
    steering->emulator = emulator;
    steering->sequence = emulator_sequence(emulator);
    steering->schedule = *schedule;
    steering->planter = planter;
    steering->monitor = monitor;
    steering->counts = counts;
    steering->least_stall = sequence_trigger_time(schedule, FAULT_STALLED_TRIGGERS);
    enum status status = emulator_begin(emulator, &steering->schedule, counts, error);
    emulator_watch(emulator, (struct watcher){look, steering});
    while (!status && !steering->quits)
        status = outlive_reader(steering, take_turn(steering, error), error);

    struct error later;
    steering->quits = true;
    emulator_stop_listening(emulator);
    enum status wound = wind_down(steering, status ? &later : error);
    counts->elapsed = counts->started_at ? clock_now() - counts->started_at : 0;
    steering->last_line = status_line(steering);
    steering->has_ended = true;
    return status ? status : wound;
}

uint64_t steering_least_stall(const struct steering *steering)
{
    return steering->least_stall;
}

void steering_quit(struct steering *steering)
{
    steering->quits = true;
}

bool steering_has_ended(const struct steering *steering)
{
    return steering->has_ended;
}

void steering_close(struct steering *steering, enum status outcome, const struct error *cause)
{
    if (!steering)
        return;
    control_close(&steering->control);
    answer(&steering->enabler, STATUS_HOST, "the emulator has ended");
    for (size_t i = 0; i < steering->call_count; i++)
        answer(&steering->calls[i].caller, STATUS_HOST, "the emulator has ended");
    answer(&steering->quitter, outcome,
           outcome && cause->message[0] ? cause->message : steering->last_line.text);
    free(steering);
}
