#include "pipeline/record/output_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/util.h"
#include "pipeline/record/staging.h"

#define WRITE_BEHIND_BYTES (4 * MIB)

static enum status fail_and_cut(struct output_file *file, struct error *error)
{
    const struct error cause = *error;
    if (file->staging)
        staging_detach(file->staging);
    bool cut = ftruncate(file->descriptor, (off_t)file->whole_written) != 0;
    return FAIL(error, STATUS_HOST, "cannot write %s: %s%s", file->path, cause.message,
                cut ? "; its last datagram may be cut" : "");
}

static enum status check(struct output_file *file, enum status status, struct error *error)
{
    return status ? fail_and_cut(file, error) : STATUS_OK;
}

enum status output_open(struct output_file *file, const char *folder, const char *name, struct error *error)
{
    TRY(path_join(file->path, folder, name, error));
    file->descriptor = open(file->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file->descriptor < 0)
        return FAIL(error, STATUS_HOST, "cannot create %s: %s", file->path, strerror(errno));
    /* This keeps a run with --force from replacing the file, where the file system has locks. */
    flock(file->descriptor, LOCK_EX | LOCK_NB);
    file->is_open = true;
    file->size = file->whole = file->whole_written = file->sent_to_disk = 0;
    return file->staging ? check(file, staging_attach(file->staging, file->descriptor, error), error)
                         : STATUS_OK;
}

static enum status write_pieces(struct output_file *file, struct error *error)
{
    struct iovec *piece = file->pieces, *end = piece + file->piece_count;
    file->piece_count = file->buffered = 0;
    while (piece < end) {
        ssize_t result = writev(file->descriptor, piece, (int)(end - piece));
        if (result < 0)
            return FAIL(error, STATUS_HOST, "%s", strerror(errno));
        size_t written = (size_t)result;
        for (; piece < end && written >= piece->iov_len; piece++)
            written -= piece->iov_len;
        if (piece < end)
            *piece = (struct iovec){(uint8_t *)piece->iov_base + written, piece->iov_len - written};
    }
    return STATUS_OK;
}

enum status output_flush(struct output_file *file, struct error *error)
{
    const uint64_t start = clock_now();
    TRY(check(file, file->staging ? staging_flush(file->staging, error) : write_pieces(file, error), error));
    file->whole_written = file->whole;
    /* The disk works during the run, so that its end waits only for what the disk could not keep up with. */
    uint64_t unsent = file->size - file->sent_to_disk;
    if (file->durable && unsent >= WRITE_BEHIND_BYTES) {
        unsent -= unsent % WRITE_BEHIND_BYTES;
        sync_file_range(file->descriptor, (off_t)file->sent_to_disk, (off_t)unsent, SYNC_FILE_RANGE_WRITE);
        file->sent_to_disk += unsent;
    }
    file->busy += file->staging ? 0 : clock_now() - start;
    return STATUS_OK;
}

enum status output_borrow(struct output_file *file, const void *bytes, size_t size, struct error *error)
{
    file->size += size;
    if (file->staging)
        return check(file, staging_add_device(file->staging, bytes, size, error), error);
    struct iovec *last = &file->pieces[file->piece_count ? file->piece_count - 1 : 0];
    if (file->piece_count && (const uint8_t *)last->iov_base + last->iov_len == bytes)
        last->iov_len += size;
    else
        file->pieces[file->piece_count++] = (struct iovec){(void *)bytes, size};
    return file->piece_count == OUTPUT_PIECES ? output_flush(file, error) : STATUS_OK;
}

enum status output_collect(struct output_file *file, struct error *error)
{
    return check(file, staging_collect(file->staging, error), error);
}

enum status output_copy(struct output_file *file, const void *bytes, size_t size, struct error *error)
{
    if (file->staging) {
        file->size += size;
        return check(file, staging_add_host(file->staging, bytes, size, error), error);
    }
    if (file->buffered + size > OUTPUT_BUFFER_BYTES) {
        TRY(output_borrow(file, bytes, size, error));
        return output_flush(file, error);
    }
    uint8_t *copy = memcpy(file->buffer + file->buffered, bytes, size);
    file->buffered += size;
    return output_borrow(file, copy, size, error);
}

enum status output_finish(struct output_file *file, struct error *error)
{
    TRY(output_flush(file, error));
    if (file->staging)
        staging_detach(file->staging);
    const uint64_t start = clock_now();
    if (file->durable && fdatasync(file->descriptor))
        return FAIL(error, STATUS_HOST, "cannot write %s: %s", file->path, strerror(errno));
    file->is_open = false;
    if (close(file->descriptor))
        return FAIL(error, STATUS_HOST, "cannot write %s: %s", file->path, strerror(errno));
    file->busy += clock_now() - start;
    return STATUS_OK;
}

uint64_t output_busy_time(const struct output_file *file)
{
    return file->busy + (file->staging ? staging_busy_time(file->staging) : 0);
}

void output_close(struct output_file *file)
{
    staging_close(file->staging);
    file->staging = NULL;
    if (file->is_open)
        close(file->descriptor);
    file->is_open = false;
}
