/* The frames of a user's Python function, or of psana. */
#include <inttypes.h>
#include <stdlib.h>

#include "common/base/log.h"
#include "common/base/util.h"
#include "common/detector/constants_assembly.h"
#include "common/io/json_file.h"
#include "emulator/replay/lcls.h"
#include "emulator/replay/python_source.h"

#define NOTICE_SECONDS 15

struct python_frames {
    const struct replay_request *request;
    struct replay_contents *contents;
    struct python_source *source;
    json_t *description;
    size_t pixels, number_bytes;
    bool has_mask; /* of its own, whatever a geometry adds to the contents */

    /* The event in hand has `events` - 1 others before it. `frames` counts those of them that are there. */
    uint64_t events, frames, last_timestamp;
    struct python_answer answer;
    uint8_t *bad;
    float *psanas;
    uint64_t notice_at;

    struct lcls_detector lcls;
    struct gain_modes modes;
};

static enum status locate(const struct python_frames *self, enum status status, struct error *error)
{
    if (status)
        error_prefix(error, "%s", self->request->input.place);
    return status;
}

static enum status receive_values(struct python_frames *self, void *values, struct error *error)
{
    const struct replay_contents *contents = self->contents;
    const size_t pixels = self->pixels;
    if ((self->has_mask && !self->bad && !(self->bad = malloc(pixels))) ||
        (contents->has_psanas && !self->psanas && !(self->psanas = malloc(pixels * sizeof(float)))))
        return FAIL_NO_MEMORY(error);
    TRY(python_source_receive(self->source, values, pixels * self->number_bytes, error));
    TRY(python_source_receive(self->source, self->bad, self->bad ? pixels : 0, error));
    return python_source_receive(self->source, self->psanas, self->psanas ? pixels * sizeof(float) : 0,
                                 error);
}

/* `index` is the event in hand, or the next. */
static enum status fetch(struct python_frames *self, uint64_t index, void *values, struct error *error)
{
    const uint64_t wanted = self->request->input.frames;
    const bool is_new = index == self->events;
    self->source->is_peeking = is_new && wanted && self->frames >= wanted && !values;
    enum status status =
        python_source_ask(self->source, values ? PYTHON_READ : PYTHON_LOOK, index, &self->answer, error);
    if (!status && values && self->answer.outcome == PYTHON_GIVEN)
        status = receive_values(self, values, error);
    if (status) {
        /* No other --detector would mend this. */
        self->contents->fits_detector = true;
        error_prefix(error, "event %" PRIu64, index);
        return status;
    }
    self->events += is_new;
    if (!is_new || self->answer.outcome != PYTHON_GIVEN)
        return STATUS_OK;
    self->contents->times_do_not_rise |= self->frames++ && self->answer.timestamp <= self->last_timestamp;
    self->last_timestamp = self->answer.timestamp;
    return STATUS_OK;
}

/* A source may never end, and would then be counted in silence. */
static void show_counting(struct python_frames *self)
{
    if (self->request->input.frames || clock_now() < self->notice_at)
        return;
    log_line("counting the frames of %s: %" PRIu64 " so far; --events N takes the first N",
             self->request->input.place, self->frames);
    self->notice_at = UINT64_MAX;
}

static enum status read_frame(void *state, uint64_t index, struct replay_frame *frame, struct error *error)
{
    struct python_frames *self = state;
    if (index + 1 < self->events)
        self->events = self->frames = 0;
    while (self->events < index)
        TRY(locate(self, fetch(self, self->events, NULL, error), error));
    TRY(locate(self, fetch(self, index, frame->values, error), error));
    if (frame->values)
        self->notice_at = UINT64_MAX;
    show_counting(self);
    frame->ended = self->answer.outcome == PYTHON_ENDED;
    frame->absence = self->answer.outcome == PYTHON_ABSENT ? ABSENCE_UNWRITTEN : ABSENCE_NONE;
    frame->timestamp = self->answer.timestamp;
    frame->bad = self->bad;
    frame->always_bad = self->contents->chooses_constants ? self->bad : NULL; /* psana's is the run's */
    frame->psanas = self->psanas;
    memcpy(frame->shot, self->answer.shot, sizeof frame->shot);
    return STATUS_OK;
}

static struct shape shape_at(const json_t *object)
{
    const json_t *lengths = json_object_get(object, "shape");
    struct shape shape = {.rank = (int)min_u64(json_array_size(lengths), H5S_MAX_RANK)};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = (hsize_t)json_integer_value(json_array_get(lengths, (size_t)i));
    return shape;
}

