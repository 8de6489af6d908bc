/* The raw words of one detector in an XTC2 run. */
#include <inttypes.h>
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/util.h"
#include "common/detector/tiling.h"
#include "common/xtc2/run.h"
#include "emulator/replay/reader.h"

#define RAW "raw"

enum {
    MOST_DETECTORS = 64
};

struct candidate {
    char name[XTC2_NAME_SIZE], type[XTC2_NAME_SIZE];
    uint32_t segments[DETECTOR_MAX_PANELS]; /* rising */
    size_t count;
};

struct xtc2_frames {
    const struct replay_request *request;
    char folder[PATH_MAX];
    const char *member; /* the file that the user named, or NULL */
    struct xtc2_run *run;
    struct candidate candidates[MOST_DETECTORS];
    size_t candidate_count;
    const struct candidate *chosen;
    uint32_t *order;

    /* The reader stays one frame ahead, so that it knows of the events that it skips after the last. */
    uint64_t index, skipped, timestamp;
    const uint8_t *panels[DETECTOR_MAX_PANELS];
    bool ended;
    enum status failure; /* in place of that frame */
    struct error cause;
};

static bool claims(const char *path)
{
    return path_is_folder(path) || path_has_suffix(path, "xtc2|xtc2.inprogress");
}

static const struct xtc2_field_record *raw_field(const struct xtc2_names *names)
{
    for (size_t i = 0; !strcmp(names->record.algorithm, RAW) && i < names->field_count; i++) {
        const struct xtc2_field_record *field = &names->fields[i];
        if (!strcmp(field->name, RAW) && field->rank && (field->type == XTC2_U16 || field->type == XTC2_U8))
            return field;
    }
    return NULL;
}

static enum status add_segment(struct xtc2_frames *self, const struct xtc2_names_record *record,
                               struct error *error)
{
    struct candidate *candidate = self->candidates, *end = candidate + self->candidate_count;
    while (candidate < end && strcmp(candidate->name, record->detector_name) != 0)
        candidate++;
    if (candidate == self->candidates + MOST_DETECTORS || candidate->count == DETECTOR_MAX_PANELS)
        return FAIL(error, STATUS_BAD_INPUT,
                    "declares more than %d detectors with raw words, or %d segments of one", MOST_DETECTORS,
                    DETECTOR_MAX_PANELS);
    self->candidate_count += candidate == end;
    memcpy(candidate->name, record->detector_name, XTC2_NAME_SIZE);
    memcpy(candidate->type, record->detector_type, XTC2_NAME_SIZE);
    size_t at = candidate->count++;
    for (; at && candidate->segments[at - 1] > record->segment; at--)
        candidate->segments[at] = candidate->segments[at - 1];
    candidate->segments[at] = record->segment;
    if (at && candidate->segments[at - 1] == record->segment)
        return FAIL(error, STATUS_BAD_INPUT, "declares segment %u of %s twice", record->segment,
                    candidate->name);
    return STATUS_OK;
}

static enum status choose_detector(struct xtc2_frames *self, const struct xtc2_event *configure,
                                   struct error *error)
{
    const char *wanted = self->request->part;
    char listing[600] = "";
    for (size_t i = 0; i < configure->stream_count; i++)
        for (size_t j = 0; configure->parts[i] && j < configure->parts[i]->names_count; j++)
            if (raw_field(configure->parts[i]->names[j]))
                TRY(add_segment(self, &configure->parts[i]->names[j]->record, error));
    size_t matches = 0;
    for (const struct candidate *at = self->candidates; at < self->candidates + self->candidate_count; at++) {
        text_append(listing, sizeof listing, "%s%s (%s, %zu segment%s)", *listing ? ", " : "", at->name,
                    at->type, at->count, at->count == 1 ? "" : "s");
        if (*wanted ? names_equal(wanted, at->name)
                    : self->candidate_count == 1 || !strcmp(at->type, self->request->detector->xtc2.type)) {
            self->chosen = at;
            matches++;
        }
    }
    if (!self->candidate_count)
        return FAIL(
            error, STATUS_BAD_INPUT,
            "no detector in it has raw words; `beamrig xtc dump` shows what it holds, and a reduced run "
            "can be replayed from the file of `beamrig export`");
    if (matches != 1)
        return FAIL(error, STATUS_BAD_INPUT, "name one of its detectors, as FILE:NAME: %s", listing);
    return STATUS_OK;
}

static struct shape without_ones(const uint32_t *dims, uint32_t rank)
{
    struct shape shape = {0};
    for (uint32_t i = 0; i < rank; i++)
        if (dims[i] != 1)
            shape.dims[shape.rank++] = dims[i];
    return shape;
}

/* The shape tells how the words are ordered, so the same number of them is not enough. */
static enum status check_array(const struct detector *detector, const struct xtc2_datagram *datagram,
                               const struct xtc2_block *block, const struct xtc2_value *value,
                               struct error *error)
{
    const struct shape found = without_ones(value->shape, value->field->rank);
    const struct shape needed = without_ones(detector->xtc2.raw_shape, detector->xtc2.raw_rank);
    uint64_t bytes = (uint64_t)detector->tiling.count * tiling_tile_bytes(&detector->tiling);
    if (value->bytes == bytes && shapes_equal(&found, &needed))
        return STATUS_OK;
    return XTC2_FAIL_AT(
        error, datagram, block->start,
        "%s, of type %s, has raw arrays %s of %" PRIu64 " bytes, but --detector %s has %s of %" PRIu64,
        block->names->record.detector_name, block->names->record.detector_type, shape_text(&found).text,
        value->bytes, detector->name, shape_text(&needed).text, bytes);
}

