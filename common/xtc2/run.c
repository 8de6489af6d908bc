#include "common/xtc2/run.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/files.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "common/xtc2/stream.h"

struct xtc2_run {
    const char *folder;
    struct xtc2_first_chunks names;
    struct xtc2_stream streams[XTC2_MAX_STREAMS];
    const struct xtc2_datagram *heads[XTC2_MAX_STREAMS]; /* NULL once a stream has ended */
    bool started, takes_unfinished;
    struct xtc2_event event;
};

/* Of EXP-rRRRR in EXP-rRRRR-sSSS-c000.xtc2. */
static size_t run_name_length(const char *name)
{
    size_t stem = xtc2_finished_length(name) - strlen(XTC2_FIRST_CHUNK_SUFFIX);
    const char *dash = memrchr(name, '-', stem);
    return dash ? (size_t)(dash - name) : stem;
}

static enum status refuse_empty_folder(const char *folder, struct error *error)
{
    char inner[PATH_MAX];
    TRY(path_join(inner, folder, "xtc", error));
    return FAIL(error, STATUS_BAD_INPUT, "%s holds no file named *%s%s", folder, XTC2_FIRST_CHUNK_SUFFIX,
                path_exists(inner) ? "; give its folder xtc" : "");
}

static void keep_run_of(struct xtc2_first_chunks *names, const char *member)
{
    size_t length = run_name_length(member), kept = 0;
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->entries[i]->d_name;
        if (run_name_length(name) == length && !strncmp(name, member, length))
            names->entries[kept++] = names->entries[i];
        else
            free(names->entries[i]);
    }
    names->count = kept;
}

static enum status open_streams(struct xtc2_run *run, const char *member, struct error *error)
{
    if (member && fnmatch("*-s+([0-9])-c[0-9][0-9][0-9].xtc2?(" XTC2_IN_PROGRESS ")", member, FNM_EXTMATCH)) {
        run->event.stream_count = 1;
        return xtc2_stream_open(run->folder, member, &run->streams[0], error);
    }
    TRY(xtc2_first_chunks_list(run->folder, &run->names, error));
    if (member)
        keep_run_of(&run->names, member);
    if (member && !run->names.count)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s is a later chunk, and its folder holds no first one of that run", member);
    if (!run->names.count)
        return refuse_empty_folder(run->folder, error);
    if (run->names.count > XTC2_MAX_STREAMS)
        return FAIL(error, STATUS_BAD_INPUT, "%s holds more than %d streams", run->folder, XTC2_MAX_STREAMS);
    const char *first = xtc2_run_stream_name(run, 0);
    size_t length = run_name_length(first);
    for (size_t i = 0; i < run->names.count; i++) {
        const char *name = xtc2_run_stream_name(run, i);
        if (run_name_length(name) != length || strncmp(name, first, length) != 0)
            return FAIL(error, STATUS_BAD_INPUT,
                        "%s holds more than one run: %s and %s; to export, replay or compare one, name any "
                        "of its files",
                        run->folder, first, name);
        TRY(xtc2_stream_open(run->folder, name, &run->streams[i], error));
        run->event.stream_count++;
    }
    return STATUS_OK;
}

enum status xtc2_run_open_member(const char *folder, const char *member, struct xtc2_run **opened,
                                 struct error *error)
{
    struct xtc2_run *run = calloc(1, sizeof *run);
    if (!run)
        return FAIL_NO_MEMORY(error);
    run->folder = folder;
    enum status status = open_streams(run, member, error);
    if (status)
        xtc2_run_close(run);
    else
        *opened = run;
    return status;
}

enum status xtc2_runs_list(const char *folder, struct xtc2_first_chunks *members, struct error *error)
{
    TRY(xtc2_first_chunks_list(folder, members, error));
    if (!members->count)
        return refuse_empty_folder(folder, error);
    size_t kept = 1;
    for (size_t i = 1; i < members->count; i++) {
        const char *name = members->entries[i]->d_name, *last = members->entries[kept - 1]->d_name;
        if (run_name_length(name) != run_name_length(last) || strncmp(name, last, run_name_length(name)) != 0)
            members->entries[kept++] = members->entries[i];
        else
            free(members->entries[i]);
    }
    members->count = kept;
    return STATUS_OK;
}