/* The caller frees *numbers, also after a failure. */
static enum status fetch_array(const struct python_frames *self, const json_t *listed, size_t number_bytes,
                               void **numbers, struct error *error)
{
    const struct shape shape = shape_at(listed);
    struct python_answer answer;
    if (!(*numbers = calloc(shape_elements(&shape, 0) + 1, number_bytes)))
        return FAIL_NO_MEMORY(error);
    self->source->is_peeking = false;
    TRY(python_source_ask(self->source, PYTHON_ARRAY, (uint64_t)json_number_at(listed, "index"), &answer,
                          error));
    return python_source_receive(self->source, *numbers, shape_elements(&shape, 0) * number_bytes, error);
}

static enum status take_modes(struct python_frames *self, const json_t *settings, struct error *error)
{
    gain_modes_begin(&self->modes, self->lcls.type, self->request->detector, self->lcls.segments.count);
    for (size_t i = 0; i < json_array_size(settings); i++) {
        const json_t *listed = json_array_get(settings, i);
        const struct shape shape = shape_at(listed);
        void *bytes;
        enum status status = fetch_array(self, listed, 1, &bytes, error);
        if (!status)
            status = gain_modes_take(&self->modes, (uint32_t)json_number_at(listed, "panel"),
                                     json_text_at(listed, "name"), bytes, shape_elements(&shape, 0), error);
        free(bytes);
        TRY(status);
    }
    return gain_modes_settle(&self->modes, error);
}

static enum status describe_lcls(struct python_frames *self, const json_t *said, struct error *error)
{
    struct replay_contents *contents = self->contents;
    const struct detector *detector = self->request->detector;
    const json_t *segments = json_object_get(said, "segments"), *cautions = json_object_get(said, "cautions");
    struct lcls_detector *found = &self->lcls;
    snprintf(found->name, sizeof found->name, "%s", json_text_at(said, "name"));
    snprintf(found->type, sizeof found->type, "%s", json_text_at(said, "type"));
    found->segments.count = (uint32_t)min_u64(json_array_size(segments), DETECTOR_MAX_PANELS);
    for (uint32_t i = 0; i < found->segments.count; i++)
        found->segments.numbers[i] = (uint32_t)json_integer_value(json_array_get(segments, i));
    for (size_t i = 0; i < json_array_size(cautions); i++)
        contents_caution(contents, "%s", json_string_value(json_array_get(cautions, i)));
    TRY(text_format(contents->geometry, sizeof contents->geometry, error, "%s",
                    json_text_at(said, "geometry")));
    contents->chooses_constants = true;
    if ((contents->has_psanas = contents->units == UNITS_RAW)) {
        if (contents->rows != detector->rows || contents->cols != detector->cols ||
            !lcls_may_be(found, self->request)) {
            lcls_refuse_description(found, SHAPE(contents->rows, contents->cols), self->request, error);
            text_append(error->message, sizeof error->message, "; or add frames=calib for psana's values");
            return STATUS_BAD_INPUT;
        }
        contents->fits_detector = true;
        TRY(take_modes(self, json_object_get(said, "settings"), error));
    }
    lcls_describe(found, &self->modes, contents);
    if (contents->has_psanas)
        text_append(contents->summary.text, sizeof contents->summary.text,
                    "%severy calibrated value is held to psana's det.raw.calib",
                    contents->summary.text[0] ? "; " : "");
    return STATUS_OK;
}

static enum status describe(struct python_frames *self, struct error *error)
{
    struct replay_contents *contents = self->contents;
    struct python_answer answer;
    size_t units;
    TRY(python_source_ask(self->source, PYTHON_DESCRIBE, 0, &answer, error));
    const json_t *said = self->description = json_loads(self->source->text, 0, NULL);
    const json_t *names = json_object_get(said, "shot"), *lcls = json_object_get(said, "lcls");
    const struct shape frame = shape_at(said);
    TRY(contents_of_shape(
        (struct number_type){*json_text_at(said, "kind"), (uint32_t)json_number_at(said, "bytes")},
        SHAPE(1, frame.dims[0], frame.dims[1], frame.dims[2]), contents, error));
    TRY(name_find(json_text_at(said, "units"), units_names, "unit", &units, error));
    contents->units = (enum units)units;
    contents->photon_kev = json_number_at(said, "photon_kev");
    self->pixels = contents_pixels(contents);
    self->number_bytes = contents->type.bytes;
    self->has_mask = contents->has_mask = json_is_true(json_object_get(said, "has_mask"));
    contents->has_timestamps = json_is_true(json_object_get(said, "has_timestamps"));
    contents->shot_names.count = min_u64(json_array_size(names), SHOT_MOST_VALUES);
    for (size_t i = 0; i < contents->shot_names.count; i++)
        snprintf(contents->shot_names.names[i], SHOT_NAME_SIZE, "%s",
                 json_string_value(json_array_get(names, i)));
    contents->frames = UINT64_MAX;
    contents->needs_counting = true;
    return lcls ? describe_lcls(self, lcls, error) : STATUS_OK;
}

