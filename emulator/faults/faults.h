/* What each fault does to an event on its way to the cards. Golden data has the event as it was. */
#pragma once

#include "common/link/fibre.h"
#include "emulator/source.h"

struct saboteur {
    struct fault_list list;
    const struct detector *detector;
    const struct constants *constants;
    struct source *source;
    uint64_t seed;
    double error_bound;
};

/* Changes the descriptor of the event's frames, for the kinds that work that way. */
void fault_mark(const struct saboteur *saboteur, const struct fault *fault, const struct fibre_shape *shape,
                struct fibre_descriptor *descriptor);

/* For the kinds that change pixels: makes the event's (panels, rows, cols) words, spoiled. */
enum status fault_spoil(const struct saboteur *saboteur, const struct fault *fault, uint64_t frames,
                        uint16_t *words, struct error *error);
