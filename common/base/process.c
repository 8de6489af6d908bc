#include "common/base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/stop.h"
#include "common/base/util.h"

#define POLL_NS (5 * NS_PER_MS)
/* A process usually sees its peer go and says why it stops, so it gets a moment before each signal. */
#define BEFORE_TERM_NS (300 * NS_PER_MS)
#define BEFORE_KILL_NS (5 * NS_PER_SECOND)

enum {
    KILLED_RANK = 128 /* mpirun exits with this plus the signal */
};

static _Noreturn void become(const char *const *words, int log, int messages, pid_t parent)
{
    if (!prctl(PR_SET_PDEATHSIG, SIGTERM) && getppid() == parent && dup2(log, STDOUT_FILENO) >= 0 &&
        dup2(messages, STDERR_FILENO) >= 0 &&
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO) >= 0)
        execvp(words[0], (char *const *)words);
    dprintf(messages, "cannot run %s: %s\n", words[0], strerror(errno));
    _exit(STATUS_HOST);
}

enum status process_start(struct process *process, const char *name, const char *const *words,
                          const char *log_path, bool echoes, struct error *error)
{
    int ends[2];
    *process = (struct process){.name = name, .echoes = echoes, .messages = -1};
    process->log = open(log_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (process->log < 0)
        return FAIL(error, STATUS_HOST, "cannot create %s: %s", log_path, strerror(errno));
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK)) {
        close(process->log);
        return FAIL(error, STATUS_HOST, "cannot start %s: %s", name, strerror(errno));
    }

    pid_t parent = getpid(), child = fork();
    if (child == 0)
        become(words, process->log, ends[1], parent);
    enum status status =
        child < 0 ? FAIL(error, STATUS_HOST, "cannot start %s: %s", name, strerror(errno)) : STATUS_OK;
    close(ends[1]);
    if (status) {
        close(ends[0]);
        close(process->log);
        return status;
    }
    process->id = child;
    process->messages = ends[0];
    return STATUS_OK;
}

static void pass_on_messages(struct process *process)
{
    char text[sizeof process->tail];
    for (ssize_t got; (got = read(process->messages, text, sizeof text - 1)) > 0;) {
        size_t size = (size_t)got, held = strlen(process->tail), kept = min_u64(held, sizeof text - 1 - size);
        memmove(process->tail, process->tail + held - kept, kept);
        memcpy(process->tail + kept, text, size);
        process->tail[kept + size] = '\0';
        dprintf(process->log, "%.*s", (int)size, text);
        if (process->echoes)
            fwrite(text, 1, size, stderr);
    }
}

bool process_poll(struct process *process)
{
    if (!process->id)
        return false;
    bool ended = waitpid(process->id, &process->wait_status, WNOHANG) != 0;
    pass_on_messages(process);
    if (ended) {
        close(process->messages);
        close(process->log);
        process->id = 0;
    }
    return !ended;
}

bool process_was_killed(const struct process *process)
{
    return WIFSIGNALED(process->wait_status) || WEXITSTATUS(process->wait_status) > KILLED_RANK;
}

enum status process_outcome(const struct process *process, struct error *error)
{
    if (WIFSIGNALED(process->wait_status))
        return FAIL(error, STATUS_HOST, "%s was killed by SIG%s", process->name,
                    sigabbrev_np(WTERMSIG(process->wait_status)));
    int code = WEXITSTATUS(process->wait_status);
    if (code > KILLED_RANK && sigabbrev_np(code - KILLED_RANK))
        return FAIL(error, STATUS_HOST, "a rank of %s was killed by SIG%s", process->name,
                    sigabbrev_np(code - KILLED_RANK));
    /* Dead time is a result of the run, and no fault of the process. */
    if (code == STATUS_OK || code == STATUS_TOO_SLOW)
        return STATUS_OK;
    size_t end = strlen(process->tail);
    end -= end && process->tail[end - 1] == '\n';
    const char *line = memrchr(process->tail, '\n', end);
    line = line ? line + 1 : process->tail;
    /* mpirun has statuses of its own, as 1 where it cannot make its folder. */
    bool of_launcher = process->extra_grace && strncmp(line, process->name, strlen(process->name)) != 0;
    enum status status = code < STATUS_HOST && !of_launcher ? (enum status)code : STATUS_HOST;
    if (!end)
        return FAIL(error, status, "%s ended with status %d", process->name, code);
    return FAIL(error, status, "%.*s", (int)(process->tail + end - line), line);
}

/* A process that has failed by itself can take so long to go that it gets our signal too. A launcher's
 * message does not tell. */
static bool ended_by_our_signal(const struct process *process)
{
    if (WIFSIGNALED(process->wait_status) && !process->extra_grace)
        return process->killed_by_us || (process->stopped_by_us && WTERMSIG(process->wait_status) == SIGTERM);
    return process->stopped_by_us && (process->extra_grace || strstr(process->tail, STOP_BY_PARENT));
}

void processes_wait(struct process *processes, size_t count, bool failed)
{
    struct error unused;
    uint64_t failed_at = 0;
    for (size_t running = count; running;) {
        uint64_t now = clock_now();
        if (!failed_at && (failed || stop_check(&unused)))
            failed_at = now;
        running = 0;
        for (struct process *process = processes; process < processes + count; process++) {
            if (!process_poll(process)) {
                process->stopped_by_us = ended_by_our_signal(process);
                failed |= process_outcome(process, &unused) != STATUS_OK;
                continue;
            }
            running++;
            uint64_t grace =
                process->extra_grace + (process->stopped_by_us ? BEFORE_KILL_NS : BEFORE_TERM_NS);
            if (failed_at && now > failed_at + grace) {
                kill(process->id, process->stopped_by_us ? SIGKILL : SIGTERM);
                kill(process->id, SIGCONT); /* a stopped one would not close its files */
                process->killed_by_us = process->stopped_by_us;
                process->stopped_by_us = true;
            }
        }
        if (running)
            clock_sleep_until(now + POLL_NS);
    }
}
