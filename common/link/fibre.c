#include "common/link/fibre.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/local_socket.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/stop.h"
#include "common/base/util.h"
#include "common/base/version.h"

#define SCHEME "fibre:"
#define MAGIC UINT64_C(0x3230524249465242) /* BRFIBR02 */
#define POOL_OFFSET round_up(sizeof(struct fibre_shared), 64 * KIB)

enum {
    POLL_MS = 10,
    POLLS_BEFORE_NOTICE = 300,
};

/* The stamp stays first and keeps its form in every build, so that any build can read any other's. */
struct stamp {
    uint64_t magic, layout_bytes;
    char build[112];
};

/* Each counter has one writer, and each side's counters have a cache line of their own. */
struct fibre_shared {
    struct stamp stamp;
    struct fibre_shape shape;
    alignas(64) _Atomic uint64_t published;
    _Atomic uint64_t withheld;
    atomic_bool cut;
    struct fibre_end {
        alignas(64) _Atomic uint64_t released;
        _Atomic uint64_t pause_depth;
        atomic_bool finished;
    } ends[RANKS_MAX];
    struct packet_flow packets;
    alignas(64) struct fibre_descriptor ring[FIBRE_RING];
};

static struct stamp own_stamp(void)
{
    struct stamp stamp = {.magic = MAGIC, .layout_bytes = sizeof(struct fibre_shared)};
    snprintf(stamp.build, sizeof stamp.build, "%s (%s)", beamrig_version, beamrig_commit);
    return stamp;
}

static enum status system_failure(const char *what, struct error *error)
{
    return FAIL(error, STATUS_HOST, "fibre: %s: %s", what, strerror(errno));
}

bool fibre_is_address(const char *address)
{
    return !strncmp(address, SCHEME, strlen(SCHEME));
}

enum status fibre_check_address(const char *address, struct error *error)
{
    size_t length = strlen(address);
    if (!fibre_is_address(address) || length == strlen(SCHEME) ||
        length > strlen(SCHEME) + LOCAL_SOCKET_LONGEST_NAME)
        return FAIL(error, STATUS_BAD_INPUT, "'%s' is not fibre:NAME with a name of 1 to %d bytes", address,
                    LOCAL_SOCKET_LONGEST_NAME);
    return STATUS_OK;
}

static enum status open_socket(const char *address, struct sockaddr_un *name, int *descriptor,
                               struct error *error)
{
    TRY(fibre_check_address(address, error));
    return local_socket_open(address, SOCK_STREAM, name, descriptor, error);
}

static enum status check_same_user(int peer, struct error *error)
{
    enum status status = local_socket_check_user(peer, error);
    if (status)
        error_prefix(error, "fibre");
    return status;
}

static enum status map_memory(struct fibre *fibre, size_t bytes, struct error *error)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fibre->memory, 0);
    if (memory == MAP_FAILED)
        return system_failure("mmap", error);
    fibre->shared = memory;
    fibre->shape = &fibre->shared->shape;
    fibre->packets = &fibre->shared->packets;
    fibre->pool = (uint8_t *)memory + POOL_OFFSET;
    fibre->pool_bytes = bytes - POOL_OFFSET;
    return STATUS_OK;
}

/* Sends or receives the memory's descriptor and the number of the consumer's end. */
static bool pass_memory(struct fibre *fibre, int peer, uint8_t *end, bool send)
{
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    struct iovec data = {end, 1};
    struct msghdr message = {
        .msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    struct cmsghdr *header = (struct cmsghdr *)control;
    if (send) {
        *header = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(header), &fibre->memory, sizeof(int));
        return sendmsg(peer, &message, MSG_NOSIGNAL) == 1;
    }
    if (recvmsg(peer, &message, MSG_CMSG_CLOEXEC) != 1 || header->cmsg_type != SCM_RIGHTS)
        return false;
    memcpy(&fibre->memory, CMSG_DATA(header), sizeof(int));
    return true;
}

#define WAIT_ADVICE "--peer-timeout sets that limit"

enum status fibre_keep_waiting(struct wait_limit *limit, const char *waiting, struct error *error)
{
    if (wait_limit_is_over(limit, clock_now()))
        return FAIL(error, STATUS_HOST, "gave up %s after %g s; " WAIT_ADVICE, waiting, limit->seconds);
    return stop_check(error);
}

