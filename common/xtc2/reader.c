#include "common/xtc2/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/util.h"
#include "common/xtc2/parser.h"

/* Thousands of small datagrams come with one system call. */
#define READ_AHEAD (256 * KIB)

struct xtc2_reader {
    int descriptor;
    char name[NAME_MAX + 1];
    uint64_t size, position;
    bool is_cut;

    uint8_t *window;
    uint64_t window_offset, window_bytes, capacity;

    struct xtc2_parser parser;
    struct xtc2_datagram datagram;
};

enum status xtc2_reader_continue(struct xtc2_reader *reader, const char *path, struct error *error)
{
    /* Without O_NONBLOCK, opening a named pipe would wait for ever. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return FAIL(error, STATUS_BAD_INPUT, "%s: %s", path, strerror(errno));
    struct stat info;
    if (fstat(descriptor, &info) || !S_ISREG(info.st_mode)) {
        close(descriptor);
        return FAIL(error, STATUS_BAD_INPUT, "%s is not a regular file", path);
    }
    if (reader->descriptor >= 0)
        close(reader->descriptor);
    reader->descriptor = descriptor;
    reader->size = (uint64_t)info.st_size;
    snprintf(reader->name, sizeof reader->name, "%s", basename(path));
    xtc2_reader_seek(reader, 0);
    return STATUS_OK;
}

enum status xtc2_reader_open(const char *path, struct xtc2_reader **opened, struct error *error)
{
    struct xtc2_reader *reader = calloc(1, sizeof *reader);
    if (!reader)
        return FAIL_NO_MEMORY(error);
    reader->descriptor = -1;
    enum status status = xtc2_reader_continue(reader, path, error);
    if (status)
        free(reader);
    else
        *opened = reader;
    return status;
}

void xtc2_reader_seek(struct xtc2_reader *reader, uint64_t offset)
{
    reader->position = reader->window_offset = offset;
    reader->window_bytes = 0;
}

uint64_t xtc2_reader_remaining(const struct xtc2_reader *reader)
{
    return reader->size - reader->position;
}

/* Moves the window up to the position, and gives it room for `bytes`. */
static enum status slide_window(struct xtc2_reader *reader, uint64_t bytes, struct error *error)
{
    uint64_t consumed = reader->position - reader->window_offset;
    reader->window_bytes -= consumed;
    reader->window_offset = reader->position;
    if (reader->window_bytes)
        memmove(reader->window, reader->window + consumed, reader->window_bytes);
    if (bytes <= reader->capacity)
        return STATUS_OK;
    uint8_t *larger = realloc(reader->window, bytes);
    if (!larger)
        return FAIL_NO_MEMORY(error);
    reader->window = larger;
    reader->capacity = bytes;
    return STATUS_OK;
}

static enum status view(struct xtc2_reader *reader, uint64_t bytes, const uint8_t **start,
                        struct error *error)
{
    if ((reader->is_cut = bytes > xtc2_reader_remaining(reader)))
        return FAIL(error, STATUS_WRONG_DATA,
                    "%s, byte %" PRIu64 ": the file ends with %" PRIu64
                    " trailing bytes, where a datagram needs %" PRIu64,
                    reader->name, reader->position, xtc2_reader_remaining(reader), bytes);
    if (reader->position + bytes > reader->window_offset + reader->window_bytes) {
        uint64_t wanted = min_u64(max_u64(bytes, READ_AHEAD), xtc2_reader_remaining(reader));
        TRY(slide_window(reader, wanted, error));
        while (reader->window_bytes < wanted) {
            uint64_t offset = reader->window_offset + reader->window_bytes;
            ssize_t got = pread(reader->descriptor, reader->window + reader->window_bytes,
                                wanted - reader->window_bytes, (off_t)offset);
            if (got <= 0)
                return FAIL(error, STATUS_HOST, "%s, byte %" PRIu64 ": %s", reader->name, offset,
                            got ? strerror(errno) : "the file shrank while it was read");
            reader->window_bytes += (uint64_t)got;
        }
    }
    *start = reader->window + (reader->position - reader->window_offset);
    return STATUS_OK;
}

enum status xtc2_reader_next(struct xtc2_reader *reader, const struct xtc2_datagram **next,
                             struct error *error)
{
    *next = NULL;
    if (!reader->size)
        return FAIL(error, STATUS_WRONG_DATA, "%s, byte 0: the file is empty", reader->name);
    if (!xtc2_reader_remaining(reader))
        return STATUS_OK;
    struct xtc2_datagram *datagram = &reader->datagram;
    datagram->file = reader->name;
    datagram->offset = reader->position;
    TRY(view(reader, sizeof datagram->header, &datagram->bytes, error));
    uint32_t extent = load_u32(datagram->bytes + offsetof(struct xtc2_datagram_header, root.extent));
    datagram->size = offsetof(struct xtc2_datagram_header, root) + (uint64_t)extent;
    if (datagram->size < sizeof datagram->header || datagram->size > XTC2_MAX_DATAGRAM)
        return XTC2_FAIL_AT(error, datagram, datagram->bytes,
                            "an extent of %u gives a datagram outside %zu bytes to %d MiB", extent,
                            sizeof datagram->header, XTC2_MAX_DATAGRAM >> 20);
    TRY(view(reader, datagram->size, &datagram->bytes, error));
    TRY(xtc2_parse(&reader->parser, datagram, error));
    reader->position += datagram->size;
    *next = datagram;
    return STATUS_OK;
}

bool xtc2_reader_awaits_rest(const struct xtc2_reader *reader)
{
    return reader->is_cut && path_has_suffix(reader->name, "inprogress");
}

void xtc2_reader_locate(const struct xtc2_reader *reader, struct error *error)
{
    error_prefix(error, "%s, byte %" PRIu64, reader->name, reader->position);
}

enum status xtc2_reader_check_end(const struct xtc2_reader *reader, struct error *error)
{
    const struct xtc2_datagram *last = &reader->datagram;
    if (reader->is_cut) {
        error_format(error, "the file ends inside a datagram");
        xtc2_reader_locate(reader, error);
        return STATUS_WRONG_DATA;
    }
    if (last->transition == TRANSITION_END_RUN || last->transition == TRANSITION_UNCONFIGURE ||
        xtc2_find_block(last, "chunkinfo", "chunkinfo"))
        return STATUS_OK;
    error_format(error, "the run ends after %s, without EndRun", transition_name(last->transition));
    xtc2_reader_locate(reader, error);
    return STATUS_WRONG_DATA;
}

void xtc2_reader_close(struct xtc2_reader *reader)
{
    if (!reader)
        return;
    close(reader->descriptor);
    xtc2_parser_free(&reader->parser);
    free(reader->window);
    free(reader);
}
