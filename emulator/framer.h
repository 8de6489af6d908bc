/* Turns an event's images into the bodies that the detector sends. */
#pragma once

#include "common/link/fibre.h"

/* Starts zeroed, and stays so for plain framing. */
struct framer {
    const struct detector *detector;
    uint32_t *order;
    uint16_t *images;
};

/* Also writes the transitions' bodies. Close it after failure too. */
enum status framer_open(struct framer *framer, const struct detector *detector, const struct fibre *fibre,
                        struct error *error);
void framer_close(struct framer *framer);

/* Where to make the (panels, rows, cols) words for a slot, before framer_fill(). */
uint16_t *framer_images(const struct framer *framer, const struct fibre *fibre, uint32_t slot);

/* Refuses words that the packing cannot hold. */
enum status framer_fill(const struct framer *framer, const struct fibre *fibre, uint32_t slot,
                        struct error *error);

/* `slot` is ignored for a transition. */
struct fibre_descriptor framer_describe(const struct fibre_shape *shape, const struct timing_header *header,
                                        uint64_t arrival, uint32_t slot);