bool fibre_gave_up(const struct error *error)
{
    return strstr(error->message, WAIT_ADVICE);
}

struct wait {
    struct wait_limit limit;
    uint64_t deadline; /* of the library, which logs nothing; or 0 */
    uint64_t polls;
    bool expects_sender; /* to be there already */
};

/* A wait that goes on for a few seconds is logged once, with `notice`. */
static enum status keep_waiting(struct wait *wait, const char *notice, struct error *error)
{
    if (wait->deadline && clock_now() >= wait->deadline)
        return FAIL(error, STATUS_TOO_SLOW, "timed out %s", notice);
    if (wait->polls++ == POLLS_BEFORE_NOTICE && !wait->deadline)
        log_line("%s", notice);
    return fibre_keep_waiting(&wait->limit, notice, error);
}

static enum status await_readable(int descriptor, struct wait wait, const char *notice, struct error *error)
{
    while (poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, POLL_MS) <= 0)
        TRY(keep_waiting(&wait, notice, error));
    return STATUS_OK;
}

static enum status create_memory(struct fibre *fibre, const struct fibre_shape *shape, struct error *error)
{
    size_t slots = (size_t)fibre_spare_slot(shape) + shape->has_spare;
    /* An oversize frame is read to its end, a little past the limit. */
    size_t slack = shape->has_spare ? fibre_payload_limit(shape) - fibre_panel_bytes(shape) + 4 * KIB : 0;
    size_t bytes = POOL_OFFSET + round_up(slots * shape->panels * fibre_panel_bytes(shape) + slack, 64 * KIB);
    fibre->memory = memfd_create("beamrig-fibre", MFD_CLOEXEC);
    /* Allocated now, so that a lack of memory is an error here and not a SIGBUS later. */
    if (fibre->memory < 0 || (errno = posix_fallocate(fibre->memory, 0, (off_t)bytes)))
        return system_failure("shared memory", error);
    TRY(map_memory(fibre, bytes, error));
    fibre->shared->stamp = own_stamp();
    *fibre->shape = *shape;
    fibre->last_use = calloc(fibre_spare_slot(shape) + 1, sizeof *fibre->last_use);
    return fibre->last_use ? STATUS_OK : FAIL_NO_MEMORY(error);
}

enum status fibre_create(struct fibre *fibre, const char *address, const struct fibre_shape *shape,
                         struct error *error)
{
    struct sockaddr_un name;
    *fibre = FIBRE_CLOSED;
    if (!address) {
        TRY(create_memory(fibre, shape, error));
        fibre->end = fibre->shared->ends;
        return STATUS_OK;
    }
    TRY(open_socket(address, &name, &fibre->listener, error));
    if (bind(fibre->listener, (struct sockaddr *)&name, sizeof name))
        return errno == EADDRINUSE ? FAIL(error, STATUS_BAD_INPUT, "%s has an emulator already", address)
                                   : system_failure("bind", error);
    if (listen(fibre->listener, RANKS_MAX))
        return system_failure("listen", error);
    return create_memory(fibre, shape, error);
}

bool fibre_has_caller(const struct fibre *fibre)
{
    return poll(&(struct pollfd){fibre->listener, POLLIN, 0}, 1, POLL_MS) > 0;
}

static void close_peers(struct fibre *fibre)
{
    while (fibre->peer_count)
        close(fibre->peers[--fibre->peer_count]);
}

void fibre_begin_run(struct fibre *fibre)
{
    close_peers(fibre);
    atomic_store(&fibre->shared->published, 0);
    atomic_store(&fibre->shared->withheld, 0);
    memset(fibre->shared->ends, 0, sizeof fibre->shared->ends);
    memset(fibre->last_use, 0, (fibre_spare_slot(fibre->shape) + 1) * sizeof *fibre->last_use);
}

bool fibre_lacks_consumer(const struct fibre *fibre)
{
    return fibre->peer_count < fibre->shape->consumers;
}

enum status fibre_take_caller(struct fibre *fibre, struct error *error)
{
    uint8_t end = (uint8_t)fibre->peer_count;
    int peer = accept4(fibre->listener, NULL, NULL, SOCK_CLOEXEC);
    if (peer < 0)
        return system_failure("accept", error);
    if (check_same_user(peer, error)) {
        close(peer);
        return STATUS_HOST;
    }
    fibre->peers[fibre->peer_count++] = peer;
    return pass_memory(fibre, peer, &end, true) ? STATUS_OK
                                                : FAIL(error, STATUS_HOST, "a consumer went away");
}

