#include "common/base/stop.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common/base/pipe_stream.h"
#include "common/base/process.h"
#include "common/base/signal_name.h"
#include "common/base/util.h"

enum {
    ORPHAN_SECONDS = 5
};

static pid_t followed_parent;
static atomic_bool *sign_of_life;
static atomic_int caught; /* the first signal; negative if the parent sent it */

static void remember(int number, siginfo_t *info, void *context)
{
    (void)context;
    bool by_parent = info->si_code == SI_USER && info->si_pid == getppid();
    atomic_compare_exchange_strong(&caught, &(int){0}, by_parent ? -number : number);
}

void stop_catch_signals(void)
{
    const struct sigaction action = {.sa_sigaction = remember, .sa_flags = SA_SIGINFO | SA_RESTART};
    static const int warnings[] = {SIGUSR1, SIGUSR2, SIGXCPU};
    struct sigaction hang_up, present;
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    /* nohup has it ignored. */
    if (!sigaction(SIGHUP, NULL, &hang_up) && hang_up.sa_handler != SIG_IGN)
        sigaction(SIGHUP, &action, NULL);
    /* Batch systems end a job with these, but a plug-in may have its own use for them. */
    for (size_t i = 0; i < COUNT_OF(warnings); i++)
        if (!sigaction(warnings[i], NULL, &present) && present.sa_handler == SIG_DFL)
            sigaction(warnings[i], &action, NULL);
    /* These then fail the write, and the program still closes its files. */
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    /* No signal ends a blocked write from now on. Our own parent always reads, or gives up itself. */
    if (!process_has_our_parent())
        pipe_stream_replace_standard();
}

static void end_if_orphaned(int number)
{
    (void)number;
    if (getppid() == followed_parent)
        return;
    signal(SIGALRM, SIG_DFL);
    alarm(ORPHAN_SECONDS);
    kill(getpid(), SIGTERM);
}

/* SIGCONT tells of the parent's death, since it also reaches a process that has been stopped. */
void stop_follow_parent(pid_t parent, atomic_bool *sign)
{
    followed_parent = parent;
    sign_of_life = sign ? sign : sign_of_life;
    sigaction(SIGCONT, &(struct sigaction){.sa_handler = end_if_orphaned, .sa_flags = SA_RESTART}, NULL);
    prctl(PR_SET_PDEATHSIG, SIGCONT);
    end_if_orphaned(0);
}

bool stop_was_asked(void)
{
    return caught;
}

void stop_show_life(void)
{
    if (sign_of_life && !atomic_load_explicit(sign_of_life, memory_order_relaxed))
        atomic_store_explicit(sign_of_life, true, memory_order_relaxed);
}

enum status stop_check(struct error *error)
{
    stop_show_life();
    int number = atomic_load_explicit(&caught, memory_order_relaxed);
    if (!number)
        return STATUS_OK;
    return FAIL(error, STATUS_HOST, "interrupted by %s%s", signal_name(abs(number)),
                number < 0 ? " from its parent" : "");
}

bool stop_caused(const struct error *error)
{
    struct error own;
    return stop_check(&own) && strstr(error->message, own.message);
}

bool stop_came_from_parent(void)
{
    return caught < 0;
}
