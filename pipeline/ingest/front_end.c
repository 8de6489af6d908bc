#include "pipeline/ingest/front_end.h"

#include "common/base/util.h"
#include "common/link/packets/endpoint.h"

enum status front_end_check_link(const struct pipeline_run *run, const struct fibre *fibre,
                                 struct error *error)
{
    const struct packet_flow *flow = fibre->packets;
    if (flow->link != run->link->kind && (link_has_packets(flow->link) || link_has_packets(run->link->kind)))
        return FAIL(error, STATUS_BAD_INPUT, "give --link %s to both the emulator and drp-gpu, or to neither",
                    link_rows[link_has_packets(flow->link) ? flow->link : run->link->kind].name);
    if (link_has_packets(flow->link) && flow->interfaces != run->link->packets.interfaces)
        return FAIL(error, STATUS_BAD_INPUT, "the emulator has --interfaces %s, not %s",
                    interfaces_names[flow->interfaces], interfaces_names[run->link->packets.interfaces]);
    return STATUS_OK;
}

/* Real cards may have no emulator behind them. */
static enum status open_fibre(const struct pipeline_run *run, void **state, struct error *error)
{
    const struct fibre_shape shape = front_end_shape(run);
    (void)state;
    if (!run->from[0])
        return fibre_create(run->fibre, NULL, &shape, error);
    TRY(fibre_connect(run->fibre, run->from, run->link->peer_timeout, error));
    return front_end_check_link(run, run->fibre, error);
}

enum status front_end_find(const struct pipeline_run *run, const struct front_end **front_end,
                           struct error *error)
{
    static const struct front_end fibre_front_end = {.open = open_fibre};
    const bool has_cards = run->link->card.paths[0];
    const bool has_packets = !has_cards && endpoint_kind_of(run->link->kind, run->from) != ENDPOINT_NONE;
    *front_end = has_packets ? &packet_front_end : &fibre_front_end;
    if (has_cards || has_packets)
        return STATUS_OK;
    if (!fibre_is_address(run->from))
        return FAIL(error, STATUS_BAD_INPUT,
                    "drp-gpu needs --from fibre:NAME, udp://HOST:PORT, pcap:FILE or dpdk:PORT");
    return fibre_check_address(run->from, error);
}

struct fibre_shape front_end_shape(const struct pipeline_run *run)
{
    struct fibre_shape shape = fibre_shape_of(run->detector, max_u64(run->asked_panels, 1));
    shape.paced = run->timing->rate > 0;
    shape.rate = shape.paced ? run->timing->rate : TIMING_RATE_35KHZ;
    shape.counter_offset = (uint32_t)run->timing->counter_offset;
    shape.prescaled = run->timing->prescale;
    shape.consumers = run->ranks->local_count;
    return shape;
}
