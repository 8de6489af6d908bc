/* The pipeline's triggers and their plain twins must agree on this (docs/reference/triggers.md). A trigger
 * gives each panel a score, and an event is kept if their sum reaches the threshold, however the panels are
 * shared out.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"

enum {
    PEAKS_MAX = 1024 /* listed for one panel; the first ones, row by row */
};

#define PEAKS_USUAL_SNR 6
#define PEAKS_USUAL_NOISE_FLOOR 10 /* keV */

enum trigger_kind {
    TRIGGER_NONE,
    TRIGGER_PEAKS,
    TRIGGER_CNN
};

extern const char *const trigger_names[];

/* This is what the user asks for. A threshold of 0 and no weights stand for the trigger's own. */
struct trigger_request {
    enum trigger_kind kind;
    uint64_t threshold;
    double peak_snr, peak_noise_floor;
    char weights[PATH_MAX];
};

struct peak {
    uint32_t row, col;
    float intensity; /* keV above the background */
    float snr;
};

struct peak_settings {
    float snr, noise_floor;
};

struct trigger_settings {
    enum trigger_kind kind;
    uint32_t threshold;
    struct peak_settings peaks; /* `roibin` uses them too */
    uint8_t *weights;           /* cnn: the whole file */
    size_t weights_bytes;
};

/* Reads and checks the weights, where the trigger has any. The caller frees the settings, after failure too.
 */
enum status trigger_settings_load(const struct trigger_request *request, struct trigger_settings *settings,
                                  struct error *error);
void trigger_settings_free(struct trigger_settings *settings);
