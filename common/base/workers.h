/* A pool of threads shares out the items of a loop. */
#pragma once

#include <stddef.h>

#include "common/base/error.h"

struct workers;

/* `worker` is below workers_count(), and no two calls run with the same one at once. */
typedef void work_function(void *context, size_t item, unsigned worker);

/* A count of 0 means one per core that this process may use. The calling thread is one of them. */
enum status workers_create(unsigned count, struct workers **workers, struct error *error);
void workers_destroy(struct workers *workers);
unsigned workers_count(const struct workers *workers);

/* Returns when all items are done. One thread at a time may call it. */
void workers_run(struct workers *workers, size_t items, work_function *function, void *context);
