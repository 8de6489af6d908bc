#include "harness/compare/store.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/stop.h"
#include "harness/recording/slac_recording.h"

static enum status open_file(struct store *store, const struct store_request *request, struct error *error)
{
    struct detector_settings detector = request->detector;
    store->is_code = request->role != STORE_REDUCED && request->scenario->source.replay.is_code;
    struct replay_input input = {.place = request->place,
                                 .units = request->units,
                                 .likely_units = request->likely_units,
                                 .may_be_reduced = request->role == STORE_REDUCED,
                                 .panels = detector.panels,
                                 /* Code may give frames without end. */
                                 .frames = store->is_code ? request->scenario->timing.events : 0,
                                 .is_code = store->is_code,
                                 .has_constants = request->role != STORE_REDUCED && detector.constants[0],
                                 .constants = detector.constants,
                                 .geometry = request->scenario->source.replay.geometry,
                                 .keeps_own_unit = true,
                                 .ignores_geometrys_unit = request->ignores_geometrys_unit,
                                 .packets = &request->scenario->link.packets};
    struct replay inspected;
    const struct replay *known = &store->replay;
    if (request->grid && reader_headerless.claims(store->path) && !reader_sls.claims(store->path)) {
        store->detector = *request->grid;
        input.panels = request->panels;
    } else {
        TRY(replay_inspect(&input, &detector, &store->detector, &inspected, error));
        known = &inspected;
    }
    TRY(replay_open(&input, &store->detector, 1, &store->replay, error));
    store->format = known->reader->name;
    store->contents = known->contents;
    store->units = known->units;
    store->units_assumed = known->units_assumed;
    const uint64_t frames = store->events = known->events;
    store->may_have_more = input.frames && known->contents.frames == input.frames;
    TRY(*request->timestamps
            ? column_load_timestamps(request->timestamps, store->path, &store->times, error)
            : column_find_timestamps(store->path, store->contents.part, frames, &store->times, error));
    if (store->times.timestamps && store->times.count != frames)
        return FAIL(error, STATUS_BAD_INPUT, "%s has %" PRIu64 " timestamps, but %s has %" PRIu64 " frames",
                    request->timestamps, store->times.count, store->place, frames);
    /* Those of an HDF5 file may be in any order, so they count only as a column. */
    store->has_timestamps =
        store->times.timestamps || (store->contents.has_timestamps && known->reader != &reader_hdf5);
    return STATUS_OK;
}

/* Our runs state the name and shape of their detector, but not the fields of its words. */
static enum status find_detector(struct store *store, const struct detector_settings *named,
                                 struct error *error)
{
    const struct recording *recording = &store->decoder.recording;
    struct built_in_detectors built_in;
    if (named->is_named)
        return detector_load(named->name, &store->detector, error);
    TRY(detector_list_built_ins(&built_in, error));
    for (const char *const *name = built_in.names; *name; name++) {
        TRY(detector_load(*name, &store->detector, error));
        if (!strcmp(store->detector.xtc2.name, recording->detector) &&
            store->detector.rows == recording->rows && store->detector.cols == recording->cols)
            return STATUS_OK;
    }
    if (store->units != UNITS_RAW)
        return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT,
                "%s holds raw words of %s, in panels of %u x %u; give its --detector", store->place,
                recording->detector, recording->rows, recording->cols);
}

/* What is wrong data to the verifier is bad input here. */
static enum status locate(const struct store *store, enum status status, struct error *error)
{
    if (status)
        error_prefix(error, "%s", store->place);
    return status == STATUS_WRONG_DATA ? STATUS_BAD_INPUT : status;
}

