/* These pure functions build and parse Jungfrau's UDP datagram, which carries any other detector's panels
 * too, and the Ethernet frame around it. */
#pragma once

#include <net/ethernet.h>
#include <netinet/in.h>

#include "common/detector/detector.h"
#include "common/link/settings.h"

/* This format takes a device's name and its MTU. */
#define PACKET_MTU_REFUSAL "%s has an MTU of %d, and a packet's payload of 8240 bytes needs 8268"

/* The header is slsDetectorPackage's, and little-endian. */
struct packet_header {
    uint64_t frame;    /* from 1 */
    uint32_t exposure; /* 100 ns */
    uint32_t number;   /* from 0, on each interface */
    uint64_t bunch_id;
    uint64_t time; /* since the first frame, 100 ns */
    uint16_t module, row, column, spare;
    uint32_t daq_info; /* of a generic detector: the pixels of a panel */
    uint16_t round_robin;
    uint8_t detector_type, version;
};

enum {
    PACKET_GENERIC = 0,
    PACKET_JUNGFRAU = 3,
    PACKET_VERSION = 2,
    PACKET_PIXEL_BYTES = 8192,
    PACKET_BYTES = sizeof(struct packet_header) + PACKET_PIXEL_BYTES,
    PACKET_MTU = 20 + 8 + PACKET_BYTES,
    PACKET_WIRE_BYTES = 14 + PACKET_MTU, /* without the frame check sequence */
    PACKET_FIRST_PORT = 50001,
    PACKET_BURST = 32, /* the most that a carrier moves in one call */
    MODULE_ROWS = 512,
    MODULE_COLS = 1024,
    MODULE_PACKETS = 128,
    MODULE_BYTES = MODULE_PACKETS * PACKET_PIXEL_BYTES,
};

/* A stream is one interface of one module, and has a UDP port of its own. */
struct stream_layout {
    enum interfaces_kind interfaces;
    uint32_t panels;
    uint32_t generic_pixels; /* of a panel; 0 for one of Jungfrau's shape */
};

/* A packet is a datagram as it was received. */
struct packet {
    const uint8_t *payload;
    uint32_t bytes;
    uint32_t stream;
    const char *flaw; /* what makes it foreign, where the carrier can tell */
};

/* A burst is packets that follow each other in one stream. */
struct burst {
    uint32_t stream, count;
    struct packet_header first;
    const uint8_t *pixels;
};

/* This header comes before IP's: it is Ethernet's, or that of a capture's format. */
struct layer2_header {
    uint32_t bytes;
    uint32_t type_offset; /* of its EtherType, if it has any bytes */
};

#define ETHERNET_HEADER ((struct layer2_header){14, 12})

/* A link with packets takes them to one process, and only Jungfrau has two interfaces. */
enum status packet_check_link(const struct detector *detector, enum interfaces_kind interfaces,
                              uint64_t ranks, struct error *error);

/* The flaw says why this is no packet of such a detector. It is NULL for a good one. */
const char *packet_flaw(const struct packet *packet, struct stream_layout layout);

/* Packet `index` of the burst becomes PACKET_WIRE_BYTES of Ethernet, with both checksums. */
void packet_wrap(uint8_t *wire, const struct burst *burst, uint32_t index, const struct sockaddr_in *to,
                 const struct ether_addr *mac);

/* This finds the UDP payload and its address, and leaves the stream to the caller. It tests no checksum,
 * since a host captures its own packets before they get theirs. */
struct packet packet_unwrap(struct layer2_header header, const uint8_t *bytes, size_t size,
                            struct sockaddr_in *to);

static inline uint32_t streams_per_module(enum interfaces_kind interfaces)
{
    return interfaces == INTERFACES_ONE ? 1 : 2;
}

static inline uint32_t packet_generic_pixels(const struct detector *detector)
{
    return detector->rows == MODULE_ROWS && detector->cols == MODULE_COLS
               ? 0
               : (uint32_t)detector_pixels(detector);
}

/* Packets carry a panel's image. A batcher is part of a card's firmware, and so has no place on such a link.
 */
static inline void packet_drop_framing(struct detector *detector)
{
    detector->framing = (struct framing){0};
}

static inline uint32_t layout_panel_bytes(struct stream_layout layout)
{
    return layout.generic_pixels ? layout.generic_pixels * (uint32_t)sizeof(uint16_t) : MODULE_BYTES;
}

/* Zeros fill the last one. */
static inline uint32_t packets_per_panel(struct stream_layout layout)
{
    return (layout_panel_bytes(layout) + PACKET_PIXEL_BYTES - 1) / PACKET_PIXEL_BYTES;
}

static inline uint32_t packets_per_stream(struct stream_layout layout)
{
    return packets_per_panel(layout) / streams_per_module(layout.interfaces);
}

static inline uint32_t layout_streams(struct stream_layout layout)
{
    return layout.panels * streams_per_module(layout.interfaces);
}

/* Of a module's two interfaces, that with rows 0 to 255 states the module's row, and the other the next. */
static inline uint32_t packet_row(enum interfaces_kind interfaces, uint32_t stream)
{
    return stream ^ (interfaces == INTERFACES_TWO_SWAPPED);
}

/* A packet's place counts through all the packets that make up an event's panels. */
static inline uint32_t packet_place(struct stream_layout layout, uint32_t stream, uint32_t number)
{
    return packet_row(layout.interfaces, stream) * packets_per_stream(layout) + number;
}

/* This says where the pixels of that place lie among an event's panels. */
static inline size_t packet_offset(struct stream_layout layout, uint32_t place)
{
    const uint32_t packets = packets_per_panel(layout);
    return (size_t)(place / packets) * layout_panel_bytes(layout) +
           (size_t)(place % packets) * PACKET_PIXEL_BYTES;
}

static inline uint32_t packet_pixel_bytes(struct stream_layout layout, uint32_t number)
{
    const uint32_t left = layout_panel_bytes(layout) - number * PACKET_PIXEL_BYTES;
    return left < PACKET_PIXEL_BYTES ? left : PACKET_PIXEL_BYTES;
}

static inline struct packet_header burst_header(const struct burst *burst, uint32_t index)
{
    struct packet_header header = burst->first;
    header.number += index;
    return header;
}
