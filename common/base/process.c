#include "common/base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/log.h"
#include "common/base/signal_name.h"
#include "common/base/stop.h"
#include "common/base/util.h"

/* The report is named by a path in /proc, since mpirun closes the descriptors that it inherits. */
#define REPORT_VARIABLE "BEAMRIG_REPORT"

#define POLL_NS (5 * NS_PER_MS)
/* A process usually sees its peer go and says why it stops, so it gets a moment before each signal. */
#define BEFORE_TERM_NS (300 * NS_PER_MS)
#define BEFORE_KILL_NS (5 * NS_PER_SECOND)
/* A signal during its own abort crashes mpirun, which then never says which rank died. */
#define LAUNCHER_ABORT_NS (4 * NS_PER_SECOND)
/* A foreign program gives no signs of life, so this is for all of its work. */
#define FOREIGN_SECONDS 600

enum {
    READS_PER_POLL = 256,
};

static struct process_report *own_report;
static double timeout = 60;

double process_timeout(void)
{
    return timeout;
}

void process_set_timeout(double seconds)
{
    timeout = seconds;
}

static struct process_report *map_report(int file)
{
    void *report = mmap(NULL, sizeof *own_report, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    return report == MAP_FAILED ? NULL : report;
}

void process_open_report(void)
{
    const char *path = getenv(REPORT_VARIABLE);
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    unsetenv(REPORT_VARIABLE);
    if (file < 0)
        return;
    own_report = map_report(file);
    close(file);
    if (own_report)
        stop_follow_parent(getppid(), &own_report->alive);
}

bool process_has_our_parent(void)
{
    return own_report;
}

void process_note_peer_gone(void)
{
    if (own_report)
        own_report->saw_peer_go = true;
}

void process_report(enum status status, const struct error *error)
{
    if (!own_report)
        return;
    own_report->finished = true;
    /* Dead time is a result of the run, and no fault of the process. */
    if (!status || status == STATUS_TOO_SLOW ||
        !atomic_compare_exchange_strong(&own_report->status, &(enum status){STATUS_OK}, status))
        return;
    own_report->stopped_by_parent = stop_came_from_parent() && stop_caused(error);
    own_report->cause = *error;
    if (log_name())
        error_prefix(&own_report->cause, "%s", log_name());
}

/* Only our end of the pipe is non-blocking: a child that prints much must wait, and not lose lines. */
static bool open_files(struct process *process, int *childs_end)
{
    int ends[2];
    if ((process->log = open(process->log_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) < 0 ||
        pipe2(ends, O_CLOEXEC))
        return false;
    process->messages = ends[0];
    *childs_end = ends[1];
    return !fcntl(ends[0], F_SETFL, O_NONBLOCK) &&
           (process->report_file = memfd_create("beamrig-report", MFD_CLOEXEC)) >= 0 &&
           !ftruncate(process->report_file, sizeof *own_report) &&
           (process->shared = map_report(process->report_file));
}

static void close_files(struct process *process)
{
    if (process->shared) {
        process->report = *process->shared;
        munmap(process->shared, sizeof *own_report);
    }
    close(process->log);
    close(process->messages);
    close(process->report_file);
    close(process->preload_file);
}

/* A path in /proc holds no space or colon for LD_PRELOAD to split at. */
static bool add_preload(const struct process *process, pid_t parent)
{
    char path[PATH_MAX], *list;
    const char *others = getenv("LD_PRELOAD");
    if (path_installed(path, process->preload, &(struct error){""}) || strpbrk(path, " :"))
        snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)parent, process->preload_file);
    return asprintf(&list, "LD_PRELOAD=%s%s%s", others ? others : "", others ? ":" : "", path) > 0 &&
           !putenv(list);
}

static bool set_surroundings(const struct process *process)
{
    for (char *const *setting = process->environment; setting && *setting; setting++)
        if (putenv(*setting))
            return false;
    struct rlimit locks;
    if (process->lock_limit && !getrlimit(RLIMIT_LOCKS, &locks))
        setrlimit(RLIMIT_LOCKS, &(struct rlimit){process->lock_limit, locks.rlim_max});
    return (!process->folder || !chdir(process->folder)) && (!process->leads_group || !setpgid(0, 0));
}

