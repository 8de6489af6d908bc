/* A rack is the served cards, and the fibre that feeds them. */
#pragma once

#include "firmware-models/served/feed.h"
#include "harness/card/card.h"

enum {
    RACK_NAME_BYTES = 32,
};

struct rack {
    struct fibre fibre; /* The caller connects this, unless the cards are looped back. */
    struct served_feed feed;
    uint32_t card_count;
    struct served_card cards[DETECTOR_MAX_PANELS];
    char names[DETECTOR_MAX_PANELS * RACK_NAME_BYTES]; /* the value of SERVED_CARDS_VARIABLE */
};

#define RACK_EMPTY ((struct rack){.fibre = FIBRE_CLOSED})

/* The caller closes the rack after a failure too. */
enum status rack_create(struct rack *rack, const struct scenario *scenario, const struct exec_card *card,
                        const struct fibre_shape *shape, uint32_t frames_received, struct error *error);

/* Passes frames on for about 10 ms, and frees what dead programs have left. */
void rack_serve(struct rack *rack);

/* Cuts the fibre, and says whether the emulator had more to send. */
bool rack_unplug(struct rack *rack);
void rack_close(struct rack *rack);
