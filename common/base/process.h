/* Every child process is started, watched and ended here. One of our own programs tells its parent how it
 * ended through a shared report, so the cause does not depend on what else it prints. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "common/base/error.h"

enum process_kind {
    PROCESS_FOREIGN,  /* Any program. It shares our output, and only its exit code is known. */
    PROCESS_OURS,     /* beamrig or drp-gpu, which fills in the report. */
    PROCESS_LAUNCHER, /* mpirun, whose ranks fill in the report. */
};

struct process_report {
    atomic_bool finished;       /* A command came to its end, and was not cut short by exit(). */
    _Atomic enum status status; /* The first process that fails sets this and the rest. */
    bool stopped_by_parent;
    struct error cause;
};

/* The caller sets the first group of fields and zeroes the rest. */
struct process {
    const char *name;
    enum process_kind kind;
    const char *log_path; /* The output of a process that is not foreign is appended to this file. */
    bool echoes;          /* Its standard error goes to ours as well. */
    int channel; /* Unless 0, this becomes its standard input, and it prints to our standard error. */

    pid_t id; /* This is 0 once it has ended. */
    int log, messages, report_file;
    struct process_report *shared, report;
    int wait_status;
    unsigned signals_sent;
    char tail[512]; /* The end of its standard error is quoted if it leaves no report. */
};

/* words[0] is a path, or a name on PATH. The child gets SIGTERM if the calling thread ends. */
enum status process_start(struct process *process, const char *const *words, struct error *error);

/* Passes on the child's messages and notices its end. Returns whether it still runs. */
bool process_poll(struct process *process);

/* Waits for all of them, and ends them once one has failed, we are interrupted, or *others (which may be
 * NULL, and which another thread may set) is a failure. */
void processes_wait(struct process *processes, size_t count, const _Atomic enum status *others);

/* Says why a child that has ended failed. One that only gave way to processes_wait() has not failed. */
enum status process_outcome(const struct process *process, struct error *error);

/* Gives the code that a shell would: 128 plus the signal for a child that was killed. */
int process_exit_code(const struct process *process);

/* Says whether the child, or one of its ranks, had no chance to close its files. */
bool process_was_killed(const struct process *process);

/* A command calls these first and last. They do nothing unless process_start() started it. */
void process_open_report(void);
void process_report(enum status status, const struct error *error);
