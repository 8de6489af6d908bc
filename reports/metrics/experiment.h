/* These functions make the experiment's panels ready for the families. */
#pragma once

#include "reports/metrics/family.h"

/* The caller frees the experiment after a failure too. */
enum status experiment_open(struct experiment *experiment, const struct metrics_setup *setup,
                            struct error *error);

/* Fills the panels from `pair`. Of a dropped frame it gives only `valid` and the values of X. */
enum status experiment_load(struct experiment *experiment, struct error *error);

struct lack {
    enum need need;
    const char *reason;
    bool is_unknown; /* the damage may be there, but cannot be seen; otherwise there is nothing to judge */
};

/* Says why a metric with these needs has no value, or returns NULL. */
const struct lack *experiment_lack(const struct experiment *experiment, unsigned needs);

static inline const char *experiment_unit(const struct experiment *experiment)
{
    return experiment->setup.unit ? experiment->setup.unit : unit_of_values;
}

void experiment_free(struct experiment *experiment);
