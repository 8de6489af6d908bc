/* Reads frames from HDF5: one dataset, or a series of them. What lies beside them is hdf5_layout.c's. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/stop.h"
#include "common/base/util.h"
#include "emulator/replay/crystfel_rules.h"
#include "emulator/replay/hdf5_layout.h"
#include "emulator/replay/hdf5_newer.h"
#include "emulator/replay/hdf5_search.h"

enum {
    PSANA_MISSING = -99999, /* fills its integers, of whatever width */
};

struct hdf5_frames {
    struct replay_contents *contents;
    struct replay_contents stored; /* the type and shape of the first dataset */
    hid_t file;
    char name[PATH_MAX], first_name[PATH_MAX];
    uint64_t members, members_seen; /* of the series in the group `name`; 0 for a single dataset */
    struct hdf5_layout layout;

    char open_name[PATH_MAX];
    struct dataset dataset;
    struct survey survey;
    double fill;
    uint64_t member, first, count; /* which one is open, and its events */
    uint64_t reads;
    bool has_named_lack;

    bool judges_values, holds_words;
    void *probe;                    /* room for a frame */
    uint64_t zeros_from, zeros_end; /* the last run of empty frames that was judged */
    enum absence zeros;
    enum noise noise;

    uint8_t *always_bad, *bad;
};

static bool claims(const char *path)
{
    return path_has_suffix(path, "h5|hdf5|cxi|nxs") || hdf5_is_file(path);
}

static herr_t note_member(hid_t group, const char *name, const H5L_info_t *link, void *members)
{
    (void)group;
    (void)link;
    *(uint64_t *)members = max_u64(*(uint64_t *)members, hdf5_series_number(name));
    return 0;
}

static enum status open_member(struct hdf5_frames *self, uint64_t member, struct replay_contents *found,
                               struct error *error)
{
    if (self->dataset.id > 0)
        H5Dclose(self->dataset.id);
    self->dataset.id = 0;
    survey_free(&self->survey);
    /* After a failure here, the next read starts anew. */
    const uint64_t first = member ? self->first + self->count : 0;
    self->first = UINT64_MAX;
    TRY(self->members ? text_format(self->open_name, PATH_MAX, error, "%s/" SERIES_NAME "%0*" PRIu64,
                                    self->name, SERIES_DIGITS, member + 1)
                      : text_format(self->open_name, PATH_MAX, error, "%s", self->name));
    TRY(dataset_open_surveyed(self->file, self->open_name, &self->dataset, &self->survey, error));
    if (self->dataset.shape.rank < 3 && self->survey.unwritten)
        return hdf5_locate(self->dataset.id, FAIL(error, STATUS_BAD_INPUT, "%s", self->survey.cause.message),
                           error);
    if (self->dataset.shape.rank < 3 || self->members)
        TRY(hdf5_locate(self->dataset.id, survey_check_gaps(&self->dataset, &self->survey, error), error));
    struct number_type type = dataset_type(self->dataset.id);
    /* HDF5 converts float16 and long double itself. */
    type.bytes = type.kind == 'f' ? clamp_u64(type.bytes, 4, 8) : type.bytes;
    TRY(hdf5_locate(self->dataset.id, contents_of_shape(type, &self->dataset.shape, found, error), error));
    self->fill = dataset_fill_value(&self->dataset);
    self->first = first;
    self->count = found->frames;
    self->member = member;
    if (member == self->members_seen) {
        self->members_seen++;
        if (self->survey.unwritten && !self->has_named_lack)
            contents_caution(self->contents, "%s: %s.", self->open_name, self->survey.cause.message);
        self->has_named_lack |= self->survey.unwritten != NULL;
        self->contents->stored_bytes += H5Dget_storage_size(self->dataset.id);
    }
    return STATUS_OK;
}

static enum status open_later_member(struct hdf5_frames *self, uint64_t member, struct error *error)
{
    const struct replay_contents *first = &self->stored;
    struct replay_contents next = {0};
    TRY(open_member(self, member, &next, error));
    if (next.type.kind == first->type.kind && next.type.bytes == first->type.bytes &&
        next.planes == first->planes && next.rows == first->rows && next.cols == first->cols)
        return STATUS_OK;
    self->first = UINT64_MAX;
    error_format(error, "is %s %s, unlike the first of its series", number_type_text(next.type).text,
                 shape_text(&self->dataset.shape).text);
    return hdf5_locate(self->dataset.id, STATUS_BAD_INPUT, error);
}

