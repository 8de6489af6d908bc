#include "common/link/packets/carrier.h"

#include "common/base/stop.h"

enum status link_open(struct link *link, const struct packet_settings *settings, uint32_t panels,
                      struct error *error)
{
    static const struct link_ops *const links[] = {
        [ENDPOINT_SOCKET] = &link_socket, [ENDPOINT_CAPTURE] = &link_capture, [ENDPOINT_DPDK] = &link_dpdk};
    link->ops = links[link->endpoint.kind];
    link->settings = settings;
    link->layout = (struct stream_layout){settings->interfaces, panels};
    uint32_t first_port = ntohs(link->endpoint.address.sin_port), streams = layout_streams(link->layout);
    if (first_port + streams > UINT16_MAX + 1)
        return FAIL(error, STATUS_BAD_INPUT, "%u ports from %u on go past 65535", streams, first_port);
    for (uint32_t stream = 0; stream < streams; stream++) {
        link->addresses[stream] = link->endpoint.address;
        link->addresses[stream].sin_port = first_port ? htons((uint16_t)(first_port + stream)) : 0;
    }
    return link->ops->open(link, error);
}

enum status link_enter(struct link *link, struct error *error)
{
    return link->ops->enter ? link->ops->enter(link, error) : STATUS_OK;
}

void link_close(struct link *link)
{
    if (link->state)
        link->ops->close(link);
    link->state = NULL;
}

enum status link_may_wait(struct link *link, struct error *error)
{
    TRY(stop_check(error));
    return link->may_wait ? link->may_wait(link->context, error) : STATUS_OK;
}

void link_describe(const struct link *link, struct packet_flow *flow)
{
    flow->room = link->room;
    for (uint32_t stream = 0; stream < layout_streams(link->layout); stream++)
        flow->ports[stream] = link->addresses[stream].sin_port;
}