enum status fibre_accept(struct fibre *fibre, double limit, struct error *error)
{
    fibre_begin_run(fibre);
    while (fibre_lacks_consumer(fibre)) {
        TRY(await_readable(fibre->listener, (struct wait){.limit.seconds = limit}, "waiting for a consumer",
                           error));
        TRY(fibre_take_caller(fibre, error));
    }
    return STATUS_OK;
}

static enum status join(struct fibre *fibre, const char *address, struct wait wait, struct error *error)
{
    struct error notice;
    error_format(&notice, "waiting for an emulator on %s", address);
    struct sockaddr_un name;
    *fibre = FIBRE_CLOSED;
    int peer;
    uint8_t end;
    TRY(open_socket(address, &name, &peer, error));
    fibre->peers[fibre->peer_count++] = peer;
    for (struct wait first = wait; connect(peer, (struct sockaddr *)&name, sizeof name);) {
        if (errno != ECONNREFUSED || wait.expects_sender)
            return system_failure("connect", error);
        TRY(keep_waiting(&first, notice.message, error));
        clock_sleep_until(clock_now() + POLL_MS * NS_PER_MS);
    }
    TRY(check_same_user(peer, error));
    TRY(await_readable(peer, wait, "waiting for the emulator's frames", error));
    if (!pass_memory(fibre, peer, &end, false)) {
        process_note_peer_gone();
        return FAIL(error, STATUS_HOST, "the emulator went away");
    }

    struct stat info;
    if (fstat(fibre->memory, &info))
        return system_failure("fstat", error);
    TRY(map_memory(fibre, (size_t)info.st_size, error));
    const struct stamp own = own_stamp(), *theirs = &fibre->shared->stamp;
    if (memcmp(theirs, &own, sizeof own) != 0)
        return FAIL(error, STATUS_BAD_INPUT,
                    "the emulator on %s is another build of beamrig, %.100s, and this is %s; run both ends "
                    "from one build",
                    address, theirs->magic == MAGIC ? theirs->build : "an older one", own.build);
    fibre->end = &fibre->shared->ends[end];
    return STATUS_OK;
}

enum status fibre_connect(struct fibre *fibre, const char *address, double limit, struct error *error)
{
    return join(fibre, address, (struct wait){.limit.seconds = limit}, error);
}

enum status fibre_connect_by(struct fibre *fibre, const char *address, uint64_t deadline, struct error *error)
{
    return join(fibre, address, (struct wait){.deadline = deadline}, error);
}

enum status fibre_reconnect(struct fibre *fibre, const char *address, double limit, struct error *error)
{
    struct fibre next;
    fibre_close(fibre);
    enum status status =
        join(&next, address, (struct wait){.limit.seconds = limit, .expects_sender = true}, error);
    if (status)
        fibre_close(&next);
    else
        *fibre = next;
    return status;
}

void fibre_dismiss(struct fibre *fibre)
{
    for (uint32_t i = 0; i < fibre->peer_count; i++)
        shutdown(fibre->peers[i], SHUT_WR);
}

bool fibre_is_vacant(const struct fibre *fibre)
{
    for (uint32_t i = 0; i < fibre->peer_count; i++)
        if (poll(&(struct pollfd){fibre->peers[i], POLLRDHUP, 0}, 1, 0) <= 0)
            return false;
    return true;
}

void fibre_stop_listening(struct fibre *fibre)
{
    if (fibre->listener >= 0)
        close(fibre->listener);
    fibre->listener = -1;
}

bool fibre_peer_gone(const struct fibre *fibre)
{
    bool gone = false;
    for (uint32_t i = 0; i < fibre->peer_count && !gone; i++)
        gone = poll(&(struct pollfd){fibre->peers[i], POLLRDHUP, 0}, 1, 0) > 0 &&
               (fibre->end || !atomic_load(&fibre->shared->ends[i].finished));
    if (!gone && !atomic_load(&fibre->shared->cut))
        return false;
    process_note_peer_gone();
    return true;
}