/* A CrystFEL geometry names the dataset that it is for. Where the file has that, it is the one to take. */
static enum status find_frames(struct hdf5_frames *self, const struct replay_request *request,
                               struct error *error)
{
    const char *described = request->rules ? request->rules->data : "";
    struct replay_request asked = *request;
    char name[PATH_MAX];
    bool series;
    self->layout.channel_name = layout_names_channel(self->file, request->part) ? request->part : "";
    if (*self->layout.channel_name)
        asked.part = "/entry/data";
    else if (!*asked.part && *described && hdf5_exists(self->file, described) &&
             !hdf5_series_number(described))
        asked.part = described;
    TRY(hdf5_find_frames(self->file, &asked, name, &series, error));
    TRY(text_format(self->name, PATH_MAX, error, "%s%s", *name == '/' || (series && !*name) ? "" : "/",
                    name));
    if (series)
        H5Literate_by_name(self->file, self->name[0] ? self->name : "/", H5_INDEX_NAME, H5_ITER_INC, NULL,
                           note_member, &self->members, H5P_DEFAULT);
    self->contents->suits_geometry = !*described || hdf5_same_object(self->file, described, self->name) ||
                                     (hdf5_series_number(described) && hdf5_exists(self->file, described));
    return text_format(self->contents->part, PATH_MAX, error, "%s", self->name[0] ? self->name : "/");
}

/* What h5py opens and we do not gets a second try, as h5py restates it. */
static enum status open_first_member(struct hdf5_frames *self, const struct replay_request *request,
                                     struct error *error)
{
    enum status status = find_frames(self, request, error);
    status = status ? status : open_member(self, 0, self->contents, error);
    if (status != STATUS_BAD_INPUT)
        return status;
    const bool lacks_numbers =
        strstr(error->message, "not hold numbers") || strstr(error->message, "found no frames");
    hid_t restated;
    if (!(strstr(error->message, "library newer") ||
          (lacks_numbers && hdf5_has_image_elements(self->file))) ||
        hdf5_open_restated(request->path, &restated, &(struct error){""}))
        return status;
    if (self->dataset.id > 0)
        H5Dclose(self->dataset.id);
    self->dataset.id = 0;
    hdf5_close(self->file);
    self->file = restated;
    TRY(find_frames(self, request, error));
    return open_member(self, 0, self->contents, error);
}

/* Else a few frames would stand in for all that the user has run. */
static enum status check_recipe(const struct hdf5_frames *self, const struct replay_request *request,
                                struct error *error)
{
    uint64_t frames;
    if (!attribute_exists(self->file, "drawing_version") ||
        attribute_read(self->file, "frames", H5T_NATIVE_UINT64, 1, &frames, &(struct error){""}))
        return STATUS_OK;
    if (*request->part) {
        contents_caution(self->contents,
                         "This golden data stores only %" PRIu64 " of its %" PRIu64 " frames.",
                         self->contents->frames, frames);
        return STATUS_OK;
    }
    return FAIL(error, STATUS_BAD_INPUT,
                "%s is golden data that stores only %" PRIu64 " of its %" PRIu64
                " frames; add ':%s' to take those, or make it with --golden-frames all",
                request->path, self->contents->frames, frames, self->name);
}

static enum status open_frames(void *state, const struct replay_request *request,
                               struct replay_contents *contents, struct error *error)
{
    struct hdf5_frames *self = state;
    struct hdf5_layout *layout = &self->layout;
    self->contents = contents;
    TRY(hdf5_open_any_version(request->path, &self->file, error));
    const enum status status = open_first_member(self, request, error);
    if (status && (strstr(error->message, "library newer") || strstr(error->message, "not hold numbers")))
        text_append(error->message, sizeof error->message, "; or " READ_IN_PYTHON " and h5py");
    TRY(status);
    TRY(check_recipe(self, request, error));
    self->stored = *contents;
    memcpy(self->first_name, self->open_name, PATH_MAX);
    if (self->members)
        contents->frames = UINT64_MAX;
    layout->file = self->file;
    layout->request = request;
    layout->contents = contents;
    layout->frames = self->first_name;
    layout->dataset = &self->dataset;
    TRY(layout_open(layout, error));
    if (self->survey.source_type.kind != 'f' && self->survey.source_type.bytes < contents->type.bytes)
        contents_limit_type(contents, self->survey.source_type);
    contents->has_mask |= self->survey.sourced && self->dataset.shape.rank > 2 && !self->members;
    contents->may_be_compressed = contents->needs_counting = true;
    /* A reduction that turns a frame into zeros or markers must answer for it. */
    self->judges_values = !layout->is_ours && !request->input.may_be_reduced && self->dataset.shape.rank > 2;
    self->holds_words = request_takes_words(request, contents);
    return STATUS_OK;
}

