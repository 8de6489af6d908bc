#include "pipeline/ingest/packet_front_end.h"

#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/util.h"
#include "common/link/packets/receiver.h"
#include "common/link/timing_system.h"

#define PEER_CHECK_NS (20 * NS_PER_MS)
#define BACKLOG_BYTES (128 * MIB)
#define HIGHEST_PULSE_ID (UINT64_C(1) << 48) /* whose time still fits a timestamp */

enum {
    FEWEST_SPARE_SLOTS = 4
};

struct intake {
    const struct pipeline_run *run;
    struct receiver receiver;
    struct fibre timing; /* the emulator's, or closed */
    struct fibre *cards;
    uint64_t *last_use; /* of each slot: descriptors that must be released before it may change */
    uint64_t published;
    uint64_t quiet_since, next_peer_check;

    pthread_t thread;
    bool runs;
    atomic_bool told_to_end;
    enum status status;
    struct error error;
};

static struct packet_counts *counts_of(struct intake *intake)
{
    return assembler_counts(intake->receiver.assembler);
}

/* What every loop does in each round. The emulator's dead time follows the cards' backlog. */
static enum status look_around(struct intake *intake, struct error *error)
{
    if (intake->timing.end)
        intake->timing.end->released = intake->cards->end->released;
    return intake->told_to_end ? FAIL(error, STATUS_HOST, "the pipeline has ended") : STATUS_OK;
}

static enum status await_cards(struct intake *intake, _Atomic uint64_t *counter, uint64_t value,
                               struct error *error)
{
    for (; *counter < value; clock_nap())
        TRY(look_around(intake, error));
    return STATUS_OK;
}

static enum status publish(struct intake *intake, struct fibre_descriptor descriptor, struct error *error)
{
    struct fibre_shared *shared = intake->cards->shared;
    if (intake->published >= FIBRE_RING)
        TRY(await_cards(intake, &intake->cards->end->released, intake->published + 1 - FIBRE_RING, error));
    descriptor.arrival = clock_now();
    shared->ring[intake->published++ % FIBRE_RING] = descriptor;
    atomic_store_explicit(&shared->published, intake->published, memory_order_release);
    return STATUS_OK;
}

static enum status publish_transitions(struct intake *intake, const struct timing_header *headers,
                                       size_t count, struct error *error)
{
    for (size_t i = 0; i < count; i++)
        TRY(publish(intake, (struct fibre_descriptor){.header = headers[i]}, error));
    return STATUS_OK;
}

/* A frame that lacks packets goes without pixels, which marks it as missing data. */
static enum status publish_frame(struct intake *intake, const struct timing_header *header,
                                 const struct assembled_frame *frame, struct error *error)
{
    uint64_t opened = (frame->slot + intake->run->link->packets.window) % intake->cards->shared->shape.slots;
    TRY(publish(intake,
                (struct fibre_descriptor){*header, .slot = frame->slot,
                                          .pixel_bytes = frame->whole ? MODULE_BYTES : 0},
                error));
    intake->last_use[frame->slot] = intake->published;
    return await_cards(intake, &intake->cards->end->released, intake->last_use[opened], error);
}

/* *expired if packets have been `awaited` for the whole time-out and the link still has none. The time is
 * taken first, so that a thread that was held up is not misled. */
static enum status receive(struct intake *intake, bool awaited, enum reception *reception, bool *expired,
                           struct error *error)
{
    const struct packet_counts *counts = counts_of(intake);
    uint64_t now = clock_now(), heard = counts->heard, foreign = counts->foreign;
    TRY(look_around(intake, error));
    TRY(receiver_poll(&intake->receiver, reception, error));
    if (counts->foreign && !foreign)
        log_line("%s: ignoring foreign packets; the first %s", intake->receiver.link.endpoint.name,
                 counts->first_foreign);
    if (intake->timing.shared && counts->heard > heard)
        intake->timing.shared->packets.heard += counts->heard - heard;
    if (counts->heard > heard || !awaited || *reception != RECEPTION_OPEN)
        intake->quiet_since = now;
    *expired = seconds_of(now - intake->quiet_since) > intake->run->link->packets.timeout;
    return STATUS_OK;
}

static enum status check_emulator(struct intake *intake, struct error *error)
{
    if (clock_now() < intake->next_peer_check)
        return STATUS_OK;
    intake->next_peer_check = clock_now() + PEER_CHECK_NS;
    if (fibre_peer_gone(&intake->timing) && intake->timing.shared->published == intake->published)
        return FAIL(error, STATUS_HOST, "the emulator went away in the middle of the run");
    return STATUS_OK;
}

/* The emulator publishes an event's header after its packets, and frame n belongs to event n - 1. `header` is
 * NULL until then. */
