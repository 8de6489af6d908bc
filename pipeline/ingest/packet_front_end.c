/* A thread puts packets together into frames, and feeds the card models with them over a local fibre. */
#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/util.h"
#include "common/link/packets/receiver.h"
#include "common/link/timing_system.h"
#include "pipeline/ingest/front_end.h"

#define PEER_CHECK_NS (20 * NS_PER_MS)
#define BACKLOG_BYTES (128 * MIB)
#define HIGHEST_PULSE_ID (UINT64_C(1) << 48) /* whose time still fits a timestamp */

enum {
    FEWEST_SPARE_SLOTS = 4
};

struct packet_input {
    const struct pipeline_run *run;
    struct receiver receiver;
    struct fibre timing; /* the emulator's, or closed */
    struct fibre *cards;
    uint64_t quiet_since, next_peer_check;

    pthread_t thread;
    bool runs;
    atomic_bool told_to_end;
    enum status status;
    struct error error;
};

static struct packet_counts *counts_of(struct packet_input *input)
{
    return assembler_counts(input->receiver.assembler);
}

/* Every loop calls this in each round, so that the emulator's dead time follows the cards' backlog. */
static enum status pass_backlog_on(struct packet_input *input, struct error *error)
{
    if (input->timing.shape)
        fibre_release(&input->timing, fibre_released(input->cards));
    return input->told_to_end ? FAIL(error, STATUS_HOST, "the pipeline has ended") : STATUS_OK;
}

static enum status await_cards(struct packet_input *input, uint64_t (*counter)(const struct fibre *fibre),
                               uint64_t value, struct error *error)
{
    for (; counter(input->cards) < value; clock_nap())
        TRY(pass_backlog_on(input, error));
    return STATUS_OK;
}

static enum status publish(struct packet_input *input, struct fibre_descriptor descriptor,
                           struct error *error)
{
    uint64_t published = fibre_published(input->cards);
    if (published >= FIBRE_RING)
        TRY(await_cards(input, fibre_released, published + 1 - FIBRE_RING, error));
    descriptor.arrival = clock_now();
    fibre_publish(input->cards, &descriptor);
    return STATUS_OK;
}

static enum status publish_transitions(struct packet_input *input, const struct timing_header *headers,
                                       size_t count, struct error *error)
{
    for (size_t i = 0; i < count; i++)
        TRY(publish(input, (struct fibre_descriptor){.header = headers[i]}, error));
    return STATUS_OK;
}

/* A frame that lacks packets goes without pixels, which marks it as missing data. */
static enum status publish_frame(struct packet_input *input, const struct timing_header *header,
                                 const struct assembled_frame *frame, struct error *error)
{
    uint32_t opened = (frame->slot + input->run->link->packets.window) % input->cards->shape->slots;
    TRY(publish(input,
                (struct fibre_descriptor){
                    *header, .slot = frame->slot,
                    .pixel_bytes = frame->whole ? layout_panel_bytes(input->receiver.carrier.layout) : 0},
                error));
    return await_cards(input, fibre_released, fibre_last_use(input->cards, opened), error);
}

/* *expired if packets have been `awaited` for the whole time-out and the carrier still has none. The time is
 * taken first, so that a thread that was held up is not misled. */
static enum status receive(struct packet_input *input, bool awaited, enum reception *reception, bool *expired,
                           struct error *error)
{
    const struct packet_counts *counts = counts_of(input);
    uint64_t now = clock_now(), heard = counts->heard, foreign = counts->foreign;
    TRY(pass_backlog_on(input, error));
    TRY(receiver_poll(&input->receiver, reception, error));
    if (counts->foreign && !foreign)
        log_line("%s: ignoring foreign packets; the first %s", input->receiver.carrier.endpoint.name,
                 counts->first_foreign);
    if (input->timing.shape && counts->heard > heard)
        input->timing.packets->heard += counts->heard - heard;
    if (counts->heard > heard || !awaited || *reception != RECEPTION_OPEN)
        input->quiet_since = now;
    *expired = seconds_of(now - input->quiet_since) > input->run->link->packets.timeout;
    return STATUS_OK;
}

/* The emulator is ahead by the descriptors that have not been passed on to the cards yet. */
static uint64_t emulator_lead(const struct packet_input *input)
{
    return fibre_published(&input->timing) - fibre_published(input->cards);
}

static enum status check_emulator(struct packet_input *input, struct error *error)
{
    if (clock_now() < input->next_peer_check)
        return STATUS_OK;
    input->next_peer_check = clock_now() + PEER_CHECK_NS;
    if (fibre_peer_gone(&input->timing) && !emulator_lead(input))
        return FAIL(error, STATUS_HOST, "the emulator went away in the middle of the run");
    return STATUS_OK;
}

/* The emulator publishes an event's header after its packets, and frame n belongs to event n - 1. `header` is
 * NULL until then. */
