/* DPDK is in a plug-in, lib/beamrig-dpdk.so, so that the programs start on a host without it. */
#pragma once

#include "common/link/packets/packet.h"

struct dpdk_port;

struct dpdk_plug_in {
    /* A process calls this once. It ties the calling thread to the EAL's main core. */
    enum status (*start)(int count, char **arguments, struct error *error);
    /* `name` is a number, or a device's name. The caller closes the port, also after a failure. */
    enum status (*open)(const char *name, struct dpdk_port **port, struct error *error);
    /* This starts the port for the calling thread, and ties that to the main core if it `pins`. */
    enum status (*enter)(struct dpdk_port *port, bool pins, struct error *error);
    bool (*is_up)(struct dpdk_port *port);
    /* This reserves `count` frames of PACKET_WIRE_BYTES, or gives false if there is no room yet. */
    bool (*reserve)(struct dpdk_port *port, uint8_t *frames[PACKET_BURST], uint32_t count);
    /* This offers the reserved frames to the device, and returns how many still wait. */
    uint32_t (*transmit)(struct dpdk_port *port);
    /* This gives Ethernet frames, which last until the next call. */
    uint32_t (*receive)(struct dpdk_port *port, const uint8_t *frames[PACKET_BURST],
                        uint32_t sizes[PACKET_BURST]);
    bool (*count_drops)(struct dpdk_port *port, uint64_t *drops);
    void (*close)(struct dpdk_port *port);
};

/* The plug-in exports only this. */
extern const struct dpdk_plug_in beamrig_dpdk;
