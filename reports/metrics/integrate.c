#include "reports/metrics/family.h"

/* CrystFEL's default radii. */
enum {
    DISC = 4,
    RING_INNER = 5,
    RING_OUTER = 7,
    FEWEST_IN_RING = 10,
};

struct integral integrate_spot(const struct experiment *experiment, const struct panel *panel, enum side side,
                               int row, int col)
{
    const int rows = (int)experiment->rows, cols = (int)experiment->cols;
    struct moments disc = {0}, ring = {0};
    if (row < DISC || row >= rows - DISC || col < DISC || col >= cols - DISC)
        return (struct integral){NAN, NAN, NAN};
    for (int r = row - RING_OUTER; r <= row + RING_OUTER; r++)
        for (int c = col - RING_OUTER; c <= col + RING_OUTER; c++) {
            int distance2 = (r - row) * (r - row) + (c - col) * (c - col);
            if (r < 0 || r >= rows || c < 0 || c >= cols || !panel->valid[r * cols + c])
                continue;
            if (distance2 <= DISC * DISC)
                moments_add(&disc, panel->values[side][r * cols + c], 0);
            else if (distance2 >= RING_INNER * RING_INNER && distance2 <= RING_OUTER * RING_OUTER)
                moments_add(&ring, panel->values[side][r * cols + c], 0);
        }
    if (ring.count < FEWEST_IN_RING)
        return (struct integral){NAN, NAN, NAN};
    double background = ring.a / ring.count, variance = fmax(ring.aa / ring.count - square(background), 0);
    double intensity = disc.a - disc.count * background;
    return (struct integral){intensity,
                             sqrt(experiment->setup.photon * fmax(intensity, 0) +
                                  disc.count * variance * (1 + disc.count / ring.count)),
                             background};
}
