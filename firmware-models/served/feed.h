/* The fibre side of served cards, one for each of an emulator's panels. Frames go to lane 0, virtual channel
 * 0. */
#pragma once

#include "common/link/fibre.h"
#include "firmware-models/served/served_card.h"

struct served_feed {
    struct fibre *fibre;
    struct served_card *cards;
    bool has_begun;
    uint64_t position; /* of the descriptor that is being passed on */
    uint32_t panel;    /* whose frame of it is next */
};

/* Never waits. The emulator begins once every card has a reader. Returns whether a frame has moved. */
bool served_feed_poll(struct served_feed *feed);
