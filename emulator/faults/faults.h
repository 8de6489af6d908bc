/* The planter spoils an event on its way to the cards. Golden data has the event as it was. */
#pragma once

#include "common/link/fibre.h"
#include "emulator/schedule.h"

struct fault_planter {
    struct fault_list list;
    const struct detector *detector;
    const struct constants *constants;
    struct source *source;
    uint64_t seed;
    double error_bound;
};

/* Some kinds of fault work by changing the descriptor of the event's frames. */
void fault_mark(const struct fault_planter *planter, const struct fault *fault,
                const struct fibre_shape *shape, struct fibre_descriptor *descriptor);

/* For a kind that changes pixels, this makes the event's (panels, rows, cols) words and spoils them. */
enum status fault_spoil(const struct fault_planter *planter, const struct fault *fault,
                        const struct schedule *schedule, uint16_t *words, struct error *error);
