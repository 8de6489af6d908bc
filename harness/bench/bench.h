/* These are the jobs of `beamrig bench`. Each prints as it goes and adds its keys to `report`. */
#pragma once

#include <jansson.h>

#include "common/device/device.h"
#include "harness/bench/choice.h"

struct plan;
struct trials;

/* Names the plan's detector as a batcher frames it, or gives NULL where there is no such description. */
const char *bench_batcher_of(const struct plan *plan);

/* A case with wrong output gets no figure, and the status after all cases is STATUS_WRONG_DATA. `gpu` is NULL
 * without one. The trials are opened again for each case that needs another input. */
enum status bench_cases(struct trials *trials, const struct scenario *scenario, const struct choice *choice,
                        struct device *gpu, json_t *report, struct error *error);

/* Does the same for the packet links. DPDK may be missing, unless it was asked for by name. */
enum status bench_network(const struct scenario *scenario, const struct choice *choice, json_t *report,
                          struct error *error);

enum status bench_find_rate(struct trials *trials, const struct scenario *scenario, json_t *report,
                            struct error *error);
