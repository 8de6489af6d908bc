#include "emulator/targets/sender.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/util.h"
#include "common/link/timing_system.h"

enum {
    EXPOSURE = 100, /* 10 us */
    NS_PER_TICK = 100,
};

enum status sender_start(struct sender *sender, struct packet_flow *flow, bool waits, struct error *error)
{
    struct carrier *carrier = &sender->carrier;
    for (uint32_t stream = 0; flow && stream < layout_streams(carrier->layout); stream++)
        carrier->addresses[stream].sin_port = flow->ports[stream];
    sender->flow = waits ? flow : NULL;
    sender->frames = 0;
    return carrier_enter(carrier, error);
}

static enum status send_burst(struct sender *sender, const struct burst *burst, struct error *error)
{
    struct packet_flow *flow = sender->flow;
    while (flow && flow->sent + burst->count > flow->heard + flow->room) {
        TRY(carrier_may_wait(&sender->carrier, error));
        clock_nap();
    }
    TRY(sender->carrier.ops->send(&sender->carrier, burst, error));
    if (flow)
        flow->sent += burst->count;
    return STATUS_OK;
}

/* `lost` counts the packets of all streams. */
static enum status send_all_but(struct sender *sender, struct burst burst, uint32_t lost, struct error *error)
{
    uint32_t before = lost - burst.stream * packets_per_stream(sender->carrier.layout) - burst.first.number;
    if (before >= burst.count)
        return send_burst(sender, &burst, error);
    struct burst rest = burst;
    rest.count -= before + 1;
    rest.first.number += before + 1;
    rest.pixels += (size_t)(before + 1) * PACKET_PIXEL_BYTES;
    burst.count = before;
    if (burst.count)
        TRY(send_burst(sender, &burst, error));
    return rest.count ? send_burst(sender, &rest, error) : STATUS_OK;
}

static enum status send_whole_packets(struct sender *sender, struct burst burst, struct error *error)
{
    const struct stream_layout layout = sender->carrier.layout;
    if (!burst.count)
        return STATUS_OK;
    return sender->lost_packet
               ? send_all_but(sender, burst,
                              sender->lost_packet % (layout.panels * packets_per_panel(layout)), error)
               : send_burst(sender, &burst, error);
}

/* A panel's last packet may have too few pixels, and then goes from a copy that zeros fill up. */
static enum status send_pixels(struct sender *sender, struct burst burst, struct error *error)
{
    const uint32_t last_bytes =
        packet_pixel_bytes(sender->carrier.layout, burst.first.number + burst.count - 1);
    if (last_bytes == PACKET_PIXEL_BYTES)
        return send_whole_packets(sender, burst, error);
    uint8_t filled[PACKET_PIXEL_BYTES] = {0};
    burst.count--;
    memcpy(filled, burst.pixels + (size_t)burst.count * PACKET_PIXEL_BYTES, last_bytes);
    TRY(send_whole_packets(sender, burst, error));
    return send_whole_packets(
        sender, (struct burst){burst.stream, 1, burst_header(&burst, burst.count), filled}, error);
}

/* The streams take turns, as modules send side by side. */
enum status sender_send(struct sender *sender, uint64_t pulse_id, const uint8_t *panels, struct error *error)
{
    struct stream_layout layout = sender->carrier.layout;
    uint32_t packets = packets_per_stream(layout);
    uint32_t most = sender->flow ? (uint32_t)min_u64(sender->flow->room, PACKET_BURST) : PACKET_BURST;
    struct packet_header header = {
        .frame = ++sender->frames,
        .exposure = EXPOSURE,
        .bunch_id = pulse_id,
        .time = timing_nanoseconds(pulse_id - TIMING_FIRST_TRIGGER_PULSE) / NS_PER_TICK,
        .daq_info = layout.generic_pixels,
        .detector_type = layout.generic_pixels ? PACKET_GENERIC : PACKET_JUNGFRAU,
        .version = PACKET_VERSION,
    };
    for (; panels && header.number < packets; header.number += most) {
        for (uint32_t stream = 0; stream < layout_streams(layout); stream++) {
            header.module = (uint16_t)(stream / streams_per_module(layout.interfaces));
            header.row = (uint16_t)packet_row(layout.interfaces, stream);
            uint32_t place = packet_place(layout, stream, header.number);
            struct burst burst = {stream, (uint32_t)min_u64(most, packets - header.number), header,
                                  panels + packet_offset(layout, place)};
            TRY(send_pixels(sender, burst, error));
        }
    }
    return STATUS_OK;
}

