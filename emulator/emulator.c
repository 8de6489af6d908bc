#include "emulator/emulator.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/stop.h"
#include "common/base/util.h"
#include "common/link/fibre.h"
#include "common/link/packets/endpoint.h"
#include "emulator/framer.h"
#include "emulator/targets/target.h"

#define PEER_CHECK_NS (20 * NS_PER_MS)
#define SECONDS_BETWEEN_RANKS 60.0

enum {
    TARGET_PAUSE_DEPTH = 64 /* triggers by which a target may fall behind */
};

struct slot {
    uint64_t frame;
    bool filled, hit, incomplete;
};

struct emulator {
    struct fibre fibre;
    struct framer framer;
    bool has_consumer;
    bool keeps_time;             /* unless the frames go to a file, or nowhere */
    const struct target *target; /* or NULL */
    void *target_state;
    struct source *source;
    const struct fault_planter *planter;
    struct fibre_descriptor late; /* a reordered event, while it waits for the next descriptor */
    bool has_late;
    struct observer observer;
    uint64_t frames_observed;
    uint64_t next_peer_check;
    struct watcher watcher;
    bool is_wanted;        /* by the watcher */
    bool gave_up;          /* on a consumer that stood still */
    bool has_begun_target; /* for the present consumer */
    enum reader_state reader;
    struct wait_limit rank_wait; /* for a steered run's next rank */
    struct sequence sequence;
    struct emulator_counts *counts;
    uint64_t start;         /* when trigger 0 is due, on the monotonic clock */
    uint64_t stalled_event; /* the last whose planted stall has been served, counted from 1 */
    struct slot slots[];
};

static enum status check_consumer(struct emulator *emulator, uint64_t now, struct error *error)
{
    if (now < emulator->next_peer_check)
        return STATUS_OK;
    emulator->next_peer_check = now + PEER_CHECK_NS;
    emulator->is_wanted = emulator->watcher.look && emulator->watcher.look(emulator->watcher.context);
    return fibre_peer_gone(&emulator->fibre) ? FAIL(error, STATUS_HOST, "a consumer went away") : STATUS_OK;
}

static enum status await_counter(struct emulator *emulator, uint64_t (*counter)(const struct fibre *fibre),
                                 uint64_t value, struct error *error)
{
    struct wait_limit limit = {0};
    for (uint64_t last = 0, reached; (reached = counter(&emulator->fibre)) < value; last = reached) {
        if (reached != last)
            limit.spent = 0;
        limit.seconds = emulator->sequence.schedule->peer_timeout; /* which a watcher may shorten */
        if (fibre_keep_waiting(&limit, "waiting for a consumer that stands still", error)) {
            emulator->gave_up = !stop_was_asked();
            return STATUS_HOST;
        }
        TRY(check_consumer(emulator, clock_now(), error));
        clock_nap();
    }
    return STATUS_OK;
}

static enum status await_backlog(struct emulator *emulator, uint64_t most, struct error *error)
{
    uint64_t published = fibre_published(&emulator->fibre);
    return await_counter(emulator, fibre_released, published - min_u64(most, published), error);
}

static enum status fill_slot(struct emulator *emulator, uint32_t index, uint64_t frame, struct error *error)
{
    struct slot *slot = &emulator->slots[index];
    if (slot->filled && slot->frame == frame)
        return STATUS_OK;
    uint16_t *words = framer_images(&emulator->framer, &emulator->fibre, index);
    struct frame_truth truth;
    TRY(stop_check(error));
    TRY(await_counter(emulator, fibre_released, fibre_last_use(&emulator->fibre, index), error));
    TRY(source_frame(emulator->source, frame, words, &truth, error));
    TRY(framer_fill(&emulator->framer, &emulator->fibre, index, error));
    *slot = (struct slot){.frame = frame, .filled = true, .hit = truth.hit, .incomplete = truth.incomplete};
    if (frame != emulator->frames_observed || !emulator->observer.frame)
        return STATUS_OK;
    emulator->frames_observed++;
    return emulator->observer.frame(emulator->observer.context, words, &truth, error);
}

