/* Built alone into lib/beamrig-mpi.so: the only code that is linked with MPI. */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "pipeline/teb/ranks.h"

enum {
    TAG = 1,
    OUTBOX_BYTES = 64 << 20,
    OUTBOX_MESSAGES = 1 << 20,
};

/* Messages under way, oldest first. Even MPI_Bsend waits for a rank that has stalled, and then nothing would
 * time out. */
static struct {
    char bytes[OUTBOX_BYTES];
    MPI_Request requests[OUTBOX_MESSAGES];
    uint32_t starts[OUTBOX_MESSAGES];
    uint64_t sent, delivered;
    uint32_t end;
} outbox;

static enum status check(int result, const char *what, struct error *error)
{
    char cause[MPI_MAX_ERROR_STRING];
    int length;
    if (result == MPI_SUCCESS)
        return STATUS_OK;
    MPI_Error_string(result, cause, &length);
    snprintf(error->message, sizeof error->message, "MPI: %s: %s", what, cause);
    return STATUS_HOST;
}

static enum status forget_delivered(struct error *error)
{
    for (int done = 1; done && outbox.delivered < outbox.sent; outbox.delivered += done != 0)
        TRY(check(MPI_Test(&outbox.requests[outbox.delivered % OUTBOX_MESSAGES], &done, MPI_STATUS_IGNORE),
                  "sending", error));
    if (outbox.delivered == outbox.sent)
        outbox.end = 0;
    return STATUS_OK;
}

static bool outbox_has_room(void)
{
    uint32_t oldest = outbox.starts[outbox.delivered % OUTBOX_MESSAGES];
    uint64_t waiting = outbox.sent - outbox.delivered;
    return !waiting ||
           (waiting < OUTBOX_MESSAGES && (oldest < outbox.end || oldest - outbox.end >= MESSAGE_MAX_BYTES));
}

static enum status send(uint32_t to, const void *message, size_t bytes, struct error *error)
{
    if (outbox.end > OUTBOX_BYTES - MESSAGE_MAX_BYTES)
        outbox.end = 0;
    TRY(forget_delivered(error));
    if (!outbox_has_room()) {
        snprintf(error->message, sizeof error->message, "MPI: a rank has stopped taking messages");
        return STATUS_HOST;
    }
    size_t slot = outbox.sent++ % OUTBOX_MESSAGES;
    const void *copy = memcpy(outbox.bytes + outbox.end, message, bytes);
    outbox.starts[slot] = outbox.end;
    outbox.end += (uint32_t)bytes;
    return check(MPI_Isend(copy, (int)bytes, MPI_BYTE, (int)to, TAG, MPI_COMM_WORLD, &outbox.requests[slot]),
                 "sending", error);
}

static enum status receive(void *message, size_t *bytes, uint32_t *from, struct error *error)
{
    MPI_Status status;
    int waiting, count;
    *bytes = 0;
    TRY(check(MPI_Iprobe(MPI_ANY_SOURCE, TAG, MPI_COMM_WORLD, &waiting, &status), "probing", error));
    if (!waiting)
        return STATUS_OK;
    TRY(check(MPI_Recv(message, MESSAGE_MAX_BYTES, MPI_BYTE, status.MPI_SOURCE, TAG, MPI_COMM_WORLD, &status),
              "receiving", error));
    TRY(check(MPI_Get_count(&status, MPI_BYTE, &count), "receiving", error));
    *bytes = (size_t)count;
    *from = (uint32_t)status.MPI_SOURCE;
    return STATUS_OK;
}

static enum status check_deadline(double deadline, struct error *error)
{
    if (MPI_Wtime() < deadline)
        return STATUS_OK;
    snprintf(error->message, sizeof error->message,
             "gave up waiting for the other ranks to finish; --peer-timeout sets that limit");
    return STATUS_HOST;
}

/* Messages that came too late are taken until all ranks are done, or their senders could not finish. */
static enum status leave(double timeout, struct error *error)
{
    const double deadline = MPI_Wtime() + timeout;
    char message[MESSAGE_MAX_BYTES];
    size_t bytes = 0;
    uint32_t from;
    while (outbox.delivered < outbox.sent) {
        TRY(check_deadline(deadline, error));
        TRY(forget_delivered(error));
        TRY(receive(message, &bytes, &from, error));
    }
    MPI_Request barrier;
    TRY(check(MPI_Ibarrier(MPI_COMM_WORLD, &barrier), "leaving", error));
    for (int passed = 0; !passed || bytes;) {
        TRY(check_deadline(deadline, error));
        TRY(check(MPI_Test(&barrier, &passed, MPI_STATUS_IGNORE), "leaving", error));
        TRY(receive(message, &bytes, &from, error));
    }
    return check(MPI_Finalize(), "leaving", error);
}

static enum status find_place(MPI_Comm group, uint32_t *rank, uint32_t *count, struct error *error)
{
    TRY(check(MPI_Comm_rank(group, (int *)rank), "starting", error));
    return check(MPI_Comm_size(group, (int *)count), "starting", error);
}

enum status beamrig_mpi_join(struct ranks *ranks, struct error *error)
{
    MPI_Comm host;
    int provided;
    *ranks = (struct ranks){.send = send, .receive = receive, .leave = leave};
    TRY(check(MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided), "starting", error));
    TRY(check(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN), "starting", error));
    TRY(check(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host), "starting",
              error));
    TRY(find_place(MPI_COMM_WORLD, &ranks->rank, &ranks->count, error));
    return find_place(host, &ranks->local_rank, &ranks->local_count, error);
}
