#include "common/base/pipe_stream.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/process.h"
#include "common/base/stop.h"
#include "common/base/util.h"

enum {
    POLL_MS = 100,
    SECONDS_AFTER_SIGNAL = 2,
};

struct pipe_stream {
    int pipe;
    bool has_given_up; /* Later writes then fail at once, and do not each wait anew. */
};

static bool await_room(struct pipe_stream *stream)
{
    struct wait_limit limit = {.seconds = process_timeout()},
                      after_signal = {.seconds = SECONDS_AFTER_SIGNAL};
    while (!stream->has_given_up && poll(&(struct pollfd){stream->pipe, POLLOUT, 0}, 1, POLL_MS) <= 0)
        stream->has_given_up = wait_limit_is_over(&limit, clock_now()) ||
                               (stop_was_asked() && wait_limit_is_over(&after_signal, clock_now()));
    if (stream->has_given_up)
        errno = ETIME;
    return !stream->has_given_up;
}

/* A pipe with room takes PIPE_BUF bytes without blocking. It is not made non-blocking, since other programs
 * may share it. */
static ssize_t write_pipe(void *cookie, const char *bytes, size_t size)
{
    struct pipe_stream *stream = cookie;
    size_t done = 0;
    while (done < size && await_room(stream)) {
        const ssize_t moved = write(stream->pipe, bytes + done, min_u64(size - done, PIPE_BUF));
        if (moved < 0 && errno != EAGAIN)
            break;
        done += moved < 0 ? 0 : (size_t)moved;
    }
    return (ssize_t)done;
}

static int close_pipe(void *cookie)
{
    const int pipe = ((struct pipe_stream *)cookie)->pipe;
    free(cookie);
    return close(pipe);
}

FILE *pipe_stream_open(int pipe)
{
    struct pipe_stream *stream = malloc(sizeof *stream);
    if (!stream)
        return NULL;
    *stream = (struct pipe_stream){.pipe = pipe};
    FILE *file = fopencookie(stream, "w", (cookie_io_functions_t){.write = write_pipe, .close = close_pipe});
    if (!file)
        free(stream);
    return file;
}

/* A stream that has been replaced has no descriptor, and so is passed over the next time. */
static void replace(FILE **standard, struct pipe_stream *stream, int buffering)
{
    struct stat info;
    if (fstat(fileno(*standard), &info) || !S_ISFIFO(info.st_mode) || fflush(*standard))
        return;
    stream->pipe = fileno(*standard);
    FILE *file = fopencookie(stream, "w", (cookie_io_functions_t){.write = write_pipe});
    if (file && !setvbuf(file, NULL, buffering, 0))
        *standard = file;
}

void pipe_stream_replace_standard(void)
{
    static struct pipe_stream output, errors; /* These last as long as the process. */
    replace(&stdout, &output, _IOFBF);
    replace(&stderr, &errors, _IONBF);
}
