#include "common/stop.h"

#include <signal.h>
#include <stdatomic.h>
#include <string.h>

static atomic_int caught;

static void remember(int number)
{
    atomic_store(&caught, number);
}

static void handle_with(void (*handler)(int))
{
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

void stop_catch_signals(void)
{
    handle_with(remember);
    /* These then fail the write, and the program still closes its files. */
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
}

void stop_release_signals(void)
{
    handle_with(SIG_DFL);
}

enum status stop_check(struct error *error)
{
    int number = atomic_load_explicit(&caught, memory_order_relaxed);
    return number ? FAIL(error, STATUS_HOST, STOP_MESSAGE "%s", sigabbrev_np(number)) : STATUS_OK;
}
