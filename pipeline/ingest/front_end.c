#include "pipeline/ingest/front_end.h"

#include "common/base/util.h"
#include "pipeline/ingest/packet_front_end.h"

enum status front_end_check_link(const struct options *options, const struct fibre *fibre,
                                 struct error *error)
{
    const struct packet_flow *flow = &fibre->shared->packets;
    if (flow->link != options->link && (link_has_packets(flow->link) || link_has_packets(options->link)))
        return FAIL(error, STATUS_BAD_INPUT, "give --link %s to both the emulator and drp-gpu, or to neither",
                    link_names[link_has_packets(flow->link) ? flow->link : options->link]);
    if (link_has_packets(flow->link) && flow->interfaces != options->interfaces)
        return FAIL(error, STATUS_BAD_INPUT, "the emulator has --interfaces %s, not %s",
                    interfaces_names[flow->interfaces], interfaces_names[options->interfaces]);
    return STATUS_OK;
}

static enum status connect_emulator(const struct front_end_request *request, void **state,
                                    struct error *error)
{
    (void)state;
    TRY(fibre_connect(request->fibre, request->options->from, request->options->peer_timeout, error));
    return front_end_check_link(request->options, request->fibre, error);
}

static const struct front_end emulator = {.open = connect_emulator};

static const struct front_end *const front_ends[] = {
    &card_front_end,
    &front_end_packets,
    NULL,
};

enum status front_end_find(const struct options *options, const struct front_end **front_end,
                           struct error *error)
{
    for (const struct front_end *const *entry = front_ends; (*front_end = *entry); entry++)
        if ((*entry)->claims(options))
            return STATUS_OK;
    *front_end = &emulator;
    if (!fibre_is_address(options->from))
        return FAIL(error, STATUS_BAD_INPUT,
                    "drp-gpu needs --from fibre:NAME, udp://HOST:PORT, pcap:FILE or dpdk:PORT");
    return fibre_check_address(options->from, error);
}

struct fibre_shape front_end_shape(const struct front_end_request *request)
{
    const struct options *options = request->options;
    struct fibre_shape shape = fibre_shape_of(request->detector, (uint32_t)max_u64(options->panels, 1));
    shape.paced = options->rate > 0;
    shape.rate = shape.paced ? options->rate : TIMING_RATE_35KHZ;
    shape.counter_offset = (uint32_t)options->counter_offset;
    shape.prescaled = options->prescale;
    shape.consumers = request->ranks->local_count;
    return shape;
}
