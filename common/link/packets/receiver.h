/* Takes packets from a link until the oldest open frame has to be closed. */
#pragma once

#include "common/link/packets/assembler.h"
#include "common/link/packets/carrier.h"

enum reception {
    RECEPTION_OPEN,      /* nothing to close yet */
    RECEPTION_WHOLE,     /* the oldest frame is */
    RECEPTION_OVERTAKEN, /* a packet lies beyond the open frames */
};

/* Starts zeroed. Open its link, then start it. */
struct receiver {
    struct link link;
    struct assembler *assembler;
    struct packet packets[PACKET_BURST];
    size_t next, count;
};

/* Layout and window are the link's, and so is a capture's first frame. */
enum status receiver_start(struct receiver *receiver, struct assembler_settings settings,
                           struct error *error);

/* Asks the link once at most. */
enum status receiver_poll(struct receiver *receiver, enum reception *reception, struct error *error);

/* Takes the packet that has overtaken for foreign, if its frame is after the `newest` that can have been
 * sent. */
bool receiver_reject(struct receiver *receiver, uint64_t newest);

/* With the host's drops taken out of the lost ones. */
struct packet_counts receiver_counts(struct receiver *receiver);

void receiver_close(struct receiver *receiver);
