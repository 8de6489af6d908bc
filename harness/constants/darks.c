#include "harness/constants/darks.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/util.h"

enum {
    GATE_FRAMES = 50,
    LOWEST_ADC = 1,
};

#define GATE_LOW 0.05
#define GATE_HIGH 0.95
#define OFTEN 0.1
#define SIGMAS 6
#define LOWEST_RMS 0.001

struct dark_pixel {
    uint64_t sum, squares; /* of the readings inside the gate */
    uint32_t inside, too_low, too_high;
    uint16_t gate_low, gate_high;
    bool invalid;
};

static unsigned adc_of(const struct word_layout *layout, uint16_t word)
{
    return word >> layout->adc_shift & ((1u << layout->adc_bits) - 1);
}

static unsigned highest_adc(const struct word_layout *layout)
{
    return (1u << layout->adc_bits) - 2;
}

static void accumulate(const struct darks *darks, const uint16_t *words)
{
    const struct word_layout layout = *darks->layout;
    for (size_t i = 0; i < darks->pixels; i++) {
        struct dark_pixel *pixel = &darks->sums[i];
        uint64_t adc = adc_of(&layout, words[i]), inside = adc >= pixel->gate_low && adc <= pixel->gate_high;
        pixel->inside += inside;
        pixel->sum += inside * adc;
        pixel->squares += inside * adc * adc;
        pixel->too_low += adc < LOWEST_ADC;
        pixel->too_high += adc > highest_adc(&layout);
        pixel->invalid |= word_range(&layout, words[i]) < 0;
    }
}

static void set_gate(struct darks *darks, size_t pixel, size_t frames)
{
    unsigned sorted[GATE_FRAMES] = {0};
    for (size_t frame = 0; frame < frames; frame++) {
        unsigned adc = adc_of(darks->layout, darks->first_frames[frame * darks->pixels + pixel]);
        size_t at = frame;
        for (; at && sorted[at - 1] > adc; at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = adc;
    }
    uint64_t highest = highest_adc(darks->layout);
    uint64_t low = max_u64(sorted[(size_t)floor(GATE_LOW * (double)(frames - 1))], LOWEST_ADC);
    uint64_t high = min_u64(sorted[(size_t)ceil(GATE_HIGH * (double)(frames - 1))], highest);
    darks->sums[pixel].gate_low = (uint16_t)low;
    darks->sums[pixel].gate_high = (uint16_t)min_u64(high + (high <= low), highest);
}

static enum status set_gates(struct darks *darks, size_t frames, struct error *error)
{
    if (!(darks->sums = calloc(darks->pixels, sizeof *darks->sums)))
        return FAIL_NO_MEMORY(error);
    for (size_t pixel = 0; pixel < darks->pixels; pixel++)
        set_gate(darks, pixel, frames);
    for (size_t frame = 0; frame < frames; frame++)
        accumulate(darks, darks->first_frames + frame * darks->pixels);
    free(darks->first_frames);
    darks->first_frames = NULL;
    return STATUS_OK;
}

enum status darks_add(struct darks *darks, const uint16_t *words, struct error *error)
{
    size_t bytes = darks->pixels * sizeof *words;
    if (!darks->frames && !(darks->first_frames = calloc(GATE_FRAMES, bytes)))
        return FAIL_NO_MEMORY(error);
    /* psana sets its gates before it stores the 50th frame, whose place then counts as a frame of zeros. */
    if (darks->frames == GATE_FRAMES - 1)
        TRY(set_gates(darks, GATE_FRAMES, error));
    if (darks->sums)
        accumulate(darks, words);
    else
        memcpy(darks->first_frames + darks->frames * darks->pixels, words, bytes);
    darks->frames++;
    return STATUS_OK;
}

static double pedestal_of(const struct dark_pixel *pixel)
{
    return pixel->inside ? (double)pixel->sum / pixel->inside : 0;
}

static double rms_of(const struct dark_pixel *pixel)
{
    double mean = pedestal_of(pixel);
    return pixel->inside ? sqrt(fmax((double)pixel->squares / pixel->inside - mean * mean, 0)) : 0;
}

struct span {
    double low, high;
};

static struct span usual_span(const struct darks *darks, double (*value)(const struct dark_pixel *),
                              double lowest)
{
    double mean = 0, squares = 0;
    for (size_t i = 0; i < darks->pixels; i++)
        mean += value(&darks->sums[i]);
    mean /= (double)darks->pixels;
    for (size_t i = 0; i < darks->pixels; i++)
        squares += pow(value(&darks->sums[i]) - mean, 2);
    double reach = SIGMAS * sqrt(squares / (double)darks->pixels);
    return (struct span){fmax(mean - reach, lowest), fmin(mean + reach, highest_adc(darks->layout))};
}

enum status darks_finish(struct darks *darks, float *pedestals, float *rms, uint8_t *status,
                         struct error *error)
{
    if (!darks->sums)
        TRY(set_gates(darks, darks->frames, error));
    const struct span noises = usual_span(darks, rms_of, LOWEST_RMS),
                      levels = usual_span(darks, pedestal_of, LOWEST_ADC);
    uint64_t seldom = (uint64_t)(OFTEN * (double)(darks->frames - 1));
    for (size_t i = 0; i < darks->pixels; i++) {
        const struct dark_pixel *pixel = &darks->sums[i];
        double level = pedestal_of(pixel), noise = rms_of(pixel);
        pedestals[i] = (float)level;
        rms[i] = (float)noise;
        status[i] = (noise > noises.high) * DARK_RMS_HIGH | (noise < noises.low) * DARK_RMS_LOW |
                    (pixel->too_high > seldom) * DARK_OFTEN_HIGH |
                    (pixel->too_low > seldom) * DARK_OFTEN_LOW | (level > levels.high) * DARK_PEDESTAL_HIGH |
                    (level < levels.low) * DARK_PEDESTAL_LOW | pixel->invalid * DARK_INVALID_CODE;
    }
    return STATUS_OK;
}

void darks_free(struct darks *darks)
{
    free(darks->first_frames);
    free(darks->sums);
}
