/* A setting is a codec with its bound or its extra beam time, as a sweep tries it. */
#pragma once

#include <stddef.h>

#include "common/cli/scenario.h"

enum {
    SETTINGS_MAX = 256
};

struct setting {
    enum codec codec;
    double error_bound;     /* 0: the codec takes none */
    double extra_beam_time; /* 0: the codec does not count photons */
    char name[96];          /* "lc-0.5", fit for a folder */
};

struct setting_list {
    size_t count;
    struct setting items[SETTINGS_MAX];
};

/* `amount` is the bound or the extra beam time, whichever the codec takes. */
struct setting setting_of(enum codec codec, double amount);

/* Lists each combination of the scenario's codecs and bounds once, in the order given. */
enum status settings_list(const struct scenario *scenario, struct setting_list *list, struct error *error);

/* Lists each codec once that compresses, and that the frames and the scenario's stage allow. */
void settings_list_codecs(const struct scenario *scenario, bool has_photon_energy, struct setting_list *list);

/* Gives the scenario of one run, from the sweep's. */
struct scenario setting_scenario(const struct setting *setting, const struct scenario *lists);