static enum status find_first_frame(struct python_frames *self, struct error *error)
{
    do
        TRY(fetch(self, self->events, NULL, error));
    while (self->answer.outcome == PYTHON_ABSENT);
    if (self->answer.outcome == PYTHON_GIVEN)
        return STATUS_OK;
    self->contents->fits_detector = true;
    return FAIL(error, STATUS_BAD_INPUT,
                "it gives no frame in %" PRIu64 " events; one of only markers and masked pixels is none",
                self->events - 1);
}

static enum status open_source(void *state, const struct replay_request *request,
                               struct replay_contents *contents, struct error *error)
{
    struct python_frames *self = state;
    *self = (struct python_frames){
        .request = request, .contents = contents, .notice_at = clock_now() + NOTICE_SECONDS * NS_PER_SECOND};
    enum status status = python_source_acquire(request, &self->source, error);
    contents->fits_detector = status != STATUS_OK;
    TRY(status);
    TRY(locate(self, find_first_frame(self, error), error));
    return locate(self, describe(self, error), error);
}

static enum status assemble(const struct python_frames *self, const json_t *said, struct assembly *assembly,
                            struct error *error)
{
    const json_t *arrays = json_object_get(said, "constants"), *nominal = json_object_get(said, "nominal");
    for (size_t i = 0; i < json_array_size(arrays); i++) {
        const json_t *listed = json_array_get(arrays, i);
        const struct shape shape = shape_at(listed);
        struct constant_part part = {CONSTANT_PEDESTALS, CONSTANT_ALL, CONSTANT_ALL, false};
        void *values;
        while (part.kind < CONSTANT_MASK &&
               strcmp(constant_names[part.kind], json_text_at(listed, "name")) != 0)
            part.kind++;
        enum status status = fetch_array(self, listed, sizeof(float), &values, error);
        status = status ? status : assembly_add(assembly, part, &shape, values, error);
        free(values);
        if (status) {
            error_prefix(error, "psana's %s", constant_names[part.kind]);
            return status;
        }
    }
    TRY(assembly_finish(assembly, error));
    struct constants *constants = assembly->constants;
    const uint32_t all = (1u << constants->ranges) - 1;
    constants->nominal_pedestals |= all & (uint32_t)json_integer_value(json_array_get(nominal, 0));
    constants->nominal_gains |= all & (uint32_t)json_integer_value(json_array_get(nominal, 1));
    return constants_check_live(constants, "psana's constants", error);
}

/* psana has been given the user's constants, if there are any, and hands them back as it uses them. */
static enum status load_constants(void *state, const char *path, uint32_t panels, struct workers *workers,
                                  struct constants *constants, struct error *error)
{
    const struct python_frames *self = state;
    const struct detector *detector = self->request->detector;
    struct assembly assembly;
    if (!self->contents->has_psanas)
        return constants_load(self->contents->chooses_constants ? "" : path, detector, panels, workers,
                              constants, error);
    if (panels > self->contents->planes)
        return FAIL(error, STATUS_BAD_INPUT, "--panels is %u, but psana has the constants of only %" PRIu64,
                    panels, self->contents->planes);
    TRY(assembly_begin(&assembly, detector, panels, lcls_choice(&self->lcls, &self->modes), constants,
                       error));
    enum status status = assemble(self, json_object_get(self->description, "lcls"), &assembly, error);
    if (status)
        constants_free(constants);
    return locate(self, status, error);
}

static void close_source(void *state)
{
    struct python_frames *self = state;
    python_source_release(self->source);
    json_decref(self->description);
    gain_modes_free(&self->modes);
    free(self->bad);
    free(self->psanas);
}

const struct reader reader_python = {.name = "Python",
                                     .state_bytes = sizeof(struct python_frames),
                                     .open = open_source,
                                     .read = read_frame,
                                     .load_constants = load_constants,
                                     .close = close_source};
