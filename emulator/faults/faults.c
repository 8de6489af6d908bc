#include "emulator/faults/faults.h"

#include "common/base/clock.h"
#include "common/base/random.h"

enum {
    SURPLUS_BYTES = 64,
    LOCKSTEP_STALL_MS = 20,
};

void fault_mark(const struct saboteur *saboteur, const struct fault *fault, const struct fibre_shape *shape,
                struct fibre_descriptor *descriptor)
{
    struct timing_header *header = &descriptor->header;
    uint32_t word;
    switch (fault->kind) {
    case FAULT_TRUNCATE:
        /* A batch ends after its timing sub-frame: cut elsewhere, its pixels would be read as a tail. */
        descriptor->pixel_bytes = shape->framing.line_bytes
                                      ? batcher_transition_body_bytes(shape->framing.line_bytes)
                                      : descriptor->pixel_bytes / 2;
        break;
    case FAULT_OVERSIZE:
        descriptor->pixel_bytes = fibre_payload_limit(shape) - fibre_payload_bytes(shape, 0) + SURPLUS_BYTES;
        break;
    case FAULT_HEADER_ERROR:
        header->pulse_and_control |= TIMING_ERROR;
        break;
    case FAULT_COUNTER_JUMP:
        header->counter = (header->counter + FAULT_SKIPPED_COUNTS) & TIMING_COUNTER_MASK;
        break;
    case FAULT_DMA_ERROR:
        descriptor->mishap.bus_error = true;
        break;
    case FAULT_STALL:
        /* A paced run has waited out its withheld triggers already. */
        descriptor->mishap.stall_ms = shape->paced ? 0 : LOCKSTEP_STALL_MS;
        break;
    case FAULT_PACKET_LOSS:
        random_words(&(struct random_stream){saboteur->seed, fault->event, RANDOM_FAULT_PLACE, 0, 0}, &word,
                     1);
        descriptor->mishap.lost_packet = word | 1u << 31;
        break;
    case FAULT_TEB_TIMEOUT:
        header->opaque = TIMING_UNANSWERED;
        break;
    default:
        break;
    }
}
