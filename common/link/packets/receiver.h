/* A receiver takes packets from its carrier until the oldest open frame has to be closed. */
#pragma once

#include "common/link/packets/assembler.h"
#include "common/link/packets/carrier.h"

enum reception {
    RECEPTION_OPEN,      /* nothing to close yet */
    RECEPTION_WHOLE,     /* the oldest frame has all its packets */
    RECEPTION_OVERTAKEN, /* a packet lies beyond the open frames */
};

/* The caller zeroes a receiver and opens its carrier before starting it. */
struct receiver {
    struct carrier carrier;
    struct assembler *assembler;
    struct packet packets[PACKET_BURST];
    size_t next, count;
};

/* The carrier gives the layout, the window and a capture's first frame, whatever `settings` says. */
enum status receiver_start(struct receiver *receiver, struct assembler_settings settings,
                           struct error *error);

/* A poll reads from the carrier once at most. */
enum status receiver_poll(struct receiver *receiver, enum reception *reception, struct error *error);

/* The packet that has overtaken is foreign if its frame is after the `newest` that can have been sent. */
bool receiver_reject(struct receiver *receiver, uint64_t newest);

/* These counts tell the packets that the host dropped from those that were lost. */
struct packet_counts receiver_counts(struct receiver *receiver);

void receiver_close(struct receiver *receiver);
