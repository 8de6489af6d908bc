/* Something that moves packets: sockets, a capture file or a DPDK port. One thread at a time uses it. */
#pragma once

#include "common/link/packets/endpoint.h"
#include "common/link/packets/flow.h"
#include "common/link/packets/packet.h"

struct link;

/* The optional ones may be NULL. */
struct link_ops {
    enum status (*open)(struct link *link, struct error *error);
    /* Optional. By the thread that will move the packets; waits until they can move. */
    enum status (*enter)(struct link *link, struct error *error);
    enum status (*send)(struct link *link, const struct burst *burst, struct error *error);
    /* Optional. After the last burst, where no receiver says that it has all. */
    enum status (*flush)(struct link *link, struct error *error);
    /* Waits a millisecond at most. The packets last until the next call. */
    enum status (*receive)(struct link *link, struct packet packets[PACKET_BURST], size_t *count,
                           struct error *error);
    /* Optional. Packets that reached this host and found no room; false if it cannot say. */
    bool (*count_drops)(struct link *link, uint64_t *drops);
    void (*close)(struct link *link);
};

/* Starts zeroed. Set the endpoint, then open it. */
struct link {
    struct endpoint endpoint;
    const struct link_ops *ops;
    const struct packet_settings *settings;
    struct stream_layout layout;
    struct sockaddr_in addresses[STREAMS_MAX];
    uint32_t room;        /* a receiver holds this many packets without a drop */
    uint64_t first_frame; /* of a capture */
    bool ended;           /* a capture has been read */
    /* Optional. Asked while the link waits: a failure ends the wait. */
    enum status (*may_wait)(void *context, struct error *error);
    void *context;
    void *state;
};

extern const struct link_ops link_socket, link_capture, link_dpdk;

/* A capture that is read has its own number of panels. Close the link after failure too. */
enum status link_open(struct link *link, const struct packet_settings *settings, uint32_t panels,
                      struct error *error);
enum status link_enter(struct link *link, struct error *error);
void link_close(struct link *link);

enum status link_may_wait(struct link *link, struct error *error);

/* Tells a sender where this receiving link listens, and how much it holds. */
void link_describe(const struct link *link, struct packet_flow *flow);

/* Whether a file is named, or begins, as pcap or pcapng. */
bool path_is_capture(const char *path);

/* Back to a capture's first packet. */
enum status link_rewind(struct link *link, struct error *error);

/* Fails, saying why, where the build or the host lacks DPDK. */
enum status link_load_dpdk(struct error *error);
