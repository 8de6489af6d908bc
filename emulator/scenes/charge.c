#include "emulator/scenes/charge.h"

#include <stdlib.h>

enum {
    LANES = 16,
    AT_ONCE = 256, /* pixels or photons whose figures wait on the stack for a second loop */
};

/* The charge on the four pixels around a corner, in the order of struct cloud. */
typedef uint32_t corner_charge __attribute__((vector_size(4 * sizeof(uint32_t))));
typedef uint16_t eight_columns __attribute__((vector_size(8 * sizeof(uint16_t))));

struct absorber {
    uint32_t cols;
    float *expected;        /* by column, in whole LANES */
    uint32_t *count_words;  /* the same */
    int32_t *counts;        /* the same */
    uint32_t *place_words;  /* by photon */
    uint16_t *columns;      /* the same */
    corner_charge *corners; /* two rows of cols + 1, which take turns above and below the present row */
    uint32_t upper, lower;  /* where those begin */
    uint32_t *from_above;   /* by column: what the row before has from the corners above it */
};

struct absorber *absorber_create(uint32_t cols)
{
    struct absorber *absorber = malloc(sizeof *absorber);
    if (!absorber)
        return NULL;
    size_t padded = round_up(cols, LANES);
    *absorber = (struct absorber){.cols = cols,
                                  .expected = calloc(padded, sizeof(float)),
                                  .count_words = calloc(padded, sizeof(uint32_t)),
                                  .counts = calloc(padded, sizeof(int32_t)),
                                  .place_words = calloc(padded * MOST_PHOTONS, sizeof(uint32_t)),
                                  .columns = calloc(padded * MOST_PHOTONS, sizeof(uint16_t)),
                                  .corners = calloc(2 * ((size_t)cols + 1), sizeof(corner_charge)),
                                  .lower = cols + 1,
                                  .from_above = calloc(cols, sizeof(uint32_t))};
    if (absorber->expected && absorber->count_words && absorber->counts && absorber->place_words &&
        absorber->columns && absorber->corners && absorber->from_above)
        return absorber;
    absorber_destroy(absorber);
    return NULL;
}

void absorber_destroy(struct absorber *absorber)
{
    if (!absorber)
        return;
    free(absorber->expected);
    free(absorber->count_words);
    free(absorber->counts);
    free(absorber->place_words);
    free(absorber->columns);
    free(absorber->corners);
    free(absorber->from_above);
    free(absorber);
}

float *absorber_expected(struct absorber *absorber)
{
    return absorber->expected;
}

/* Neighbouring pixels search in step, which spares a branch for each photon. */
static void search_counts(const float *reciprocals, const float *mean, const float *first_term,
                          const float *all, int32_t counts[LANES])
{
    float term[LANES], left[LANES];
    int32_t found[LANES] = {0};
    memcpy(term, first_term, sizeof term);
    memcpy(left, all, sizeof left);
    for (int32_t count = 1, unsettled = 1; unsettled && count <= MOST_PHOTONS; count += 2) {
        unsettled = 0;
#pragma GCC unroll 1
        for (uint32_t i = 0; i < LANES; i++) {
            found[i] += poisson_step(mean[i], &term[i], &left[i], reciprocals[count]);
            const int32_t more = poisson_step(mean[i], &term[i], &left[i], reciprocals[count + 1]);
            found[i] += more;
            unsettled |= more;
        }
    }
    memcpy(counts, found, sizeof found);
}

static void count_photons(const struct absorber *absorber, const float *reciprocals, size_t first,
                          size_t count)
{
    const float *expected = absorber->expected + first;
    const uint32_t *words = absorber->count_words + first;
    float mean[AT_ONCE], term[AT_ONCE], left[AT_ONCE];
    for (size_t i = 0; i < count; i++) {
        const struct poisson_search search = poisson_begin(expected[i], words[i]);
        mean[i] = search.mean;
        term[i] = search.term;
        left[i] = search.left;
    }
    for (size_t i = 0; i + LANES <= count; i += LANES)
        search_counts(reciprocals, mean + i, term + i, left + i, absorber->counts + first + i);
}

