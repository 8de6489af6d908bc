/* What each fault does to an event on its way to the cards. Golden data has the event as it was. */
#pragma once

#include "common/fibre.h"
#include "emulator/plan.h"

struct saboteur {
    struct fault_list list;
    const struct detector *detector;
    const struct constants *constants;
    struct source *source;
    uint64_t seed;
    double error_bound;
};

/* Refuses faults that this run could not show. */
enum status faults_check_plan(const struct fault_requests *requests, const struct run_plan *plan,
                              struct error *error);

/* Changes the descriptor of the event's frames, for the kinds that work that way. */
void fault_mark(const struct saboteur *saboteur, const struct fault *fault, const struct fibre_shape *shape,
                struct fibre_descriptor *descriptor);

/* For the kinds that change pixels: makes the event's (panels, rows, cols) words, spoiled. */
enum status fault_spoil(const struct saboteur *saboteur, const struct fault *fault, uint64_t frames,
                        uint16_t *words, struct error *error);
