#include "common/xtc2/stream.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/text.h"
#include "common/base/util.h"

size_t xtc2_finished_length(const char *name)
{
    return strlen(name) - (fnmatch("*" XTC2_IN_PROGRESS, name, 0) ? 0 : strlen(XTC2_IN_PROGRESS));
}

static int is_first_chunk(const struct dirent *entry)
{
    return !fnmatch("*" XTC2_FIRST_CHUNK_SUFFIX "?(" XTC2_IN_PROGRESS ")", entry->d_name,
                    FNM_PERIOD | FNM_EXTMATCH);
}

/* A copy that was begun may lie beside the finished file, and then follows it in the list. */
static bool is_copy_of(const char *name, const char *finished)
{
    return xtc2_finished_length(name) == strlen(finished) && !strncmp(name, finished, strlen(finished));
}

enum status xtc2_first_chunks_list(const char *folder, struct xtc2_first_chunks *list, struct error *error)
{
    int count = scandir(folder, &list->entries, is_first_chunk, alphasort);
    if (count < 0)
        return FAIL(error, STATUS_BAD_INPUT, "%s: %s", folder, strerror(errno));
    list->count = 0;
    for (int i = 0; i < count; i++) {
        if (list->count && is_copy_of(list->entries[i]->d_name, list->entries[list->count - 1]->d_name))
            free(list->entries[i]);
        else
            list->entries[list->count++] = list->entries[i];
    }
    return STATUS_OK;
}

void xtc2_first_chunks_free(struct xtc2_first_chunks *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->entries[i]);
    free((void *)list->entries);
}

enum status xtc2_stream_open(const char *folder, const char *first_chunk, struct xtc2_stream *stream,
                             struct error *error)
{
    char path[PATH_MAX];
    *stream = (struct xtc2_stream){.folder = folder};
    TRY(path_join(path, folder, first_chunk, error));
    return xtc2_reader_open(path, &stream->reader, error);
}

static enum status follow_chunkinfo(struct xtc2_stream *stream, const struct xtc2_datagram *enable,
                                    struct error *error)
{
    const struct xtc2_block *block = xtc2_find_block(enable, "chunkinfo", "chunkinfo");
    if (!block)
        return STATUS_OK;
    struct xtc2_value id;
    if (!xtc2_find_text(block, "filename", stream->next_chunk) || !stream->next_chunk[0] ||
        strchr(stream->next_chunk, '/') || !xtc2_find_value(block, "chunkid", XTC2_U32, 0, &id))
        return XTC2_FAIL_AT(error, enable, block->start, "chunkinfo needs a plain filename and a chunkid");
    /* Rising numbers also rule out a loop of chunks. */
    if (load_u32(id.data) <= stream->chunk)
        return XTC2_FAIL_AT(error, enable, block->start, "chunkinfo goes from chunk %u to chunk %u",
                            stream->chunk, load_u32(id.data));
    if (xtc2_reader_remaining(stream->reader))
        return XTC2_FAIL_AT(error, enable, enable->bytes + enable->size,
                            "trailing bytes after the Enable that names the next chunk");
    stream->chunk = load_u32(id.data);
    return STATUS_OK;
}

enum status xtc2_stream_next(struct xtc2_stream *stream, const struct xtc2_datagram **datagram,
                             struct error *error)
{
    *datagram = NULL;
    if (stream->next_chunk[0]) {
        char path[PATH_MAX];
        TRY(path_join(path, stream->folder, stream->next_chunk, error));
        if (!path_exists(path))
            text_append(path, sizeof path, XTC2_IN_PROGRESS);
        if (!path_exists(path))
            return FAIL(error, STATUS_WRONG_DATA, "chunk %u, %s, is missing", stream->chunk,
                        stream->next_chunk);
        TRY(xtc2_reader_continue(stream->reader, path, error));
        stream->next_chunk[0] = '\0';
    }
    TRY(xtc2_reader_next(stream->reader, datagram, error));
    if (*datagram && (*datagram)->transition == TRANSITION_ENABLE)
        return follow_chunkinfo(stream, *datagram, error);
    return STATUS_OK;
}

void xtc2_stream_close(struct xtc2_stream *stream)
{
    xtc2_reader_close(stream->reader);
    stream->reader = NULL;
}

static bool same_stem(const char *first_chunk, const char *name)
{
    size_t stem = xtc2_finished_length(first_chunk) - strlen("000.xtc2");
    return !strncmp(first_chunk, name, stem);
}

/* A reader that holds this stream's Configure, if the file `name` belongs to the stream; else NULL. */
static struct xtc2_reader *configure_of(const char *folder, const char *first_chunk, const char *name)
{
    struct xtc2_stream stream;
    struct error ignored;
    if (xtc2_stream_open(folder, first_chunk, &stream, &ignored))
        return NULL;
    for (const struct xtc2_datagram *datagram; !xtc2_stream_next(&stream, &datagram, &ignored) && datagram;)
        if (same_stem(first_chunk, name) || !strcmp(stream.next_chunk, name))
            return stream.reader;
    xtc2_stream_close(&stream);
    return NULL;
}

static enum status find_configure(const char *path, struct xtc2_reader **reader,
                                  char configure_from[NAME_MAX + 1], struct error *error)
{
    const char *name = basename(path);
    char folder[PATH_MAX];
    struct xtc2_first_chunks list;
    TRY(text_format(folder, sizeof folder, error, "%.*s.", (int)(name - path), path));
    TRY(xtc2_first_chunks_list(folder, &list, error));
    /* A matching name comes first, since following chunkinfo means reading whole streams. */
    for (int by_name = 1; by_name >= 0; by_name--) {
        for (size_t i = 0; i < list.count && !*reader; i++) {
            const char *first = list.entries[i]->d_name;
            if (strcmp(first, name) != 0 && same_stem(first, name) == by_name &&
                (*reader = configure_of(folder, first, name)))
                snprintf(configure_from, NAME_MAX + 1, "%s", first);
        }
    }
    xtc2_first_chunks_free(&list);
    return STATUS_OK;
}

static bool starts_with_configure(const char *path)
{
    struct xtc2_datagram_header header;
    FILE *file = path_refuse_pipe(path, &(struct error){""}) ? NULL : fopen(path, "rbe");
    bool whole = file && fread(&header, sizeof header, 1, file) == 1;
    if (file)
        fclose(file);
    return whole && xtc2_transition_of(header.env) == TRANSITION_CONFIGURE;
}

enum status xtc2_open_with_configure(const char *path, struct xtc2_reader **reader,
                                     char configure_from[NAME_MAX + 1], struct error *error)
{
    configure_from[0] = '\0';
    TRY(xtc2_reader_open(path, reader, error));
    if (starts_with_configure(path))
        return STATUS_OK;
    struct xtc2_reader *configured = NULL;
    enum status status = find_configure(path, &configured, configure_from, error);
    if (configured) {
        xtc2_reader_close(*reader);
        *reader = configured;
        status = xtc2_reader_continue(configured, path, error);
    }
    if (status)
        xtc2_reader_close(*reader);
    return status;
}