static bool redirect(const struct process *process, int messages, pid_t parent)
{
    char report[64];
    if (process->preload && !add_preload(process, parent))
        return false;
    if (!process->log_path)
        return !process->channel ||
               (dup2(process->channel, STDIN_FILENO) >= 0 && dup2(STDERR_FILENO, STDOUT_FILENO) >= 0);
    snprintf(report, sizeof report, "/proc/%d/fd/%d", (int)parent, process->report_file);
    return !setenv(REPORT_VARIABLE, report, 1) && dup2(process->log, STDOUT_FILENO) >= 0 &&
           dup2(messages, STDERR_FILENO) >= 0 &&
           dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO) >= 0;
}

static pid_t fork_child(void)
{
    /* If SIGCHLD was ignored when we were started, the kernel would discard the child's status. */
    signal(SIGCHLD, SIG_DFL);
    return fork();
}

enum status process_fork(struct process *process, struct error *error)
{
    pid_t parent = getpid();
    process->log = process->messages = process->report_file = process->preload_file = -1;
    fflush(stdout);
    if ((process->id = fork_child()) < 0)
        return FAIL(error, STATUS_HOST, "cannot start %s: %s", process->name, strerror(errno));
    if (!process->id)
        stop_follow_parent(parent, NULL);
    return STATUS_OK;
}

/* Returns an errno, which a child that cannot become the program sends back through a pipe. */
static int spawn(struct process *process, const char *const *words, int messages)
{
    int ends[2], problem = 0;
    if (pipe2(ends, O_CLOEXEC))
        return errno;
    /* Ours close their files on SIGTERM and mpirun ends its ranks, but any other program might ignore it. */
    int at_our_death = process->kind == PROCESS_FOREIGN ? SIGKILL : SIGTERM;
    pid_t parent = getpid(), child = fork_child();
    if (child == 0) {
        if (!prctl(PR_SET_PDEATHSIG, at_our_death) && getppid() == parent && set_surroundings(process) &&
            redirect(process, messages, parent))
            execvp(words[0], (char *const *)words);
        _exit(write(ends[1], &errno, sizeof errno) < 0);
    }
    if (child < 0)
        problem = errno;
    close(ends[1]);
    if (read(ends[0], &problem, sizeof problem) > 0)
        waitpid(child, NULL, 0);
    close(ends[0]);
    process->id = problem ? 0 : child;
    return problem;
}

enum status process_start(struct process *process, const char *const *words, struct error *error)
{
    int messages = process->log = process->messages = process->report_file = process->preload_file = -1;
    enum status status = STATUS_OK;
    if (process->preload) {
        char path[PATH_MAX];
        TRY(path_installed(path, process->preload, error));
        /* The loader would only warn, and run the program without it. */
        if ((process->preload_file = open(path, O_RDONLY | O_CLOEXEC)) < 0)
            return FAIL(error, STATUS_HOST, "cannot open %s: %s", path, strerror(errno));
    }
    if (process->log_path && !open_files(process, &messages))
        status = FAIL(error, STATUS_HOST, "cannot create %s: %s", process->log_path, strerror(errno));
    else if ((errno = spawn(process, words, messages)))
        status = FAIL(error, STATUS_HOST, "cannot run %s: %s", words[0], strerror(errno));
    close(messages);
    if (status)
        close_files(process);
    return status;
}

static void pass_on_messages(struct process *process)
{
    char text[4096];
    ssize_t got;
    for (int i = 0; i < READS_PER_POLL && (got = read(process->messages, text, sizeof text)) > 0; i++) {
        size_t size = (size_t)got, room = sizeof process->tail - 1, added = min_u64(size, room);
        size_t held = strlen(process->tail), kept = min_u64(held, room - added);
        memmove(process->tail, process->tail + held - kept, kept);
        memcpy(process->tail + kept, text + size - added, added);
        process->tail[kept + added] = '\0';
        /* What a full disk keeps out of the log is shown instead. */
        if (write(process->log, text, size) != got || process->echoes)
            fwrite(text, 1, size, stderr);
    }
}

bool process_poll(struct process *process)
{
    if (!process->id)
        return false;
    /* Until the child is reaped, no other process can get the number of its group. */
    siginfo_t info = {0};
    bool ended = waitid(P_PID, (id_t)process->id, &info, WEXITED | WNOHANG | WNOWAIT) || info.si_pid;
    if (info.si_pid && process->leads_group)
        kill(-process->id, SIGKILL);
    if (info.si_pid)
        waitpid(process->id, &process->wait_status, 0);
    pass_on_messages(process);
    if (ended) {
        close_files(process);
        process->id = 0;
    }
    return !ended;
}

