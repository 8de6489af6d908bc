/* An acquisition in slsReceiver's raw files: a sequence of files for each UDP port. */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/base/files.h"
#include "common/base/util.h"
#include "emulator/replay/reader.h"
#include "emulator/replay/sls_format.h"

enum {
    LONGEST_GAP = 1 << 20 /* in frame numbers; a longer one is a new start, and no loss */
};

struct port {
    struct sls_region region;
    bool is_cut; /* its last file ends inside a frame */
    FILE *file;
    uint64_t next_file;     /* the number after the open one's */
    uint64_t offset, bytes; /* of the frame in hand in the open file, and of that file */
    bool ended, is_whole;   /* there is no frame in hand; and all of the one in hand is there */
    struct sls_header header;
};

/* The ports are merged by their frame numbers, since each may lack frames that the others have. */
struct sls_frames {
    struct sls_name name;
    const char *only; /* a file that was renamed, and so stands alone */
    struct sls_master layout;
    uint64_t ports_per_panel, all_packets;
    bool has_format;
    uint16_t format;
    struct port ports[SLS_MOST_PORTS];

    bool has_begun;
    uint64_t event, number; /* in hand */
    bool has_mask;
    uint8_t *bad;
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
    for (uint64_t port = 0; port < self->layout.ports; port++)
        self->layout.regions[port] = (struct sls_region){0, 0, self->layout.rows, self->layout.cols};
    return STATUS_OK;
}

static uint64_t record_bytes(const struct port *port)
{
    return SLS_HEADER_BYTES + (uint64_t)port->region.rows * port->region.cols * sizeof(uint16_t);
}

/* Counts a port's files and whole frames. No file may be missing or cut before its last, or before `most`
 * frames. */
static enum status count_frames(struct sls_frames *self, uint64_t number, uint64_t most, uint64_t *files,
                                uint64_t *frames, struct replay_contents *contents, struct error *error)
{
    struct port *port = &self->ports[number];
    char path[PATH_MAX], later[PATH_MAX];
    for (*files = *frames = 0; find_file(self, number, *files, path); ++*files) {
        const uint64_t bytes = file_bytes(path), record = record_bytes(port);
        if (port->is_cut && *frames < most)
            return FAIL(error, STATUS_BAD_INPUT, "%s; it is cut, or of another --detector",
                        contents->cut.message);
        *frames += bytes / record;
        port->is_cut = bytes % record;
        if (port->is_cut)
            error_format(&contents->cut,
                         "%s, byte %" PRIu64 ": the file ends inside a frame of %u x %u pixels", path,
                         bytes / record * record, port->region.rows, port->region.cols);
    }
    if (*frames < most && (!*files || find_file(self, number, *files + 1, later)))
        return FAIL(error, STATUS_BAD_INPUT, "%s is missing", path);
    return STATUS_OK;
}

/* A port may end a few frames before another. One that lacks a whole file has lost it. */
static enum status check_files(struct sls_frames *self, uint64_t most, struct replay_contents *contents,
                               struct error *error)
{
    uint64_t files[SLS_MOST_PORTS] = {0}, frames[SLS_MOST_PORTS] = {0}, most_files = 0, most_frames = 0;
    const uint64_t expected = min_u64(most, self->layout.frames);
    char path[PATH_MAX];
    for (uint64_t port = 0; port < self->layout.ports; port++) {
        if (self->ports[port].region.rows)
            TRY(count_frames(self, port, most, &files[port], &frames[port], contents, error));
        most_files = max_u64(most_files, files[port]);
        most_frames = max_u64(most_frames, frames[port]);
    }
    if (!most_frames)
        return FAIL(error, STATUS_BAD_INPUT, "%s%s",
                    contents->cut.message[0] ? contents->cut.message
                    : self->only             ? self->only
                                             : self->name.stem,
                    contents->cut.message[0] ? "; it is cut, or of another --detector" : " holds no frames");
    for (uint64_t port = 0; port < self->layout.ports; port++) {
        find_file(self, port, files[port], path);
        if (files[port] && frames[port] < expected && !self->ports[port].is_cut &&
            (most_frames < expected || (files[port] < most_files && !self->layout.discards)))
            return FAIL(error, STATUS_BAD_INPUT,
                        "%s is missing: the master file counts %" PRIu64 " frames, not %" PRIu64
                        "; --events %" PRIu64 " replays those",
                        path, self->layout.frames, frames[port], frames[port]);
    }
    return STATUS_OK;
}

