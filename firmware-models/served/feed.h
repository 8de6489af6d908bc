/* The feed passes each of an emulator's panels to its lane of a served card. */
#pragma once

#include "common/link/fibre.h"
#include "firmware-models/served/served_card.h"

struct served_feed {
    struct fibre *fibre;
    struct served_card *cards;
    bool has_begun;
    uint64_t position;      /* of the descriptor that is being passed on */
    uint64_t stalled_until; /* where that descriptor has a planted stall; else 0 */
    uint32_t panel;         /* whose frame of it is next */
};

/* A poll never waits, and says whether a frame has moved. The emulator begins once each card has a reader. */
bool served_feed_poll(struct served_feed *feed);
