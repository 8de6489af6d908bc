/* The keeper is a process that ends whatever a user's programs have started. It finds also those that
 * have left their process group, and it does so also after beamrig itself has been killed. */
#pragma once

#include "common/base/error.h"

#include <stdint.h>
#include <sys/types.h>

/* The caller zeroes this. */
struct keeper {
    char mark[64]; /* The programs need this NAME=VALUE in their environment, and pass it on. */
    /* This second mark outlasts a cleared or overwritten environment. Linux hands RLIMIT_LOCKS on to every
     * child and enforces nothing by it. A host that caps the limit has only the first mark. */
    uint64_t lock_limit;
    pid_t id;
    int leash;
};

enum status keeper_start(struct keeper *keeper, struct error *error);

/* Returns once every marked process has been killed. */
void keeper_finish(struct keeper *keeper);
