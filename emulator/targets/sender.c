#include "emulator/targets/sender.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/util.h"
#include "common/link/timing_system.h"

#define PACKET_FAULTS (FAULT_BIT(PACKET_LOSS) | FAULTS_OF_PIXELS)

enum {
    EXPOSURE = 100, /* 10 us */
    NS_PER_TICK = 100,
};

enum status sender_start(struct sender *sender, struct packet_flow *flow, bool waits, struct error *error)
{
    struct link *link = &sender->link;
    for (uint32_t stream = 0; flow && stream < layout_streams(link->layout); stream++)
        link->addresses[stream].sin_port = flow->ports[stream];
    sender->flow = waits ? flow : NULL;
    sender->frames = 0;
    return link_enter(link, error);
}

static enum status send_burst(struct sender *sender, const struct burst *burst, struct error *error)
{
    struct packet_flow *flow = sender->flow;
    while (flow && flow->sent + burst->count > flow->heard + flow->room) {
        TRY(link_may_wait(&sender->link, error));
        clock_nap();
    }
    TRY(sender->link.ops->send(&sender->link, burst, error));
    if (flow)
        flow->sent += burst->count;
    return STATUS_OK;
}

/* `lost` counts the packets of all streams. */
static enum status send_all_but(struct sender *sender, struct burst burst, uint32_t lost, struct error *error)
{
    uint32_t before =
        lost - burst.stream * packets_per_stream(sender->link.layout.interfaces) - burst.first.number;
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

/* The streams take turns, as modules send side by side. */
enum status sender_send(struct sender *sender, uint64_t pulse_id, const uint8_t *panels, struct error *error)
{
    struct stream_layout layout = sender->link.layout;
    uint32_t packets = packets_per_stream(layout.interfaces);
    uint32_t most = sender->flow ? (uint32_t)min_u64(sender->flow->room, PACKET_BURST) : PACKET_BURST;
    struct packet_header header = {
        .frame = ++sender->frames,
        .exposure = EXPOSURE,
        .bunch_id = pulse_id,
        .time = timing_nanoseconds(pulse_id - TIMING_FIRST_TRIGGER_PULSE) / NS_PER_TICK,
        .detector_type = PACKET_JUNGFRAU,
        .version = PACKET_VERSION,
    };
    for (; panels && header.number < packets; header.number += most) {
        for (uint32_t stream = 0; stream < layout_streams(layout); stream++) {
            header.module = (uint16_t)(stream / streams_per_module(layout.interfaces));
            header.row = (uint16_t)stream;
            size_t place = packet_place(layout.interfaces, stream, header.number);
            struct burst burst = {stream, (uint32_t)min_u64(most, packets - header.number), header,
                                  panels + place * PACKET_PIXEL_BYTES};
            TRY(sender->lost_packet
                    ? send_all_but(sender, burst, sender->lost_packet % (packets * layout_streams(layout)),
                                   error)
                    : send_burst(sender, &burst, error));
        }
    }
    return STATUS_OK;
}

struct packet_target {
    struct sender sender;
    const struct fibre *fibre;
    struct patience patience; /* with one frame */
};

static enum status check_receiver(void *context, struct error *error)
{
    struct packet_target *target = context;
    TRY(fibre_keep_waiting(&target->patience, "waiting for the receiver of the packets", error));
    return fibre_peer_gone(target->fibre) ? FAIL(error, STATUS_HOST, "a consumer went away") : STATUS_OK;
}

static enum status open_target(const struct target_request *request, void **state, struct error *error)
{
    struct fibre_shared *shared = request->fibre->shared;
    struct packet_target *target = *state = calloc(1, sizeof *target);
    if (!target)
        return FAIL_NO_MEMORY(error);
    struct link *link = &target->sender.link;
    target->fibre = request->fibre;
    target->patience.limit = request->settings->peer_timeout;
    link->may_wait = check_receiver;
    link->context = target;
    shared->packets.link = request->settings->kind;
    shared->packets.interfaces = request->settings->packets.interfaces;
    TRY(endpoint_parse(request->settings, request->address, SENDING, &link->endpoint, error));
    TRY(packet_check_link(request->detector, shared->shape.consumers, error));
    return link_open(link, &request->settings->packets, shared->shape.panels, error);
}

static enum status begin_run(void *state, struct error *error)
{
    struct packet_target *target = state;
    struct fibre_shared *shared = target->fibre->shared;
    return sender_start(&target->sender, target->sender.link.endpoint.has_fibre ? &shared->packets : NULL,
                        !shared->shape.paced, error);
}

/* Transitions have no packets. */
static enum status send_descriptor(void *state, const struct fibre_descriptor *descriptor,
                                   struct error *error)
{
    struct packet_target *target = state;
    if (timing_service(&descriptor->header) != TRANSITION_L1_ACCEPT)
        return STATUS_OK;
    target->patience = (struct patience){.limit = target->patience.limit};
    target->sender.lost_packet = descriptor->mishap.lost_packet;
    return sender_send(&target->sender, timing_pulse_id(&descriptor->header),
                       descriptor->pixel_bytes ? fibre_pixels(target->fibre, descriptor->slot, 0) : NULL,
                       error);
}

static enum status end_run(void *state, struct error *error)
{
    struct link *link = &((struct packet_target *)state)->sender.link;
    return link->ops->flush && !link->endpoint.has_fibre ? link->ops->flush(link, error) : STATUS_OK;
}

static void close_target(void *state)
{
    link_close(&((struct packet_target *)state)->sender.link);
    free(state);
}

static bool is_network(const struct link_settings *settings, const char *address)
{
    enum endpoint_kind kind = endpoint_kind_of(settings->kind, address);
    return kind == ENDPOINT_SOCKET || kind == ENDPOINT_DPDK;
}

static bool is_capture(const struct link_settings *settings, const char *address)
{
    return endpoint_kind_of(settings->kind, address) == ENDPOINT_CAPTURE;
}

const struct target target_network = {is_network, open_target,  begin_run,        send_descriptor,
                                      end_run,    close_target, .is_file = false, PACKET_FAULTS};
const struct target target_capture = {is_capture, open_target,  begin_run,       send_descriptor,
                                      end_run,    close_target, .is_file = true, PACKET_FAULTS};