static enum status put(struct emulator *emulator, const struct fibre_descriptor *descriptor,
                       struct error *error)
{
    TRY(await_backlog(emulator, FIBRE_RING - 1, error));
    if (emulator->target)
        TRY(emulator->target->send(emulator->target_state, descriptor, error));
    fibre_publish(&emulator->fibre, descriptor);
    return STATUS_OK;
}

static enum status publish(struct emulator *emulator, const struct fibre_descriptor *descriptor,
                           struct error *error)
{
    TRY(put(emulator, descriptor, error));
    if (!emulator->has_late)
        return STATUS_OK;
    emulator->has_late = false;
    return put(emulator, &emulator->late, error);
}

static enum status publish_transition(struct emulator *emulator, const struct timing_header *header,
                                      uint64_t arrival, struct error *error)
{
    struct fibre_descriptor descriptor = framer_describe(emulator->fibre.shape, header, arrival, 0);
    TRY(publish(emulator, &descriptor, error));
    return emulator->observer.transition
               ? emulator->observer.transition(emulator->observer.context, header, error)
               : STATUS_OK;
}

static enum status publish_faulty(struct emulator *emulator, const struct fault *fault,
                                  struct fibre_descriptor *descriptor, struct error *error)
{
    const struct fibre *fibre = &emulator->fibre;
    struct sequence *sequence = &emulator->sequence;
    fault_mark(emulator->planter, fault, fibre->shape, descriptor);
    emulator->counts->fault_pulse = timing_pulse_id(&descriptor->header);
    sequence->timing.counter = descriptor->header.counter;
    sequence->is_tight = fault->kind == FAULT_TIGHT_DISABLE;
    if (fault_changes_pixels(fault->kind)) {
        descriptor->slot = fibre_spare_slot(fibre->shape);
        TRY(await_counter(emulator, fibre_released, fibre_last_use(fibre, descriptor->slot), error));
        TRY(fault_spoil(emulator->planter, fault, sequence->schedule,
                        framer_images(&emulator->framer, fibre, descriptor->slot), error));
        TRY(framer_fill(&emulator->framer, fibre, descriptor->slot, error));
    }
    if (fault->kind == FAULT_DUPLICATE) {
        TRY(publish(emulator, descriptor, error));
        descriptor->planted.others_have_had_it = true;
    }
    if (fault->kind != FAULT_DROP && fault->kind != FAULT_REORDER)
        return publish(emulator, descriptor, error);
    struct fibre_descriptor for_others = *descriptor;
    for_others.planted.panel_lacks_it = true;
    if (fault->panel)
        TRY(publish(emulator, &for_others, error));
    if (fault->kind == FAULT_REORDER) {
        emulator->late = *descriptor;
        emulator->late.planted.others_have_had_it = true;
        emulator->has_late = true;
    }
    return STATUS_OK;
}

static enum status send_event(struct emulator *emulator, const struct fault *fault, uint64_t arrival,
                              struct error *error)
{
    const struct fibre_shape *shape = emulator->fibre.shape;
    struct sequence *sequence = &emulator->sequence;
    uint64_t frame = schedule_frame(sequence->schedule, sequence->events);
    uint32_t slot = (uint32_t)(shape->fixed_pool ? frame : sequence->events % shape->slots);
    if (!shape->numbering.is_fed)
        TRY(fill_slot(emulator, slot, frame, error));
    const uint32_t number = (uint32_t)(shape->numbering.is_pool ? frame : sequence->events);

    struct timing_header headers[TIMING_MOST_HEADERS];
    const struct timing_header *header = &headers[sequence_event(sequence, headers) - 1];
    struct fibre_descriptor descriptor = framer_describe(shape, header, arrival, slot);
    descriptor.header.opaque = shape->numbering.frames ? number : 0;
    if (emulator->slots[slot].incomplete)
        descriptor.pixel_bytes = 0;
    if (header != headers)
        TRY(publish_transition(emulator, headers, arrival, error));
    TRY(fault ? publish_faulty(emulator, fault, &descriptor, error) : publish(emulator, &descriptor, error));
    if (!emulator->observer.event)
        return STATUS_OK;
    const bool hit =
        shape->numbering.is_fed ? source_is_hit(emulator->source, frame) : emulator->slots[slot].hit;
    struct event_truth event = {header->timestamp, timing_pulse_id(header), frame, hit};
    return emulator->observer.event(emulator->observer.context, &event, error);
}

