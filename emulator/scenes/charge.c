#include "emulator/scenes/charge.h"

#include <math.h>
#include <stdlib.h>

#include "common/util.h"

#define CLOUD_SIGMA_UM 8.0

/* Above this many expected photons a pixel is bright, and is not followed photon by photon. */
#define BRIGHT_PHOTONS 16.0f

enum {
    LANES = 16,
    MOST_PHOTONS = 64, /* in a pixel that is not bright */
    PLACE_BITS = 10,
    PLACES = 1 << PLACE_BITS,
};

struct absorber {
    uint32_t cols;
    /* What a cloud loses over the nearer edge, by its distance from that edge; and the mean loss to each
     * side. */
    float leak[PLACES], mean_leak;
    uint32_t *count_words; /* by column, in whole LANES */
    int32_t *counts;       /* the same */
    uint32_t *place_words; /* by photon */
    uint16_t *columns;     /* the same */
};

struct absorber *absorber_create(uint32_t cols, double pitch_um)
{
    struct absorber *absorber = malloc(sizeof *absorber);
    if (!absorber)
        return NULL;
    size_t padded = round_up(cols, LANES);
    *absorber = (struct absorber){.cols = cols,
                                  .count_words = calloc(padded, sizeof(uint32_t)),
                                  .counts = calloc(padded, sizeof(int32_t)),
                                  .place_words = calloc(padded * MOST_PHOTONS, sizeof(uint32_t)),
                                  .columns = calloc(padded * MOST_PHOTONS, sizeof(uint16_t))};
    if (!absorber->count_words || !absorber->counts || !absorber->place_words || !absorber->columns) {
        absorber_destroy(absorber);
        return NULL;
    }
    for (int i = 0; i < PLACES; i++) {
        double edge_um = (i + 0.5) / PLACES * pitch_um / 2;
        absorber->leak[i] = (float)(erfc(edge_um / CLOUD_SIGMA_UM * M_SQRT1_2) / 2);
        absorber->mean_leak += absorber->leak[i] / (2 * PLACES);
    }
    return absorber;
}

void absorber_destroy(struct absorber *absorber)
{
    if (!absorber)
        return;
    free(absorber->count_words);
    free(absorber->counts);
    free(absorber->place_words);
    free(absorber->columns);
    free(absorber);
}

/* Inverts the Poisson distribution for neighbouring pixels in step, which spares a branch for each photon. */
static void count_photons(const float *expected, const uint32_t *words, uint32_t pixels,
                          int32_t counts[LANES])
{
    float mean[LANES] = {0}, term[LANES] = {0}, left[LANES];
    int32_t found[LANES] = {0};
    for (uint32_t i = 0; i < pixels; i++) {
        mean[i] = expected[i] > BRIGHT_PHOTONS ? 0 : expected[i];
        term[i] = expf(-mean[i]);
    }
    for (uint32_t i = 0; i < LANES; i++)
        left[i] = (float)(int32_t)(words[i] >> 8) * 0x1p-24f;
    for (int32_t count = 1, unsettled = 1; unsettled && count <= MOST_PHOTONS; count++) {
        float reciprocal = 1 / (float)count;
        unsettled = 0;
#pragma GCC unroll 1
        for (uint32_t i = 0; i < LANES; i++) {
            left[i] -= term[i];
            term[i] *= mean[i] * reciprocal;
            /* Rounding can leave a remainder that the vanishing terms never use up. */
            int32_t more = (left[i] >= 0) & (term[i] > 1e-8f);
            found[i] += more;
            unsettled |= more;
        }
    }
    memcpy(counts, found, sizeof found);
}

/* Lists each photon's column, and returns how many there are. */
static size_t list_photons(const int32_t *counts, uint32_t cols, uint16_t *columns)
{
    size_t total = 0;
    for (uint32_t col = 0; col < cols; col++) {
        /* Writing too many, which the next pixel overwrites, makes the branch predictable. */
        int32_t written = 0;
        do {
            for (int i = 0; i < 8; i++)
                columns[total + written + i] = (uint16_t)col;
            written += 8;
        } while (written < counts[col]);
        total += counts[col];
    }
    return total;
}

static void share_photons(const struct absorber *absorber, size_t photons, float *charge, ptrdiff_t stride)
{
    for (size_t i = 0; i < photons; i++) {
        uint32_t word = absorber->place_words[i];
        float across = absorber->leak[word % PLACES], along = absorber->leak[(word >> PLACE_BITS) % PLACES];
        ptrdiff_t sideways = (ptrdiff_t)(word >> 29 & 2) - 1,
                  vertical = ((ptrdiff_t)(word >> 30 & 2) - 1) * stride;
        float *pixel = charge + absorber->columns[i], diagonal = across * along;
        pixel[0] += (1 - across) * (1 - along);
        pixel[sideways] += across - diagonal;
        pixel[vertical] += along - diagonal;
        pixel[vertical + sideways] += diagonal;
    }
}

/* The count is a normal variate with Poisson's skew (Cornish-Fisher), and the neighbours get their mean
 * share. */
static void absorb_bright(const struct absorber *absorber, float expected, uint32_t word, float *pixel,
                          ptrdiff_t stride)
{
    float z = normal_of_word(word),
          photons = fmaxf(rintf(expected + sqrtf(expected) * z + (z * z - 1) / 6), 0);
    const float shares[] = {absorber->mean_leak, 1 - 2 * absorber->mean_leak, absorber->mean_leak};
    for (int row = -1; row <= 1; row++)
        for (int col = -1; col <= 1; col++)
            pixel[row * stride + col] += photons * shares[row + 1] * shares[col + 1];
}

VECTORISED static size_t draw_counts(struct absorber *absorber, const float *expected)
{
    for (uint32_t col = 0; col < absorber->cols; col += LANES)
        count_photons(expected + col, absorber->count_words + col, min_u64(LANES, absorber->cols - col),
                      absorber->counts + col);
    return list_photons(absorber->counts, absorber->cols, absorber->columns);
}

void absorb_row(struct absorber *absorber, struct random_stream row, const float *expected, float *charge,
                ptrdiff_t stride)
{
    row.purpose = RANDOM_PHOTON_COUNT;
    random_words(&row, absorber->count_words, absorber->cols);
    size_t photons = draw_counts(absorber, expected);
    row.purpose = RANDOM_PHOTON_PLACE;
    random_words(&row, absorber->place_words, photons);
    share_photons(absorber, photons, charge, stride);
    for (uint32_t col = 0; col < absorber->cols; col++)
        if (expected[col] > BRIGHT_PHOTONS)
            absorb_bright(absorber, expected[col], absorber->count_words[col], charge + col, stride);
}
