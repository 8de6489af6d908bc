#include "common/base/stop.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/signal_name.h"

static atomic_int caught; /* the first signal; negative if the parent sent it */

static void remember(int number, siginfo_t *info, void *context)
{
    (void)context;
    bool by_parent = info->si_code == SI_USER && info->si_pid == getppid();
    atomic_compare_exchange_strong(&caught, &(int){0}, by_parent ? -number : number);
}

static void handle_with(struct sigaction action)
{
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

void stop_catch_signals(void)
{
    handle_with((struct sigaction){.sa_sigaction = remember, .sa_flags = SA_SIGINFO | SA_RESTART});
    /* These then fail the write, and the program still closes its files. */
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
}

void stop_release_signals(void)
{
    handle_with((struct sigaction){.sa_handler = SIG_DFL});
}

enum status stop_check(struct error *error)
{
    int number = atomic_load_explicit(&caught, memory_order_relaxed);
    if (!number)
        return STATUS_OK;
    return FAIL(error, STATUS_HOST, "interrupted by %s%s", signal_name(abs(number)),
                number < 0 ? " from its parent" : "");
}

bool stop_by_parent_caused(const struct error *error)
{
    struct error own;
    return caught < 0 && stop_check(&own) && strstr(error->message, own.message);
}