static enum status await_deadline(struct emulator *emulator, uint64_t deadline, uint64_t *worst_delay,
                                  struct error *error)
{
    for (;;) {
        uint64_t now = clock_now();
        TRY(stop_check(error));
        TRY(check_consumer(emulator, now, error));
        if (now >= deadline) {
            *worst_delay = max_u64(*worst_delay, now - deadline);
            return STATUS_OK;
        }
        if (emulator->is_wanted)
            return STATUS_OK;
        clock_sleep_until(min_u64(deadline, now + PEER_CHECK_NS));
    }
}

static bool is_paused(const struct emulator *emulator, const struct schedule *schedule, uint64_t deadline,
                      uint64_t depth)
{
    if (emulator->target && seconds_of(clock_now() - deadline) * schedule->rate >= TARGET_PAUSE_DEPTH)
        return true;
    uint64_t published = fibre_published(&emulator->fibre);
    return published - min_u64(published, fibre_released(&emulator->fibre)) >= depth;
}

static bool is_paced(const struct emulator *emulator)
{
    return emulator->sequence.schedule->paced && emulator->keeps_time;
}

static uint64_t next_trigger_time(const struct emulator *emulator)
{
    return sequence_trigger_time(emulator->sequence.schedule, emulator->sequence.trigger);
}

static void withhold(struct emulator *emulator, uint64_t triggers)
{
    emulator->sequence.trigger += triggers;
    fibre_set_withheld(&emulator->fibre, emulator->counts->withheld += triggers);
}

enum status emulator_give_triggers(struct emulator *emulator, uint64_t *left, struct error *error)
{
    struct sequence *sequence = &emulator->sequence;
    struct emulator_counts *counts = emulator->counts;
    const bool paced = is_paced(emulator);
    emulator->is_wanted = false;
    for (; *left && !sequence_owes_pause(sequence); --*left) {
        const struct fault *fault = fault_at(&emulator->planter->list, sequence->events);
        if (fault && fault->kind == FAULT_STALL && emulator->stalled_event != fault->event + 1) {
            emulator->stalled_event = fault->event + 1;
            counts->stalled += FAULT_STALLED_TRIGGERS;
            withhold(emulator, FAULT_STALLED_TRIGGERS);
        }
        uint64_t deadline = paced ? emulator->start + next_trigger_time(emulator) : 0;
        TRY(await_deadline(emulator, deadline, paced ? &counts->worst_delay : &(uint64_t){0}, error));
        if (emulator->is_wanted)
            break;
        if (!paced) {
            TRY(await_backlog(emulator, counts->pause_depth - 1, error));
        } else if (is_paused(emulator, sequence->schedule, deadline, counts->pause_depth)) {
            withhold(emulator, 1);
            continue;
        }
        TRY(send_event(emulator, fault, deadline, error));
        counts->sent++;
        counts->faults += fault != NULL;
    }
    return STATUS_OK;
}

uint64_t emulator_resume(struct emulator *emulator)
{
    const uint64_t now = clock_now(), due = emulator->start + next_trigger_time(emulator);
    if (!emulator->counts->started_at) {
        emulator->counts->started_at = now;
        emulator->start = now - next_trigger_time(emulator);
        return 0;
    }
    if (!is_paced(emulator))
        return UINT64_MAX;
    emulator->start += now - min_u64(now, due);
    return now - min_u64(now, due);
}

static enum status await_readiness(struct emulator *emulator, struct error *error)
{
    const struct target *target = emulator->target;
    TRY(await_counter(emulator, fibre_pause_depth, 1, error));
    emulator->counts->pause_depth = fibre_pause_depth(&emulator->fibre);
    if (target && target->begin && !emulator->has_begun_target)
        TRY(target->begin(emulator->target_state, error));
    emulator->has_begun_target = true;
    return STATUS_OK;
}

enum status emulator_send_transition(struct emulator *emulator, enum transition transition,
                                     struct error *error)
{
    if (transition == TRANSITION_CONFIGURE)
        TRY(await_readiness(emulator, error));
    const uint64_t before = next_trigger_time(emulator);
    const struct timing_header header = sequence_transition(&emulator->sequence, transition);
    if (is_paced(emulator) && emulator->counts->started_at)
        emulator->counts->held += next_trigger_time(emulator) - before;
    return publish_transition(emulator, &header, 0, error);
}

