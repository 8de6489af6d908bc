#include "emulator/replay/assumed_kev.h"

#include <math.h>
#include <stddef.h>

enum {
    FEWEST_PAIRS = 100, /* of pixels, to tell the noise from */
    FEWEST_ONES = 20,
};

void assumed_kev_add(struct assumed_kev *frame, double value)
{
    const double other = frame->last[frame->values % 2], sum = value + other;
    if (frame->values >= 2 && sum > frame->photon / 2 && isfinite(sum)) {
        frame->noise += fmin((value - other) * (value - other) / sum, 2 * frame->photon);
        frame->pairs++;
    }
    frame->last[frame->values++ % 2] = value;
    frame->lit += value > frame->photon / 2;
    frame->near_one += fabs(value - 1) < 0.1;
    frame->beside_one += fabs(value - 0.6) < 0.1 || fabs(value + 1) < 0.1;
}

const char *assumed_kev_objection(const struct assumed_kev *frame)
{
    /* Shot noise makes the variance of values in keV at least their mean times the photon's energy, less what
     * charge sharing takes. */
    if (frame->pairs >= FEWEST_PAIRS && frame->noise / (double)frame->pairs <= frame->photon / 4)
        return "too little shot noise";
    /* Sparse photons give no such pairs, but a peak at 1. Read noise would fill the valley below that, or -1
     * too where it is rounded, and charge sharing would come with whole photons. Counts never put most pixels
     * at 1. */
    const bool peaks_at_one = frame->near_one >= FEWEST_ONES + 2 * frame->beside_one + frame->lit &&
                              frame->near_one < frame->values / 2;
    return peaks_at_one ? "too many values near 1" : NULL;
}
