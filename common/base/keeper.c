#include "common/base/keeper.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/clock.h"

enum {
    /* A process shows no environment while it changes its program, so one search is not enough. */
    EMPTY_SEARCHES = 2,
    /* This ends the wait for a process that is stuck in the kernel. */
    MOST_SEARCHES = 500,
};

static bool has_variable(pid_t id, const char *mark)
{
    char path[32], *setting = NULL;
    size_t size = 0;
    bool found = false;
    snprintf(path, sizeof path, "/proc/%d/environ", (int)id);
    FILE *environment = fopen(path, "re");
    if (!environment)
        return false;
    while (!found && getdelim(&setting, &size, '\0', environment) > 0)
        found = !strcmp(setting, mark);
    free(setting);
    fclose(environment);
    return found;
}

static bool bears_mark(pid_t id, const struct keeper *keeper)
{
    struct rlimit limit;
    return (!prlimit(id, RLIMIT_LOCKS, NULL, &limit) && limit.rlim_cur == keeper->lock_limit) ||
           has_variable(id, keeper->mark);
}

static bool kill_marked(const struct keeper *keeper)
{
    bool found = false;
    DIR *processes = opendir("/proc");
    if (!processes)
        return false;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        const pid_t id = (pid_t)strtol(entry->d_name, NULL, 10);
        found |= id > 0 && bears_mark(id, keeper) && !kill(id, SIGKILL);
    }
    closedir(processes);
    return found;
}

/* An inherited socket would hide its closing from the other end, and an inherited lock would stay held. */
static void close_inherited(int leash)
{
    DIR *files = opendir("/proc/self/fd");
    if (!files)
        return;
    for (const struct dirent *entry; (entry = readdir(files));) {
        const int file = (int)strtol(entry->d_name, NULL, 10);
        if (file > STDERR_FILENO && file != leash && file != dirfd(files))
            close(file);
    }
    closedir(files);
}

/* The leash ends when beamrig closes it, or dies. */
static _Noreturn void keep(int leash, const struct keeper *keeper)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    setpgid(0, 0);
    close_inherited(leash);
    while (read(leash, &(char){0}, 1) < 0 && errno == EINTR)
        continue;
    for (int searches = 0, empty = 0; searches < MOST_SEARCHES && empty < EMPTY_SEARCHES; searches++) {
        clock_sleep_until(clock_now() + 10 * NS_PER_MS);
        empty = kill_marked(keeper) ? 0 : empty + 1;
    }
    _exit(0);
}

enum status keeper_start(struct keeper *keeper, struct error *error)
{
    int ends[2];
    snprintf(keeper->mark, sizeof keeper->mark, "BEAMRIG_UNDER_TEST=%d-%" PRIx64, (int)getpid(), clock_now());
    /* This is far from any limit that a person would set. */
    keeper->lock_limit = (((uint64_t)getpid() << 40 ^ clock_now()) & (UINT64_MAX >> 2)) | UINT64_C(1) << 62;
    if (pipe2(ends, O_CLOEXEC))
        return FAIL(error, STATUS_HOST, "cannot make a pipe: %s", strerror(errno));
    const pid_t child = fork();
    const int problem = errno;
    close(ends[child > 0 ? 0 : 1]);
    if (!child)
        keep(ends[0], keeper);
    if (child < 0) {
        close(ends[0]);
        return FAIL(error, STATUS_HOST, "cannot start a process: %s", strerror(problem));
    }
    keeper->id = child;
    keeper->leash = ends[1];
    return STATUS_OK;
}

void keeper_finish(struct keeper *keeper)
{
    if (!keeper->id)
        return;
    close(keeper->leash);
    while (waitpid(keeper->id, NULL, 0) < 0 && errno == EINTR)
        continue;
    keeper->id = 0;
}
