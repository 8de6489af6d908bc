/* These reductions were made earlier: they are in a second file, or in the run that has the originals. */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "harness/compare/comparison.h"

/* Takes a run's promises from its Configure. A stage or roibin changes the values that the bound refers to.
 */
static void describe_run(struct comparison *comparison, const struct recording *recording)
{
    const struct codec_facts *codec = codec_facts(recording->codec);
    snprintf(comparison->name.text, sizeof comparison->name.text, "%s", recording->algorithm);
    comparison->has_bound = !recording_has_stage(recording) && !codec->keeps_boxes &&
                            (recording->error_bound > 0 || recording_is_exact(recording));
    comparison->error_bound = recording->error_bound;
    comparison->has_veto |= recording_has_trigger(recording) || recording->has_trigger_results;
}

struct own_frames {
    float *decoded;
};

static enum status open_own_frames(struct comparison *comparison, struct error *error)
{
    struct own_frames *self = comparison->state;
    const struct recording *recording = &comparison->original.decoder.recording;
    if (codec_facts(recording->codec)->holds_words)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s holds every event's raw words, so nothing in it is lost; give --codec, --filter or "
                    "--function to try a reduction on them",
                    comparison->original.place);
    describe_run(comparison, recording);
    self->decoded = malloc(values_count(&comparison->values) * sizeof *self->decoded);
    return self->decoded ? STATUS_OK : FAIL_NO_MEMORY(error);
}

static enum status decode_own_frame(struct comparison *comparison, const struct stored_frame *input,
                                    struct stored_frame *reduced, bool *lost, struct error *error)
{
    (void)input;
    const struct own_frames *self = comparison->state;
    *lost = false;
    return store_decode(&comparison->original, self->decoded, reduced, error);
}

static enum status finish_own_frames(struct comparison *comparison, struct error *error)
{
    (void)error;
    const struct decoder *decoder = &comparison->original.decoder;
    comparison_note(comparison->summary,
                    "reduced: the same events' %s streams, among %" PRIu64 " events of the run",
                    comparison->name.text, decoder->events);
    if (decoder->recording.from_slac && !comparison->has_veto)
        comparison_note(comparison->cautions,
                        "No stream has the trigger's results (triginfo), so the verdict "
                        "does not cover what a veto may have dropped.");
    return STATUS_OK;
}

static void close_own_frames(void *state)
{
    free(((struct own_frames *)state)->decoded);
}

const struct reduction_ops reduction_of_run = {.form = "run",
                                               .state_bytes = sizeof(struct own_frames),
                                               .open = open_own_frames,
                                               .apply = decode_own_frame,
                                               .finish = finish_own_frames,
                                               .close = close_own_frames};

struct second_file {
    struct store store;
    bool by_time;
    bool in_hand, ended; /* its event in hand has not been matched yet */
};

static enum status check_distinct(const struct store *original, const struct store *reduced,
                                  struct error *error)
{
    struct stat first, second;
    if (stat(original->path, &first) || stat(reduced->path, &second) || first.st_dev != second.st_dev ||
        first.st_ino != second.st_ino || original->is_sample ||
        strcmp(original->contents.part, reduced->contents.part) != 0)
        return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "%s and %s are the same frames", original->place, reduced->place);
}

/* The images may be stacked or joined one below the other, and raw words may have been cut into panels. */
static enum status match_shape(struct comparison *comparison, const struct store *reduced,
                               struct error *error)
{
    struct frame_values *values = &comparison->values;
    const struct replay_contents *theirs = &reduced->contents, *ours = &comparison->original.contents;
    const struct slab layouts[] = {values->of_original.slab, values->of_reduced.slab};
    const bool same_images = theirs->planes == 1 || ours->planes == 1 || theirs->rows == ours->rows;
    for (size_t i = 0; i < COUNT_OF(layouts) && same_images; i++) {
        if (theirs->planes * theirs->rows != layouts[i].rows || theirs->cols != layouts[i].cols)
            continue;
        values->of_reduced.slab = layouts[i];
        return STATUS_OK;
    }
    const struct shape wanted = store_shape(&comparison->original), found = store_shape(reduced);
    return FAIL(error, STATUS_BAD_INPUT, "the shapes differ: %s has frames of %s, and %s of %s",
                comparison->original.place, shape_text(&wanted).text, reduced->place,
                shape_text(&found).text);
}

