/* The `file` sink's bytes, with the streams going from device memory to the file. */
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/log.h"
#include "pipeline/record/sink.h"
#include "pipeline/record/staging.h"

static const char *describe(const void *state, const struct run_writer *writer)
{
    (void)state;
    if (!staging_cufile(writer->data.staging)->is_direct)
        return "compatibility mode";
    return writer->run->device->kind == BACKEND_CUDA ? "direct" : "direct from host memory";
}

static enum status open_sink(struct run_writer *writer, uint64_t most_event_bytes, void **state,
                             struct error *error)
{
    (void)most_event_bytes, (void)state;
    struct output_file *data = &writer->data;
    char log[PATH_MAX];
    TRY(path_join(log, writer->run->folder, "cufile.log", error));
    setenv("CUFILE_LOGFILE_PATH", log, 0); /* or it goes to the current folder */

    enum status status = staging_open(writer->run->device, data->descriptor, &data->staging, error);
    if (status) {
        error_prefix(error, "--sink cufile cannot write to %s", writer->run->folder);
        return status;
    }
    const struct cufile *cufile = staging_cufile(data->staging);
    log_line("cuFile: %s%s%s", describe(NULL, writer),
             cufile->is_direct ? "" : ", through host memory, because ",
             cufile->is_direct ? "" : cufile->why_not_direct.message);
    return STATUS_OK;
}

static enum status end_batch(void *state, struct run_writer *writer, struct error *error)
{
    (void)state;
    return output_collect(&writer->data, error);
}

const struct sink sink_cufile = {.writes_from_device = true,
                                 .open = open_sink,
                                 .describe = describe,
                                 .event = sink_write_event,
                                 .end_batch = end_batch};
