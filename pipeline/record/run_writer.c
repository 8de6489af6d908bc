#include "pipeline/record/run_writer.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/util.h"
#include "common/xtc2/datagram.h"

enum {
    NAME_BYTES = 64
};

static void file_name(char name[NAME_BYTES], uint32_t stream, uint32_t chunk, const char *kind)
{
    snprintf(name, NAME_BYTES, "%s-r%04d-s%03u-c%03u%s.xtc2", XTC2_EXPERIMENT, XTC2_RUN, stream, chunk, kind);
}

enum status run_writer_check_folder(const char *folder, uint32_t stream, struct error *error)
{
    char name[NAME_BYTES], path[PATH_MAX];
    file_name(name, stream, 0, "");
    TRY(path_join(path, folder, name, error));
    return path_exists(path) ? FAIL(error, STATUS_BAD_INPUT, "%s exists; choose another folder", path)
                             : STATUS_OK;
}

enum status run_writer_open(struct run_writer *writer, const struct pipeline_run *run, struct error *error)
{
    char small_folder[PATH_MAX], name[NAME_BYTES];
    const char *folder = run->folder;
    writer->run = run;
    writer->data.durable = writer->smalldata.durable = sink_rows[run->sink].keeps_bytes;
    TRY(path_join(small_folder, folder, "smalldata", error));
    TRY(folder_create(small_folder, error));
    file_name(name, run->ranks->rank, 0, "");
    TRY(output_open(&writer->data, folder, name, error));
    file_name(name, run->ranks->rank, 0, ".smd");
    return output_open(&writer->smalldata, small_folder, name, error);
}

/* The data always go first, so that smalldata never points past them. */
enum status run_writer_flush(struct run_writer *writer, struct error *error)
{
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

enum status run_writer_transition(struct run_writer *writer, const struct arrival *arrival,
                                  struct error *error)
{
    struct xtc2_builder *builder = &writer->builder;
    struct xtc2_datagram_header header = datagram_header(arrival);
    enum transition transition = timing_service(&arrival->timing);
    bool ends_chunk = transition == TRANSITION_ENABLE && writer->chunk_has_events;
    char next_name[NAME_BYTES];
    file_name(next_name, writer->run->ranks->rank, writer->chunk + 1, "");

    xtc2_build_begin(builder, &header);
    if (transition == TRANSITION_CONFIGURE)
        TRY(datagram_add_configure(builder, writer->run, error));
    else if (transition == TRANSITION_BEGIN_RUN)
        datagram_add_run_info(builder);
    else if (ends_chunk)
        datagram_add_chunk_info(builder, next_name, writer->chunk + 1);
    TRY(xtc2_build_end(builder, error));
    TRY(output_copy(&writer->data, builder->bytes, builder->size, error));
    if (transition == TRANSITION_CONFIGURE)
        datagram_add_offset_names(builder);
    TRY(add_smalldata(writer, error));
    TRY(run_writer_flush(writer, error));
    if (!ends_chunk)
        return STATUS_OK;

    writer->chunk++;
    writer->chunk_has_events = false;
    TRY(output_finish(&writer->data, error));
    return output_open(&writer->data, writer->run->folder, next_name, error);
}

enum status run_writer_index_event(struct run_writer *writer, const struct arrival *arrival, uint64_t offset,
                                   struct error *error)
{
    struct xtc2_datagram_header header = datagram_header(arrival);
    header.root.damage = 0;
    writer->chunk_has_events = true;
    xtc2_build_begin(&writer->builder, &header);
    datagram_add_offset(&writer->builder, offset, writer->data.size - offset);
    TRY(add_smalldata(writer, error));
    writer->indexed = (struct last_event){writer->indexed.count + 1, header.timestamp};
    return STATUS_OK;
}

enum status run_writer_finish(struct run_writer *writer, uint64_t *written_at, struct error *error)
{
    static const char *const folders[] = {"smalldata", ".", ".."};
    TRY(output_finish(&writer->data, error));
    if (writer->data.durable)
        *written_at = clock_now();
    TRY(output_finish(&writer->smalldata, error));
    for (size_t i = 0; writer->data.durable && i < COUNT_OF(folders); i++) {
        char path[PATH_MAX];
        TRY(path_join(path, writer->run->folder, folders[i], error));
        TRY(path_sync(path, error));
    }
    return STATUS_OK;
}

void run_writer_close(struct run_writer *writer)
{
    output_close(&writer->data);
    output_close(&writer->smalldata);
    xtc2_build_free(&writer->builder);
}