static enum status match_units(struct comparison *comparison, struct store *reduced, struct error *error)
{
    const enum units original =
        comparison->original.units == UNITS_RAW ? UNITS_KEV : comparison->original.units;
    struct value_reading *reading = &comparison->values.of_reduced;
    reading->raw = reduced->units == UNITS_RAW;
    if (reading->raw && comparison->original.units != UNITS_RAW)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s holds raw words, and %s calibrated values; ORIGINAL comes first", reduced->place,
                    comparison->original.place);
    /* Numbers of the same kind in the same unit need no caution of their own. */
    reduced->units_assumed &= reduced->contents.type.kind != comparison->original.contents.type.kind;
    if (reading->raw || reduced->units == original)
        return STATUS_OK;
    const double photon = original == UNITS_PHOTONS ? comparison->beam.photon_kev : comparison->photon;
    if (photon == 0)
        return FAIL(error, STATUS_BAD_INPUT, "%s is in %s and %s in %s, so give --photon-energy",
                    comparison->original.place, units_names[original], reduced->place,
                    units_names[reduced->units]);
    reading->scale = original == UNITS_PHOTONS ? 1 / photon : photon;
    return STATUS_OK;
}

static enum status refuse_counts(const struct comparison *comparison, uint64_t original, uint64_t reduced,
                                 struct error *error)
{
    const struct store *store = &((const struct second_file *)comparison->state)->store;
    return FAIL(error, STATUS_BAD_INPUT, "the events differ: %s has %" PRIu64 ", and %s has %" PRIu64 "%s",
                comparison->original.place, original, store->place, reduced,
                comparison->request.settings->by_order
                    ? ""
                    : "; to match them by time, name --timestamps and --reduced-timestamps");
}

static enum status choose_matching(struct comparison *comparison, struct error *error)
{
    const struct compare_settings *settings = comparison->request.settings;
    struct second_file *self = comparison->state;
    struct store *original = &comparison->original, *reduced = &self->store;
    self->by_time = original->has_timestamps && reduced->has_timestamps && !settings->by_order;
    if (self->by_time && original->contents.times_do_not_rise && !original->times.timestamps)
        return FAIL(error, STATUS_BAD_INPUT,
                    "the timestamps of %s do not rise; give its frames in the order of time, or --by-order",
                    original->place);
    if (self->by_time) {
        enum status status = store_sort(original, error);
        status = status ? status : store_sort(reduced, error);
        if (status == STATUS_BAD_INPUT)
            text_append(error->message, sizeof error->message, "; --by-order ignores the timestamps");
        return status;
    }
    if (!settings->by_order) {
        TRY(column_refuse_misfit(&original->times,
                                 "name the right ones with --timestamps, or give --by-order", error));
        TRY(column_refuse_misfit(&reduced->times,
                                 "name the right ones with --reduced-timestamps, or give --by-order", error));
    }
    if (settings->veto || settings->sampled || original->is_sample)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s needs timestamps in both files, to tell which events they share",
                    settings->veto ? "--veto" : "a sample");
    const uint64_t most = comparison->request.scenario->timing.events;
    const uint64_t ours = original->events, theirs = reduced->events;
    bool agree = ours == theirs || (most && most <= min_u64(ours, theirs));
    return agree || original->is_run || reduced->is_run ? STATUS_OK
                                                        : refuse_counts(comparison, ours, theirs, error);
}

static enum status open_second_file(struct comparison *comparison, struct error *error)
{
    const struct compare_request *request = &comparison->request;
    const struct store *original = &comparison->original;
    struct store *reduced = &((struct second_file *)comparison->state)->store;
    struct store_request wanted = {
        .place = request->reduced,
        .scenario = request->scenario,
        .detector = request->scenario->detector,
        .units = request->settings->reduced_units,
        .likely_units = original->units == UNITS_RAW ? UNITS_AUTO : original->units,
        .timestamps = request->settings->reduced_timestamps,
        .role = STORE_REDUCED,
        .ignores_geometrys_unit = !original->contents.has_geometrys_unit,
        .grid = &comparison->values.grid,
        .panels = comparison->values.panels,
    };
    TRY(store_open(reduced, &wanted, error));
    TRY(store_use_device(reduced, &comparison->device, error));
    TRY(check_distinct(original, reduced, error));
    TRY(match_shape(comparison, reduced, error));
    TRY(match_units(comparison, reduced, error));
    comparison->has_veto = request->settings->veto;
    snprintf(comparison->name.text, sizeof comparison->name.text, "%s", request->reduced);
    comparison_take_bound(comparison);
    if (reduced->is_run) {
        describe_run(comparison, &reduced->decoder.recording);
        /* A run's bound is on the frames that it was given, which are surely these only if they are raw. */
        comparison->has_bound &= original->units == UNITS_RAW || request->scenario->reduce.bound_is_named;
        comparison->error_bound *= comparison->values.of_reduced.scale;
    }
    return choose_matching(comparison, error);
}

