#include "pipeline/record/staging.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/util.h"
#include "pipeline/record/splice.h"

#define BUFFER_BYTES (16 * MIB) /* the most that cuFile moves in one piece, by default */
#define HOST_BYTES (256 * KIB)
#define MOST_PIECE_BYTES (32 * KIB) /* a thread block's share */

enum {
    MOST_PIECES = 4096
};

struct write {
    uint64_t memory_offset, bytes, file_offset;
    enum status status;
    struct error error;
};

struct staging {
    const struct device *device;
    struct device_queue *queue;
    struct cufile cufile;
    int descriptor;

    uint8_t *memory;        /* both buffers */
    uint64_t buffer;        /* where in that the one being filled starts */
    uint64_t file_offset;   /* of its first byte */
    uint64_t used, settled; /* bytes of it: added, and written for good */

    struct splice_piece *pieces; /* added, but not in the buffer yet */
    uint32_t piece_count;
    uint8_t *host; /* the bytes of those that came from the host */
    uint64_t host_used;

    struct write write;
    pthread_t writer;
    bool is_writing;
    uint64_t busy; /* ns */
};

static enum status cpu_splice(struct device_queue *queue, const struct splice_piece *pieces, uint32_t count,
                              struct error *error)
{
    (void)queue, (void)error;
    for (uint32_t i = 0; i < count; i++)
        memcpy(pieces[i].to, pieces[i].from, pieces[i].bytes);
    return STATUS_OK;
}

enum status staging_collect(struct staging *staging, struct error *error)
{
    const uint32_t count = staging->piece_count;
    staging->piece_count = 0;
    staging->host_used = 0;
    if (!count)
        return STATUS_OK;
    TRY(DEVICE_CHOOSE(staging->device, cpu_splice, cuda_splice)(staging->queue, staging->pieces, count,
                                                                error));
    return staging->device->ops->finish(staging->queue, error);
}

static void *perform_write(void *argument)
{
    struct staging *staging = argument;
    struct write *write = &staging->write;
    const uint64_t start = clock_now();
    write->status = staging->device->ops->enter(staging->device, &write->error);
    if (!write->status)
        write->status = cufile_write(&staging->cufile, write->memory_offset, write->bytes, write->file_offset,
                                     &write->error);
    staging->busy += clock_now() - start;
    return NULL;
}

static enum status await_write(struct staging *staging, struct error *error)
{
    if (staging->is_writing)
        pthread_join(staging->writer, NULL);
    staging->is_writing = false;
    if (staging->write.status)
        *error = staging->write.error;
    return staging->write.status;
}

/* Writes the buffer from where it is settled up to `end`. The other one is free on return. */
static enum status begin_write(struct staging *staging, uint64_t end, struct error *error)
{
    TRY(staging_collect(staging, error));
    TRY(await_write(staging, error));
    staging->write.memory_offset = staging->buffer + staging->settled;
    staging->write.bytes = end - staging->settled;
    staging->write.file_offset = staging->file_offset + staging->settled;
    int failure = pthread_create(&staging->writer, NULL, perform_write, staging);
    staging->is_writing = !failure;
    return failure ? FAIL(error, STATUS_HOST, "cannot start a thread: %s", strerror(failure)) : STATUS_OK;
}

/* Lists a copy to the end of what the buffer holds. */
static void add_piece(struct staging *staging, const uint8_t *from, uint64_t bytes, bool from_host)
{
    if (from_host) {
        from = memcpy(staging->host + staging->host_used, from, bytes);
        staging->host_used += bytes;
    }
    staging->pieces[staging->piece_count++] =
        (struct splice_piece){staging->memory + staging->buffer + staging->used, from, bytes};
}

/* Always leaves room for one more piece. */
static enum status add(struct staging *staging, const uint8_t *from, size_t size, bool from_host,
                       struct error *error)
{
    for (uint64_t bytes; size; from += bytes, size -= bytes) {
        bytes = min_u64(min_u64(size, MOST_PIECE_BYTES), BUFFER_BYTES - staging->used);
        add_piece(staging, from, bytes, from_host);
        staging->used += bytes;
        if (staging->used == BUFFER_BYTES) {
            TRY(begin_write(staging, BUFFER_BYTES, error));
            staging->buffer = BUFFER_BYTES - staging->buffer;
            staging->file_offset += BUFFER_BYTES;
            staging->used = staging->settled = 0;
        }
        if (staging->piece_count == MOST_PIECES || staging->host_used + MOST_PIECE_BYTES > HOST_BYTES)
            TRY(staging_collect(staging, error));
    }
    return STATUS_OK;
}

enum status staging_add_host(struct staging *staging, const void *bytes, size_t size, struct error *error)
{
    return add(staging, bytes, size, true, error);
}

enum status staging_add_device(struct staging *staging, const void *bytes, size_t size, struct error *error)
{
    return add(staging, bytes, size, false, error);
}

/* The last block is filled up with zeros, which are cut off again. It stays in the buffer for the next write.
 */
enum status staging_flush(struct staging *staging, struct error *error)
{
    static const uint8_t zeros[CUFILE_BLOCK];
    const uint64_t end = round_up(staging->used, CUFILE_BLOCK);
    add_piece(staging, zeros, end - staging->used, true);
    TRY(begin_write(staging, end, error));
    TRY(await_write(staging, error));
    staging->settled = staging->used / CUFILE_BLOCK * CUFILE_BLOCK;
    if (ftruncate(staging->descriptor, (off_t)(staging->file_offset + staging->used)))
        return FAIL(error, STATUS_HOST, "ftruncate: %s", strerror(errno));
    return STATUS_OK;
}

enum status staging_attach(struct staging *staging, int descriptor, struct error *error)
{
    staging->descriptor = descriptor;
    staging->file_offset = staging->used = staging->settled = 0;
    return cufile_attach(&staging->cufile, descriptor, error);
}

void staging_detach(struct staging *staging)
{
    struct error unused;
    await_write(staging, &unused);
    cufile_detach(&staging->cufile);
}

enum status staging_open(struct device *device, int descriptor, struct staging **opened, struct error *error)
{
    struct staging *staging = *opened = calloc(1, sizeof *staging);
    if (!staging)
        return FAIL_NO_MEMORY(error);
    staging->device = device;
    staging->descriptor = descriptor;
    TRY(device_acquire(device, RESOURCE_QUEUE, 0, &staging->queue, error));
    TRY(device_acquire(device, RESOURCE_HOST_MEMORY, MOST_PIECES * sizeof *staging->pieces, &staging->pieces,
                       error));
    TRY(device_acquire(device, RESOURCE_HOST_MEMORY, HOST_BYTES, &staging->host, error));
    TRY(device_acquire(device, RESOURCE_MEMORY, 2 * BUFFER_BYTES + CUFILE_BLOCK, &staging->memory, error));
    staging->memory += -(uintptr_t)staging->memory % CUFILE_BLOCK;
    return cufile_open(&staging->cufile, staging->memory, 2 * BUFFER_BYTES, descriptor, error);
}

const struct cufile *staging_cufile(const struct staging *staging)
{
    return &staging->cufile;
}

uint64_t staging_busy_time(const struct staging *staging)
{
    return staging->busy;
}

void staging_close(struct staging *staging)
{
    if (!staging)
        return;
    staging_detach(staging);
    cufile_close(&staging->cufile);
    free(staging);
}
