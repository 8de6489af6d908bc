#include "emulator/replay/replay.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/log.h"
#include "common/base/stop.h"
#include "common/base/util.h"
#include "emulator/replay/assumed_kev.h"
#include "emulator/scenes/geometry.h"

/* The first that claims a file reads it. Those that go by its content come first. */
static const struct reader *const readers[] = {&reader_capture, &reader_npy, &reader_hdf5,
                                               &reader_xtc2,    &reader_sls, &reader_headerless};

enum status contents_of_shape(struct number_type type, const struct shape *shape,
                              struct replay_contents *contents, struct error *error)
{
    if (shape->rank < 2 || shape->rank > 4 || !shape_elements(shape, 0) || !number_type_known(type))
        return FAIL(error, STATUS_BAD_INPUT,
                    "is %s %s, but a replay needs a frame or more: (rows, cols), (frames, rows, cols) or "
                    "(frames, panels, rows, cols); or " READ_IN_PYTHON,
                    number_type_text(type).text, shape_text(shape).text);
    contents->type = type;
    contents->frames = shape->rank > 2 ? shape->dims[0] : 1;
    contents->planes = shape->rank > 3 ? shape->dims[1] : 1;
    contents->rows = shape->dims[shape->rank - 2];
    contents->cols = shape->dims[shape->rank - 1];
    return STATUS_OK;
}

void contents_caution(struct replay_contents *contents, const char *format, ...)
{
    char sentence[sizeof contents->cautions];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(sentence, sizeof sentence, format, arguments);
    va_end(arguments);
    text_append(contents->cautions, sizeof contents->cautions, "%s\n", sentence);
}

void contents_limit_values(struct replay_contents *contents, double lowest, double highest)
{
    contents->lowest = contents->has_valid_range ? fmax(contents->lowest, lowest) : lowest;
    contents->highest = contents->has_valid_range ? fmin(contents->highest, highest) : highest;
    contents->has_valid_range = true;
}

void contents_limit_type(struct replay_contents *contents, struct number_type type)
{
    const double half = ldexp(1, 8 * (int)type.bytes - 1);
    if (type.kind == 'u')
        contents_limit_values(contents, -INFINITY, 2 * half - (type.bytes < 4 ? 2 : 3));
    else
        contents_limit_values(contents, 1 - half, half - 2);
}

void contents_offer_energy(struct replay_contents *contents, double kev)
{
    if (contents->photon_kev == 0 && kev >= 0.1 && kev <= 100)
        contents->photon_kev = kev;
}

bool request_takes_words(const struct replay_request *request, const struct replay_contents *contents)
{
    const struct replay_input *input = &request->input;
    const enum units units = input->units      ? input->units
                             : contents->units ? contents->units
                                               : input->likely_units;
    return units ? units == UNITS_RAW : number_type_is_word(contents->type) && !contents->is_scaled;
}

enum noise frame_noise(struct number_type type, const void *values, size_t count)
{
    const uint8_t *bytes = values;
    size_t below = 0, above = 0;
    if (!memcmp(bytes, bytes + type.bytes, (count - 1) * type.bytes) ||
        numbers_are_markers(type, bytes, count))
        return NOISE_UNKNOWN;
    for (size_t i = 0; i < count && min_u64(below, above) < BRIGHT_PIXELS; i++) {
        double value;
        numbers_widen(type, bytes + i * type.bytes, 1, &value);
        below += value < 0;
        above += value > 0;
    }
    return min_u64(below, above) < BRIGHT_PIXELS ? NOISE_NONE : NOISE_SHOWN;
}

enum status request_check_no_part(const struct replay_request *request, struct error *error)
{
    if (*request->part)
        return FAIL(error, STATUS_BAD_INPUT, "%s holds one array, so leave out ':%s'", request->path,
                    request->part);
    return STATUS_OK;
}

const char *replay_split_place(const char *place, char path[PATH_MAX])
{
    const char *part = "";
    snprintf(path, PATH_MAX, "%s", place);
    for (char *colon; !place_is_psanas(path) && !path_exists(path) && (colon = strrchr(path, ':'));) {
        *colon = '\0';
        part = place + (colon - path) + 1;
    }
    return part;
}

