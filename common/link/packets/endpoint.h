/* An endpoint is where packets go to or come from, as --to, --from, --link and --address say it. */
#pragma once

#include <net/ethernet.h>
#include <netinet/in.h>

#include "common/base/error.h"
#include "common/link/settings.h"

enum direction {
    SENDING,
    RECEIVING,
};

struct endpoint {
    enum endpoint_kind kind;
    enum direction direction;
    char name[PATH_MAX];        /* a capture's path, or what messages call it */
    struct sockaddr_in address; /* of the first stream; with port 0 the receiver takes any free ones */
    struct ether_addr mac;      /* of the receiver, where we make the Ethernet frames */
    bool names_port;            /* the user gave a port */
    bool has_fibre;             /* for the timing headers */
    const char *dpdk_port;
    char eal[2 * PATH_MAX];
    bool pins; /* the user's EAL arguments choose the core */
};

/* `place` is the value of --to or --from, which may be empty. */
enum endpoint_kind endpoint_kind_of(enum link_kind link, const char *place);

/* `place` must be one that has packets, and must outlive the endpoint. */
enum status endpoint_parse(const struct link_settings *link, const char *place, enum direction direction,
                           struct endpoint *endpoint, struct error *error);

enum status endpoint_of_capture(const struct packet_settings *packets, const char *path,
                                enum direction direction, struct endpoint *endpoint, struct error *error);

/* The pair is two joined memif ports of this process; or ports 0 and 1, if --eal names devices. */
enum status endpoint_dpdk_pair(const struct packet_settings *packets, struct endpoint *sending,
                               struct endpoint *receiving, struct error *error);
