/* A choice says which cases the options ask for. A case is PATH/WORK, a packet link, or a named one. */
#pragma once

#include <stddef.h>

#include "harness/bench/named.h"

struct bench_request {
    char cases[PATH_MAX];
    bool find_rate, per_call;
};

enum path {
    PATH_RESIDENT,
    PATH_PCIE,
    PATH_CPU,
    PATHS
};

/* The kinds of work are the codecs without a trigger, and then what may come before --codec: the triggers, a
 * batcher's framing and the common mode. The last two need an input of their own. */
enum {
    WORK_PEAKS = CODECS_MAX,
    WORK_CNN,
    WORK_BATCHER,
    WORK_COMMON_MODE,
    WORKS,
};

struct choice {
    bool cases[PATHS][WORKS];
    bool packet_links[LINK_COUNT];
    bool named_links[LINK_COUNT]; /* those of them that the user asked for */
    bool named[NAMED_CASES_MAX];  /* in the order of named_cases */
    bool any_case, any_link, any_named;
    bool per_call;  /* each case runs with 1, 2, 4 and more panels, and one event in a batch */
    bool fits_pool; /* to the number of panels, as the user has named none */
};

extern const char *const path_names[];

/* Gives NULL for the place of a plug-in that is not loaded. */
const char *work_name(size_t work);

/* Sets the codec and the trigger. The caller sees to the input. */
void work_apply(size_t work, struct scenario *scenario);

enum status choice_make(const struct scenario *scenario, const struct bench_request *asked, bool has_gpu,
                        struct choice *choice, struct error *error);
