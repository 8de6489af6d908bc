/* These settings say what the user asks of the triggers, and of the way that frames take to the pipeline. A
 * count of 0 or an empty text stands for "not given", and times are in seconds. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    RANKS_MAX = 64, /* the contributors of SLAC's event builder */
};

struct timing_settings {
    uint64_t events;
    double duration;
    double rate; /* Hz; 0 is lockstep */
    uint64_t runs, steps;
    uint64_t pool, chunk_events, prescale;
    uint64_t golden_frames; /* that golden.h5 stores; 0 leaves it to their size */
    uint64_t counter_offset, pulse_offset;
    uint64_t readout_group;
};

enum card_kind {
    CARD_C1100,
    CARD_KCU1500,
    CARD_C1100_TDET, /* with the test firmware that SLAC has measured */
};

enum route_kind {
    ROUTE_AUTO,
    ROUTE_DIRECT,
    ROUTE_DIRECT_NO_ROOT,
    ROUTE_HOST
};

struct card_settings {
    enum card_kind kind;
    char paths[PATH_MAX], send_paths[PATH_MAX]; /* of real cards; empty for the model */
    enum route_kind route;
    double timeout;
};

enum interfaces_kind {
    INTERFACES_ONE,
    INTERFACES_TWO,
    INTERFACES_TWO_SWAPPED
};

struct packet_settings {
    enum interfaces_kind interfaces;
    bool interfaces_are_named;
    char address[PATH_MAX], mac[PATH_MAX], eal[PATH_MAX], emulator_eal[PATH_MAX];
    uint64_t window, socket_buffer;
    double timeout;
};

/* This is what carries packets. */
enum endpoint_kind {
    ENDPOINT_NONE, /* no packets: a fibre or a card */
    ENDPOINT_SOCKET,
    ENDPOINT_CAPTURE,
    ENDPOINT_DPDK,
};

enum link_kind {
    LINK_PCIE,
    LINK_RESIDENT,
    LINK_UDP,
    LINK_DPDK,
    LINK_COUNT
};

/* A row holds what every part knows of a value of --link. */
struct link_row {
    const char *name;
    enum endpoint_kind endpoint;
    bool resident; /* the frames stay in the DMA buffers, and only headers travel */
};

struct link_settings {
    enum link_kind kind;
    bool is_named;
    double peer_timeout;
    bool peer_timeout_is_named;
    struct card_settings card;
    struct packet_settings packets;
};

/* These follow the order of their enums, and end with NULL. */
extern const char *const card_names[], *const route_names[], *const interfaces_names[];
extern const struct link_row link_rows[];

static inline bool link_has_packets(enum link_kind link)
{
    return link_rows[link].endpoint != ENDPOINT_NONE;
}

/* On such a link every frame crosses PCIe from a card, as it does at the beamline. */
static inline bool link_crosses_card(enum link_kind link)
{
    return !link_has_packets(link) && !link_rows[link].resident;
}

/* The name is the real cards' paths, or the model's. */
static inline const char *card_name(const struct card_settings *card)
{
    return card->paths[0] ? card->paths : card_names[card->kind];
}