/* Lists each photon's column, and returns how many there are. */
static size_t list_photons(const int32_t *counts, uint32_t cols, uint16_t *columns)
{
    size_t total = 0;
    eight_columns col = {0};
    for (const int32_t *count = counts; count < counts + cols; total += *count++, col += 1) {
        /* Writing too many, which the next pixel overwrites, makes the branch predictable. */
        const int32_t photons = *count;
        memcpy(columns + total, &col, sizeof col);
        for (int32_t written = 8; written < photons; written += 8)
            memcpy(columns + total + written, &col, sizeof col);
    }
    return total;
}

/* The first loop vectorises, and leaves the second one addition for each photon. */
static void share_photons(const struct absorber *absorber, const struct sensor_tables *tables, size_t first,
                          size_t count)
{
    const uint32_t *words = absorber->place_words + first, upper = absorber->upper, lower = absorber->lower;
    const uint16_t *columns = absorber->columns + first;
    corner_charge *corners = absorber->corners, added;
    uint32_t places[AT_ONCE], charges[AT_ONCE][4];
    for (size_t i = 0; i < count; i++) {
        const struct cloud cloud = photon_cloud(tables, words[i]);
        places[i] = (cloud.down ? lower : upper) + columns[i] + cloud.across;
        charges[i][0] = cloud.top_left;
        charges[i][1] = cloud.top_right;
        charges[i][2] = cloud.bottom_left;
        charges[i][3] = cloud.bottom_right;
    }
    for (size_t i = 0; i < count; i++) {
        memcpy(&added, charges[i], sizeof added);
        corners[places[i]] += added;
    }
}

static bool count_bright_pixels(const struct absorber *absorber, const float *quantiles, float *bright)
{
    const float *expected = absorber->expected;
    const size_t cols = absorber->cols;
    int any = 0;
    for (size_t col = 0; col < cols; col++)
        any |= expected[col] > BRIGHT_PHOTONS;
    memset(bright, 0, cols * sizeof *bright);
    for (size_t col = 0; any && col < cols; col++)
        if (expected[col] > BRIGHT_PHOTONS)
            bright[col] = bright_count(quantiles, expected[col], absorber->count_words[col]);
    return any;
}

static void note_photons(const int32_t *counts, const float *bright, size_t cols, uint8_t *restrict photons)
{
    for (size_t col = 0; col < cols; col++)
        photons[col] = truth_count(counts[col], bright[col]);
}

VECTORISED static bool absorb(struct absorber *absorber, const struct sensor_tables *tables,
                              struct random_stream row, float *bright, uint8_t *drawn)
{
    const uint32_t cols = absorber->cols;
    row.purpose = RANDOM_PHOTON_COUNT;
    random_words(&row, absorber->count_words, cols);
    for (size_t col = 0; col < cols; col += AT_ONCE)
        count_photons(absorber, tables->reciprocals, col, min_u64(round_up(cols - col, LANES), AT_ONCE));
    const size_t photons = list_photons(absorber->counts, cols, absorber->columns);

    row.purpose = RANDOM_PHOTON_PLACE;
    random_words(&row, absorber->place_words, photons);
    for (size_t first = 0; first < photons; first += AT_ONCE)
        share_photons(absorber, tables, first, min_u64(photons - first, AT_ONCE));
    const bool any_bright = count_bright_pixels(absorber, tables->quantiles, bright);
    if (drawn)
        note_photons(absorber->counts, bright, cols, drawn);
    return any_bright;
}

bool absorb_row(struct absorber *absorber, const struct sensor_tables *tables,
                const struct random_stream *row, float *bright, uint8_t *drawn)
{
    return absorb(absorber, tables, *row, bright, drawn);
}

/* A pixel is to the right of one corner, and to the left of the next. */
VECTORISED static void collect(const uint32_t *corners, size_t cols, uint32_t *restrict from_above,
                               float *restrict photons)
{
    for (size_t col = 0; col < cols; col++) {
        photons[col] = dim_photons(from_above[col] + corners[4 * col + 1] + corners[4 * col + 4]);
        from_above[col] = corners[4 * col + 3] + corners[4 * col + 6];
    }
}

void absorber_collect(struct absorber *absorber, float *photons)
{
    const uint32_t whole = absorber->upper;
    collect((const uint32_t *)(absorber->corners + whole), absorber->cols, absorber->from_above, photons);
    memset(absorber->corners + whole, 0, (absorber->cols + 1) * sizeof(corner_charge));
    absorber->upper = absorber->lower;
    absorber->lower = whole;
}
