#include "common/link/settings.h"

#include <stddef.h>

const char *const card_names[] = {"c1100", "kcu1500", "c1100-tdet", NULL};
const char *const route_names[] = {"auto", "direct", "direct-no-root", "host", NULL};
const char *const interfaces_names[] = {"1", "2", "2-swapped", NULL};

const struct link_row link_rows[] = {
    [LINK_PCIE] = {.name = "pcie"},
    [LINK_RESIDENT] = {.name = "resident", .resident = true},
    [LINK_UDP] = {.name = "udp", .endpoint = ENDPOINT_SOCKET},
    [LINK_DPDK] = {.name = "dpdk", .endpoint = ENDPOINT_DPDK},
    [LINK_COUNT] = {.name = NULL},
};
