#include "emulator/faults/faults.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/random.h"
#include "common/base/util.h"

#define LEAST_GAIN_FACTOR 2.0
#define BOUNDS_OF_GAIN_ERROR 4.0

enum {
    SURPLUS_BYTES = 64,
    LOCKSTEP_STALL_MS = 20,
};

static uint32_t draw_place(const struct fault_planter *planter, uint64_t event)
{
    uint32_t word;
    random_words(&(struct random_stream){planter->seed, event, RANDOM_FAULT_PLACE, 0, 0}, &word, 1);
    return word;
}

void fault_mark(const struct fault_planter *planter, const struct fault *fault,
                const struct fibre_shape *shape, struct fibre_descriptor *descriptor)
{
    struct timing_header *header = &descriptor->header;
    descriptor->planted.panel = (uint8_t)fault->panel;
    switch (fault->kind) {
    case FAULT_TRUNCATE:
        /* A batch ends after its timing sub-frame: cut elsewhere, its pixels would be read as a tail. */
        descriptor->pixel_bytes = shape->framing.line_bytes ? batcher_transition_body_bytes(&shape->framing)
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
        descriptor->planted.bus_error = true;
        break;
    case FAULT_STALL:
        /* A paced run has waited out its withheld triggers already. */
        descriptor->planted.stall_ms = shape->paced ? 0 : LOCKSTEP_STALL_MS;
        break;
    case FAULT_PACKET_LOSS:
        descriptor->planted.lost_packet = draw_place(planter, fault->event) | 1u << 31;
        break;
    case FAULT_TEB_TIMEOUT:
        header->opaque |= TIMING_UNANSWERED;
        break;
    default:
        break;
    }
}

/* A fault strikes these of an event's `count` pixels. */
struct span {
    size_t first, length, count;
};

struct reading {
    double adc, pedestal, gain;
};

static uint32_t adc_mask(const struct word_layout *word)
{
    return (1u << word->adc_bits) - 1;
}

/* False where calibration ignores the pixel. */
static bool read_pixel(const struct fault_planter *planter, const uint16_t *words, size_t count, size_t pixel,
                       struct reading *reading)
{
    const struct word_layout *word = &planter->detector->word;
    const struct constants *constants = planter->constants;
    int32_t range = word->range_of_code[words[pixel] >> word->range_shift & ((1u << word->range_bits) - 1)];
    if (range < 0 || (constants->mask && !constants->mask[pixel]))
        return false;
    size_t at = (size_t)range * count + pixel;
    *reading = (struct reading){words[pixel] >> word->adc_shift & adc_mask(word), constants->pedestals[at],
                                constants->pixel_gain[at]};
    return isnormal(reading->gain) && isfinite(reading->pedestal);
}

static void flip_bit(const struct fault_planter *planter, uint64_t event, uint16_t *words, struct span span)
{
    const struct word_layout *word = &planter->detector->word;
    struct reading reading;
    uint32_t drawn = draw_place(planter, event);
    for (size_t step = 0; step < span.length; step++) {
        size_t pixel = span.first + (drawn + step) % span.length;
        if (read_pixel(planter, words, span.count, pixel, &reading)) {
            words[pixel] ^= (uint16_t)(1u << (word->adc_shift + word->adc_bits - 1));
            return;
        }
    }
}

static void swap_first_panels(uint16_t *words, size_t panel_pixels)
{
    for (size_t i = 0; i < panel_pixels; i++) {
        uint16_t first = words[i];
        words[i] = words[panel_pixels + i];
        words[panel_pixels + i] = first;
    }
}

/* In a faint frame a doubled signal would still lie within the codec's bound. */
static void amplify(const struct fault_planter *planter, uint16_t *words, struct span span)
{
    const struct word_layout *word = &planter->detector->word;
    struct reading pixel;
    double strongest = 1e-6;
    for (size_t i = span.first; i < span.first + span.length; i++)
        if (read_pixel(planter, words, span.count, i, &pixel))
            strongest = fmax(strongest, fabs((pixel.adc - pixel.pedestal) / pixel.gain));
    double factor = fmax(LEAST_GAIN_FACTOR, 1 + BOUNDS_OF_GAIN_ERROR * planter->error_bound / strongest);
    for (size_t i = span.first; i < span.first + span.length; i++) {
        if (!read_pixel(planter, words, span.count, i, &pixel))
            continue;
        double adc =
            fmin(fmax(round(pixel.pedestal + factor * (pixel.adc - pixel.pedestal)), 0), adc_mask(word));
        words[i] =
            (uint16_t)((words[i] & ~(adc_mask(word) << word->adc_shift)) | (uint32_t)adc << word->adc_shift);
    }
}

static enum status make_stale(const struct fault_planter *planter, uint64_t earlier_frame, uint16_t *words,
                              struct span span, struct error *error)
{
    struct frame_truth truth;
    uint16_t *earlier = malloc(span.count * sizeof *earlier);
    enum status status = earlier ? source_frame(planter->source, earlier_frame, earlier, &truth, error)
                                 : FAIL_NO_MEMORY(error);
    if (!status)
        memcpy(words + span.first, earlier + span.first, span.length * sizeof *words);
    free(earlier);
    return status;
}

enum status fault_spoil(const struct fault_planter *planter, const struct fault *fault,
                        const struct schedule *schedule, uint16_t *words, struct error *error)
{
    const size_t panel_pixels = detector_pixels(planter->detector),
                 count = panel_pixels * planter->constants->panels;
    const struct span span = fault->panel
                                 ? (struct span){(fault->panel - 1) * panel_pixels, panel_pixels, count}
                                 : (struct span){0, count, count};
    const uint64_t frame = schedule_frame(schedule, fault->event);
    struct frame_truth truth;
    TRY(source_frame(planter->source, frame, words, &truth, error));
    if (fault->kind == FAULT_STALE_BUFFER)
        return make_stale(planter, (frame + schedule->frames - 1) % schedule->frames, words, span, error);
    if (fault->kind == FAULT_BITFLIP)
        flip_bit(planter, fault->event, words, span);
    else if (fault->kind == FAULT_SWAP_PANELS)
        swap_first_panels(words, panel_pixels);
    else if (fault->kind == FAULT_GAIN_ERROR)
        amplify(planter, words, span);
    return STATUS_OK;
}
