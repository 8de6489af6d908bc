#include "common/reduction/plug_in_guard.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/process.h"
#include "common/base/signal_name.h"
#include "common/base/stop.h"
#include "common/base/text.h"

#define POLL_NS NS_PER_MS
/* After a signal, a call gets this long to return. Our own parent kills us after 5 s. */
#define SECONDS_AFTER_SIGNAL 3.0

static const char *const call_names[CALL_KINDS] = {
    [CALL_LOAD] = "its constructors", [CALL_OPEN] = "open",           [CALL_CLOSE] = "close",
    [CALL_PROCESS] = "process",       [CALL_ENCODE] = "encode",       [CALL_COUNT_VALUES] = "count_values",
    [CALL_DECODE] = "decode",         [CALL_REFERENCE] = "reference", [CALL_UNLOAD] = "its destructors",
};

/* Parent and child share this memory. The names were there before the fork, so both can read them. */
static struct watch {
    _Atomic(const char *) names[CALL_KINDS];
    atomic_uint running[CALL_KINDS];
    atomic_bool returned, finished;
    atomic_int exit_code; /* It is 1 more than the status of a plug-in's exit(), and 0 without one. */
    bool stopped;         /* A signal is what ended the work. */
    enum status status;
    struct error error;
} * own_watch;

void plug_in_enter(enum plug_in_call call, const char *name)
{
    if (!own_watch)
        return;
    own_watch->names[call] = name;
    own_watch->running[call]++;
}

void plug_in_leave(enum plug_in_call call)
{
    if (!own_watch)
        return;
    own_watch->running[call]--;
    own_watch->returned = true;
}

void *plug_in_guard_watch(void)
{
    return own_watch;
}

void plug_in_guard_share(void *watch)
{
    own_watch = watch;
}

static const char *loaded;

/* Exit handlers run in reverse order, so this one comes before any of a plug-in's. */
static void leave_at_once(int status, void *unused)
{
    (void)unused;
    if (own_watch && own_watch->finished)
        return;
    /* Other threads that call exit() too go on to the later handlers, and may crash in them. */
    if (own_watch)
        own_watch->exit_code = 1 + (status & 0xFF);
    fflush(NULL);
    _exit(status);
}

void plug_in_guard_exit(const char *list)
{
    loaded = list;
    on_exit(leave_at_once, NULL);
}

static _Noreturn void work_as_child(struct guarded_work work, struct watch *watch)
{
    struct error error = {""};
    own_watch = watch;
    watch->status = work.run(work.context, &error);
    watch->error = error;
    watch->stopped = stop_caused(&error);
    if ((fflush(stdout) || ferror(stdout)) && !watch->status)
        watch->status = FAIL(&watch->error, STATUS_HOST, "cannot write to standard output");
    watch->finished = true;
    if (!work.is_whole_command)
        _exit(0);
    plug_in_enter(CALL_UNLOAD, loaded);
    exit(0);
}

/* Gives an empty text while no call is running. */
static struct short_text running_calls(const struct watch *watch)
{
    struct short_text calls = {""};
    for (size_t i = 0; i < CALL_KINDS; i++)
        if (watch->running[i])
            text_append(calls.text, sizeof calls.text, "%splug-in %s, in %s", calls.text[0] ? ", or " : "",
                        watch->names[i], call_names[i]);
    return calls;
}

/* Returns the seconds for which no call had returned when it killed the child, or 0 if it did not. */
static double await_child(struct process *child, struct watch *watch)
{
    struct wait_limit limit = {.seconds = process_timeout()};
    for (bool told = false; process_poll(child); clock_sleep_until(clock_now() + POLL_NS)) {
        if (stop_was_asked() && !told) {
            told = !kill(child->id, SIGTERM);
            limit.seconds = fmin(limit.seconds, seconds_of(limit.spent) + SECONDS_AFTER_SIGNAL);
        }
        bool in_call = running_calls(watch).text[0];
        if (atomic_exchange(&watch->returned, false) || !in_call)
            limit.spent = 0;
        /* Our own parent must leave a hanging call to us, who can name it. */
        if (in_call)
            stop_show_life();
        if (wait_limit_is_over(&limit, clock_now()) && in_call) {
            process_kill(child);
            return limit.seconds;
        }
    }
    return 0;
}

static enum status judge_end(const struct process *child, const struct watch *watch, double hung,
                             struct error *error)
{
    const struct short_text calls = running_calls(watch);
    const char *who = calls.text[0] ? calls.text : "a process with a plug-in";
    int code = watch->exit_code ? watch->exit_code - 1 : process_exit_code(child);
    /* The child cannot tell who sent the signal that we passed on. */
    if (watch->finished ? watch->stopped : hung < process_timeout() && !process_crashed(child))
        TRY(stop_check(error));
    if (hung > 0)
        return FAIL(error, STATUS_WRONG_DATA, "%s: it did not return within %g s; --peer-timeout sets that",
                    who, hung);
    if (process_crashed(child) && !watch->exit_code)
        return FAIL(error, STATUS_WRONG_DATA, "%s: it crashed with %s", who,
                    signal_name(code - PROCESS_KILLED));
    if (WIFSIGNALED(child->wait_status) && !watch->exit_code)
        return process_outcome(child, error);
    if (!watch->finished || code)
        return FAIL(error, STATUS_WRONG_DATA, "%s: it called exit(%d)", who, code);
    *error = watch->error;
    return watch->status;
}

enum status plug_in_guard(struct guarded_work work, struct error *error)
{
    struct process child = {.name = "the process that runs the plug-in"};
    struct watch *watch =
        mmap(NULL, sizeof *watch, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (watch == MAP_FAILED)
        return FAIL_NO_MEMORY(error);
    enum status status = process_fork(&child, error);
    if (!status && !child.id)
        work_as_child(work, watch);
    if (!status) {
        struct sigaction earlier[2];
        sigaction(SIGINT, NULL, &earlier[0]);
        sigaction(SIGTERM, NULL, &earlier[1]);
        stop_catch_signals();
        status = judge_end(&child, watch, await_child(&child, watch), error);
        sigaction(SIGINT, &earlier[0], NULL);
        sigaction(SIGTERM, &earlier[1], NULL);
    }
    munmap(watch, sizeof *watch);
    return status;
}