static enum status split_place(const char *place, struct replay_request *request, struct error *error)
{
    char *path = request->path;
    request->part = replay_split_place(place, path);
    if (access(path, R_OK))
        return FAIL(error, STATUS_BAD_INPUT, "%s: %s", place, strerror(errno));
    if (path_is_folder(path))
        return STATUS_OK;
    FILE *file;
    uint64_t bytes;
    TRY(file_open(path, &file, &bytes, error));
    fclose(file);
    return STATUS_OK;
}

/* A scenario or a result may come from anyone, so a place in one never loads code. */
static enum status check_code(const char *place, struct replay_request *request, struct error *error)
{
    request->part = replay_split_place(place, request->path);
    const bool is_psanas = place_is_psanas(place), is_script = path_has_suffix(request->path, "py");
    if (!request->input.is_code && (is_psanas || is_script))
        return FAIL(error, STATUS_BAD_INPUT, "%s is code, which only the flag --frames-from loads", place);
    if (!request->input.is_code || is_psanas)
        return STATUS_OK;
    if (!is_script || !*request->part)
        return FAIL(error, STATUS_BAD_INPUT,
                    "--frames-from: '%s' is neither FILE.py:FUNCTION nor psana:exp=E,run=R,dir=D,detector=N",
                    place);
    return STATUS_OK;
}

static enum status find_reader(struct replay *replay, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(readers) && !replay->reader; i++)
        if (readers[i]->claims(replay->request.path))
            replay->reader = readers[i];
    if (replay->reader)
        return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT,
                "%s is not HDF5, .npy or a capture, and its name does not end in .xtc2, .raw, .bin or "
                "_master_N.json; " READ_IN_PYTHON,
                replay->request.path);
}

static enum status settle_units(struct replay *replay, struct error *error)
{
    const struct replay_contents *contents = &replay->contents;
    const struct detector *detector = replay->request.detector;
    enum units given = replay->request.input.units;
    bool words = number_type_is_word(contents->type);
    if (contents->units == UNITS_RAW && given != UNITS_AUTO && given != UNITS_RAW)
        return FAIL(error, STATUS_BAD_INPUT, "holds raw words, so leave out --units %s", units_names[given]);
    replay->units = given ? given : contents->units;
    replay->units_assumed = !replay->units && (!words || replay->request.input.likely_units);
    if (!replay->units)
        replay->units = replay->request.input.likely_units;
    if (!replay->units)
        replay->units = words ? UNITS_RAW : contents->type.kind == 'f' ? UNITS_KEV : UNITS_PHOTONS;
    if (replay->units != UNITS_RAW || (words && holds_whole_panels(detector, contents->rows, contents->cols)))
        return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT,
                "holds %s images of %" PRIu64 " x %" PRIu64
                ", but raw words of %s are uint16 in panels of %u x %u; "
                "name their --detector, or give --units keV or photons",
                number_type_text(contents->type).text, contents->rows, contents->cols, detector->name,
                detector->rows, detector->cols);
}

static enum status lay_out(struct replay *replay, struct error *error)
{
    const struct replay_contents *contents = &replay->contents;
    const struct shape *frame = SHAPE(contents->planes, contents->rows, contents->cols);
    if (shape_elements(frame, 0) > DETECTOR_MAX_FRAME_PIXELS)
        return FAIL(error, STATUS_BAD_INPUT, "has frames of %s; the limit is %d pixels",
                    shape_text(frame).text, DETECTOR_MAX_FRAME_PIXELS);
    TRY(settle_units(replay, error));
    replay->slab = slab_of(replay->request.detector, contents->planes * contents->rows, contents->cols);
    if (replay->slab.panels > DETECTOR_MAX_PANELS)
        return FAIL(
            error, STATUS_BAD_INPUT, "its frames of %s fill %u panels of %s, but a run has 1 to %d panels",
            shape_text(frame).text, replay->slab.panels, replay->request.detector->name, DETECTOR_MAX_PANELS);
    return STATUS_OK;
}