enum status xtc2_split_member(const char *path, char folder[PATH_MAX], const char **member,
                              struct error *error)
{
    *member = path_is_folder(path) ? NULL : basename(path);
    return *member ? text_format(folder, PATH_MAX, error, "%.*s.", (int)(*member - path), path)
                   : text_format(folder, PATH_MAX, error, "%s", path);
}

size_t xtc2_run_stream_count(const struct xtc2_run *run)
{
    return run->event.stream_count;
}

const char *xtc2_run_stream_name(const struct xtc2_run *run, size_t stream)
{
    return run->names.entries[stream]->d_name;
}

enum status xtc2_run_smalldata_path(const struct xtc2_run *run, size_t stream, char path[PATH_MAX],
                                    struct error *error)
{
    const char *name = xtc2_run_stream_name(run, stream);
    return text_format(path, PATH_MAX, error, "%s/smalldata/%.*s.smd.xtc2", run->folder,
                       (int)(xtc2_finished_length(name) - strlen(".xtc2")), name);
}

static enum status next_of_stream(struct xtc2_run *run, size_t stream, struct error *error)
{
    enum status status = xtc2_stream_next(&run->streams[stream], &run->heads[stream], error);
    const bool awaits_rest =
        run->takes_unfinished && run->started && xtc2_reader_awaits_rest(run->streams[stream].reader);
    return awaits_rest ? STATUS_OK : status;
}

void xtc2_run_take_unfinished(struct xtc2_run *run)
{
    run->takes_unfinished = true;
}

enum status xtc2_run_next(struct xtc2_run *run, const struct xtc2_event **next, struct error *error)
{
    struct xtc2_event *event = &run->event;
    const struct xtc2_datagram *earliest = NULL;
    *next = NULL;
    for (size_t i = 0; i < event->stream_count; i++) {
        if (!run->started || event->parts[i])
            TRY(next_of_stream(run, i, error));
        if (run->heads[i] && (!earliest || run->heads[i]->header.timestamp < earliest->header.timestamp))
            earliest = run->heads[i];
    }
    run->started = true;
    if (!earliest)
        return STATUS_OK;
    event->first = earliest;
    event->timestamp = earliest->header.timestamp;
    event->transition = earliest->transition;
    for (size_t i = 0; i < event->stream_count; i++) {
        const struct xtc2_datagram *head = run->heads[i];
        bool belongs =
            head && head->header.timestamp == event->timestamp && head->transition == event->transition;
        event->parts[i] = belongs ? head : NULL;
    }
    *next = event;
    return STATUS_OK;
}

enum status xtc2_run_check_ends(const struct xtc2_run *run, struct error *error)
{
    for (size_t i = 0; run->started && i < run->event.stream_count; i++)
        if (!run->heads[i])
            TRY(xtc2_reader_check_end(run->streams[i].reader, error));
    return STATUS_OK;
}

struct xtc2_turn xtc2_turn_of(const struct xtc2_datagram *configure)
{
    const struct xtc2_block *block =
        configure ? xtc2_find_block(configure, XTC2_EXPERIMENT, XTC2_TURNS_ALGORITHM) : NULL;
    struct xtc2_value number, count;
    if (!block || !xtc2_find_value(block, "turn", XTC2_U32, 0, &number) ||
        !xtc2_find_value(block, "turns", XTC2_U32, 0, &count))
        return (struct xtc2_turn){0};
    return (struct xtc2_turn){load_u32(number.data), load_u32(count.data)};
}

void xtc2_run_close(struct xtc2_run *run)
{
    if (!run)
        return;
    for (size_t i = 0; i < run->event.stream_count; i++)
        xtc2_stream_close(&run->streams[i]);
    xtc2_first_chunks_free(&run->names);
    free(run);
}
