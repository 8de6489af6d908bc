/* The raw words of one detector in an XTC2 run. */
#include <inttypes.h>
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/util.h"
#include "common/detector/tiling.h"
#include "common/xtc2/run.h"
#include "emulator/replay/xtc2_choice.h"

struct xtc2_frames {
    const struct replay_request *request;
    struct replay_contents *contents;
    char folder[PATH_MAX];
    const char *member; /* the file that the user named, or NULL */
    struct xtc2_run *run;
    struct xtc2_choice choice;
    uint32_t *order;

    char name[XTC2_NAME_SIZE];
    const char *wanted_mode;              /* or NULL */
    struct gain_modes modes, first_modes; /* of the event in hand, and of the first frame */
    bool has_new_settings, has_settled;

    /* The rest is of the event in hand, which has `events` - 1 others before it. */
    uint64_t events, timestamp;
    const uint8_t *panels[DETECTOR_MAX_PANELS];
    bool are_images; /* and so lie row by row, whatever the detector's tiles */
    enum absence absence;
    bool ended;
};

static bool claims(const char *path)
{
    return path_is_folder(path) || path_has_suffix(path, "xtc2|xtc2.inprogress");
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
static enum status check_array(struct xtc2_frames *self, const struct xtc2_datagram *datagram,
                               const struct xtc2_block *block, const struct xtc2_value *value,
                               struct error *error)
{
    const struct detector *detector = self->request->detector;
    const struct shape found = without_ones(value->shape, value->field->rank);
    const struct shape needed = without_ones(detector->xtc2.raw_shape, detector->xtc2.raw_rank);
    const uint64_t bytes = (uint64_t)detector->tiling.count * tiling_tile_bytes(&detector->tiling);
    const struct shape image = without_ones((const uint32_t[]){detector->rows, detector->cols}, 2);
    self->are_images = detector->tiling.packing == PACKING_WORDS && shapes_equal(&found, &image) &&
                       !shapes_equal(&found, &needed);
    if (value->bytes == bytes && (self->are_images || shapes_equal(&found, &needed)) &&
        lcls_may_be(&self->choice.chosen, self->request)) {
        self->contents->fits_detector = true;
        return STATUS_OK;
    }
    if (self->request->input.detector_is_guess && !self->contents->fits_detector)
        lcls_refuse_description(&self->choice.chosen, &found, self->request, error);
    else
        xtc2_error_at(error, datagram, block->start,
                      "%s, of type %s, has raw arrays %s of %" PRIu64
                      " bytes, but --detector %s has %s of %" PRIu64,
                      self->choice.chosen.name, self->choice.chosen.type, shape_text(&found).text,
                      value->bytes, detector->name, shape_text(&needed).text, bytes);
    if (self->choice.count > 1 && !self->contents->fits_detector)
        text_append(error->message, sizeof error->message, "; FILE:NAME picks one of %s",
                    self->choice.listing);
    return STATUS_BAD_INPUT;
}

/* Returns -1 for a segment that the first Configure did not declare. */
static int panel_of(const struct xtc2_frames *self, const struct xtc2_block *block)
{
    const struct segment_list *segments = &self->choice.chosen.segments;
    for (uint32_t panel = 0; panel < segments->count; panel++)
        if (segments->numbers[panel] == block->names->record.segment)
            return (int)panel;
    return -1;
}

static enum status find_panels(struct xtc2_frames *self, const struct xtc2_datagram *datagram,
                               struct error *error)
{
    for (const struct xtc2_block *block = xtc2_find_block(datagram, self->choice.chosen.name, "raw"); block;
         block = xtc2_find_next_block(datagram, block)) {
        const struct xtc2_field_record *field = xtc2_words_field(block->names);
        const int panel = panel_of(self, block);
        struct xtc2_value value;
        if (panel < 0 || !field || !xtc2_find_value(block, field->name, field->type, -1, &value) ||
            !value.bytes)
            continue;
        TRY(check_array(self, datagram, block, &value, error));
        self->panels[panel] = value.data;
    }
    return STATUS_OK;
}

/* Configure has a detector's settings, and a scan's BeginStep may change them. */
static enum status take_settings(struct xtc2_frames *self, const struct xtc2_datagram *datagram,
                                 struct error *error)
{
    for (const struct xtc2_block *block = xtc2_find_block(datagram, self->choice.chosen.name, "config");
         block; block = xtc2_find_next_block(datagram, block)) {
        const int panel = panel_of(self, block);
        struct xtc2_cursor cursor = {.block = block};
        for (struct xtc2_value value; panel >= 0 && xtc2_next_value(&cursor, &value);)
            if (gain_modes_take(&self->modes, (uint32_t)panel, value.field->name, value.data, value.bytes,
                                error)) {
                error_prefix(error, "%s", self->choice.chosen.name);
                return STATUS_BAD_INPUT;
            }
        self->has_new_settings = true;
    }
    return STATUS_OK;
}

/* One set of constants serves a whole run, so all of its frames must be in the same modes. */
static enum status settle_modes(struct xtc2_frames *self, struct error *error)
{
    struct gain_modes *modes = &self->modes;
    enum status status = self->has_new_settings ? gain_modes_settle(modes, error) : STATUS_OK;
    if (!status && self->wanted_mode) {
        if (!modes->of_pixel)
            status =
                FAIL(error, STATUS_BAD_INPUT, "has no gain modes, so leave out ':%s'", self->wanted_mode);
        else if (!names_equal(gain_modes_text(modes).text, self->wanted_mode))
            self->absence = ABSENCE_OTHER_MODE;
    } else if (!status && self->has_settled && modes->signature != self->contents->gain_modes) {
        status = FAIL(error, STATUS_BAD_INPUT,
                      "its gain mode changes from %s to %s before event %" PRIu64
                      "; FILE:%s:MODE takes the events of one mode",
                      gain_modes_text(&self->first_modes).text, gain_modes_text(modes).text, self->events - 1,
                      self->choice.chosen.name);
    }
    if (status)
        error_prefix(error, "%s", self->choice.chosen.name);
    self->has_new_settings = false;
    return status;
}

static enum status take_event(struct xtc2_frames *self, const struct xtc2_event *event, struct error *error)
{
    bool damaged = false;
    self->events++;
    self->timestamp = event->timestamp;
    memset((void *)self->panels, 0, sizeof self->panels);
    for (size_t i = 0; i < event->stream_count; i++) {
        const struct xtc2_datagram *part = event->parts[i];
        damaged |= part && part->damage;
        if (part && !part->damage)
            TRY(find_panels(self, part, error));
    }
    self->absence = ABSENCE_NONE;
    for (uint32_t panel = 0; panel < self->choice.chosen.segments.count; panel++)
        if (!self->panels[panel])
            self->absence = damaged ? ABSENCE_MARKED_BAD : ABSENCE_UNWRITTEN;
    return self->absence ? STATUS_OK : settle_modes(self, error);
}

static enum status choose(struct xtc2_frames *self, const struct xtc2_event *configure, struct error *error)
{
    const struct lcls_detector *chosen = &self->choice.chosen;
    const struct detector *detector = self->request->detector;
    char unfinished[600] = "";
    TRY(xtc2_choose(configure, self->name, detector->xtc2.type, &self->choice, error));
    gain_modes_begin(&self->modes, chosen->type, detector, chosen->segments.count);
    for (size_t i = 0; i < configure->stream_count; i++)
        if (configure->parts[i] && path_has_suffix(configure->parts[i]->file, "inprogress"))
            text_append(unfinished, sizeof unfinished, "%s%s", *unfinished ? ", " : "",
                        configure->parts[i]->file);
    if (*unfinished)
        contents_caution(self->contents, "Streams that are read only as far as they have come: %s.",
                         unfinished);
    return STATUS_OK;
}

static enum status next_event(struct xtc2_frames *self, struct error *error)
{
    for (const struct xtc2_event *event;;) {
        TRY(xtc2_run_next(self->run, &event, error));
        if ((self->ended = !event)) {
            xtc2_run_check_ends(self->run, &self->contents->cut);
            return STATUS_OK;
        }
        if (!self->choice.count)
            TRY(choose(self, event, error));
        if (event->transition == TRANSITION_L1_ACCEPT)
            return take_event(self, event, error);
        for (size_t i = 0; i < event->stream_count; i++)
            if (event->parts[i])
                TRY(take_settings(self, event->parts[i], error));
    }
}

static enum status start(struct xtc2_frames *self, struct error *error)
{
    xtc2_run_close(self->run);
    self->run = NULL;
    self->events = 0;
    self->ended = false;
    TRY(xtc2_run_open_member(self->folder, self->member, &self->run, error));
    xtc2_run_take_unfinished(self->run);
    return STATUS_OK;
}

/* What is wrong data to the verifier is bad input here. */
static enum status locate(const struct xtc2_frames *self, enum status status, struct error *error)
{
    if (status)
        error_prefix(error, "%s", self->request->path);
    return status == STATUS_WRONG_DATA ? STATUS_BAD_INPUT : status;
}

static enum status load_panel(struct xtc2_frames *self, uint32_t panel, uint16_t *words, struct error *error)
{
    const struct detector *detector = self->request->detector;
    if (self->are_images)
        memcpy(words, self->panels[panel], detector_pixels(detector) * sizeof *words);
    else
        tiling_load(detector->tiling.packing, self->order, detector_pixels(detector), self->panels[panel],
                    words);
    enum status status = gain_modes_check_words(&self->modes, words, detector_pixels(detector), error);
    if (status)
        error_prefix(error, "event %" PRIu64 ", segment %u of %s", self->events - 1,
                     self->choice.chosen.segments.numbers[panel], self->choice.chosen.name);
    return status;
}

/* The first frame shows whether the run fits the detector, before anything is started. */
static enum status check_first_frame(struct xtc2_frames *self, struct error *error)
{
    const struct detector *detector = self->request->detector;
    do
        TRY(next_event(self, error));
    while (!self->ended && self->absence);
    if (self->ended)
        return FAIL(error, STATUS_BAD_INPUT,
                    "none of its %" PRIu64 " events has the raw words of every panel, undamaged%s%s",
                    self->events, self->wanted_mode ? " and in the gain mode " : "",
                    self->wanted_mode ? self->wanted_mode : "");
    uint16_t *words = malloc(detector_pixels(detector) * sizeof *words);
    self->order = malloc(detector_pixels(detector) * sizeof *self->order);
    enum status status = words && self->order ? STATUS_OK : FAIL_NO_MEMORY(error);
    if (!status)
        tiling_stored_order(detector, self->order);
    for (uint32_t panel = 0; !status && panel < self->choice.chosen.segments.count; panel++)
        status = load_panel(self, panel, words, error);
    free(words);
    return status;
}

static enum status open_run(void *state, const struct replay_request *request,
                            struct replay_contents *contents, struct error *error)
{
    struct xtc2_frames *self = state;
    const struct detector *detector = request->detector;
    self->request = request;
    self->contents = contents;
    const char *colon = strchrnul(request->part, ':');
    TRY(text_format(self->name, sizeof self->name, error, "%.*s", (int)(colon - request->part),
                    request->part));
    self->wanted_mode = *colon ? colon + 1 : NULL;
    TRY(xtc2_split_member(request->path, self->folder, &self->member, error));
    TRY(start(self, error));
    TRY(locate(self, check_first_frame(self, error), error));
    TRY(gain_modes_copy(&self->modes, &self->first_modes, error));
    self->has_settled = true;
    lcls_describe(&self->choice.chosen, &self->modes, contents);
    if (self->modes.family && !self->modes.of_pixel && request->input.has_constants)
        contents_caution(contents, "Configure does not give the gain mode, so it is taken to be that of %s.",
                         detector->name);
    TRY(contents_of_shape(NUMBER_WORD, SHAPE(1, contents->segments.count, detector->rows, detector->cols),
                          contents, error));
    contents->units = UNITS_RAW;
    contents->frames = UINT64_MAX;
    contents->needs_counting = contents->has_timestamps = true;
    contents->chooses_constants = request->input.has_constants;
    return STATUS_OK;
}

static enum status read_frame(void *state, uint64_t index, struct replay_frame *frame, struct error *error)
{
    struct xtc2_frames *self = state;
    const size_t pixels = detector_pixels(self->request->detector);
    if (index + !self->ended < self->events)
        TRY(start(self, error));
    while (!self->ended && self->events <= index)
        TRY(locate(self, next_event(self, error), error));
    if ((frame->ended = self->ended))
        return STATUS_OK;
    frame->timestamp = self->timestamp;
    frame->absence = self->absence;
    for (uint32_t panel = 0; frame->values && !self->absence && panel < self->contents->segments.count;
         panel++)
        TRY(locate(self, load_panel(self, panel, (uint16_t *)frame->values + panel * pixels, error), error));
    return STATUS_OK;
}

static enum status load_constants(void *state, const char *path, uint32_t panels, struct workers *workers,
                                  struct constants *constants, struct error *error)
{
    const struct xtc2_frames *self = state;
    return constants_load_chosen(path, self->request->detector, panels,
                                 lcls_choice(&self->choice.chosen, &self->first_modes), workers, constants,
                                 error);
}

static void close_run(void *state)
{
    struct xtc2_frames *self = state;
    xtc2_run_close(self->run);
    gain_modes_free(&self->modes);
    gain_modes_free(&self->first_modes);
    free(self->order);
}

const struct reader reader_xtc2 = {.name = "XTC2",
                                   .state_bytes = sizeof(struct xtc2_frames),
                                   .claims = claims,
                                   .open = open_run,
                                   .read = read_frame,
                                   .load_constants = load_constants,
                                   .close = close_run};