static enum status open_run(struct store *store, const struct store_request *request, const char *member,
                            struct error *error)
{
    const struct recording *recording = &store->decoder.recording;
    struct unstated unstated;
    TRY(unstated_from_settings(&request->detector, "", &request->scenario->reduce, &unstated, error));
    /* The user's bound is then another reduction's, and an original's lossy streams are never decoded. */
    unstated.needs_no_bound = request->role == STORE_ORIGINAL;
    unstated.error_bound = unstated.needs_no_bound ? 0 : unstated.error_bound;
    unstated.shape_option = "--detector NAME";
    unstated.member = member;
    TRY(locate(
        store,
        decoder_open(&store->decoder, store->folder, unstated, (unsigned)request->scenario->threads, error),
        error));
    const struct codec_facts *codec = codec_facts(recording->codec);
    store->is_run = store->has_timestamps = true;
    store->is_sample =
        request->role == STORE_BOTH || (request->role == STORE_ORIGINAL && !recording_is_exact(recording));
    store->format = "XTC2";
    store->units = store->is_sample || codec->holds_words ? UNITS_RAW : UNITS_KEV;
    store->contents = (struct replay_contents){
        .type = store->units == UNITS_RAW ? NUMBER_WORD : NUMBER_FLOAT,
        .planes = recording->panels,
        .rows = recording->rows,
        .cols = recording->cols,
    };
    snprintf(store->contents.part, PATH_MAX, "%s", recording->detector);
    if (*request->timestamps)
        return FAIL(error, STATUS_BAD_INPUT, "%s is a run, which has timestamps of its own", store->place);
    if (request->units && request->units != store->units)
        return FAIL(error, STATUS_BAD_INPUT, "%s is a run, whose values are %s and not %s", store->place,
                    units_names[store->units], units_names[request->units]);
    return request->role == STORE_REDUCED ? STATUS_OK : find_detector(store, &request->detector, error);
}

/* Tells a run that a pipeline has reduced from any other XTC2, whose faults the replay's reader will name. */
static bool is_reduced_run(const char *folder, const char *member)
{
    struct xtc2_run *run = NULL;
    const struct xtc2_event *configure;
    struct error unused;
    bool reduced = !xtc2_run_open_member(folder, member, &run, &unused) &&
                   !xtc2_run_next(run, &configure, &unused) && configure && recording_is_declared(configure);
    xtc2_run_close(run);
    return reduced;
}

enum status store_open(struct store *store, const struct store_request *request, struct error *error)
{
    const char *member = NULL;
    store->place = request->place;
    bool names_part = *replay_split_place(request->place, store->path);
    TRY(path_refuse_pipe(store->path, error));
    bool is_xtc2 = !names_part && reader_xtc2.claims(store->path);
    if (is_xtc2)
        TRY(xtc2_split_member(store->path, store->folder, &member, error));
    TRY(is_xtc2 && is_reduced_run(store->folder, member) ? open_run(store, request, member, error)
                                                         : open_file(store, request, error));
    store->numbers = calloc(store_pixels(store), store->contents.type.bytes);
    return store->numbers ? STATUS_OK : FAIL_NO_MEMORY(error);
}

static enum status gather_shots(struct store *store, struct error *error)
{
    const size_t count = store->contents.shot_names.count;
    if (!(store->shots = calloc(store->events * count, sizeof *store->shots)))
        return FAIL_NO_MEMORY(error);
    for (uint64_t row = 0; row < store->events; row++) {
        struct replay_frame frame = {0};
        TRY(replay_read_event(&store->replay, row, &frame, error));
        for (size_t i = 0; i < count; i++)
            store->shots[i * store->events + row] = frame.absence ? NAN : frame.shot[i];
    }
    return STATUS_OK;
}

enum status store_load_values(struct store *store, const char *place, struct event_column *column,
                              struct error *error)
{
    const struct shot_names *names = &store->contents.shot_names;
    char path[PATH_MAX];
    size_t index = 0;
    while (index < names->count && strcmp(names->names[index], place) != 0)
        index++;
    replay_split_place(place, path);
    if (!store->is_code || (index == names->count && path_exists(path)))
        return column_load_values(place, store->path, column, error);
    if (index == names->count)
        return FAIL(error, STATUS_BAD_INPUT, "'%s' is neither a file nor a name in the 'shot' of %s", place,
                    store->place);
    if (!store->shots)
        TRY(gather_shots(store, error));
    if (!(column->values = calloc(store->events, sizeof *column->values)))
        return FAIL_NO_MEMORY(error);
    memcpy(column->values, store->shots + index * store->events, store->events * sizeof *column->values);
    memcpy(column->path, store->path, sizeof column->path);
    column->count = store->events;
    return STATUS_OK;
}