static enum status find_panels(struct xtc2_frames *self, const struct xtc2_datagram *datagram,
                               struct error *error)
{
    const struct candidate *chosen = self->chosen;
    if (!datagram || datagram->damage)
        return STATUS_OK;
    for (const struct xtc2_block *block = xtc2_find_block(datagram, chosen->name, RAW); block;
         block = xtc2_find_next_block(datagram, block)) {
        const struct xtc2_field_record *field = raw_field(block->names);
        struct xtc2_value value;
        if (!field || !xtc2_find_value(block, RAW, field->type, -1, &value) || !value.bytes)
            continue;
        TRY(check_array(self->request->detector, datagram, block, &value, error));
        for (size_t panel = 0; panel < chosen->count; panel++)
            if (chosen->segments[panel] == block->names->record.segment)
                self->panels[panel] = value.data;
    }
    return STATUS_OK;
}

/* To the next event that has every panel, undamaged. */
static enum status find_frame(struct xtc2_frames *self, struct error *error)
{
    for (const struct xtc2_event *event;;) {
        TRY(xtc2_run_next(self->run, &event, error));
        if ((self->ended = !event))
            return STATUS_OK;
        if (!self->chosen)
            TRY(choose_detector(self, event, error));
        if (event->transition != TRANSITION_L1_ACCEPT)
            continue;
        size_t found = 0;
        self->timestamp = event->timestamp;
        memset((void *)self->panels, 0, sizeof self->panels);
        for (size_t i = 0; i < event->stream_count; i++)
            TRY(find_panels(self, event->parts[i], error));
        while (found < self->chosen->count && self->panels[found])
            found++;
        if (found == self->chosen->count)
            return STATUS_OK;
        self->skipped++;
    }
}

static void advance(struct xtc2_frames *self)
{
    self->failure = find_frame(self, &self->cause);
    self->index++;
}

static enum status start(struct xtc2_frames *self, struct error *error)
{
    xtc2_run_close(self->run);
    self->run = NULL;
    self->skipped = 0;
    TRY(xtc2_run_open_member(self->folder, self->member, &self->run, error));
    advance(self);
    self->index = 0;
    return STATUS_OK;
}

/* What is wrong data to the verifier is bad input here. */
static enum status report_failure(const struct xtc2_frames *self, struct error *error)
{
    error_format(error, "%s: %s", self->request->path, self->cause.message);
    if (self->index)
        text_append(error->message, sizeof error->message,
                    "; --events %" PRIu64 " replays the frames before that", self->index);
    return self->failure == STATUS_HOST ? STATUS_HOST : STATUS_BAD_INPUT;
}

static enum status open_run(void *state, const struct replay_request *request,
                            struct replay_contents *contents, struct error *error)
{
    struct xtc2_frames *self = state;
    self->request = request;
    TRY(xtc2_split_member(request->path, self->folder, &self->member, error));
    TRY(start(self, error));
    while (!self->failure && !self->ended && self->index < request->most_frames)
        advance(self);
    if (self->failure && self->index < request->most_frames)
        return report_failure(self, error);
    if (!self->index)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s: none of its %" PRIu64 " events has the raw words of every panel, undamaged",
                    request->path, self->skipped);
    if (!self->failure)
        xtc2_run_check_ends(self->run, &contents->cut);
    snprintf(contents->part, sizeof contents->part, "%s", self->chosen->name);
    contents->units = UNITS_RAW;
    contents->has_timestamps = true;
    return contents_of_shape(
        NUMBER_WORD,
        SHAPE(self->index, self->chosen->count, request->detector->rows, request->detector->cols), contents,
        error);
}

static enum status read_frame(void *state, uint64_t index, struct replay_frame *frame, struct error *error)
{
    struct xtc2_frames *self = state;
    const struct detector *detector = self->request->detector;
    size_t pixels = detector_pixels(detector);
    if (!self->order) {
        if (!(self->order = malloc(pixels * sizeof *self->order)))
            return FAIL_NO_MEMORY(error);
        tiling_stored_order(detector, self->order);
    }
    if (index < self->index)
        TRY(start(self, error));
    while (!self->failure && !self->ended && self->index < index)
        advance(self);
    if (self->failure)
        return report_failure(self, error);
    if (self->ended)
        return FAIL(error, STATUS_BAD_INPUT, "%s has become shorter since it was opened",
                    self->request->path);
    for (size_t panel = 0; panel < self->chosen->count; panel++)
        tiling_load(detector->tiling.packing, self->order, pixels, self->panels[panel],
                    (uint16_t *)frame->values + panel * pixels);
    frame->timestamp = self->timestamp;
    advance(self);
    frame->skipped = self->skipped;
    self->skipped = 0;
    return STATUS_OK;
}

static void close_run(void *state)
{
    struct xtc2_frames *self = state;
    xtc2_run_close(self->run);
    free(self->order);
}

const struct reader reader_xtc2 = {.name = "XTC2",
                                   .state_bytes = sizeof(struct xtc2_frames),
                                   .claims = claims,
                                   .open = open_run,
                                   .read = read_frame,
                                   .close = close_run};