struct packet_target {
    struct sender sender;
    const struct fibre *fibre;
    struct wait_limit wait; /* for one frame to be sent */
};

static enum status check_receiver(void *context, struct error *error)
{
    struct packet_target *target = context;
    TRY(fibre_keep_waiting(&target->wait, "waiting for the receiver of the packets", error));
    return fibre_peer_gone(target->fibre) ? FAIL(error, STATUS_HOST, "a consumer went away") : STATUS_OK;
}

static enum status open_target(const struct target_request *request, void **state, struct error *error)
{
    const struct fibre *fibre = request->fibre;
    struct packet_target *target = *state = calloc(1, sizeof *target);
    if (!target)
        return FAIL_NO_MEMORY(error);
    struct carrier *carrier = &target->sender.carrier;
    target->fibre = request->fibre;
    target->wait.seconds = request->settings->peer_timeout;
    carrier->may_wait = check_receiver;
    carrier->context = target;
    fibre->packets->link = request->settings->kind;
    fibre->packets->interfaces = request->settings->packets.interfaces;
    TRY(endpoint_parse(request->settings, request->address, SENDING, &carrier->endpoint, error));
    carrier->layout.generic_pixels = packet_generic_pixels(request->detector);
    TRY(packet_check_link(request->detector, request->settings->packets.interfaces, fibre->shape->consumers,
                          error));
    return carrier_open(carrier, &request->settings->packets, fibre->shape->panels, error);
}

static enum status begin_run(void *state, struct error *error)
{
    struct packet_target *target = state;
    const struct fibre *fibre = target->fibre;
    return sender_start(&target->sender, target->sender.carrier.endpoint.has_fibre ? fibre->packets : NULL,
                        !fibre->shape->paced, error);
}

/* Transitions have no packets. */
static enum status send_descriptor(void *state, const struct fibre_descriptor *descriptor,
                                   struct error *error)
{
    struct packet_target *target = state;
    if (timing_service(&descriptor->header) != TRANSITION_L1_ACCEPT)
        return STATUS_OK;
    target->wait = (struct wait_limit){.seconds = target->wait.seconds};
    const uint32_t packets = packets_per_panel(target->sender.carrier.layout);
    target->sender.lost_packet = descriptor->planted.lost_packet;
    /* The sender takes it modulo all of an event's packets, which are added here to keep it above 0. */
    if (descriptor->planted.lost_packet && descriptor->planted.panel)
        target->sender.lost_packet = descriptor->planted.lost_packet % packets +
                                     (target->fibre->shape->panels + descriptor->planted.panel - 1) * packets;
    return sender_send(&target->sender, timing_pulse_id(&descriptor->header),
                       descriptor->pixel_bytes ? fibre_pixels(target->fibre, descriptor->slot, 0) : NULL,
                       error);
}

static enum status end_run(void *state, struct error *error)
{
    struct carrier *carrier = &((struct packet_target *)state)->sender.carrier;
    return carrier->ops->flush && !carrier->endpoint.has_fibre ? carrier->ops->flush(carrier, error)
                                                               : STATUS_OK;
}

static void close_target(void *state)
{
    carrier_close(&((struct packet_target *)state)->sender.carrier);
    free(state);
}

static bool claims(const struct link_settings *settings, const char *address)
{
    return endpoint_kind_of(settings->kind, address) != ENDPOINT_NONE;
}

const struct target packet_target = {.claims = claims,
                                     .open = open_target,
                                     .begin = begin_run,
                                     .send = send_descriptor,
                                     .end = end_run,
                                     .close = close_target,
                                     .way = BY_PACKETS};
