#include "common/link/packets/carrier.h"

#include "common/base/stop.h"

enum status carrier_check_ports(const struct endpoint *endpoint, struct stream_layout layout,
                                struct error *error)
{
    uint32_t first_port = ntohs(endpoint->address.sin_port), streams = layout_streams(layout);
    if (first_port + streams > UINT16_MAX + 1)
        return FAIL(error, STATUS_BAD_INPUT, "%u ports from %u on go past 65535", streams, first_port);
    return STATUS_OK;
}

enum status carrier_open(struct carrier *carrier, const struct packet_settings *settings, uint32_t panels,
                         struct error *error)
{
    static const struct carrier_ops *const carriers[] = {[ENDPOINT_SOCKET] = &carrier_socket,
                                                         [ENDPOINT_CAPTURE] = &carrier_capture,
                                                         [ENDPOINT_DPDK] = &carrier_dpdk};
    carrier->ops = carriers[carrier->endpoint.kind];
    carrier->settings = settings;
    carrier->layout.interfaces = settings->interfaces;
    carrier->layout.panels = panels;
    uint32_t first_port = ntohs(carrier->endpoint.address.sin_port),
             streams = layout_streams(carrier->layout);
    TRY(carrier_check_ports(&carrier->endpoint, carrier->layout, error));
    for (uint32_t stream = 0; stream < streams; stream++) {
        carrier->addresses[stream] = carrier->endpoint.address;
        carrier->addresses[stream].sin_port = first_port ? htons((uint16_t)(first_port + stream)) : 0;
    }
    return carrier->ops->open(carrier, error);
}

enum status carrier_enter(struct carrier *carrier, struct error *error)
{
    return carrier->ops->enter ? carrier->ops->enter(carrier, error) : STATUS_OK;
}

void carrier_close(struct carrier *carrier)
{
    if (carrier->state)
        carrier->ops->close(carrier);
    carrier->state = NULL;
}

enum status carrier_may_wait(struct carrier *carrier, struct error *error)
{
    TRY(stop_check(error));
    return carrier->may_wait ? carrier->may_wait(carrier->context, error) : STATUS_OK;
}

void carrier_describe(const struct carrier *carrier, struct packet_flow *flow)
{
    flow->room = carrier->room;
    for (uint32_t stream = 0; stream < layout_streams(carrier->layout); stream++)
        flow->ports[stream] = carrier->addresses[stream].sin_port;
}
