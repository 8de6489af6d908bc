#include "emulator/scenes/charge.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/util.h"
#include "common/detector/truth.h"

#define CLOUD_SIGMA_UM 8.0

/* Above this many expected photons a pixel is bright, and is not followed photon by photon. */
#define BRIGHT_PHOTONS 16.0f

enum {
    LANES = 16,
    MOST_PHOTONS = 64, /* in a pixel that is not bright */
    PLACE_BITS = 10,
    PLACES = 1 << PLACE_BITS,
};

/* Charge in the row above, the row itself and the row below; the fourth number fills the vector. */
typedef float three_rows __attribute__((vector_size(4 * sizeof(float))));

struct absorber {
    uint32_t cols;
    /* By a photon's place across its pixel: how its cloud falls on the rows, and what crosses the nearer
     * edge. */
    three_rows row_shares[PLACES], mean_shares;
    float leak[PLACES];

    three_rows *charge;    /* by column, from -1 to cols */
    float *expected;       /* by column, in whole LANES */
    uint32_t *count_words; /* the same */
    int32_t *counts;       /* the same */
    uint32_t *place_words; /* by photon */
    uint16_t *columns;     /* the same */
};

static void make_tables(struct absorber *absorber, double pitch_um)
{
    for (int place = 0; place < PLACES / 2; place++) {
        double edge_um = (place + 0.5) / PLACES * pitch_um;
        float leak = (float)(erfc(edge_um / CLOUD_SIGMA_UM * M_SQRT1_2) / 2);
        int mirrored = PLACES - 1 - place;
        absorber->leak[place] = absorber->leak[mirrored] = leak;
        absorber->row_shares[place] = (three_rows){leak, 1 - leak, 0};
        absorber->row_shares[mirrored] = (three_rows){0, 1 - leak, leak};
        absorber->mean_shares +=
            (absorber->row_shares[place] + absorber->row_shares[mirrored]) / (float)PLACES;
    }
}

struct absorber *absorber_create(uint32_t cols, double pitch_um)
{
    struct absorber *absorber = malloc(sizeof *absorber);
    if (!absorber)
        return NULL;
    size_t padded = round_up(cols, LANES);
    *absorber = (struct absorber){.cols = cols,
                                  .charge = calloc(cols + 2, sizeof(three_rows)),
                                  .expected = calloc(padded, sizeof(float)),
                                  .count_words = calloc(padded, sizeof(uint32_t)),
                                  .counts = calloc(padded, sizeof(int32_t)),
                                  .place_words = calloc(padded * MOST_PHOTONS, sizeof(uint32_t)),
                                  .columns = calloc(padded * MOST_PHOTONS, sizeof(uint16_t))};
    if (!absorber->charge || !absorber->expected || !absorber->count_words || !absorber->counts ||
        !absorber->place_words || !absorber->columns) {
        absorber_destroy(absorber);
        return NULL;
    }
    make_tables(absorber, pitch_um);
    return absorber;
}

void absorber_destroy(struct absorber *absorber)
{
    if (!absorber)
        return;
    free(absorber->charge);
    free(absorber->expected);
    free(absorber->count_words);
    free(absorber->counts);
    free(absorber->place_words);
    free(absorber->columns);
    free(absorber);
}

/* exp(-mean) up to BRIGHT_PHOTONS, within 3 parts in a million. Unlike expf(), it vectorises. */
static float chance_of_none(float mean)
{
    float x = -mean / 32, chance = 1;
    for (int order = 8; order > 0; order--)
        chance = 1 + chance * (x * (1 / (float)order));
    for (int i = 0; i < 5; i++)
        chance *= chance;
    return chance;
}

