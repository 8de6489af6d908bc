/* Whether a pixel's error says anything about its neighbours', or about its own in later events. */
#include "common/base/util.h"
#include "reports/metrics/family.h"

enum {
    LAGS = 8
};

enum direction {
    ALONG_ROWS,
    ALONG_COLUMNS,
    IN_TIME,
    DIRECTIONS,
};

struct sums {
    double pixels, errors, squares;
    struct pairs pairs[DIRECTIONS][LAGS];
};

/* The last frames written, whatever was vetoed between them. */
struct state {
    float *errors;
    uint8_t *valid;
};

static void open_family(struct experiment *experiment, void *own)
{
    struct state *state = own;
    size_t count = experiment->pixels * experiment->panel_count * LAGS;
    state->errors = experiment_allocate(experiment, count, sizeof(float));
    state->valid = experiment_allocate(experiment, count, 1);
}

static void pair_up(struct pairs *pairs, const struct panel *panel, const float *errors, const uint8_t *valid,
                    size_t count)
{
    array_add_pairs(pairs, panel->error, panel->valid, errors, valid, count);
}

/* As one long row, less the pairs that reach from the end of a row into the next. */
static void pair_along_rows(struct pairs *pairs, const struct experiment *experiment,
                            const struct panel *panel, size_t lag)
{
    const float *error = panel->error;
    pair_up(pairs, panel, error + lag, panel->valid + lag, experiment->pixels - lag);
    for (size_t start = experiment->cols; start < experiment->pixels; start += experiment->cols)
        for (size_t i = start; i < start + lag; i++)
            if (panel->valid[i - lag] && panel->valid[i]) {
                pairs->count--;
                pairs->sums -= error[i - lag] + error[i];
                pairs->products -= (double)error[i - lag] * error[i];
            }
}

static size_t place_of(const struct experiment *experiment, const struct panel *panel, uint64_t frame)
{
    return (frame % LAGS * experiment->panel_count + panel->index) * experiment->pixels;
}

static void add_panel(const struct experiment *experiment, const struct panel *panel, void *own, void *to)
{
    struct state *state = own;
    struct sums *sums = to;
    const size_t pixels = experiment->pixels;
    sums->pixels += panel->valid_count;
    sums->errors += array_sum(panel->error, pixels);
    sums->squares += array_dot(panel->error, panel->error, pixels);
    for (size_t lag = 1; lag <= LAGS; lag++) {
        size_t down = lag * experiment->cols, then = place_of(experiment, panel, experiment->frames - lag);
        if (lag < experiment->cols)
            pair_along_rows(&sums->pairs[ALONG_ROWS][lag - 1], experiment, panel, lag);
        if (lag < experiment->rows)
            pair_up(&sums->pairs[ALONG_COLUMNS][lag - 1], panel, panel->error + down, panel->valid + down,
                    pixels - down);
        if (lag <= experiment->frames)
            pair_up(&sums->pairs[IN_TIME][lag - 1], panel, state->errors + then, state->valid + then, pixels);
    }
    size_t now = place_of(experiment, panel, experiment->frames);
    memcpy(state->errors + now, panel->error, pixels * sizeof(float));
    memcpy(state->valid + now, panel->valid, pixels);
}

static double correlation(const struct sums *sums, enum direction direction, size_t lag)
{
    const struct pairs *pairs = &sums->pairs[direction][lag];
    double mean = sums->errors / sums->pixels, variance = sums->squares / sums->pixels - square(mean);
    if (pairs->count > 0 && sums->squares == 0)
        return 0;
    return ((pairs->products - mean * pairs->sums) / pairs->count + square(mean)) / variance;
}

ESTIMATOR(lag, (double)at + 1)
ESTIMATOR(along_rows, correlation(sums, ALONG_ROWS, at))
ESTIMATOR(along_columns, correlation(sums, ALONG_COLUMNS, at))
/* A lag that only one frame reaches would have no uncertainty. */
ESTIMATOR(in_time, !at || 2 * at < experiment->frames - 1 ? correlation(sums, IN_TIME, at) : NAN)

static void draw(const struct tally *tally, json_t *fidelity)
{
    tally_draw(tally, fidelity, "autocorrelation", LAGS,
               SERIES({"lag", lag}, {"rows", along_rows}, {"columns", along_columns}, {"time", in_time}));
}

static const struct metric metrics[] = {
    {"autocorrelation_rows", "Correlation of errors along a row", "", along_rows, .elements = LAGS,
     .element_name = "lag"},
    {"autocorrelation_columns", "Correlation of errors along a column", "", along_columns, .elements = LAGS,
     .element_name = "lag"},
    {"autocorrelation_time", "Correlation of errors in time", "", in_time, .elements = LAGS,
     .element_name = "lag", .undefined = "it takes two frames"},
    {0},
};

const struct family family_correlation = {
    "pointwise", metrics, FAMILY_SIZES, .open = open_family, .add_panel = add_panel, .draw = draw};