enum status store_sort(struct store *store, struct error *error)
{
    return store->times.timestamps ? column_sort(&store->times, &store->order, error) : STATUS_OK;
}

static enum status next_of_run(struct store *store, bool *found, struct error *error)
{
    struct decoder *decoder = &store->decoder;
    do {
        TRY(stop_check(error));
        TRY(locate(store, decoder_next(decoder, found, error), error));
        store->damaged += *found && decoder->fate == EVENT_LOST;
        store->vetoed += *found && decoder->fate == EVENT_VETOED;
    } while (*found && store->is_sample && !(decoder->fate == EVENT_WRITTEN && decoder->has_raw));
    if (!*found)
        xtc2_run_check_ends(decoder->run, &store->contents.cut);
    store->event = (struct stored_event){decoder->events - 1, decoder->timestamp, decoder->fate};
    return STATUS_OK;
}

/* A reader learns an event's timestamp and fate only as it reads the frame. */
static enum status next_of_file(struct store *store, bool *found, struct error *error)
{
    if (!(*found = store->taken < store->events))
        return STATUS_OK;
    TRY(stop_check(error));
    const uint64_t row = store->order ? store->order[store->taken].row : store->taken;
    store->frame = (struct replay_frame){.values = store->numbers};
    TRY(replay_read_event(&store->replay, row, &store->frame, error));
    const bool lost = store->frame.incomplete || store->frame.absence;
    store->damaged += lost;
    store->event = (struct stored_event){
        .row = row,
        .timestamp = store->times.timestamps ? store->times.timestamps[row] : store->frame.timestamp,
        .fate = lost ? EVENT_LOST : EVENT_WRITTEN,
    };
    return STATUS_OK;
}

enum status store_next(struct store *store, bool *found, struct error *error)
{
    TRY((store->is_run ? next_of_run : next_of_file)(store, found, error));
    store->taken += *found;
    return STATUS_OK;
}

enum status store_use_device(struct store *store, struct device *device, struct error *error)
{
    return store->is_run ? gpu_decoder_open(&store->on_gpu, &store->decoder.recording, device, error)
                         : STATUS_OK;
}

enum status store_decode(struct store *store, void *numbers, struct stored_frame *frame, struct error *error)
{
    const struct decoder *decoder = &store->decoder;
    *frame = (struct stored_frame){
        .type = codec_facts(decoder->recording.codec)->holds_words ? NUMBER_WORD : NUMBER_FLOAT,
        .numbers = numbers,
        .only_sampled = decoder->only_sampled,
    };
    for (uint32_t panel = 0; panel < decoder->recording.panels; panel++)
        frame->bytes += (double)decoder->reduced[panel].size;
    return locate(store, gpu_decoder_frame(&store->on_gpu, decoder, numbers, error), error);
}

enum status store_read(struct store *store, struct stored_frame *frame, struct error *error)
{
    const struct replay_contents *contents = &store->contents;
    if (store->is_run && !store->is_sample)
        return store_decode(store, store->numbers, frame, error);
    *frame =
        (struct stored_frame){.type = contents->type, .numbers = store->numbers, .masked = store->frame.bad};
    if (store->is_sample)
        return locate(store, decoder_raw(&store->decoder, store->numbers, error), error);
    frame->bytes = contents->may_be_compressed ? (double)contents->stored_bytes / (double)contents->frames
                                               : (double)(store_pixels(store) * contents->stored_type.bytes);
    return STATUS_OK;
}

void store_close(struct store *store)
{
    replay_close(&store->replay);
    gpu_decoder_close(&store->on_gpu);
    decoder_close(&store->decoder);
    free(store->times.timestamps);
    free(store->shots);
    free(store->order);
    free(store->numbers);
}
