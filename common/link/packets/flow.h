/* A sender and a receiver that share memory agree here on what UDP lacks: where to send, and how far ahead.
 */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>

#include "common/detector/detector.h"
#include "common/link/settings.h"

enum {
    STREAMS_MAX = 2 * DETECTOR_MAX_PANELS
};

struct packet_flow {
    /* The sender writes these before the receiver connects. */
    enum link_kind link;
    enum interfaces_kind interfaces;
    /* The receiver writes these before the first packet. */
    uint32_t room;               /* packets that may be under way */
    uint16_t ports[STREAMS_MAX]; /* in network order */

    alignas(64) _Atomic uint64_t sent;
    alignas(64) _Atomic uint64_t heard; /* or no longer waited for */
};