static enum status match_frame(struct intake *intake, const struct timing_header *header, struct error *error)
{
    struct fibre_shared *timing = intake->timing.shared;
    uint64_t sent = timing->packets.sent;
    enum reception reception;
    bool expired;
    TRY(receive(intake, header || sent > timing->packets.heard, &reception, &expired, error));
    if (expired)
        timing->packets.heard = sent;
    uint64_t newest = packet_counts_frames(counts_of(intake)) + (timing->published - intake->published) + 1;
    if (reception == RECEPTION_OVERTAKEN && receiver_reject(&intake->receiver, newest))
        return STATUS_OK;
    if (header && (reception != RECEPTION_OPEN || expired)) {
        struct assembled_frame frame = assembler_close(intake->receiver.assembler);
        return publish_frame(intake, header, &frame, error);
    }
    if (reception == RECEPTION_WHOLE)
        clock_nap();
    return check_emulator(intake, error);
}

static enum status follow_emulator(struct intake *intake, struct error *error)
{
    const struct fibre_shared *timing = intake->timing.shared;
    intake->timing.end->pause_depth = intake->cards->end->pause_depth;
    for (enum transition service = TRANSITION_RESET; service != TRANSITION_UNCONFIGURE;) {
        const struct timing_header *header = timing->published > intake->published
                                                 ? &timing->ring[intake->published % FIBRE_RING].header
                                                 : NULL;
        service = header ? timing_service(header) : TRANSITION_L1_ACCEPT;
        TRY(service == TRANSITION_L1_ACCEPT ? match_frame(intake, header, error)
                                            : publish_transitions(intake, header, 1, error));
    }
    intake->timing.end->finished = true;
    intake->timing.end->released = intake->published;
    return STATUS_OK;
}

/* The bunch ID is the pulse ID where it can be one. Else the frame comes one trigger of --rate after the
 * last. */
static enum status time_frame(struct intake *intake, struct timing_system *timing, struct error *error)
{
    struct timing_header headers[TIMING_MOST_HEADERS];
    uint64_t event = packet_counts_frames(counts_of(intake));
    struct assembled_frame frame = assembler_close(intake->receiver.assembler);
    uint64_t earliest = event ? timing->pulse_id + TIMING_MOST_HEADERS : TIMING_FIRST_TRIGGER_PULSE;
    uint64_t step = (uint64_t)llround(TIMING_BASE_RATE_HZ / intake->cards->shared->shape.rate);
    uint64_t pulse_id = frame.bunch_id >= earliest && frame.bunch_id < HIGHEST_PULSE_ID ? frame.bunch_id
                        : event ? timing->pulse_id + step
                                : earliest;
    size_t count = timing_event(timing, event, pulse_id, headers);
    TRY(publish_transitions(intake, headers, count - 1, error));
    return publish_frame(intake, &headers[count - 1], &frame, error);
}

/* Until --events frames have come, a capture ends, or the packets stop. */
static enum status follow_packets(struct intake *intake, struct error *error)
{
    const struct pipeline_run *run = intake->run;
    struct receiver *receiver = &intake->receiver;
    struct timing_header headers[TIMING_MOST_HEADERS];
    uint64_t chunk_events = timing_chunk_events(run->timing->chunk_events, sink_rows[run->sink].keeps_bytes,
                                                (uint64_t)MODULE_BYTES * receiver->link.layout.panels);
    struct timing_system timing = {chunk_events, run->timing->prescale, .slow_updates = true,
                                   .counter_offset = intake->cards->shared->shape.counter_offset};
    TRY(publish_transitions(intake, headers, timing_begin_run(&timing, headers), error));
    if (receiver->link.endpoint.kind != ENDPOINT_CAPTURE)
        log_line("listening on %s", receiver->link.endpoint.name);
    uint64_t frames = run->timing->events ? run->timing->events : UINT64_MAX;
    for (bool expired = false;
         !expired && !receiver->link.ended && packet_counts_frames(counts_of(intake)) < frames;) {
        enum reception reception;
        TRY(receive(intake, counts_of(intake)->heard && receiver->link.endpoint.kind != ENDPOINT_CAPTURE,
                    &reception, &expired, error));
        if (reception != RECEPTION_OPEN)
            TRY(time_frame(intake, &timing, error));
    }
    while (assembler_has_any(receiver->assembler))
        TRY(time_frame(intake, &timing, error));
    assembler_write_off(receiver->assembler);
    return publish_transitions(intake, headers, timing_end_run(&timing, headers), error);
}

static enum status take_run(struct intake *intake, struct error *error)
{
    TRY(await_cards(intake, &intake->cards->end->pause_depth, 1, error));
    TRY(link_enter(&intake->receiver.link, error));
    intake->quiet_since = clock_now();
    return intake->timing.shared ? follow_emulator(intake, error) : follow_packets(intake, error);
}