static enum status match_frame(struct packet_input *input, const struct timing_header *header,
                               struct error *error)
{
    struct packet_flow *flow = input->timing.packets;
    uint64_t sent = flow->sent;
    enum reception reception;
    bool expired;
    TRY(receive(input, header || sent > flow->heard, &reception, &expired, error));
    if (expired)
        flow->heard = sent;
    uint64_t newest = packet_counts_frames(counts_of(input)) + emulator_lead(input) + 1;
    if (reception == RECEPTION_OVERTAKEN && receiver_reject(&input->receiver, newest))
        return STATUS_OK;
    if (header && (reception != RECEPTION_OPEN || expired)) {
        struct assembled_frame frame = assembler_close(input->receiver.assembler);
        return publish_frame(input, header, &frame, error);
    }
    if (reception == RECEPTION_WHOLE)
        clock_nap();
    return check_emulator(input, error);
}

static enum status follow_emulator(struct packet_input *input, struct error *error)
{
    fibre_start(&input->timing, fibre_pause_depth(input->cards));
    for (enum transition service = TRANSITION_RESET; service != TRANSITION_UNCONFIGURE;) {
        const struct timing_header *header =
            emulator_lead(input) ? &fibre_peek(&input->timing, fibre_published(input->cards))->header : NULL;
        service = header ? timing_service(header) : TRANSITION_L1_ACCEPT;
        TRY(service == TRANSITION_L1_ACCEPT ? match_frame(input, header, error)
                                            : publish_transitions(input, header, 1, error));
    }
    fibre_finish(&input->timing);
    fibre_release(&input->timing, fibre_published(input->cards));
    return STATUS_OK;
}

/* The bunch ID is the pulse ID where it can be one. Else the frame comes one trigger of --rate after the
 * last. */
static enum status time_frame(struct packet_input *input, struct timing_system *timing, struct error *error)
{
    struct timing_header headers[TIMING_MOST_HEADERS];
    uint64_t event = packet_counts_frames(counts_of(input));
    struct assembled_frame frame = assembler_close(input->receiver.assembler);
    uint64_t earliest = event ? timing->pulse_id + TIMING_MOST_HEADERS : TIMING_FIRST_TRIGGER_PULSE;
    uint64_t step = (uint64_t)llround(TIMING_BASE_RATE_HZ / input->cards->shape->rate);
    uint64_t pulse_id = frame.bunch_id >= earliest && frame.bunch_id < HIGHEST_PULSE_ID ? frame.bunch_id
                        : event ? timing->pulse_id + step
                                : earliest;
    size_t count = timing_event(timing, event, pulse_id, headers);
    TRY(publish_transitions(input, headers, count - 1, error));
    return publish_frame(input, &headers[count - 1], &frame, error);
}

/* Until --events frames have come, a capture ends, or the packets stop. */
static enum status follow_packets(struct packet_input *input, struct error *error)
{
    const struct pipeline_run *run = input->run;
    struct receiver *receiver = &input->receiver;
    struct timing_header headers[TIMING_MOST_HEADERS];
    uint64_t chunk_events = timing_chunk_events(run->timing->chunk_events, sink_rows[run->sink].keeps_bytes,
                                                (uint64_t)layout_panel_bytes(receiver->carrier.layout) *
                                                    receiver->carrier.layout.panels);
    struct timing_system timing = {chunk_events, run->timing->prescale, .slow_updates = true,
                                   .readout_group = (uint32_t)run->timing->readout_group,
                                   .counter_offset = input->cards->shape->counter_offset};
    TRY(publish_transitions(input, headers, timing_begin_run(&timing, headers), error));
    if (receiver->carrier.endpoint.kind != ENDPOINT_CAPTURE)
        log_line("listening on %s", receiver->carrier.endpoint.name);
    uint64_t frames = run->timing->events ? run->timing->events : UINT64_MAX;
    for (bool expired = false;
         !expired && !receiver->carrier.ended && packet_counts_frames(counts_of(input)) < frames;) {
        enum reception reception;
        TRY(receive(input, counts_of(input)->heard && receiver->carrier.endpoint.kind != ENDPOINT_CAPTURE,
                    &reception, &expired, error));
        if (reception != RECEPTION_OPEN)
            TRY(time_frame(input, &timing, error));
    }
    while (assembler_has_any(receiver->assembler))
        TRY(time_frame(input, &timing, error));
    assembler_write_off(receiver->assembler);
    return publish_transitions(input, headers, timing_end_run(&timing, headers), error);
}

static enum status take_run(struct packet_input *input, struct error *error)
{
    TRY(await_cards(input, fibre_pause_depth, 1, error));
    TRY(carrier_enter(&input->receiver.carrier, error));
    input->quiet_since = clock_now();
    return input->timing.shape ? follow_emulator(input, error) : follow_packets(input, error);
}

