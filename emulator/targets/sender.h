/* A sender turns frames into packets. */
#pragma once

#include "common/link/packets/carrier.h"
#include "emulator/targets/target.h"

/* The caller zeroes a sender and opens its carrier before starting it. */
struct sender {
    struct carrier carrier;
    struct packet_flow *flow; /* NULL if it never waits for a receiver */
    uint64_t frames;
    uint32_t lost_packet; /* unless 0, chooses one of each frame that is left out */
};

/* The sender takes its ports from the receiver's `flow`, if there is one. If it `waits`, it never sends more
 * than the receiver has room for. */
enum status sender_start(struct sender *sender, struct packet_flow *flow, bool waits, struct error *error);

/* NULL `panels` skip a frame number. */
enum status sender_send(struct sender *sender, uint64_t pulse_id, const uint8_t *panels, struct error *error);
