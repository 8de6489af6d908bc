/* A carrier moves packets: it is sockets, a capture file or a DPDK port. One thread at a time uses it. */
#pragma once

#include "common/link/packets/endpoint.h"
#include "common/link/packets/flow.h"
#include "common/link/packets/packet.h"

struct carrier;

/* `enter`, `flush` and `count_drops` may be NULL. */
struct carrier_ops {
    enum status (*open)(struct carrier *carrier, struct error *error);
    /* The thread that will move the packets calls this, which waits until they can move. */
    enum status (*enter)(struct carrier *carrier, struct error *error);
    enum status (*send)(struct carrier *carrier, const struct burst *burst, struct error *error);
    /* This follows the last burst, where no receiver says that it has them all. */
    enum status (*flush)(struct carrier *carrier, struct error *error);
    /* This waits a millisecond at most. The packets last until the next call. */
    enum status (*receive)(struct carrier *carrier, struct packet packets[PACKET_BURST], size_t *count,
                           struct error *error);
    /* This counts packets that reached the host and found no room, or gives false if it cannot say. */
    bool (*count_drops)(struct carrier *carrier, uint64_t *drops);
    void (*close)(struct carrier *carrier);
};

/* The caller zeroes a carrier and sets its endpoint, and any layout.generic_pixels, before opening it. */
struct carrier {
    struct endpoint endpoint;
    const struct carrier_ops *ops;
    const struct packet_settings *settings;
    struct stream_layout layout;
    struct sockaddr_in addresses[STREAMS_MAX];
    uint32_t room;        /* a receiver holds this many packets without a drop */
    uint64_t first_frame; /* of a capture */
    bool ended;           /* a capture has been read */
    /* A capture may begin and end inside frames. All its streams cover those from `first_whole` to before
     * `end_whole`, and none has a packet of `end_frame`. */
    uint64_t first_whole, end_whole, end_frame;
    bool may_be_cut;     /* the caller sets this to take a file that ends inside a packet */
    uint64_t cut_packet; /* which one that is; or 0 */
    /* The carrier calls this, unless it is NULL, while it waits. A failure ends the wait. */
    enum status (*may_wait)(void *context, struct error *error);
    void *context;
    void *state;
};

extern const struct carrier_ops carrier_socket, carrier_capture, carrier_dpdk;

/* A capture that is read has its own number of panels. The caller closes it, also after a failure. */
enum status carrier_open(struct carrier *carrier, const struct packet_settings *settings, uint32_t panels,
                         struct error *error);
enum status carrier_check_ports(const struct endpoint *endpoint, struct stream_layout layout,
                                struct error *error);
enum status carrier_enter(struct carrier *carrier, struct error *error);
void carrier_close(struct carrier *carrier);

enum status carrier_may_wait(struct carrier *carrier, struct error *error);

/* `flow` tells a sender where this receiving carrier listens, and how much it holds. */
void carrier_describe(const struct carrier *carrier, struct packet_flow *flow);

/* A file is a capture if it is named, or begins, as pcap or pcapng. */
bool path_is_capture(const char *path);

/* Reading starts again at the capture's first packet. */
enum status carrier_rewind(struct carrier *carrier, struct error *error);

/* This fails, saying why, where the build or the host lacks DPDK. */
enum status carrier_load_dpdk(struct error *error);