static void *run_thread(void *state)
{
    struct intake *intake = state;
    enum status status = take_run(intake, &intake->error);
    intake->status = intake->told_to_end ? STATUS_OK : status;
    intake->cards->shared->cut = status != STATUS_OK;
    return NULL;
}

static enum status open_link(struct intake *intake, const struct pipeline_run *run, struct fibre_shape *shape,
                             struct error *error)
{
    struct link *link = &intake->receiver.link;
    TRY(endpoint_parse(run->link, run->from, RECEIVING, &link->endpoint, error));
    TRY(packet_check_link(run->detector, run->ranks->count, error));
    *shape = front_end_shape(run);
    if (link->endpoint.has_fibre) {
        TRY(fibre_connect(&intake->timing, run->from, run->link->peer_timeout, error));
        TRY(front_end_check_link(run, &intake->timing, error));
        *shape = intake->timing.shared->shape;
    }
    TRY(link_open(link, &run->link->packets, shape->panels, error));
    shape->panels = link->layout.panels;
    if (link->endpoint.has_fibre)
        link_describe(link, &intake->timing.shared->packets);
    return STATUS_OK;
}

static enum status open_intake(const struct pipeline_run *run, void **state, struct error *error)
{
    struct intake *intake = *state = calloc(1, sizeof *intake);
    if (!intake)
        return FAIL_NO_MEMORY(error);
    const struct link *link = &intake->receiver.link;
    struct fibre_shape shape;
    intake->run = run;
    intake->timing = FIBRE_CLOSED;
    intake->cards = run->fibre;
    TRY(open_link(intake, run, &shape, error));

    bool source_waits = link->endpoint.has_fibre ? !shape.paced : link->endpoint.kind == ENDPOINT_CAPTURE;
    if (!source_waits && link->room < packets_per_stream(run->link->packets.interfaces))
        log_line("%s holds less than a frame, so the host may drop packets; raise --socket-buffer and "
                 "net.core.rmem_max",
                 link->endpoint.name);
    uint64_t spare = source_waits ? 0 : BACKLOG_BYTES / MODULE_BYTES / shape.panels;
    shape.slots = (uint32_t)(run->link->packets.window + max_u64(spare, FEWEST_SPARE_SLOTS));
    shape.fixed_pool = false;
    if (!(intake->last_use = calloc(shape.slots, sizeof *intake->last_use)))
        return FAIL_NO_MEMORY(error);
    TRY(fibre_create_local(intake->cards, &shape, error));
    /* Its pages are mapped now, and not while packets wait. */
    memset(intake->cards->pool, 0, intake->cards->pool_bytes);
    struct assembler_settings settings = {.slots = shape.slots,
                                          .pool = intake->cards->pool,
                                          .knows_first = link->endpoint.has_fibre,
                                          .first_frame = 1,
                                          .frames = link->endpoint.has_fibre ? 0 : run->timing->events};
    TRY(receiver_start(&intake->receiver, settings, error));
    int result = pthread_create(&intake->thread, NULL, run_thread, intake);
    intake->runs = !result;
    return result ? FAIL(error, STATUS_HOST, "cannot start a thread: %s", strerror(result)) : STATUS_OK;
}

static void end_thread(struct intake *intake)
{
    intake->told_to_end = true;
    if (intake->runs)
        pthread_join(intake->thread, NULL);
    intake->runs = false;
}

/* With an emulator, missing packets are for the run's verdict to judge. */
static enum status finish(void *state, enum status status, json_t *figures, struct error *error)
{
    struct intake *intake = state;
    end_thread(intake);
    if (intake->status) {
        *error = intake->error;
        return intake->status;
    }
    struct packet_counts counts = receiver_counts(&intake->receiver);
    json_t *packets = packet_counts_to_json(&counts);
    json_object_set(figures, "packets", packets);
    if (!intake->timing.shared) {
        log_line("%" PRIu64 " frames; packets: %s", packet_counts_frames(&counts),
                 packet_report_summary(packets).text);
        status = status ? status : packet_report_check(packets, 0, error);
    }
    json_decref(packets);
    return status;
}

static void close_intake(void *state)
{
    struct intake *intake = state;
    end_thread(intake);
    receiver_close(&intake->receiver);
    fibre_close(&intake->timing);
    free(intake->last_use);
    free(intake);
}

static bool claims(const struct pipeline_run *run)
{
    return endpoint_kind_of(run->link->kind, run->from) != ENDPOINT_NONE;
}

const struct front_end front_end_packets = {claims, open_intake, finish, close_intake};
