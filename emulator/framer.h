/* The framer turns an event's images into the bodies that the detector sends. */
#pragma once

#include "common/link/fibre.h"

/* A framer must be zeroed before it is opened. It stays so for plain framing. */
struct framer {
    const struct detector *detector;
    uint32_t *order;
    uint16_t *images;
};

/* Opening writes the transitions' bodies. The caller closes the framer, also after a failure. */
enum status framer_open(struct framer *framer, const struct detector *detector, const struct fibre *fibre,
                        struct error *error);
void framer_close(struct framer *framer);

/* The caller makes a slot's (panels, rows, cols) words here, and then calls framer_fill(). */
uint16_t *framer_images(const struct framer *framer, const struct fibre *fibre, uint32_t slot);

/* Words that the packing cannot hold are refused. */
enum status framer_fill(const struct framer *framer, const struct fibre *fibre, uint32_t slot,
                        struct error *error);

/* `slot` is ignored for a transition. */
struct fibre_descriptor framer_describe(const struct fibre_shape *shape, const struct timing_header *header,
                                        uint64_t arrival, uint32_t slot);