static enum status open_files(void *state, const struct replay_request *request,
                              struct replay_contents *contents, struct error *error)
{
    struct sls_frames *self = state;
    const struct detector *detector = request->detector;
    struct sls_master *layout = &self->layout;
    TRY(request_check_no_part(request, error));
    if (!sls_parse_name(request->path, &self->name))
        self->only = request->path;
    TRY(find_layout(self, detector, error));
    self->ports_per_panel = layout->rows < detector->rows ? 2 : 1;
    if (layout->rows * self->ports_per_panel != detector->rows || layout->cols != detector->cols ||
        layout->ports % self->ports_per_panel)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s: its %" PRIu64 " ports of %" PRIu64 " x %" PRIu64
                    " pixels make no whole panels of --detector %s, which are %u x %u",
                    request->path, layout->ports, layout->rows, layout->cols, detector->name, detector->rows,
                    detector->cols);
    if (!layout->read_rows || layout->read_rows > detector->rows)
        layout->read_rows = detector->rows;
    self->all_packets =
        layout->read_rows * layout->cols * sizeof(uint16_t) / SLS_PACKET_BYTES / self->ports_per_panel;
    self->has_mask = layout->read_rows < detector->rows;
    for (uint64_t port = 0; port < layout->ports; port++) {
        self->ports[port].region = layout->regions[port];
        self->has_mask |=
            layout->regions[port].rows < layout->rows || layout->regions[port].cols < layout->cols;
    }
    if (self->has_mask)
        text_append(contents->summary.text, sizeof contents->summary.text,
                    "only a region was read out or written, and the rest is masked");
    TRY(check_files(self, request->most_frames, contents, error));
    contents->units = UNITS_RAW;
    contents->has_mask = self->has_mask;
    contents->needs_counting = true;
    TRY(contents_of_shape(NUMBER_WORD,
                          SHAPE(1, layout->ports / self->ports_per_panel, detector->rows, detector->cols),
                          contents, error));
    contents->frames = UINT64_MAX;
    return STATUS_OK;
}

static void close_port(struct port *port)
{
    if (port->file)
        fclose(port->file);
    port->file = NULL;
}

/* Takes in hand the frame at the port's offset, or the first of its next file. */
static enum status read_header(struct sls_frames *self, uint64_t number, struct error *error)
{
    struct port *port = &self->ports[number];
    char path[PATH_MAX];
    uint8_t stored[SLS_HEADER_BYTES];
    while (port->offset + sizeof stored > port->bytes) {
        close_port(port);
        port->ended = !port->region.rows || !find_file(self, number, port->next_file++, path);
        if (port->ended)
            return STATUS_OK;
        port->offset = 0;
        TRY(file_open(path, &port->file, &port->bytes, error));
    }
    const bool read =
        !fseeko(port->file, (off_t)port->offset, SEEK_SET) && fread(stored, sizeof stored, 1, port->file);
    port->header = read ? sls_parse_header(stored) : port->header;
    port->is_whole = port->offset + record_bytes(port) <= port->bytes;
    self->format = self->has_format ? self->format : port->header.format;
    self->has_format = true;
    if (read && port->header.format == self->format)
        return STATUS_OK;
    find_file(self, number, port->next_file - 1, path);
    return FAIL(
        error, read ? STATUS_BAD_INPUT : STATUS_HOST, "%s, byte %" PRIu64 ": %s", path, port->offset,
        read ? "this is no header like the first frame's; the frames may be of another --detector, or of a "
               "region that only their master file names"
             : "cannot read it");
}

static bool has_frame(const struct sls_frames *self, const struct port *port)
{
    return !port->ended && port->header.frame_number == self->number;
}

/* Moves on to the next frame number, or starts at the first. */
static enum status advance(struct sls_frames *self, bool starts, struct error *error)
{
    uint64_t lowest = UINT64_MAX;
    self->has_begun = false;
    for (uint64_t i = 0; i < self->layout.ports; i++) {
        struct port *port = &self->ports[i];
        if (starts)
            port->next_file = port->offset = port->bytes = 0;
        else if (has_frame(self, port))
            port->offset += record_bytes(port);
        if (starts || has_frame(self, port))
            TRY(read_header(self, i, error));
        lowest = port->ended ? lowest : min_u64(lowest, port->header.frame_number);
    }
    const bool skips = !starts && lowest > self->number && lowest - self->number <= LONGEST_GAP;
    self->number = skips ? self->number + 1 : lowest;
    self->event = starts ? 0 : self->event + 1;
    self->has_begun = true;
    return STATUS_OK;
}