enum status emulator_drain(struct emulator *emulator, struct error *error)
{
    return await_backlog(emulator, 0, error);
}

const struct sequence *emulator_sequence(const struct emulator *emulator)
{
    return &emulator->sequence;
}

bool emulator_has_caller(const struct emulator *emulator)
{
    return fibre_has_caller(&emulator->fibre);
}

void emulator_watch(struct emulator *emulator, struct watcher watcher)
{
    emulator->watcher = watcher;
}

static bool lacks_rank(const struct emulator *emulator)
{
    return emulator->reader == READER_STARTING && emulator->has_consumer &&
           fibre_lacks_consumer(&emulator->fibre);
}

struct emulator_survey emulator_survey(const struct emulator *emulator)
{
    const struct sequence *sequence = &emulator->sequence;
    const bool is_ready =
        emulator->reader == READER_STARTING && !lacks_rank(emulator) && fibre_pause_depth(&emulator->fibre);
    return (struct emulator_survey){
        sequence->state,          is_ready ? READER_READY : emulator->reader,
        sequence->configurations, sequence->runs,
        sequence->steps,          sequence->schedule->paced ? sequence->schedule->rate : 0,
        *emulator->counts};
}

static void begin_reader(struct emulator *emulator)
{
    emulator->reader = READER_STARTING;
    emulator->has_begun_target = false;
}

/* It returns without waiting for a rank, so that the watcher is answered meanwhile. */
static enum status gather_ranks(struct emulator *emulator, struct error *error)
{
    while (lacks_rank(emulator)) {
        if (emulator_has_caller(emulator)) {
            TRY(fibre_take_caller(&emulator->fibre, error));
            emulator->rank_wait = (struct wait_limit){.seconds = SECONDS_BETWEEN_RANKS};
            continue;
        }
        if (!wait_limit_is_over(&emulator->rank_wait, clock_now()))
            return STATUS_OK;
        error_format(error, "only %u of the %u --ranks came, and no more for %g s",
                     emulator->fibre.peer_count, emulator->fibre.shape->consumers, SECONDS_BETWEEN_RANKS);
        log_line("%s; dropping that reader", error->message);
        return STATUS_HOST;
    }
    return STATUS_OK;
}

enum status emulator_attend(struct emulator *emulator, struct error *error)
{
    if (emulator->reader == READER_LEAVING && fibre_is_vacant(&emulator->fibre))
        emulator->reader = READER_ABSENT;
    if (emulator->reader == READER_ABSENT && (!emulator->has_consumer || emulator_has_caller(emulator))) {
        begin_reader(emulator);
        if (emulator->has_consumer)
            fibre_begin_run(&emulator->fibre);
    } else if (emulator_lost_reader(emulator)) {
        return FAIL(error, STATUS_HOST, "a consumer went away");
    }
    enum status status = gather_ranks(emulator, error);
    emulator->gave_up = status && !stop_was_asked();
    return status;
}

bool emulator_lost_reader(const struct emulator *emulator)
{
    return emulator->reader == READER_STARTING && (emulator->gave_up || fibre_peer_gone(&emulator->fibre));
}

static void forget_run(struct emulator *emulator)
{
    sequence_reset(&emulator->sequence, emulator->counts->sent);
    emulator->has_late = false;
}

/* The observer alone is told, so that a run's lack of EndRun can be told from a reader's loss of it. */
enum status emulator_reset(struct emulator *emulator, struct error *error)
{
    struct sequence before = emulator->sequence;
    forget_run(emulator);
    if (before.state == STATE_UNCONFIGURED || !emulator->observer.transition)
        return STATUS_OK;
    struct timing_header header = sequence_transition(&before, state_rows[before.state].leave);
    header.pulse_and_control = timing_pulse_id(&header) | (uint64_t)TRANSITION_RESET << 56;
    return emulator->observer.transition(emulator->observer.context, &header, error);
}

void emulator_release_reader(struct emulator *emulator, bool by_force)
{
    forget_run(emulator);
    emulator->gave_up = false;
    if (by_force)
        fibre_dismiss(&emulator->fibre);
    if (emulator->has_consumer)
        emulator->reader = READER_LEAVING;
}

