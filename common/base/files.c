#include "common/base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/pipe_stream.h"
#include "common/base/process.h"
#include "common/base/stop.h"
#include "common/base/text.h"
#include "common/base/util.h"

enum status path_join(char path[PATH_MAX], const char *folder, const char *name, struct error *error)
{
    return text_format(path, PATH_MAX, error, "%s/%s", folder, name);
}

enum status path_installed(char path[PATH_MAX], const char *name, struct error *error)
{
    char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program))
        return FAIL(error, STATUS_HOST, "/proc/self/exe: %s", strerror(errno));
    return path_join(path, dirname(dirname(program)), name, error);
}

enum status find_python(char python[PATH_MAX], struct error *error)
{
    const char *chosen = getenv("BEAMRIG_PYTHON");
    if (chosen && *chosen)
        return text_format(python, PATH_MAX, error, "%s", chosen);
    /* An installation's own, or the link of a build to its checkout's .venv. */
    static const char *const own[] = {"libexec/beamrig/venv/bin/python", "venv/bin/python"};
    for (size_t i = 0; i < COUNT_OF(own); i++) {
        TRY(path_installed(python, own[i], error));
        if (!access(python, X_OK))
            return STATUS_OK;
    }
    return text_format(python, PATH_MAX, error, "python3");
}

bool path_exists(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0;
}

void file_discard(const char *path)
{
    struct stat info;
    if (!lstat(path, &info) && S_ISREG(info.st_mode))
        remove(path);
}

enum status folder_create(const char *path, struct error *error)
{
    char partial[PATH_MAX];
    TRY(path_join(partial, path, "", error));
    for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(partial, 0777) && errno != EEXIST)
            return FAIL(error, STATUS_HOST, "cannot create %s: %s", partial, strerror(errno));
        *slash = '/';
    }
    return STATUS_OK;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

enum status path_remove(const char *path, struct error *error)
{
    if (path_exists(path) && nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS))
        return FAIL(error, STATUS_HOST, "cannot remove %s: %s", path, strerror(errno));
    return STATUS_OK;
}

bool path_is_folder(const char *path)
{
    struct stat info;
    return !stat(path, &info) && S_ISDIR(info.st_mode);
}

enum status path_refuse_pipe(const char *path, struct error *error)
{
    struct stat info;
    if (!stat(path, &info) && !S_ISREG(info.st_mode) && !S_ISDIR(info.st_mode))
        return FAIL(error, STATUS_BAD_INPUT, "%s is not a regular file", path);
    return STATUS_OK;
}

/* A folder that we may only enter, or whose file system has no such call, is left to the kernel. */
enum status path_sync(const char *path, struct error *error)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    enum status status = (file >= 0 && !fsync(file)) || errno == EACCES || errno == EINVAL
                             ? STATUS_OK
                             : FAIL(error, STATUS_HOST, "cannot write %s: %s", path, strerror(errno));
    close(file);
    return status;
}

bool path_has_suffix(const char *path, const char *suffixes)
{
    char pattern[128];
    snprintf(pattern, sizeof pattern, "*.@(%s)", suffixes);
    return !fnmatch(pattern, path, FNM_EXTMATCH | FNM_CASEFOLD);
}

enum status file_open(const char *path, FILE **file, uint64_t *size, struct error *error)
{
    struct stat info;
    *file = NULL;
    /* Before opening it, since a named pipe would wait for ever. */
    if (stat(path, &info) || (S_ISREG(info.st_mode) && !(*file = fopen(path, "rbe"))))
        return FAIL(error, STATUS_BAD_INPUT, "%s: %s", path, strerror(errno));
    *size = (uint64_t)info.st_size;
    return *file ? STATUS_OK : FAIL(error, STATUS_BAD_INPUT, "%s is not a regular file", path);
}

enum status file_start_text(FILE *file, struct error *error)
{
    char first[3];
    size_t start;
    TRY(text_find_start(first, fread(first, 1, sizeof first, file), &start, error));
    return fseeko(file, (off_t)start, SEEK_SET) ? FAIL(error, STATUS_HOST, "cannot read it") : STATUS_OK;
}

enum status file_read(const char *path, void **bytes, size_t *size, struct error *error)
{
    FILE *stream;
    uint64_t length;
    enum status status = STATUS_OK;
    *bytes = NULL;
    TRY(file_open(path, &stream, &length, error));
    if (length > (uint64_t)FILE_READ_MOST_MIB << 20)
        status =
            FAIL(error, STATUS_BAD_INPUT, "%s is larger than the limit of %d MiB", path, FILE_READ_MOST_MIB);
    else if (!(*bytes = malloc((*size = length) + 1)))
        status = FAIL_NO_MEMORY(error);
    else if (fread(*bytes, 1, *size, stream) != *size)
        status = FAIL(error, STATUS_HOST, "cannot read %s: %s", path, strerror(errno));
    fclose(stream);
    if (status) {
        free(*bytes);
        *bytes = NULL;
    }
    return status;
}

enum status file_create(const char *path, FILE **file, struct error *error)
{
    struct wait_limit limit = {.seconds = process_timeout()};
    struct stat info;
    int opened;
    while ((opened = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NONBLOCK | O_CLOEXEC, 0666)) < 0 &&
           errno == ENXIO && !stat(path, &info) && S_ISFIFO(info.st_mode)) {
        TRY(stop_check(error));
        if (wait_limit_is_over(&limit, clock_now()))
            return FAIL(error, STATUS_HOST, "%s is a pipe that nothing has read for %g s", path,
                        limit.seconds);
        clock_sleep_until(clock_now() + 10 * NS_PER_MS);
    }
    if (opened >= 0 && !fstat(opened, &info) && !fcntl(opened, F_SETFL, 0) &&
        (*file = S_ISFIFO(info.st_mode) ? pipe_stream_open(opened) : fdopen(opened, "wb")))
        return STATUS_OK;
    error_format(error, "cannot create %s: %s", path, strerror(errno));
    if (opened >= 0)
        close(opened);
    return STATUS_HOST;
}

enum status file_write(const char *path, const void *bytes, size_t size, struct error *error)
{
    FILE *stream;
    TRY(file_create(path, &stream, error));
    bool whole = fwrite(bytes, 1, size, stream) == size;
    if (!fclose(stream) && whole)
        return STATUS_OK;
    error_format(error, "cannot write %s: %s", path, strerror(errno));
    file_discard(path);
    return STATUS_HOST;
}
