#include "emulator/targets/target.h"

#include "common/link/packets/carrier.h"
#include "common/link/packets/endpoint.h"

static const struct target *const targets[] = {&card_target, &packet_target, NULL};

enum status target_find(const struct link_settings *settings, const char *address,
                        const struct target **target, struct error *error)
{
    for (const struct target *const *entry = targets; (*target = *entry); entry++)
        if ((*entry)->claims(settings, address))
            return STATUS_OK;
    if (fibre_is_address(address))
        return fibre_check_address(address, error);
    return FAIL(error, STATUS_BAD_INPUT,
                "'%s' is not fibre:NAME, udp://HOST:PORT, pcap:FILE, dpdk:PORT or /dev/datadev_N", address);
}

enum fault_way target_way(const struct link_settings *settings, const char *address)
{
    const struct target *target;
    return !target_find(settings, address, &target, &(struct error){""}) && target ? target->way
                                                                                   : BY_CARD_MODEL;
}

enum status target_check(const struct link_settings *settings, const char *address, uint32_t panels,
                         const struct fault_requests *faults, struct error *error)
{
    const struct target *target;
    struct endpoint endpoint;
    TRY(target_find(settings, address, &target, error));
    if (endpoint_kind_of(settings->kind, address) != ENDPOINT_NONE) {
        TRY(endpoint_parse(settings, address, SENDING, &endpoint, error));
        TRY(carrier_check_ports(
            &endpoint, (struct stream_layout){settings->packets.interfaces, .panels = panels}, error));
    }
    return fault_requests_check_way(faults, target_way(settings, address), error);
}
