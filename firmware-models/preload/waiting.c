/* poll and select. A card cannot wake a sleeper, so a wait that includes one is made of short ones. */
#undef _FORTIFY_SOURCE
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/select.h>

#include "common/base/clock.h"
#include "common/base/util.h"
#include "firmware-models/preload/preload.h"

#define SLICE_NS (NS_PER_MS / 5)
#define NS_PER_US UINT64_C(1000)

int serve_poll(struct pollfd *watches, nfds_t count, int timeout_ms) REPLACES(poll);
int serve_poll_checked(struct pollfd *watches, nfds_t count, int timeout_ms, size_t room)
    REPLACES(__poll_chk);
int serve_select(int limit, fd_set *reads, fd_set *writes, fd_set *errors, struct timeval *timeout)
    REPLACES(select);

/* A card's file is always ready, so it is hidden from the kernel in `others`. */
static int look(struct pollfd *watches, struct pollfd *others, nfds_t count, uint64_t nanoseconds)
{
    int ready = 0;
    for (nfds_t i = 0; i < count; i++) {
        struct open_card own = preload_find(watches[i].fd);
        others[i] = (struct pollfd){own.card ? -1 : watches[i].fd, watches[i].events, 0};
        watches[i].revents = 0;
        if (own.card) {
            served_card_lock(own.card);
            watches[i].revents = served_poll(own.card, own.handle, watches[i].events);
            served_card_unlock(own.card);
            ready += watches[i].revents != 0;
        }
    }
    int more = ppoll(others, count, &(struct timespec){.tv_nsec = ready ? 0 : (long)nanoseconds}, NULL);
    for (nfds_t i = 0; more > 0 && i < count; i++)
        watches[i].revents = (short)(watches[i].revents | others[i].revents);
    return more < 0 ? more : ready + more;
}

static int await(struct pollfd *watches, nfds_t count, uint64_t deadline)
{
    struct pollfd *others = calloc(max_u64(count, 1), sizeof *others);
    int ready = others ? 0 : -1;
    for (uint64_t left = 1; !ready && left;) {
        left = deadline - min_u64(deadline, clock_now());
        ready = look(watches, others, count, min_u64(left, SLICE_NS));
    }
    free(others);
    return ready;
}

int serve_poll(struct pollfd *watches, nfds_t count, int timeout_ms)
{
    for (nfds_t i = 0; i < count; i++)
        if (preload_find(watches[i].fd).card)
            return await(watches, count,
                         timeout_ms < 0 ? UINT64_MAX : clock_now() + (uint64_t)timeout_ms * NS_PER_MS);
    return NEXT(serve_poll, poll)(watches, count, timeout_ms);
}

int serve_poll_checked(struct pollfd *watches, nfds_t count, int timeout_ms, size_t room)
{
    return count <= room / sizeof *watches
               ? serve_poll(watches, count, timeout_ms)
               : NEXT(serve_poll_checked, __poll_chk)(watches, count, timeout_ms, room);
}

static short wanted(const fd_set *set, int descriptor, short event)
{
    return (short)(set && FD_ISSET(descriptor, set) ? event : 0);
}

/* Leaves the descriptor in the set only if it is ready. */
static int keep_if(fd_set *set, int descriptor, bool ready)
{
    if (set && !ready)
        FD_CLR(descriptor, set);
    return set && FD_ISSET(descriptor, set);
}

int serve_select(int limit, fd_set *reads, fd_set *writes, fd_set *errors, struct timeval *timeout)
{
    struct pollfd watches[FD_SETSIZE];
    nfds_t count = 0;
    bool has_card = false;
    for (int i = 0; i < limit && limit <= FD_SETSIZE; i++) {
        short events =
            (short)(wanted(reads, i, POLLIN) | wanted(writes, i, POLLOUT) | wanted(errors, i, POLLPRI));
        if (events) {
            watches[count++] = (struct pollfd){i, events, 0};
            has_card |= preload_find(i).card != NULL;
        }
    }
    if (!has_card)
        return NEXT(serve_select, select)(limit, reads, writes, errors, timeout);

    uint64_t deadline = timeout ? clock_now() + (uint64_t)timeout->tv_sec * NS_PER_SECOND +
                                      (uint64_t)timeout->tv_usec * NS_PER_US
                                : UINT64_MAX;
    if (await(watches, count, deadline) < 0)
        return -1;
    uint64_t left = deadline - min_u64(deadline, clock_now());
    if (timeout)
        *timeout =
            (struct timeval){(time_t)(left / NS_PER_SECOND), (suseconds_t)(left % NS_PER_SECOND / NS_PER_US)};
    int ready = 0;
    for (const struct pollfd *watch = watches; watch < watches + count; watch++) {
        if (watch->revents & POLLNVAL) {
            errno = EBADF;
            return -1;
        }
        ready += keep_if(reads, watch->fd, watch->revents & (POLLIN | POLLHUP | POLLERR)) +
                 keep_if(writes, watch->fd, watch->revents & (POLLOUT | POLLERR)) +
                 keep_if(errors, watch->fd, watch->revents & POLLPRI);
    }
    return ready;
}