static enum status read_values(struct hdf5_frames *self, uint64_t row, void *values, struct error *error)
{
    if (++self->reads % READS_PER_OPENING == 0 && dataset_is_virtual(&self->dataset))
        TRY(dataset_reopen(self->file, self->open_name, &self->survey, &self->dataset, error));
    const struct shape *start = self->layout.has_channels ? SHAPE(row, self->layout.channel) : SHAPE(row);
    return dataset_read(&self->dataset, self->dataset.shape.rank > 2 ? start : NULL, 1,
                        hdf5_native_type(self->stored.type), values, error);
}

enum look {
    LOOK_REAL,
    LOOK_EMPTY,
    LOOK_FILLED,
};

static enum look look_of(const struct hdf5_frames *self, const uint8_t *values, size_t count)
{
    const struct number_type type = self->stored.type;
    const int64_t missing = PSANA_MISSING;
    double first;
    if (numbers_are_markers(type, values, count))
        return LOOK_FILLED;
    if (memcmp(values, values + type.bytes, (count - 1) * type.bytes) != 0)
        return LOOK_REAL;
    numbers_widen(type, values, 1, &first);
    if (first == 0)
        return LOOK_EMPTY;
    const bool is_missing =
        self->layout.is_small_data && type.kind != 'f' && !memcmp(values, &missing, type.bytes);
    return first == self->fill || first == PSANA_MISSING || is_missing || (type.kind == 'i' && first == -1)
               ? LOOK_FILLED
               : LOOK_REAL;
}

/* Counts a frame's pixels other than 0, as far as matters. A frame that is absent has just one. */
static enum status count_lit(struct hdf5_frames *self, uint64_t row, uint64_t *lit, struct error *error)
{
    const size_t pixels = contents_pixels(self->contents), bytes = self->stored.type.bytes;
    *lit = 1;
    TRY(stop_check(error));
    if (row_bit(self->survey.unwritten, row))
        return STATUS_OK;
    TRY(read_values(self, row, self->probe, error));
    const enum look look = look_of(self, self->probe, pixels);
    *lit = look == LOOK_FILLED;
    for (size_t i = 0; look == LOOK_REAL && i < pixels && *lit < BRIGHT_PIXELS; i++)
        *lit += memcmp((uint8_t *)self->probe + i * bytes, &(uint64_t){0}, bytes) != 0;
    return STATUS_OK;
}

/* A shot may well leave no photon, so frames of zeros are absent only where a writer is known to leave such,
 * and the frame next to them is bright: at the end of a dataset that was sized beforehand, and in psana's
 * small data before the detector's first event. Raw words have a pedestal and others may have noise, and
 * those are never all 0. */
static enum status judge_zeros(struct hdf5_frames *self, uint64_t row, struct error *error)
{
    const uint8_t *starts = self->survey.part_starts;
    uint64_t from = row, end = row + 1, before = 0, after = 0;
    if (self->first + row >= self->zeros_from && self->first + row < self->zeros_end)
        return STATUS_OK;
    while (from && !row_bit(starts, from) && !before) {
        TRY(count_lit(self, from - 1, &before, error));
        from -= !before;
    }
    while (end < self->count && !row_bit(starts, end) && !row_bit(self->survey.unwritten, end) && !after) {
        TRY(count_lit(self, end, &after, error));
        end += !after;
    }
    for (uint64_t other = 0; !self->noise && other < self->count; other++) {
        uint64_t lit;
        TRY(count_lit(self, other, &lit, error));
        if (!row_bit(self->survey.unwritten, other))
            self->noise = frame_noise(self->stored.type, self->probe, contents_pixels(self->contents));
    }
    self->zeros_from = self->first + from;
    self->zeros_end = self->first + end;
    self->zeros = ABSENCE_NONE;
    /* An event that has its timestamp was written. */
    uint64_t timestamp = 0;
    if (self->layout.timestamps.by_event)
        TRY(field_read_whole(&self->layout.timestamps, self->first + from, &timestamp, error));
    if (!after && before == BRIGHT_PIXELS && self->survey.rows_share_storage && !timestamp)
        self->zeros = ABSENCE_UNWRITTEN;
    else if (self->holds_words || self->noise == NOISE_SHOWN ||
             (self->layout.is_small_data && !before && after == BRIGHT_PIXELS))
        self->zeros = ABSENCE_FILLED;
    return STATUS_OK;
}