void emulator_change_rate(struct emulator *emulator)
{
    emulator->fibre.shape->paced = emulator->sequence.schedule->paced;
    emulator->fibre.shape->rate = emulator->sequence.schedule->rate;
    sequence_change_rate(&emulator->sequence);
    emulator->start = clock_now();
}

void emulator_stop_listening(struct emulator *emulator)
{
    fibre_stop_listening(&emulator->fibre);
}

enum status emulator_begin(struct emulator *emulator, const struct schedule *schedule,
                           struct emulator_counts *counts, struct error *error)
{
    struct fibre_shape *shape = emulator->fibre.shape;
    *counts = (struct emulator_counts){0};
    shape->paced = schedule->paced;
    shape->rate = schedule->rate;
    shape->counter_offset = schedule->counter_offset;
    emulator->counts = counts;
    emulator->has_late = false;
    emulator->stalled_event = 0;
    sequence_begin(&emulator->sequence, schedule);
    if (schedule->is_steered)
        return STATUS_OK;
    begin_reader(emulator);
    return emulator->has_consumer ? fibre_accept(&emulator->fibre, schedule->peer_timeout, error) : STATUS_OK;
}

enum status emulator_end(struct emulator *emulator, struct error *error)
{
    const struct target *target = emulator->target;
    return target && target->end ? target->end(emulator->target_state, error) : STATUS_OK;
}

enum status emulator_open(const struct link_settings *settings, const char *address,
                          const struct schedule *schedule, const struct detector *detector,
                          struct source *source, const struct fault_planter *planter,
                          const struct observer *observer, struct emulator **opened, struct error *error)
{
    struct emulator *emulator = *opened = calloc(1, sizeof *emulator + schedule->slots * sizeof(struct slot));
    if (!emulator)
        return FAIL_NO_MEMORY(error);
    emulator->fibre = FIBRE_CLOSED;
    emulator->source = source;
    emulator->planter = planter;
    if (observer)
        emulator->observer = *observer;
    struct fibre_shape shape = fibre_shape_of(detector, schedule->panels);
    shape.slots = schedule->slots;
    shape.is_steered = schedule->is_steered;
    shape.period = schedule->frames < schedule->triggers || schedule->is_steered ? schedule->frames : 0;
    shape.fixed_pool = schedule->slots == schedule->frames;
    if (schedule->numbers_frames)
        shape.numbering =
            (struct frame_numbering){schedule->frames, schedule->is_steered ? UINT64_MAX : schedule->triggers,
                                     shape.fixed_pool && !schedule->is_fed, schedule->is_fed};
    shape.has_spare = schedule->has_faults;
    shape.prescaled = schedule->prescale;
    shape.chunk_events = schedule->chunk_events;
    shape.consumers = schedule->consumers;
    if (address)
        TRY(target_find(settings, address, &emulator->target, error));

    emulator->keeps_time = address && endpoint_kind_of(settings->kind, address) != ENDPOINT_CAPTURE;
    emulator->has_consumer = address && fibre_is_address(address);
    TRY(fibre_create(&emulator->fibre, emulator->has_consumer ? address : NULL, &shape, error));
    if (!emulator->has_consumer) {
        fibre_start(&emulator->fibre, TARGET_PAUSE_DEPTH);
        fibre_release(&emulator->fibre, UINT64_MAX); /* a target is done with each frame at once */
    }
    TRY(framer_open(&emulator->framer, detector, &emulator->fibre, error));
    struct target_request request = {settings, address, detector, &emulator->fibre};
    if (emulator->target)
        TRY(emulator->target->open(&request, &emulator->target_state, error));
    for (uint32_t slot = 0; (shape.fixed_pool || schedule->is_fed) && slot < shape.slots; slot++)
        TRY(fill_slot(emulator, slot, slot, error));
    return STATUS_OK;
}

void emulator_close(struct emulator *emulator)
{
    if (!emulator)
        return;
    if (emulator->target_state)
        emulator->target->close(emulator->target_state);
    framer_close(&emulator->framer);
    fibre_close(&emulator->fibre);
    free(emulator);
}