/* Inverts the Poisson distribution for neighbouring pixels in step, which spares a branch for each photon. */
static void count_photons(const float *expected, const uint32_t *words, int32_t counts[LANES])
{
    float mean[LANES], term[LANES], left[LANES];
    int32_t found[LANES] = {0};
#pragma GCC unroll 1
    for (uint32_t i = 0; i < LANES; i++) {
        mean[i] = float_of_bits(bits_of_float(expected[i]) & -(uint32_t)(expected[i] <= BRIGHT_PHOTONS));
        term[i] = chance_of_none(mean[i]);
        left[i] = (float)(int32_t)(words[i] >> 8) * 0x1p-24f;
    }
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
        uint64_t four_times = col * 0x0001000100010001u;
        int32_t written = 0;
        do {
            store_u64(columns + total + written, four_times);
            store_u64(columns + total + written + 4, four_times);
            written += 8;
        } while (written < counts[col]);
        total += counts[col];
    }
    return total;
}

static void share_photons(struct absorber *absorber, size_t photons)
{
    const uint32_t *words = absorber->place_words;
    const uint16_t *columns = absorber->columns;
    three_rows *charge = absorber->charge;
    for (size_t i = 0; i < photons; i++) {
        size_t across = words[i] >> (32 - PLACE_BITS), left = columns[i];
        three_rows cloud = absorber->row_shares[words[i] % PLACES], leaked = cloud * absorber->leak[across];
        charge[left + 1] += cloud - leaked;
        charge[left + 2 * (across / (PLACES / 2))] += leaked;
    }
}

/* The count is a normal variate with Poisson's skew (Cornish-Fisher); the neighbours get their mean share. */
static void absorb_bright_pixels(struct absorber *absorber)
{
    int any = 0;
    for (size_t col = 0; col < absorber->cols; col++)
        any |= absorber->expected[col] > BRIGHT_PHOTONS;
    for (size_t col = 0; any && col < absorber->cols; col++) {
        float mean = absorber->expected[col];
        if (mean <= BRIGHT_PHOTONS)
            continue;
        float z = normal_of_word(absorber->count_words[col]);
        float photons = fmaxf(rintf(mean + sqrtf(mean) * z + (z * z - 1) / 6), 0);
        absorber->counts[col] = (int32_t)fminf(photons, TRUTH_MOST_PHOTONS);
        for (int side = 0; side < 3; side++)
            absorber->charge[col + side] += absorber->mean_shares * (photons * absorber->mean_shares[side]);
    }
}

static void deposit(const float *restrict from, size_t cols, float *restrict above, float *restrict row,
                    float *restrict below)
{
    for (size_t col = 0; col < cols; col++) {
        above[col] += from[4 * col];
        row[col] += from[4 * col + 1];
        below[col] += from[4 * col + 2];
    }
}

VECTORISED static void absorb(struct absorber *absorber, struct random_stream row, float *charge)
{
    size_t cols = absorber->cols;
    row.purpose = RANDOM_PHOTON_COUNT;
    random_words(&row, absorber->count_words, cols);
    for (size_t col = 0; col < cols; col += LANES)
        count_photons(absorber->expected + col, absorber->count_words + col, absorber->counts + col);
    size_t photons = list_photons(absorber->counts, cols, absorber->columns);

    row.purpose = RANDOM_PHOTON_PLACE;
    random_words(&row, absorber->place_words, photons);
    memset(absorber->charge, 0, (cols + 2) * sizeof(three_rows));
    share_photons(absorber, photons);
    absorb_bright_pixels(absorber);
    deposit((const float *)(absorber->charge + 1), cols, charge - cols, charge, charge + cols);
}

void absorb_row(struct absorber *absorber, const struct random_stream *row, const float *expected,
                float *charge)
{
    memcpy(absorber->expected, expected, absorber->cols * sizeof(float));
    absorb(absorber, *row, charge);
}

void absorber_drawn(const struct absorber *absorber, uint8_t *photons)
{
    const int32_t *counts = absorber->counts;
    for (size_t col = 0, cols = absorber->cols; col < cols; col++)
        photons[col] = (uint8_t)counts[col];
}
