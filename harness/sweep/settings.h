/* A setting is one combination of a sweep's codecs and bounds. */
#pragma once

#include <stddef.h>

#include "common/cli/scenario.h"

enum {
    SETTINGS_MAX = 256
};

struct setting {
    size_t codec_item, bound_item; /* in the lists */
    char codec[64];
    double error_bound; /* 0: the codec takes none */
    char name[96];      /* "lc-0.5", fit for a folder */
};

struct setting_list {
    size_t count;
    struct setting items[SETTINGS_MAX];
};

/* Lists each setting once, in the order given. */
enum status settings_list(const struct scenario *scenario, struct setting_list *list, struct error *error);

/* Gives the scenario of one run, from the sweep's. */
struct scenario setting_scenario(const struct setting *setting, const struct scenario *lists);
