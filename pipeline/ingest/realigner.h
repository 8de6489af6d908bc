/* Every stage takes buffer n of all cards for one event. That ends when one card loses or repeats a frame,
 * and a card cannot be made to skip a buffer. From then on the realigner reads each card at a place of its
 * own, and copies the frames that belong together into a second ring, which the stages read instead. That
 * costs the ring's memory again, a copy of each frame, and a scan, a copy and a clearing for each card and
 * batch. */
#pragma once

#include "pipeline/ingest/arrival.h"
#include "pipeline/ingest/readout.h"

struct realigner;

/* `position` frames of each card have been taken and given back. `most` is the size of a batch. The caller
 * frees it after a failure too. */
enum status realigner_open(struct readout *readout, uint64_t position, uint32_t most,
                           struct realigner **realigner, struct error *error);
void realigner_free(struct realigner *realigner);

/* The second ring has the shape of the readout's. */
const struct buffer_ring *realigner_ring(const struct realigner *realigner);

/* This works as ingest_take() does, for up to `room` places of the second ring. It gives the cards their
 * buffers back itself. */
enum status realigner_take(struct realigner *realigner, struct arrival_checker *checker, uint32_t room,
                           struct arrival *arrivals, uint32_t *count, struct error *error);
