#include "common/base/channel.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/stop.h"

/* Sends (POLLOUT) or receives (POLLIN) all of the bytes. A child that takes too long is ended. */
static enum status exchange(struct channel *channel, short way, const void *bytes, size_t size,
                            double seconds, struct error *error)
{
    enum {
        POLL_MS = 100
    };
    struct wait_limit limit = {.seconds = seconds};
    for (size_t done = 0; done < size;) {
        enum status status = stop_check(error);
        if (!status && wait_limit_is_over(&limit, clock_now()))
            status = FAIL(error, STATUS_BAD_INPUT,
                          "no answer came within %g s; --peer-timeout sets that limit", seconds);
        if (status) {
            process_kill(&channel->child);
            close(channel->socket);
            return status;
        }
        if (poll(&(struct pollfd){channel->socket, way, 0}, 1, POLL_MS) <= 0)
            continue;
        char *at = (char *)bytes + done;
        ssize_t moved = way == POLLIN ? recv(channel->socket, at, size - done, MSG_DONTWAIT)
                                      : send(channel->socket, at, size - done, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (moved <= 0)
            return FAIL(error, STATUS_BAD_INPUT, "its process ended");
        done += (size_t)moved;
    }
    return STATUS_OK;
}

enum status channel_open(struct channel *channel, const char *const *words, struct error *error)
{
    int ends[2];
    char ready = 0;
    *channel = (struct channel){0};
    TRY(keeper_start(&channel->keeper, error));
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return FAIL(error, STATUS_HOST, "cannot make a socket: %s", strerror(errno));
    channel->socket = ends[0];
    channel->child = (struct process){.name = words[0],
                                      .channel = ends[1],
                                      .environment = (char *const[]){channel->keeper.mark, NULL},
                                      .lock_limit = channel->keeper.lock_limit};
    enum status status = process_start(&channel->child, words, error);
    channel->child.environment = NULL;
    close(ends[1]);
    if (status)
        close(ends[0]);
    /* Python's imports alone can take longer than a short time-out. */
    return status ? status
                  : exchange(channel, POLLIN, &ready, sizeof ready, fmax(process_timeout(), 60), error);
}

enum status channel_send(struct channel *channel, const void *bytes, size_t size, struct error *error)
{
    return exchange(channel, POLLOUT, bytes, size, process_timeout(), error);
}

enum status channel_receive(struct channel *channel, void *bytes, size_t size, struct error *error)
{
    return exchange(channel, POLLIN, bytes, size, channel->seconds > 0 ? channel->seconds : process_timeout(),
                    error);
}

void channel_close(struct channel *channel)
{
    if (channel->child.id) {
        close(channel->socket);
        processes_wait(&channel->child, 1, NULL);
    }
    keeper_finish(&channel->keeper);
}

bool channel_end(struct channel *channel, double seconds)
{
    struct wait_limit limit = {.seconds = seconds};
    const bool was_running = channel->child.id;
    if (was_running)
        close(channel->socket);
    while (process_poll(&channel->child) && !wait_limit_is_over(&limit, clock_now()))
        clock_sleep_until(clock_now() + NS_PER_MS);
    const bool has_ended = was_running && !channel->child.id;
    process_kill(&channel->child);
    keeper_finish(&channel->keeper);
    return has_ended;
}
