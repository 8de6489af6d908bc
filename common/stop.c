#include "common/stop.h"

#include <signal.h>
#include <stdatomic.h>
#include <string.h>

static atomic_int caught;

static void remember(int number)
{
    atomic_store(&caught, number);
}

void stop_catch_signals(void)
{
    struct sigaction action = {.sa_handler = remember, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGHUP, &action, NULL);
    /* A file size limit then fails the write, which names the file. */
    signal(SIGXFSZ, SIG_IGN);
}

enum status stop_check(struct error *error)
{
    int number = atomic_load_explicit(&caught, memory_order_relaxed);
    return number ? FAIL(error, STATUS_HOST, "interrupted by SIG%s", sigabbrev_np(number)) : STATUS_OK;
}
