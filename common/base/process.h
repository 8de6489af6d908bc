/* Child processes. What they say goes to a log file. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "common/base/files.h"

struct process {
    const char *name;
    pid_t id; /* 0 once it has ended */
    int log;
    bool echoes;  /* its standard error is ours too */
    int messages; /* that pipe; -1 at its end */
    int wait_status;
    uint64_t extra_grace; /* ns that it needs to end by itself once another has failed */
    bool stopped_by_us;
    bool killed_by_us;
    char tail[1024]; /* of its messages */
};

/* words[0] is a path, or a name on PATH. The child gets SIGTERM if this process dies. */
enum status process_start(struct process *process, const char *name, const char *const *words,
                          const char *log_path, bool echoes, struct error *error);

/* Passes on its messages, and notices its end. Returns whether it still runs. */
bool process_poll(struct process *process);

/* Waits for all of them. Once one has failed, or `failed` is set, or we are interrupted, it ends the others.
 */
void processes_wait(struct process *processes, size_t count, bool failed);

/* Of one that has ended: its status, with its last message or the signal that killed it. */
enum status process_outcome(const struct process *process, struct error *error);

/* Of one that has ended: whether it, or one of its ranks, had no chance to close its files. */
bool process_was_killed(const struct process *process);
