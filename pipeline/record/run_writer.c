#include "pipeline/record/run_writer.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/log.h"
#include "common/base/util.h"
#include "common/xtc2/datagram.h"

#define RUN_PREFIX XTC2_EXPERIMENT "-r"

enum {
    NAME_BYTES = 64
};

static void file_name(char name[NAME_BYTES], uint32_t run, uint32_t stream, uint32_t chunk, const char *kind)
{
    snprintf(name, NAME_BYTES, RUN_PREFIX "%04u-s%03u-c%03u%s.xtc2", run, stream, chunk, kind);
}

enum status run_writer_check_folder(const char *folder, uint32_t first_run, uint32_t stream,
                                    struct error *error)
{
    enum status status = STATUS_OK;
    DIR *entries = opendir(folder);
    if (!entries)
        return STATUS_OK;
    for (const struct dirent *entry; !status && (entry = readdir(entries));) {
        char name[NAME_BYTES];
        if (strncmp(entry->d_name, RUN_PREFIX, strlen(RUN_PREFIX)) != 0)
            continue;
        uint32_t run = (uint32_t)strtoul(entry->d_name + strlen(RUN_PREFIX), NULL, 10);
        file_name(name, run, stream, 0, "");
        if (run >= first_run && !strcmp(name, entry->d_name))
            status = FAIL(error, STATUS_BAD_INPUT,
                          "%s/%s exists; choose another folder, or a higher --run-number", folder, name);
    }
    closedir(entries);
    return status;
}

static enum status open_files(struct run_writer *writer, struct error *error)
{
    const struct pipeline_run *run = writer->run;
    char small_folder[PATH_MAX], name[NAME_BYTES];
    TRY(path_join(small_folder, run->folder, "smalldata", error));
    TRY(folder_create(small_folder, error));
    file_name(name, writer->number, writer->share.number, 0, "");
    TRY(output_open(&writer->data, run->folder, name, error));
    file_name(name, writer->number, writer->share.number, 0, ".smd");
    return output_open(&writer->smalldata, small_folder, name, error);
}

enum status run_writer_open(struct run_writer *writer, const struct pipeline_run *run,
                            struct stream_share share, struct error *error)
{
    TRY(run_writer_check_folder(run->folder, run->first_run, share.number, error));
    writer->run = run;
    writer->share = share;
    writer->number = run->first_run;
    writer->data.durable = writer->smalldata.durable = sink_rows[run->sink].keeps_bytes;
    return open_files(writer, error);
}

/* The data always go first, so that smalldata never points past them. */
enum status run_writer_flush(struct run_writer *writer, struct error *error)
{
    if (!writer->is_in_run)
        return STATUS_OK;
    TRY(output_flush(&writer->data, error));
    TRY(output_flush(&writer->smalldata, error));
    writer->flushed = writer->indexed;
    return STATUS_OK;
}

void run_writer_locate(const struct run_writer *writer, struct error *error)
{
    const struct error cause = *error;
    if (writer->flushed.count)
        error_format(error, "%s; the last whole event is %" PRIu64 ", at time " XTC2_TIME_FORMAT,
                     cause.message, writer->flushed.count - 1, XTC2_TIME(writer->flushed.timestamp));
    else
        error_format(error, "%s; no event is whole", cause.message);
}

static enum status add_smalldata(struct run_writer *writer, struct error *error)
{
    struct xtc2_builder *builder = &writer->builder;
    TRY(xtc2_build_end(builder, error));
    output_end_datagram(&writer->data);
    if (writer->smalldata.buffered + builder->size > OUTPUT_BUFFER_BYTES)
        TRY(run_writer_flush(writer, error));
    TRY(output_copy(&writer->smalldata, builder->bytes, builder->size, error));
    output_end_datagram(&writer->smalldata);
    return STATUS_OK;
}

static bool chunk_is_due(const struct run_writer *writer)
{
    const uint64_t asked = writer->run->timing->chunk_events;
    return xtc2_chunk_is_due(writer->data.size, writer->chunk_events,
                             asked ? asked : writer->run->fibre->shape->chunk_events);
}

static enum status write_transition(struct run_writer *writer, const struct arrival *arrival,
                                    struct error *error)
{
    struct xtc2_builder *builder = &writer->builder;
    struct xtc2_datagram_header header = datagram_header(arrival);
    enum transition transition = timing_service(&arrival->timing);
    bool ends_chunk = transition == TRANSITION_ENABLE && chunk_is_due(writer);
    char next_name[NAME_BYTES];
    file_name(next_name, writer->number, writer->share.number, writer->chunk + 1, "");