static enum status look_ahead(struct second_file *self, struct error *error)
{
    if (self->in_hand || self->ended)
        return STATUS_OK;
    TRY(store_next(&self->store, &self->in_hand, error));
    self->ended = !self->in_hand;
    return STATUS_OK;
}

static enum status refuse_lone_event(const struct store *has, const struct store *lacks, const char *remedy,
                                     struct error *error)
{
    return FAIL(error, STATUS_BAD_INPUT,
                "the events differ: event %" PRIu64 " of %s, with timestamp %" PRIu64
                ", is not in %s; give %s, or --by-order if the files have different clocks",
                has->event.row, has->place, has->event.timestamp, lacks->place, remedy);
}

/* Passes over the reduced events before `time`. None that is written may lack its original. */
static enum status skip_before(struct comparison *comparison, uint64_t time, struct error *error)
{
    struct second_file *self = comparison->state;
    const struct store *original = &comparison->original;
    const bool may_lack = comparison->request.settings->sampled || original->is_sample;
    for (;; self->in_hand = false) {
        TRY(look_ahead(self, error));
        if (!self->in_hand || self->store.event.timestamp >= time)
            return STATUS_OK;
        if (!may_lack && self->store.event.fate == EVENT_WRITTEN)
            return refuse_lone_event(&self->store, original, "--sampled if ORIGINAL keeps only some events",
                                     error);
    }
}

static enum status read_match(struct comparison *comparison, const struct stored_frame *input,
                              struct stored_frame *reduced, bool *lost, struct error *error)
{
    struct second_file *self = comparison->state;
    struct store *original = &comparison->original, *store = &self->store;
    TRY(self->by_time ? skip_before(comparison, original->event.timestamp, error) : look_ahead(self, error));
    if (!self->by_time && !self->in_hand)
        return FAIL(error, STATUS_BAD_INPUT, "the events differ: %s ends after %" PRIu64 ", and %s has more",
                    store->place, store->taken, original->place);
    const bool matches =
        self->in_hand && (!self->by_time || store->event.timestamp == original->event.timestamp);
    self->in_hand &= !matches;
    if (!input)
        return STATUS_OK;
    *lost = matches && store->event.fate == EVENT_LOST;
    if (matches && store->event.fate == EVENT_WRITTEN)
        return store_read(store, reduced, error);
    /* Our runs keep a record of each event that they veto, so one that is absent was not vetoed. */
    bool may_be_absent = comparison->request.settings->veto || store->decoder.recording.has_trigger_results;
    if (*lost || (matches ? comparison->has_veto : may_be_absent))
        return STATUS_OK;
    return refuse_lone_event(original, store, "--veto if the reduction drops events", error);
}

static enum status finish_second_file(struct comparison *comparison, struct error *error)
{
    struct second_file *self = comparison->state;
    const struct store *original = &comparison->original;
    const bool stopped_early = original->taken == comparison->request.scenario->timing.events;
    if (!stopped_early && self->by_time)
        TRY(skip_before(comparison, UINT64_MAX, error));
    for (; !stopped_early && !self->by_time && !self->ended; self->in_hand = false)
        TRY(look_ahead(self, error));
    if (!self->by_time && self->store.taken != original->taken)
        return refuse_counts(comparison, original->taken, self->store.taken, error);
    if (comparison->request.settings->sampled)
        comparison_note(comparison->cautions,
                        "Only the sample is judged, and it shows a veto only if it was drawn before that.");
    comparison_note_store(comparison, "reduced", &self->store);
    comparison_note(comparison->summary, "events are matched by %s",
                    self->by_time ? "timestamp" : "their order");
    return STATUS_OK;
}

static void close_second_file(void *state)
{
    store_close(&((struct second_file *)state)->store);
}

const struct reduction_ops reduction_of_file = {.form = "files",
                                                .state_bytes = sizeof(struct second_file),
                                                .open = open_second_file,
                                                .apply = read_match,
                                                .finish = finish_second_file,
                                                .close = close_second_file};