static enum status locate(const struct replay *replay, enum status status, struct error *error)
{
    if (status && replay->contents.part[0])
        error_prefix(error, "%s", replay->contents.part);
    if (status)
        error_prefix(error, "%s", replay->request.path);
    return status;
}

enum status replay_read_event(struct replay *replay, uint64_t event, struct replay_frame *frame,
                              struct error *error)
{
    return correction_read(&replay->correction, replay->reader, replay->state, event, frame, error);
}

static enum status read_event(struct replay *replay, uint64_t event, void *values, struct replay_frame *frame,
                              struct error *error)
{
    *frame = (struct replay_frame){.values = values, .ended = event >= replay->most_events};
    TRY(stop_check(error));
    return frame->ended ? STATUS_OK : replay_read_event(replay, event, frame, error);
}

static enum status count_frames(struct replay *replay, struct error *error)
{
    uint64_t *frames = &replay->contents.frames;
    replay->most_events = UINT64_MAX;
    replay->events = *frames;
    if (!replay->contents.needs_counting)
        return STATUS_OK;
    replay->most_events = *frames;
    for (replay->events = *frames = 0; *frames < replay->request.most_frames; replay->events++) {
        struct replay_frame frame;
        enum status status = read_event(replay, replay->events, NULL, &frame, error);
        if (status == STATUS_BAD_INPUT && *frames)
            text_append(error->message, sizeof error->message,
                        "; --events %" PRIu64 " replays the frames before that", *frames);
        TRY(status);
        if (frame.ended)
            break;
        *frames += !frame.absence;
    }
    if (*frames)
        return STATUS_OK;
    error_format(error,
                 "none of its %" PRIu64 " events has a frame: each is marked bad, filled in, cut off or not "
                 "written whole",
                 replay->events);
    return locate(replay, STATUS_BAD_INPUT, error);
}

enum status replay_open(const struct replay_input *input, const struct detector *detector,
                        uint64_t most_frames, struct replay *replay, struct error *error)
{
    replay->request =
        (struct replay_request){.input = *input, .detector = detector, .most_frames = most_frames};
    TRY(check_code(input->place, &replay->request, error));
    if (!place_is_psanas(input->place))
        TRY(split_place(input->place, &replay->request, error));
    TRY(path_refuse_pipe(replay->request.path, error));
    replay->reader = input->is_code ? &reader_python : NULL;
    TRY(find_reader(replay, error));
    if (!(replay->state = calloc(1, replay->reader->state_bytes)))
        return FAIL_NO_MEMORY(error);
    if (input->geometry && *input->geometry)
        TRY(crystfel_rules_load(input->geometry, &replay->correction.rules, error));
    replay->request.rules = replay->correction.rules;
    TRY(replay->reader->open(replay->state, &replay->request, &replay->contents, error));
    TRY(correction_open(&replay->correction, &replay->request, replay->reader == &reader_hdf5,
                        &replay->contents, error));
    TRY(locate(replay, lay_out(replay, error), error));
    return count_frames(replay, error);
}

/* This reads the frame that has `index` others before it, and counts the absent events on the way. */
static enum status read_frame(struct replay *replay, uint64_t index, void *values, struct replay_frame *frame,
                              struct error *error)
{
    if (!replay->contents.needs_counting)
        replay->next_frame = replay->next_event = index;
    if (index < replay->next_frame)
        replay->next_frame = replay->next_event = 0;
    do {
        TRY(read_event(replay, replay->next_event, replay->next_frame == index ? values : NULL, frame,
                       error));
        if (frame->ended)
            return FAIL(error, STATUS_BAD_INPUT, "%s has become shorter since it was opened",
                        replay->request.path);
        if (replay->next_event++ >= replay->events_read) {
            replay->events_read = replay->next_event;
            replay->absent[frame->absence] += frame->absence != ABSENCE_NONE;
            replay->padded_frames += frame->padded;
        }
        replay->next_frame += !frame->absence;
    } while (replay->next_frame <= index);
    return STATUS_OK;
}

