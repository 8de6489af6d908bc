#include "common/base/ticker.h"

#include <string.h>
#include <time.h>

/* Returns false once the ticker is to end. */
static bool await_second(struct ticker *ticker)
{
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec++;
    pthread_mutex_lock(&ticker->lock);
    while (!ticker->ends && !pthread_cond_timedwait(&ticker->woken, &ticker->lock, &deadline)) {
    }
    bool ends = ticker->ends;
    pthread_mutex_unlock(&ticker->lock);
    return !ends;
}

static void *run_thread(void *argument)
{
    struct ticker *ticker = argument;
    while (await_second(ticker))
        ticker->tick(ticker->context);
    return NULL;
}

enum status ticker_start(struct ticker *ticker, void (*tick)(void *context), void *context,
                         struct error *error)
{
    *ticker = (struct ticker){tick, context, .lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&ticker->woken, &monotonic);
    pthread_condattr_destroy(&monotonic);
    int failure = pthread_create(&ticker->thread, NULL, run_thread, ticker);
    ticker->runs = !failure;
    return failure ? FAIL(error, STATUS_HOST, "cannot start a thread: %s", strerror(failure)) : STATUS_OK;
}

bool ticker_stop(struct ticker *ticker)
{
    if (!ticker->runs)
        return false;
    pthread_mutex_lock(&ticker->lock);
    ticker->ends = true;
    pthread_cond_signal(&ticker->woken);
    pthread_mutex_unlock(&ticker->lock);
    pthread_join(ticker->thread, NULL);
    pthread_cond_destroy(&ticker->woken);
    ticker->runs = false;
    return true;
}
