#include "emulator/framer.h"

#include <stdlib.h>

#include "common/detector/tiling.h"

enum status framer_open(struct framer *framer, const struct detector *detector, const struct fibre *fibre,
                        struct error *error)
{
    const struct fibre_shape *shape = fibre->shape;
    if (!detector->framing.line_bytes)
        return STATUS_OK;
    framer->detector = detector;
    framer->order = calloc(detector_pixels(detector), sizeof *framer->order);
    framer->images = calloc(detector_pixels(detector) * shape->panels, sizeof *framer->images);
    if (!framer->order || !framer->images)
        return FAIL_NO_MEMORY(error);
    tiling_stored_order(detector, framer->order);
    for (uint32_t panel = 0; panel < shape->panels; panel++)
        batcher_write_transition_body(&detector->framing, fibre_pixels(fibre, shape->slots, panel));
    return STATUS_OK;
}

void framer_close(struct framer *framer)
{
    free(framer->order);
    free(framer->images);
}

uint16_t *framer_images(const struct framer *framer, const struct fibre *fibre, uint32_t slot)
{
    return framer->images ? framer->images : (uint16_t *)fibre_pixels(fibre, slot, 0);
}

static enum status check_width(const struct detector *detector, const uint16_t *image, uint32_t panel,
                               struct error *error)
{
    for (size_t i = 0; detector->tiling.packing == PACKING_UHR12 && i < detector_pixels(detector); i++)
        if (image[i] >> UHR12_BITS)
            return FAIL(
                error, STATUS_BAD_INPUT,
                "a frame has the word 0x%04X at panel %u, row %zu, col %zu, but %s sends only %d bits",
                image[i], panel, i / detector->cols, i % detector->cols, detector->name, UHR12_BITS);
    return STATUS_OK;
}

enum status framer_fill(const struct framer *framer, const struct fibre *fibre, uint32_t slot,
                        struct error *error)
{
    for (uint32_t panel = 0; framer->images && panel < fibre->shape->panels; panel++) {
        const uint16_t *image = framer->images + panel * detector_pixels(framer->detector);
        TRY(check_width(framer->detector, image, panel, error));
        batcher_write_event_body(framer->detector, framer->order, image, fibre_pixels(fibre, slot, panel));
    }
    return STATUS_OK;
}

struct fibre_descriptor framer_describe(const struct fibre_shape *shape, const struct timing_header *header,
                                        uint64_t arrival, uint32_t slot)
{
    struct fibre_descriptor descriptor = {.header = *header, .arrival = arrival};
    if (timing_service(header) == TRANSITION_L1_ACCEPT) {
        descriptor.slot = slot;
        descriptor.pixel_bytes = (uint32_t)fibre_panel_bytes(shape);
    } else if (shape->framing.line_bytes) {
        descriptor.slot = shape->slots;
        descriptor.pixel_bytes = batcher_transition_body_bytes(&shape->framing);
    }
    return descriptor;
}