static void *run_thread(void *state)
{
    struct packet_input *input = state;
    enum status status = take_run(input, &input->error);
    input->status = input->told_to_end ? STATUS_OK : status;
    if (status)
        fibre_cut(input->cards);
    return NULL;
}

static enum status open_link(struct packet_input *input, const struct pipeline_run *run,
                             struct fibre_shape *shape, struct error *error)
{
    struct carrier *carrier = &input->receiver.carrier;
    TRY(endpoint_parse(run->link, run->from, RECEIVING, &carrier->endpoint, error));
    carrier->layout.generic_pixels = packet_generic_pixels(run->detector);
    TRY(packet_check_link(run->detector, run->link->packets.interfaces, run->ranks->count, error));
    *shape = front_end_shape(run);
    if (carrier->endpoint.has_fibre) {
        TRY(fibre_connect(&input->timing, run->from, run->link->peer_timeout, error));
        TRY(front_end_check_link(run, &input->timing, error));
        *shape = *input->timing.shape;
        if (shape->rows != run->detector->rows || shape->cols != run->detector->cols)
            return FAIL(error, STATUS_BAD_INPUT, "the emulator sends panels of %u x %u, and %s has %u x %u",
                        shape->rows, shape->cols, run->detector->name, run->detector->rows,
                        run->detector->cols);
    }
    TRY(carrier_open(carrier, &run->link->packets, shape->panels, error));
    shape->panels = carrier->layout.panels;
    if (carrier->endpoint.has_fibre)
        carrier_describe(carrier, input->timing.packets);
    return STATUS_OK;
}

static enum status open_input(const struct pipeline_run *run, void **state, struct error *error)
{
    struct packet_input *input = *state = calloc(1, sizeof *input);
    if (!input)
        return FAIL_NO_MEMORY(error);
    const struct carrier *carrier = &input->receiver.carrier;
    struct fibre_shape shape;
    input->run = run;
    input->timing = FIBRE_CLOSED;
    input->cards = run->fibre;
    TRY(open_link(input, run, &shape, error));

    bool source_waits =
        carrier->endpoint.has_fibre ? !shape.paced : carrier->endpoint.kind == ENDPOINT_CAPTURE;
    if (!source_waits && carrier->room < packets_per_stream(carrier->layout))
        log_line("%s holds less than a frame, so the host may drop packets; raise --socket-buffer and "
                 "net.core.rmem_max",
                 carrier->endpoint.name);
    uint64_t spare =
        source_waits
            ? 0
            : min_u64(BACKLOG_BYTES / layout_panel_bytes(carrier->layout) / shape.panels, FIBRE_RING);
    shape.slots = (uint32_t)(run->link->packets.window + max_u64(spare, FEWEST_SPARE_SLOTS));
    shape.slots += fibre_keeps_step(&shape, shape.slots);
    shape.fixed_pool = false;
    TRY(fibre_create(input->cards, NULL, &shape, error));
    /* Its pages are mapped now, and not while packets wait. */
    memset(input->cards->pool, 0, input->cards->pool_bytes);
    struct assembler_settings settings = {.slots = shape.slots,
                                          .pool = input->cards->pool,
                                          .knows_first = carrier->endpoint.has_fibre,
                                          .first_frame = 1,
                                          .frames = carrier->endpoint.has_fibre ? 0 : run->timing->events};
    TRY(receiver_start(&input->receiver, settings, error));
    int result = pthread_create(&input->thread, NULL, run_thread, input);
    input->runs = !result;
    return result ? FAIL(error, STATUS_HOST, "cannot start a thread: %s", strerror(result)) : STATUS_OK;
}

static void end_thread(struct packet_input *input)
{
    input->told_to_end = true;
    if (input->runs)
        pthread_join(input->thread, NULL);
    input->runs = false;
}

/* With an emulator, missing packets are for the run's verdict to judge. */
static enum status finish(void *state, enum status status, json_t *figures, struct error *error)
{
    struct packet_input *input = state;
    end_thread(input);
    if (input->status) {
        *error = input->error;
        return input->status;
    }
    struct packet_counts counts = receiver_counts(&input->receiver);
    json_object_set_new(figures, "packets", packet_counts_to_json(&counts));
    if (!input->timing.shape) {
        log_line("%" PRIu64 " frames; packets: %s", packet_counts_frames(&counts),
                 packet_counts_summary(&counts).text);
        status = status ? status : packet_counts_check(&counts, 0, error);
    }
    return status;
}

static void close_input(void *state)
{
    struct packet_input *input = state;
    end_thread(input);
    receiver_close(&input->receiver);
    fibre_close(&input->timing);
    free(input);
}

const struct front_end packet_front_end = {.open = open_input, .finish = finish, .close = close_input};
