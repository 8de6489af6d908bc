/* Every child process is started, watched and ended here. One of our own programs tells its parent how it
 * ended through a shared report, so the cause does not depend on what else it prints. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "common/base/clock.h"
#include "common/base/error.h"

enum {
    PROCESS_KILLED = 128 /* Shells and mpirun exit with this plus the signal. */
};

enum process_kind {
    PROCESS_FOREIGN,  /* Any program. Only its exit code is known. */
    PROCESS_OURS,     /* beamrig or drp-gpu, which fills in the report. */
    PROCESS_LAUNCHER, /* mpirun, whose ranks fill in the report. */
};

struct process_report {
    atomic_bool alive;          /* stop_show_life() sets this, and the parent clears it. */
    atomic_bool finished;       /* A command came to its end, and was not cut short by exit(). */
    _Atomic enum status status; /* The first process that fails sets this and the rest. */
    atomic_bool saw_peer_go;    /* A failure of this process may then only follow from its peer's. */
    bool stopped_by_parent;
    struct error cause;
};

/* The caller sets the first group of fields and zeroes the rest. */
struct process {
    const char *name;
    enum process_kind kind;
    const char *log_path; /* Its output is appended to this file. A foreign one without it shares ours. */
    const char *preload;  /* Unless NULL, this file below the installation is added to its LD_PRELOAD. */
    bool echoes;          /* Its standard error goes to ours as well. */
    int channel;        /* Unless 0, this becomes its standard input, and it prints to our standard error. */
    const char *folder; /* Unless NULL, it runs there. */
    char *const *environment; /* Unless NULL, it gets these NAME=VALUE too. */
    uint64_t lock_limit;      /* Unless 0, this becomes its RLIMIT_LOCKS, if the hard limit allows. */
    bool leads_group; /* What it starts is killed when it ends, and a terminal signals none of them. */

    pid_t id; /* This is 0 once it has ended. */
    int log, messages, report_file, preload_file;
    struct process_report *shared, report;
    int wait_status;
    unsigned signals_sent;
    struct wait_limit silence;
    bool stood_still;
    char tail[512]; /* The end of its standard error is quoted if it leaves no report. */
};

/* No wait for a child or a pipe lasts longer than this many seconds without a sign of life. It is
 * --peer-timeout once the options have been read. */
double process_timeout(void);
void process_set_timeout(double seconds);

/* words[0] is a path, or a name on PATH. The child does not outlive the calling thread. */
enum status process_start(struct process *process, const char *const *words, struct error *error);

/* Returns twice, with process->id 0 in the child, which counts as foreign. */
enum status process_fork(struct process *process, struct error *error);

/* Ends the child at once, and waits for that. */
void process_kill(struct process *process);

/* Passes on the child's messages and notices its end. Returns whether it still runs. */
bool process_poll(struct process *process);

/* Waits for all of them, and ends them once one has failed or stood still, we are interrupted, or *others
 * (which may be NULL, and which another thread may set) is a failure. */
void processes_wait(struct process *processes, size_t count, const _Atomic enum status *others);

/* Says why a child that has ended failed. One that only gave way to processes_wait() has not failed. */
enum status process_outcome(const struct process *process, struct error *error);

/* Gives the code that a shell would: 128 plus the signal for a child that was killed. */
int process_exit_code(const struct process *process);

/* Says whether a fault of its own code killed it. */
bool process_crashed(const struct process *process);

/* Says whether the child, or one of its ranks, had no chance to close its files. */
bool process_was_killed(const struct process *process);

/* Tells whether process_start() started this command. */
bool process_has_our_parent(void);

/* Tells the parent that the process at the other end of the link went first. */
void process_note_peer_gone(void);

/* A command calls these first and last. They do nothing unless process_start() started it. */
void process_open_report(void);
void process_report(enum status status, const struct error *error);