/* The store of `published` releases the descriptor and its pixels to the load in fibre_published(). The store
 * of `released` gives them back to the load in fibre_released(). No other order is needed. */
void fibre_publish(struct fibre *fibre, const struct fibre_descriptor *descriptor)
{
    uint64_t position = atomic_load_explicit(&fibre->shared->published, memory_order_relaxed);
    fibre->shared->ring[position % FIBRE_RING] = *descriptor;
    if (timing_service(&descriptor->header) == TRANSITION_L1_ACCEPT)
        fibre->last_use[descriptor->slot] = position + 1;
    atomic_store_explicit(&fibre->shared->published, position + 1, memory_order_release);
}

uint64_t fibre_published(const struct fibre *fibre)
{
    return atomic_load_explicit(&fibre->shared->published, memory_order_acquire);
}

const struct fibre_descriptor *fibre_peek(const struct fibre *fibre, uint64_t position)
{
    return &fibre->shared->ring[position % FIBRE_RING];
}

void fibre_release(struct fibre *fibre, uint64_t count)
{
    atomic_store_explicit(&fibre->end->released, count, memory_order_release);
}

uint64_t fibre_released(const struct fibre *fibre)
{
    uint64_t lowest = UINT64_MAX;
    for (uint32_t i = 0; i < max_u64(fibre->peer_count, 1); i++)
        lowest =
            min_u64(lowest, atomic_load_explicit(&fibre->shared->ends[i].released, memory_order_acquire));
    return lowest;
}

uint64_t fibre_last_use(const struct fibre *fibre, uint32_t slot)
{
    return fibre->last_use[slot];
}

void fibre_start(struct fibre *fibre, uint64_t pause_depth)
{
    atomic_store(&fibre->end->pause_depth, pause_depth);
}

uint64_t fibre_pause_depth(const struct fibre *fibre)
{
    uint64_t lowest = UINT64_MAX;
    for (uint32_t i = 0; i < max_u64(fibre->peer_count, 1); i++)
        lowest = min_u64(lowest, atomic_load(&fibre->shared->ends[i].pause_depth));
    return lowest;
}

void fibre_set_withheld(struct fibre *fibre, uint64_t triggers)
{
    atomic_store_explicit(&fibre->shared->withheld, triggers, memory_order_relaxed);
}

uint64_t fibre_withheld(const struct fibre *fibre)
{
    return atomic_load_explicit(&fibre->shared->withheld, memory_order_relaxed);
}

void fibre_finish(struct fibre *fibre)
{
    atomic_store(&fibre->end->finished, true);
}

bool fibre_has_finished(const struct fibre *fibre)
{
    return atomic_load(&fibre->end->finished);
}

void fibre_cut(struct fibre *fibre)
{
    atomic_store(&fibre->shared->cut, true);
}

size_t fibre_payload(const struct fibre *fibre, const struct fibre_descriptor *descriptor, uint32_t panel,
                     size_t first, uint8_t *to, size_t room)
{
    const uint32_t line = fibre->shape->framing.line_bytes, lead = batcher_lead_bytes(&fibre->shape->framing);
    uint8_t start[sizeof descriptor->header + BATCHER_LONGEST_LINE + BATCHER_LONGEST_LINE] = {0};
    size_t start_bytes = lead + sizeof descriptor->header;
    for (uint32_t at = 0; at < lead; at += line)
        store_u64(start + at, batcher_head(line, &descriptor->header));
    memcpy(start + lead, &descriptor->header, sizeof descriptor->header);
    const size_t whole = start_bytes + descriptor->pixel_bytes, end = min_u64(whole, first + room);
    const size_t body = max_u64(first, start_bytes);
    if (first < start_bytes)
        memcpy(to, start + first, min_u64(end, start_bytes) - first);
    if (body < end)
        memcpy(to + body - first, fibre_pixels(fibre, descriptor->slot, panel) + body - start_bytes,
               end - body);
    return whole;
}

void fibre_close(struct fibre *fibre)
{
    if (fibre->shared)
        munmap(fibre->shared, POOL_OFFSET + fibre->pool_bytes);
    free(fibre->last_use);
    close_peers(fibre);
    if (fibre->memory >= 0)
        close(fibre->memory);
    fibre_stop_listening(fibre);
    *fibre = FIBRE_CLOSED;
}