void process_kill(struct process *process)
{
    if (process->id)
        kill(process->id, SIGKILL);
    while (process_poll(process))
        clock_sleep_until(clock_now() + POLL_NS);
}

int process_exit_code(const struct process *process)
{
    int status = process->wait_status;
    return WIFSIGNALED(status) ? PROCESS_KILLED + WTERMSIG(status) : WEXITSTATUS(status);
}

bool process_was_killed(const struct process *process)
{
    return process_exit_code(process) > PROCESS_KILLED &&
           signal_name(process_exit_code(process) - PROCESS_KILLED);
}

bool process_crashed(const struct process *process)
{
    int number = process_exit_code(process) - PROCESS_KILLED;
    return (WIFSIGNALED(process->wait_status) || process->kind != PROCESS_FOREIGN) &&
           (number == SIGSEGV || number == SIGBUS || number == SIGABRT || number == SIGFPE ||
            number == SIGILL || number == SIGTRAP);
}

/* A process that has failed by itself can take so long to go that it gets our signal too. */
static bool gave_way(const struct process *process)
{
    if (!process->signals_sent || process->report.status)
        return process->signals_sent && process->report.stopped_by_parent;
    return process->signals_sent > 1 || process->kind == PROCESS_LAUNCHER ||
           process_exit_code(process) == PROCESS_KILLED + SIGTERM;
}

enum status process_outcome(const struct process *process, struct error *error)
{
    const struct process_report *report = &process->report;
    int code = process_exit_code(process);
    if (process->stood_still)
        return FAIL(error, STATUS_HOST,
                    "%s stood still for %g s, and was ended; --peer-timeout sets that limit", process->name,
                    process->silence.seconds);
    if (gave_way(process))
        return STATUS_OK;
    if (process_was_killed(process) && !(process->signals_sent && report->status))
        return FAIL(error, process_crashed(process) ? STATUS_WRONG_DATA : STATUS_HOST,
                    "%s%s was killed by %s",
                    process->kind == PROCESS_LAUNCHER && WIFEXITED(process->wait_status) ? "a rank of " : "",
                    process->name, signal_name(code - PROCESS_KILLED));
    if (report->status) {
        *error = report->cause;
        return report->status;
    }
    if (process->kind == PROCESS_FOREIGN ? !code : report->finished && (!code || code == STATUS_TOO_SLOW))
        return STATUS_OK;
    size_t end = strlen(process->tail);
    end -= end && process->tail[end - 1] == '\n';
    const char *line = memrchr(process->tail, '\n', end);
    line = line ? line + 1 : process->tail;
    return FAIL(error, STATUS_HOST, "%s ended with status %d and gave no cause%s%.*s", process->name, code,
                end ? "; it last said: " : "", (int)(process->tail + end - line), line);
}

/* While it has a peer, that one gives up first, and can say what it waited for. */
static bool stands_still(struct process *process, bool has_peer, uint64_t now)
{
    process->silence.seconds = process->kind == PROCESS_FOREIGN ? FOREIGN_SECONDS
                               : has_peer                       ? 2 * timeout
                                                                : timeout;
    if (process->shared && atomic_exchange(&process->shared->alive, false))
        process->silence.spent = 0;
    return wait_limit_is_over(&process->silence, now);
}

void processes_wait(struct process *processes, size_t count, const _Atomic enum status *others)
{
    struct error unused;
    uint64_t failed_at = 0;
    bool failed = false;
    for (size_t running = count; running;) {
        uint64_t now = clock_now();
        if (!failed_at && (failed || (others && *others) || stop_check(&unused)))
            failed_at = now;
        bool have_peers = running > 1;
        running = 0;
        for (struct process *process = processes; process < processes + count; process++) {
            if (!process_poll(process)) {
                failed |= process_outcome(process, &unused) != STATUS_OK;
                continue;
            }
            running++;
            if (!failed && !failed_at && stands_still(process, have_peers, now))
                failed = process->stood_still = true;
            uint64_t grace = (process->kind == PROCESS_LAUNCHER ? LAUNCHER_ABORT_NS : 0) +
                             (process->signals_sent ? BEFORE_KILL_NS : BEFORE_TERM_NS);
            if (failed_at && now > failed_at + grace) {
                kill(process->id, process->signals_sent++ ? SIGKILL : SIGTERM);
                kill(process->id, SIGCONT); /* A stopped one would not close its files. */
            }
        }
        if (running)
            clock_sleep_until(now + POLL_NS);
    }
}