void replay_finish(struct replay *replay)
{
    struct replay_frame frame;
    struct error unused;
    if (!replay->contents.needs_counting)
        return;
    for (; !read_event(replay, replay->events_read, NULL, &frame, &unused) && !frame.ended && frame.absence;
         replay->events_read++) {
        replay->absent[frame.absence]++;
        replay->padded_frames += frame.padded;
    }
}

uint64_t replay_absent_events(const struct replay *replay)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < ABSENCES; i++)
        sum += replay->absent[i];
    return sum;
}

/* The mask holds for the whole run, so a pixel that has had no reading yet is followed to the run's last
 * frame. `frame` is the last that was surveyed. */
static enum status survey_later_frames(struct replay *replay, struct replay_frame frame, struct error *error)
{
    const uint64_t wanted = replay->request.input.frames ? replay->request.input.frames : UINT64_MAX;
    const uint64_t events = replay->contents.needs_counting ? replay->most_events : replay->contents.frames;
    for (uint64_t event = replay->next_event, index = replay->next_frame; index < wanted && event < events;
         event++) {
        if (!frame.absence &&
            !digitiser_has_doubts(&replay->digitiser, frame.always_bad, replay->correction.always_bad))
            break;
        TRY(read_event(replay, event, replay->values, &frame, error));
        if (frame.ended)
            break;
        if (!frame.absence)
            TRY(digitiser_survey(&replay->digitiser, frame.values, frame.bad, error));
        index += !frame.absence;
    }
    return STATUS_OK;
}

static enum status check_assumed_kev(const struct replay *replay, const struct replay_frame *frame,
                                     struct error *error)
{
    const struct number_type type = replay->contents.type;
    struct assumed_kev signs = {.photon = replay->photon_kev};
    for (size_t i = 0; i < (size_t)replay->slab.rows * replay->slab.cols; i++) {
        double value;
        numbers_widen(type, (const uint8_t *)frame->values + i * type.bytes, 1, &value);
        assumed_kev_add(&signs, frame->bad && frame->bad[i] ? NAN : value);
    }
    const char *objection = assumed_kev_objection(&signs);
    if (!objection)
        return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT,
                "does not state its unit, and has %s for keV at %g keV a photon; give --units photons or keV",
                objection, signs.photon);
}

static enum status mask_markers(struct replay *replay, struct constants *constants, struct error *error)
{
    struct replay_frame frame = {0};
    for (uint64_t index = 0; index < min_u64(replay->contents.frames, REPLAY_MASK_FRAMES); index++) {
        TRY(read_frame(replay, index, replay->values, &frame, error));
        if (replay->units_assumed && replay->units == UNITS_KEV && replay->photon_kev > 0)
            TRY(locate(replay, check_assumed_kev(replay, &frame, error), error));
        TRY(digitiser_survey(&replay->digitiser, replay->units == UNITS_RAW ? NULL : frame.values, frame.bad,
                             error));
    }
    if (replay->units != UNITS_RAW && replay->contents.frames >= REPLAY_MASK_FRAMES)
        TRY(survey_later_frames(replay, frame, error));
    return locate(replay, digitiser_mask(&replay->digitiser, constants, error), error);
}

enum status replay_load_constants(const struct replay *replay, const char *path, uint32_t panels,
                                  struct workers *workers, struct constants *constants, struct error *error)
{
    return replay->reader->load_constants
               ? replay->reader->load_constants(replay->state, path, panels, workers, constants, error)
               : constants_load(path, replay->request.detector, panels, workers, constants, error);
}

void replay_choose_energy(struct replay *replay, double photon_kev)
{
    replay->photon_kev = photon_kev > 0 ? photon_kev : replay->contents.photon_kev;
    replay->photon_kev_assumed = replay->units == UNITS_PHOTONS && replay->photon_kev == 0;
    if (replay->photon_kev_assumed)
        replay->photon_kev = usual_beam.photon_kev;
}

