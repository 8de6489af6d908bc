#include "emulator/targets/target.h"

#include "emulator/targets/sender.h"

static const struct target *const targets[] = {
    &card_target,
    &target_network,
    &target_capture,
    NULL,
};

enum status target_find(const struct options *options, const char *address, const struct target **target,
                        struct error *error)
{
    for (const struct target *const *entry = targets; (*target = *entry); entry++)
        if ((*entry)->claims(options, address))
            return STATUS_OK;
    if (fibre_is_address(address))
        return fibre_check_address(address, error);
    return FAIL(error, STATUS_BAD_INPUT,
                "'%s' is not fibre:NAME, udp://HOST:PORT, pcap:FILE, dpdk:PORT or /dev/datadev_N", address);
}
