/* A named case measures more than the pipeline's stages, and makes its own input. */
#pragma once

#include <jansson.h>

#include "common/cli/scenario.h"
#include "common/device/device.h"

enum {
    NAMED_CASES_MAX = 16
};

struct named_case {
    const char *name;
    /* Gives `figures` at least `raw_gb_s`. `gpu` is NULL without one. Wrong output is STATUS_WRONG_DATA. */
    enum status (*measure)(const struct named_case *self, const struct scenario *scenario, struct device *gpu,
                           json_t *figures, struct error *error);
    const char *codec, *limits; /* Each may be NULL. */
    bool times_verifier;
};

/* A NULL name ends them. */
extern const struct named_case named_cases[];

/* Runs those that are `chosen`, as bench_cases() does. */
enum status bench_named(const struct scenario *scenario, const bool chosen[NAMED_CASES_MAX],
                        struct device *gpu, json_t *report, struct error *error);

/* files.c */
enum status measure_files(const struct named_case *self, const struct scenario *scenario, struct device *gpu,
                          json_t *figures, struct error *error);

/* draw.c */
enum status measure_drawing(const struct named_case *self, const struct scenario *scenario,
                            struct device *gpu, json_t *figures, struct error *error);

/* proof.c */
enum status measure_proof(const struct named_case *self, const struct scenario *scenario, struct device *gpu,
                          json_t *figures, struct error *error);
