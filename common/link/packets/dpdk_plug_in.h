/* What lib/beamrig-dpdk.so offers. DPDK is in a plug-in, so the programs start on a host without it. */
#pragma once

#include "common/link/packets/packet.h"

struct dpdk_port;

struct dpdk_plug_in {
    /* Once in a process. It ties the calling thread to the EAL's main core. */
    enum status (*start)(int count, char **arguments, struct error *error);
    /* `name` is a number, or a device's name. Close the port after failure too. */
    enum status (*open)(const char *name, struct dpdk_port **port, struct error *error);
    /* Starts the port for the calling thread, and ties that to the main core if it `pins`. */
    enum status (*enter)(struct dpdk_port *port, bool pins, struct error *error);
    bool (*is_up)(struct dpdk_port *port);
    /* Room for `count` frames of PACKET_WIRE_BYTES; false if there is none yet. */
    bool (*reserve)(struct dpdk_port *port, uint8_t *frames[PACKET_BURST], uint32_t count);
    /* Offers the reserved frames to the device, and returns how many still wait. */
    uint32_t (*transmit)(struct dpdk_port *port);
    /* Ethernet frames, which last until the next call. */
    uint32_t (*receive)(struct dpdk_port *port, const uint8_t *frames[PACKET_BURST],
                        uint32_t sizes[PACKET_BURST]);
    bool (*count_drops)(struct dpdk_port *port, uint64_t *drops);
    void (*close)(struct dpdk_port *port);
};

/* The plug-in's one symbol. */
extern const struct dpdk_plug_in beamrig_dpdk;
