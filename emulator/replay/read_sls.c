/* An acquisition in slsReceiver's raw files: a sequence of files for each UDP port. */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/base/files.h"
#include "common/base/util.h"
#include "emulator/replay/reader.h"
#include "emulator/replay/sls_format.h"

struct port {
    FILE *file;
    uint64_t next_file;    /* the number after the open one's */
    uint64_t first, count; /* of the open file's frames */
};

struct sls_frames {
    struct sls_name name;
    const char *only; /* a file that was renamed, and so stands alone */
    struct sls_master layout;
    uint64_t image_bytes, ports_per_panel;
    uint16_t format;
    struct port ports[SLS_MOST_PORTS];
};

static uint64_t file_bytes(const char *path)
{
    struct stat info;
    return stat(path, &info) ? 0 : (uint64_t)info.st_size;
}

/* By its name; or by its size, in whole or half Jungfrau modules with their headers. */
static bool claims(const char *path)
{
    uint64_t bytes = file_bytes(path);
    return sls_parse_name(path, &(struct sls_name){0}) ||
           (path_has_suffix(path, "raw") && bytes &&
            (bytes % (MIB + SLS_HEADER_BYTES) == 0 || bytes % (MIB / 2 + SLS_HEADER_BYTES) == 0));
}

/* False if there is no such file. */
static bool find_file(const struct sls_frames *self, uint64_t port, uint64_t number, char path[PATH_MAX])
{
    struct error unused;
    if (self->only)
        return !text_format(path, PATH_MAX, &unused, "%s", self->only) && !port && !number;
    return !text_format(path, PATH_MAX, &unused, "%s_d%" PRIu64 "_f%" PRIu64 "_%llu.raw", self->name.stem,
                        port, number, self->name.run) &&
           path_exists(path);
}

static enum status load_master(const char *path, struct sls_master *master, struct error *error)
{
    void *text;
    size_t bytes;
    if (file_bytes(path) > SLS_MOST_MASTER_BYTES)
        return FAIL(error, STATUS_BAD_INPUT, "%s is larger than the limit of %d bytes", path,
                    SLS_MOST_MASTER_BYTES);
    TRY(file_read(path, &text, &bytes, error));
    enum status status = sls_parse_master(text, bytes, master, error);
    if (status)
        error_prefix(error, "%s", path);
    free(text);
    return status;
}

/* Without a master file, a port carries a whole panel or half of one. */
static enum status find_layout(struct sls_frames *self, const struct detector *detector, struct error *error)
{
    char path[PATH_MAX];
    TRY(text_format(path, sizeof path, error, "%s_master_%llu.json", self->name.stem, self->name.run));
    if (!self->only && path_exists(path))
        return load_master(path, &self->layout, error);
    self->layout = (struct sls_master){.ports = 1, .rows = detector->rows, .cols = detector->cols};
    while (self->layout.ports < SLS_MOST_PORTS && find_file(self, self->layout.ports, 0, path))
        self->layout.ports++;
    /* Then the one between is reported as missing. */
    if (self->layout.ports < SLS_MOST_PORTS && find_file(self, self->layout.ports + 1, 0, path))
        self->layout.ports++;
    find_file(self, 0, 0, path);
    if (file_bytes(path) % (SLS_HEADER_BYTES + detector_pixels(detector)) == 0 && detector->rows % 2 == 0)
        self->layout.rows /= 2;
    return STATUS_OK;
}

static enum status count_frames(const struct sls_frames *self, uint64_t port, uint64_t most, uint64_t *frames,
                                struct error *error)
{
    char path[PATH_MAX], later[PATH_MAX];
    uint64_t number = 0, record = SLS_HEADER_BYTES + self->image_bytes;
    for (*frames = 0; *frames < most && find_file(self, port, number, path); number++) {
        uint64_t bytes = file_bytes(path);
        *frames += bytes / record;
        if (bytes % record && *frames < most)
            return FAIL(error, STATUS_BAD_INPUT,
                        "%s, byte %" PRIu64 ": the file ends inside a frame of %" PRIu64 " x %" PRIu64
                        " pixels; it is cut, or of another --detector",
                        path, bytes / record * record, self->layout.rows, self->layout.cols);
    }
    if (*frames < most && (!number || find_file(self, port, number + 1, later)))
        return FAIL(error, STATUS_BAD_INPUT, "%s is missing", path);
    if (*frames < min_u64(most, self->layout.frames))
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s is missing: the master file counts %" PRIu64 " frames, not %" PRIu64, path,
                    self->layout.frames, *frames);
    *frames = min_u64(*frames, most);
    return STATUS_OK;
}