    xtc2_build_begin(builder, &header);
    if (transition == TRANSITION_CONFIGURE)
        TRY(datagram_add_configure(builder, writer->run, &writer->share, error));
    else if (transition == TRANSITION_BEGIN_RUN)
        datagram_add_run_info(builder, writer->number);
    else if (ends_chunk)
        datagram_add_chunk_info(builder, next_name, writer->chunk + 1);
    TRY(xtc2_build_end(builder, error));
    TRY(output_copy(&writer->data, builder->bytes, builder->size, error));
    writer->transition_bytes += builder->size;
    if (transition == TRANSITION_CONFIGURE)
        datagram_add_offset_names(builder);
    TRY(add_smalldata(writer, error));
    TRY(run_writer_flush(writer, error));
    if (!ends_chunk)
        return STATUS_OK;

    writer->chunk++;
    writer->chunk_events = 0;
    TRY(output_finish(&writer->data, error));
    return output_open(&writer->data, writer->run->folder, next_name, error);
}

static enum status begin_run(struct run_writer *writer, struct error *error)
{
    if (!writer->data.is_open)
        TRY(open_files(writer, error));
    writer->is_in_run = true;
    writer->chunk = 0;
    writer->chunk_events = 0;
    writer->indexed = writer->flushed = (struct last_event){0};
    return write_transition(writer, &writer->configure, error);
}

enum status run_writer_transition(struct run_writer *writer, const struct arrival *arrival,
                                  struct error *error)
{
    enum transition transition = timing_service(&arrival->timing);
    /* A Reset puts nothing on the fibre, so only what follows it shows that the run is over. */
    if (writer->is_in_run && (transition == TRANSITION_CONFIGURE || transition == TRANSITION_UNCONFIGURE ||
                              transition == TRANSITION_BEGIN_RUN)) {
        if (!writer->share.first_panel && !writer->share.turn)
            log_line("run %u has no EndRun: %s came in its place, as it does after a reset", writer->number,
                     transition_name(transition));
        TRY(run_writer_finish(writer, error));
    }
    if (transition == TRANSITION_CONFIGURE)
        writer->configure = *arrival;
    if (transition == TRANSITION_BEGIN_RUN)
        TRY(begin_run(writer, error));
    if (writer->is_in_run)
        TRY(write_transition(writer, arrival, error));
    return transition == TRANSITION_END_RUN ? run_writer_finish(writer, error) : STATUS_OK;
}

enum status run_writer_index_event(struct run_writer *writer, const struct arrival *arrival, uint64_t offset,
                                   struct error *error)
{
    struct xtc2_datagram_header header = datagram_header(arrival);
    header.root.damage = 0;
    writer->chunk_events++;
    xtc2_build_begin(&writer->builder, &header);
    datagram_add_offset(&writer->builder, offset, writer->data.size - offset);
    TRY(add_smalldata(writer, error));
    writer->indexed = (struct last_event){writer->indexed.count + 1, header.timestamp};
    return STATUS_OK;
}

enum status run_writer_finish(struct run_writer *writer, struct error *error)
{
    static const char *const folders[] = {"smalldata", ".", ".."};
    if (!writer->is_in_run)
        return STATUS_OK;
    TRY(output_finish(&writer->data, error));
    if (writer->data.durable)
        writer->finished_at = clock_now();
    TRY(output_finish(&writer->smalldata, error));
    for (size_t i = 0; writer->data.durable && i < COUNT_OF(folders); i++) {
        char path[PATH_MAX];
        TRY(path_join(path, writer->run->folder, folders[i], error));
        TRY(path_sync(path, error));
    }
    writer->is_in_run = false;
    writer->number++;
    return STATUS_OK;
}

void run_writer_close(struct run_writer *writer)
{
    /* They are empty, and would stand in the way of the next try. */
    if (!writer->is_in_run && writer->data.is_open)
        unlink(writer->data.path);
    if (!writer->is_in_run && writer->smalldata.is_open)
        unlink(writer->smalldata.path);
    output_close(&writer->data);
    output_close(&writer->smalldata);
    xtc2_build_free(&writer->builder);
}
