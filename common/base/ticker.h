/* A ticker is a thread that does something once a second, so that a slow disk or terminal holds up no frames.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "common/base/error.h"

/* The caller zeroes it first. */
struct ticker {
    void (*tick)(void *context);
    void *context;
    pthread_t thread;
    bool runs, ends;
    pthread_mutex_t lock;
    pthread_cond_t woken;
};

enum status ticker_start(struct ticker *ticker, void (*tick)(void *context), void *context,
                         struct error *error);

/* Waits for a tick that is under way, and says whether the ticker had been started. */
bool ticker_stop(struct ticker *ticker);