static enum status open_files(void *state, const struct replay_request *request,
                              struct replay_contents *contents, struct error *error)
{
    struct sls_frames *self = state;
    const struct detector *detector = request->detector;
    const struct sls_master *layout = &self->layout;
    TRY(request_check_no_part(request, error));
    if (!sls_parse_name(request->path, &self->name))
        self->only = request->path;
    TRY(find_layout(self, detector, error));
    self->image_bytes = layout->rows * layout->cols * sizeof(uint16_t);
    self->ports_per_panel = layout->rows < detector->rows ? 2 : 1;
    if (layout->rows * self->ports_per_panel != detector->rows || layout->cols != detector->cols ||
        layout->ports % self->ports_per_panel)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s: its %" PRIu64 " ports of %" PRIu64 " x %" PRIu64
                    " pixels make no whole panels of --detector %s, which are %u x %u",
                    request->path, layout->ports, layout->rows, layout->cols, detector->name, detector->rows,
                    detector->cols);
    uint64_t frames;
    TRY(count_frames(self, 0, request->most_frames, &frames, error));
    for (uint64_t port = 1, own; port < layout->ports; port++) {
        TRY(count_frames(self, port, request->most_frames, &own, error));
        if (own != frames)
            return FAIL(error, STATUS_BAD_INPUT,
                        "%s: port d0 has %" PRIu64 " frames, but d%" PRIu64 " has %" PRIu64, request->path,
                        frames, port, own);
    }
    if (!frames)
        return FAIL(error, STATUS_BAD_INPUT, "%s holds no frames", request->path);
    contents->units = UNITS_RAW;
    return contents_of_shape(
        NUMBER_WORD, SHAPE(frames, layout->ports / self->ports_per_panel, detector->rows, detector->cols),
        contents, error);
}

static void close_port(struct port *port)
{
    if (port->file)
        fclose(port->file);
    port->file = NULL;
}

/* Leaves the port's file at the image. */
static enum status read_header(struct sls_frames *self, uint64_t number, uint64_t index,
                               struct sls_header *header, char path[PATH_MAX], struct error *error)
{
    struct port *port = &self->ports[number];
    uint64_t bytes, record = SLS_HEADER_BYTES + self->image_bytes;
    if (index < port->first)
        port->next_file = port->first = port->count = 0;
    while (index - port->first >= port->count) {
        close_port(port);
        if (!find_file(self, number, port->next_file++, path))
            return FAIL(error, STATUS_BAD_INPUT, "%s is missing", path);
        TRY(file_open(path, &port->file, &bytes, error));
        port->first += port->count;
        port->count = bytes / record;
    }
    uint8_t stored[SLS_HEADER_BYTES];
    uint64_t offset = (index - port->first) * record;
    find_file(self, number, port->next_file - 1, path);
    if (fseeko(port->file, (off_t)offset, SEEK_SET) || !fread(stored, sizeof stored, 1, port->file))
        return FAIL(error, STATUS_HOST, "%s, byte %" PRIu64 ": cannot read it", path, offset);
    *header = sls_parse_header(stored, self->image_bytes);
    if (!number && !index)
        self->format = header->format;
    if (header->format != self->format)
        return FAIL(error, STATUS_BAD_INPUT, "%s, byte %" PRIu64 ": this is no header like the first frame's",
                    path, offset);
    return STATUS_OK;
}

static enum status read_frame(void *state, uint64_t index, struct replay_frame *frame, struct error *error)
{
    struct sls_frames *self = state;
    struct sls_header headers[SLS_MOST_PORTS];
    char path[PATH_MAX];
    for (uint64_t port = 0; port < self->layout.ports; port++) {
        TRY(read_header(self, port, index, &headers[port], path, error));
        if (headers[port].frame_number != headers[0].frame_number)
            return FAIL(error, STATUS_BAD_INPUT,
                        "%s: frame %" PRIu64 " has the number %" PRIu64 ", but %" PRIu64
                        " in port d0, so a receiver has discarded frames; --events %" PRIu64
                        " replays those before",
                        path, index, headers[port].frame_number, headers[0].frame_number, index);
        frame->padded |= headers[port].lost_packets;
    }
    for (uint64_t port = 0; port < self->layout.ports; port++) {
        /* The halves of a module go by the rows that their headers give. */
        bool swapped = self->ports_per_panel == 2 && headers[port | 1].row < headers[port & ~(uint64_t)1].row;
        if (!fread((uint8_t *)frame->values + (port ^ swapped) * self->image_bytes, self->image_bytes, 1,
                   self->ports[port].file))
            return FAIL(error, STATUS_HOST, "cannot read frame %" PRIu64 " of port d%" PRIu64 " beside %s",
                        index, port, path);
    }
    return STATUS_OK;
}

static void close_files(void *state)
{
    struct sls_frames *self = state;
    for (size_t i = 0; i < SLS_MOST_PORTS; i++)
        close_port(&self->ports[i]);
}

const struct reader reader_sls = {.name = "slsReceiver",
                                  .state_bytes = sizeof(struct sls_frames),
                                  .claims = claims,
                                  .open = open_files,
                                  .read = read_frame,
                                  .close = close_files};