enum status replay_begin_again(struct replay *replay, double photon_kev, const struct constants *constants,
                               struct workers *workers, struct error *error)
{
    const struct slab *slab = &replay->slab;
    replay_choose_energy(replay, photon_kev);
    replay->digitiser =
        (struct digitiser){.detector = replay->request.detector,
                           .constants = constants,
                           .workers = workers,
                           .slab = *slab,
                           .type = replay->contents.type,
                           .kev_per_unit = replay->units == UNITS_PHOTONS ? replay->photon_kev : 1};
    /* Panels that lie one after another are read straight into the caller's memory. */
    if (!replay_adds_to_mask(replay) && slab->across == 1 && slab->panels <= constants->panels)
        return STATUS_OK;
    if (!(replay->values = malloc((size_t)slab->rows * slab->cols * replay->contents.type.bytes)))
        return FAIL_NO_MEMORY(error);
    return STATUS_OK;
}

enum status replay_begin(struct replay *replay, double photon_kev, struct constants *constants,
                         struct workers *workers, struct error *error)
{
    if (replay->units != UNITS_RAW && !replay->request.input.has_constants &&
        constants->nominal_gains >> (constants->ranges - 1))
        digitiser_widen_nominal(replay->request.detector, constants);
    TRY(replay_begin_again(replay, photon_kev, constants, workers, error));
    return replay_adds_to_mask(replay) ? mask_markers(replay, constants, error) : STATUS_OK;
}

enum status replay_read(struct replay *replay, uint64_t index, uint16_t *words, struct frame_truth *truth,
                        struct error *error)
{
    struct replay_frame frame;
    TRY(read_frame(replay, index, replay->values ? replay->values : words, &frame, error));
    bool first_time = index >= replay->frames_read;
    if (replay->units == UNITS_RAW)
        slab_cut(&replay->slab, replay->request.detector, replay->digitiser.constants->panels, frame.values,
                 words);
    else
        digitiser_convert(&replay->digitiser, frame.values, frame.bad, first_time, words);
    if (first_time) {
        replay->frames_read = index + 1;
        if (replay->units == UNITS_RAW)
            constants_note_use(replay->digitiser.constants, replay->request.detector, words,
                               &replay->nominal);
    }
    *truth = (struct frame_truth){.incomplete = frame.incomplete,
                                  .input = replay->digitiser.input,
                                  .psanas = frame.psanas,
                                  .origin = {replay->next_event - 1, frame.timestamp}};
    memcpy(truth->origin.shot, frame.shot, sizeof frame.shot);
    return STATUS_OK;
}

void replay_close(struct replay *replay)
{
    if (replay->state)
        replay->reader->close(replay->state);
    correction_close(&replay->correction);
    free(replay->state);
    free(replay->values);
    free(replay->digitiser.seen);
    free(replay->digitiser.input);
}

static enum status open_as(const struct replay_input *input, const char *name, struct detector *detector,
                           struct replay *replay, struct error *error)
{
    *replay = (struct replay){0};
    TRY(detector_load(name, detector, error));
    enum status status =
        replay_open(input, detector, input->frames ? input->frames : UINT64_MAX, replay, error);
    replay_close(replay);
    return status;
}

enum status replay_inspect(const struct replay_input *asked, struct detector_settings *settings,
                           struct detector *detector, struct replay *replay, struct error *error)
{
    struct built_in_detectors built_in;
    struct error later;
    struct replay_input input = *asked;
    input.detector_is_guess = !settings->is_named;
    enum status status = open_as(&input, settings->name, detector, replay, error);
    /* No other detector would be a better guess for a file that leaves its shape open. */
    if (!status || settings->is_named || !replay->reader || replay->reader->needs_detector ||
        replay->contents.fits_detector || detector_list_built_ins(&built_in, &later))
        return status;
    for (const char *const *name = built_in.names; *name; name++) {
        const enum status tried = open_as(&input, *name, detector, replay, &later);
        if (!tried) {
            log_line("taking --detector %s, which fits the file", *name);
            return text_format(settings->name, sizeof settings->name, error, "%s", *name);
        }
        if (replay->contents.fits_detector)
            return FAIL(error, tried, "%s", later.message);
    }
    return status;
}
