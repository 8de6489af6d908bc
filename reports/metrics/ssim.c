/* Structural similarity, as scikit-image has it: flat windows, sample variances, no border. */
#include "common/base/util.h"
#include "reports/metrics/family.h"

enum {
    WINDOW = 7
};

enum moment {
    SUM_X,
    SUM_Y,
    SUM_SQUARES, /* of both */
    SUM_PRODUCTS,
    MOMENTS,
};

struct sums {
    double similarity, windows;
};

/* Both are by lane. */
struct state {
    double *columns[DETECTOR_MAX_PANELS]; /* (MOMENTS, cols), over the window's rows */
    float *similarity[DETECTOR_MAX_PANELS];
};

static void open_family(struct experiment *experiment, void *own)
{
    struct state *state = own;
    for (uint32_t lane = 0; lane < experiment->lanes; lane++) {
        state->columns[lane] =
            experiment_allocate(experiment, MOMENTS * (size_t)experiment->cols, sizeof(double));
        state->similarity[lane] = experiment_allocate(experiment, experiment->cols, sizeof(float));
    }
}

VECTORISED static void sum_columns(const float *x, const float *y, size_t cols, double *restrict sum_x,
                                   double *restrict sum_y, double *restrict squares,
                                   double *restrict products)
{
    for (size_t col = 0; col < cols; col++) {
        double sums[MOMENTS] = {0};
        for (size_t row = 0; row < WINDOW; row++) {
            double a = x[row * cols + col], b = y[row * cols + col];
            sums[SUM_X] += a;
            sums[SUM_Y] += b;
            sums[SUM_SQUARES] += a * a + b * b;
            sums[SUM_PRODUCTS] += a * b;
        }
        sum_x[col] = sums[SUM_X];
        sum_y[col] = sums[SUM_Y];
        squares[col] = sums[SUM_SQUARES];
        products[col] = sums[SUM_PRODUCTS];
    }
}

static inline double window_mean(const double *columns)
{
    double sum = 0;
    for (size_t col = 0; col < WINDOW; col++)
        sum += columns[col];
    return sum * (1.0 / (WINDOW * WINDOW));
}

VECTORISED static void compare_windows(const double *columns, size_t cols, double range,
                                       const uint8_t *valid_centres, float *restrict similarity)
{
    const double c1 = square(0.01 * range), c2 = square(0.03 * range);
    const double to_sample = WINDOW * WINDOW / (WINDOW * WINDOW - 1.0);
    for (size_t col = 0; col < cols - (WINDOW - 1); col++) {
        double x = window_mean(columns + SUM_X * cols + col), y = window_mean(columns + SUM_Y * cols + col);
        double variances = to_sample * (window_mean(columns + SUM_SQUARES * cols + col) - (x * x + y * y));
        double covariance = to_sample * (window_mean(columns + SUM_PRODUCTS * cols + col) - x * y);
        similarity[col] = (float)(valid_centres[col] * (2 * x * y + c1) * (2 * covariance + c2) /
                                  ((x * x + y * y + c1) * (variances + c2)));
    }
}

static void add_panel(const struct experiment *experiment, const struct panel *panel, void *own, void *to)
{
    const struct state *state = own;
    struct sums *sums = to;
    if (experiment->cols < WINDOW || !(panel->highest > panel->lowest))
        return;
    const size_t cols = experiment->cols, windows = cols - (WINDOW - 1);
    double *columns = state->columns[panel->lane];
    float *similarity = state->similarity[panel->lane];
    for (size_t top = 0; top + WINDOW <= experiment->rows; top++) {
        const uint8_t *centres = panel->valid + (top + WINDOW / 2) * cols + WINDOW / 2;
        sum_columns(panel->values[X] + top * cols, panel->values[Y] + top * cols, cols,
                    columns + SUM_X * cols, columns + SUM_Y * cols, columns + SUM_SQUARES * cols,
                    columns + SUM_PRODUCTS * cols);
        compare_windows(columns, cols, (double)panel->highest - panel->lowest, centres, similarity);
        sums->similarity += array_sum(similarity, windows);
        sums->windows += array_count_both(centres, centres, windows);
    }
}

ESTIMATOR(ssim, sums->similarity / sums->windows)

static const struct metric metrics[] = {
    {"ssim", "Structural similarity", "", ssim, .sense = LIMITS_BELOW, .ideal = 1,
     .undefined = "the panels are flat, or smaller than its window"},
    {0},
};

const struct family family_ssim = {"pointwise", metrics, FAMILY_SIZES, .open = open_family,
                                   .add_panel = add_panel};