/* One line of a frame nearly always shows that it is real, and costs much less than all of it. */
static enum status peek(struct hdf5_frames *self, uint64_t row, enum look *look, struct error *error)
{
    const struct replay_contents *stored = &self->stored;
    const struct shape *start = self->dataset.shape.rank > 3
                                    ? SHAPE(row, self->layout.channel, stored->rows / 3)
                                    : SHAPE(row, stored->rows / 3);
    if (++self->reads % READS_PER_OPENING == 0 && dataset_is_virtual(&self->dataset))
        TRY(dataset_reopen(self->file, self->open_name, &self->survey, &self->dataset, error));
    TRY(dataset_read(&self->dataset, start, 1, hdf5_native_type(stored->type), self->probe, error));
    *look = look_of(self, self->probe, stored->cols);
    return STATUS_OK;
}

/* Reads the frame if it is wanted, or if only its values can tell whether it is one. */
static enum status judge_values(struct hdf5_frames *self, uint64_t row, struct replay_frame *frame,
                                struct error *error)
{
    const size_t pixels = contents_pixels(self->contents);
    enum look look = LOOK_FILLED;
    if (!self->probe && !(self->probe = calloc(pixels, self->stored.type.bytes)))
        return FAIL_NO_MEMORY(error);
    if (!frame->values)
        TRY(peek(self, row, &look, error));
    if (look == LOOK_REAL)
        return STATUS_OK;
    void *values = frame->values ? frame->values : self->probe;
    TRY(read_values(self, row, values, error));
    look = look_of(self, values, pixels);
    if (look == LOOK_EMPTY)
        TRY(judge_zeros(self, row, error));
    frame->absence = look == LOOK_EMPTY ? self->zeros : look == LOOK_FILLED ? ABSENCE_FILLED : ABSENCE_NONE;
    return STATUS_OK;
}

static enum status mask_frame(struct hdf5_frames *self, uint64_t index, struct replay_frame *frame,
                              struct error *error)
{
    const size_t pixels = contents_pixels(self->contents);
    const uint8_t *sourced = self->dataset.shape.rank > 2 && !self->members ? self->survey.sourced : NULL;
    if (!sourced && !self->layout.mask_count)
        return STATUS_OK;
    if (!self->always_bad) {
        if (!(self->always_bad = calloc(pixels, 1)) || !(self->bad = malloc(pixels)))
            return FAIL_NO_MEMORY(error);
        for (size_t i = 0; sourced && i < pixels; i++)
            self->always_bad[i] = !sourced[self->layout.channel * pixels + i];
        TRY(layout_mask_frame(&self->layout, false, 0, self->always_bad, error));
    }
    frame->always_bad = self->always_bad;
    frame->bad = memcpy(self->bad, self->always_bad, pixels);
    return layout_mask_frame(&self->layout, true, index, self->bad, error);
}

static enum status read_frame(void *state, uint64_t index, struct replay_frame *frame, struct error *error)
{
    struct hdf5_frames *self = state;
    if (index < self->first)
        TRY(open_later_member(self, 0, error));
    while (index - self->first >= self->count && self->member + 1 < self->members)
        TRY(open_later_member(self, self->member + 1, error));
    const uint64_t row = index - self->first;
    frame->ended = row >= self->count;
    if (frame->ended)
        return STATUS_OK;
    if (row_bit(self->survey.unwritten, row))
        frame->absence = ABSENCE_UNWRITTEN;
    else
        TRY(layout_judge_event(&self->layout, index, frame, error));
    if (!frame->absence && self->judges_values)
        TRY(judge_values(self, row, frame, error));
    else if (!frame->absence && frame->values)
        TRY(read_values(self, row, frame->values, error));
    if (frame->absence || !frame->values)
        return STATUS_OK;
    TRY(layout_describe_frame(&self->layout, index, frame, error));
    return mask_frame(self, index, frame, error);
}

static enum status load_constants(void *state, const char *path, uint32_t panels, struct workers *workers,
                                  struct constants *constants, struct error *error)
{
    const struct hdf5_frames *self = state;
    const struct replay_contents *contents = self->contents;
    const struct constants_choice choice = {.segment_count = contents->segments.count,
                                            .segments = contents->segments.numbers,
                                            .is_high_gain = contents->is_high_gain};
    return constants_load_chosen(path, self->layout.request->detector, panels, choice, workers, constants,
                                 error);
}

static void close_frames(void *state)
{
    struct hdf5_frames *self = state;
    layout_close(&self->layout);
    /* It may be in another file. */
    if (self->dataset.id > 0)
        H5Dclose(self->dataset.id);
    hdf5_close(self->file);
    survey_free(&self->survey);
    free(self->probe);
    free(self->always_bad);
    free(self->bad);
}

const struct reader reader_hdf5 = {.name = "HDF5",
                                   .state_bytes = sizeof(struct hdf5_frames),
                                   .claims = claims,
                                   .open = open_frames,
                                   .read = read_frame,
                                   .load_constants = load_constants,
                                   .close = close_frames};