/* A packet that was lost outside the port's region does no harm. */
static bool lacks_packets(const struct sls_frames *self, const struct port *port)
{
    const struct sls_header *header = &port->header;
    const uint64_t row_bytes = self->layout.cols * sizeof(uint16_t);
    const uint64_t first = port->region.row * row_bytes / SLS_PACKET_BYTES;
    const uint64_t end = divide_up((port->region.row + port->region.rows) * row_bytes, SLS_PACKET_BYTES);
    uint64_t inside = 0, all = 0;
    if (header->packets >= self->all_packets)
        return false;
    for (uint64_t packet = 0; packet < 8 * sizeof header->caught; packet++) {
        const bool is_caught = header->caught[packet / 8] >> packet % 8 & 1;
        all += is_caught;
        inside += is_caught && packet >= first && packet < end;
    }
    return (all ? inside : header->packets) < end - first;
}

static void judge_event(const struct sls_frames *self, struct replay_frame *frame)
{
    frame->ended = true;
    for (const struct port *port = self->ports; port < self->ports + self->layout.ports; port++) {
        if (!port->region.rows)
            continue;
        frame->ended &= port->ended;
        if (port->ended || (has_frame(self, port) && !port->is_whole))
            frame->absence = ABSENCE_CUT_OFF;
        else if (!has_frame(self, port))
            frame->absence = frame->absence ? frame->absence : ABSENCE_UNWRITTEN;
        else
            frame->padded |= lacks_packets(self, port);
    }
    if (frame->padded && !frame->absence)
        frame->absence = ABSENCE_MARKED_BAD;
}

static enum status read_image(struct sls_frames *self, uint64_t number, uint16_t *words, struct error *error)
{
    const struct sls_master *layout = &self->layout;
    const struct port *port = &self->ports[number];
    const struct sls_region *region = &port->region;
    const uint64_t panel_rows = layout->rows * self->ports_per_panel;
    /* The halves of a module go by the rows that their headers give. */
    const struct port *first = &self->ports[number & ~(uint64_t)1];
    const bool swapped = self->ports_per_panel == 2 && first->region.rows && first[1].region.rows &&
                         first[1].header.row < first->header.row;
    bool read = !fseeko(port->file, (off_t)(port->offset + SLS_HEADER_BYTES), SEEK_SET);
    for (uint64_t i = 0; read && i < region->rows; i++) {
        const uint64_t line = (number ^ swapped) * layout->rows + region->row + i;
        const uint64_t start = line * layout->cols + region->col;
        const bool was_read_out =
            line % panel_rows - (panel_rows - layout->read_rows) / 2 < layout->read_rows;
        read = fread(words + start, sizeof *words * region->cols, 1, port->file);
        if (self->bad)
            memset(self->bad + start, !was_read_out, region->cols);
    }
    return read ? STATUS_OK
                : FAIL(error, STATUS_HOST, "cannot read frame number %" PRIu64 " of port d%" PRIu64 " of %s",
                       self->number, number, self->only ? self->only : self->name.stem);
}

static enum status read_frame(void *state, uint64_t index, struct replay_frame *frame, struct error *error)
{
    struct sls_frames *self = state;
    const size_t pixels = self->layout.ports * self->layout.rows * self->layout.cols;
    if (!self->has_begun || index < self->event)
        TRY(advance(self, true, error));
    while (self->event < index)
        TRY(advance(self, false, error));
    judge_event(self, frame);
    if (frame->absence || !frame->values)
        return STATUS_OK;
    if (self->has_mask) {
        if (!self->bad && !(self->bad = malloc(pixels)))
            return FAIL_NO_MEMORY(error);
        frame->bad = memset(self->bad, 1, pixels);
        memset(frame->values, 0, pixels * sizeof(uint16_t));
    }
    for (uint64_t port = 0; port < self->layout.ports; port++)
        if (self->ports[port].region.rows)
            TRY(read_image(self, port, frame->values, error));
    return STATUS_OK;
}

static void close_files(void *state)
{
    struct sls_frames *self = state;
    for (size_t i = 0; i < SLS_MOST_PORTS; i++)
        close_port(&self->ports[i]);
    free(self->bad);
}

const struct reader reader_sls = {.name = "slsReceiver",
                                  .state_bytes = sizeof(struct sls_frames),
                                  .claims = claims,
                                  .open = open_files,
                                  .read = read_frame,
                                  .close = close_files};
