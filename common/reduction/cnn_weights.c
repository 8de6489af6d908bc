#include "common/reduction/cnn_weights.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/detector/detector.h"

#define MAGIC "BEAMRCNN"
#define PLACE(member) offsetof(struct cnn_weights, member)

enum {
    VERSION = 1,
    LARGEST_SHIFT = 31,
    LARGEST_BIAS = 1 << 30, /* the products add less than 2^21 */
};

_Static_assert(sizeof(struct cnn_weights) == 1440, "the file has no padding");
_Static_assert(DETECTOR_MAX_PIXELS <= UINT32_MAX / UINT8_MAX, "a panel's score has 32 bits");

static enum status check_biases(const int32_t *biases, size_t count, size_t place, struct error *error)
{
    for (size_t i = 0; i < count; i++)
        if (llabs(biases[i]) > LARGEST_BIAS)
            return FAIL(error, STATUS_BAD_INPUT, "byte %zu: a bias of %d could overflow; the limit is +-%d",
                        place + i * sizeof *biases, biases[i], LARGEST_BIAS);
    return STATUS_OK;
}

static enum status check_values(const struct cnn_weights *weights, struct error *error)
{
    if (!weights->threshold)
        return FAIL(error, STATUS_BAD_INPUT, "byte %zu: a threshold of 0 would keep every event",
                    PLACE(threshold));
    if (!isnormal(weights->levels_per_kev) || weights->levels_per_kev < 0)
        return FAIL(error, STATUS_BAD_INPUT, "byte %zu: levels per keV must be positive and finite, not %g",
                    PLACE(levels_per_kev), weights->levels_per_kev);
    for (size_t layer = 0; layer < CNN_LAYERS; layer++)
        if (weights->shifts[layer] > LARGEST_SHIFT)
            return FAIL(error, STATUS_BAD_INPUT, "byte %zu: a shift of %u is above %d",
                        PLACE(shifts) + layer * sizeof *weights->shifts, weights->shifts[layer],
                        LARGEST_SHIFT);
    TRY(check_biases(weights->first_biases, CNN_FIRST_CHANNELS, PLACE(first_biases), error));
    TRY(check_biases(weights->second_biases, CNN_SECOND_CHANNELS, PLACE(second_biases), error));
    return check_biases(&weights->last_bias, 1, PLACE(last_bias), error);
}

enum status cnn_weights_parse(const uint8_t *bytes, size_t size, struct cnn_weights *weights,
                              struct error *error)
{
    if (size < sizeof weights->magic || memcmp(bytes, MAGIC, sizeof weights->magic) != 0)
        return FAIL(error, STATUS_BAD_INPUT, "byte 0: not a weights file, which starts with " MAGIC);
    memcpy(weights, bytes, size < sizeof *weights ? size : sizeof *weights);
    if (size >= PLACE(threshold) && weights->version != VERSION)
        return FAIL(error, STATUS_BAD_INPUT, "byte %zu: version %u; this beamrig reads version %d",
                    PLACE(version), weights->version, VERSION);
    if (size != sizeof *weights)
        return FAIL(error, STATUS_BAD_INPUT, "byte %zu: the weights end here, but must have %zu bytes", size,
                    sizeof *weights);
    return check_values(weights, error);
}
