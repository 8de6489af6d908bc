/* Takes the original's events one by one through the reduction and into the metrics. */
#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

#include "emulator/replay/assumed_kev.h"
#include "golden/reference/psana.h"
#include "harness/compare/comparison.h"

enum {
    PAIR_HASHES = 1 << 16, /* that are remembered, half of them at most at a time */
};

/* A pair that comes again brings the same noise, and would only make the gates surer than the data allow. */
static bool is_repeated(struct comparison *comparison, const struct frame_pair *pair)
{
    const size_t bytes = values_count(&comparison->values) * sizeof(float);
    struct event_counts *counts = &comparison->counts;
    const uint64_t original = XXH3_64bits(pair->original, bytes);
    const uint64_t decoded = pair->decoded ? XXH3_64bits(pair->decoded, bytes) : 0;
    const uint64_t hash = (original + 3 * decoded) | 1;
    uint64_t *known = comparison->pair_hashes;
    comparison->pairs_hash = XXH3_64bits_withSeed(&hash, sizeof hash, comparison->pairs_hash);
    counts->changed += decoded != original;
    size_t at = (hash >> 1) % PAIR_HASHES;
    while (known[at] && known[at] != hash)
        at = (at + 1) % PAIR_HASHES;
    if (known[at])
        return true;
    if (counts->compared + counts->dropped < PAIR_HASHES / 2)
        known[at] = hash;
    return false;
}

static enum status measure(struct comparison *comparison, const struct stored_frame *reduced,
                           struct error *error)
{
    const struct store *original = &comparison->original;
    struct frame_values *values = &comparison->values;
    struct event_counts *counts = &comparison->counts;
    struct frame_pair pair = {
        .event = original->order ? original->taken - 1 : original->event.row,
        .original = values->original,
        .decoded = reduced->numbers ? values->decoded : NULL,
        .encoded = values->encoded,
        .ranges = values->has_ranges ? values->ranges : NULL,
        .frame = counts->compared + counts->dropped,
        .prescaled = reduced->only_sampled,
    };
    bool usable;
    TRY(shots_describe(&comparison->shots, &original->event, &pair.shot, &usable, error));
    if (reduced->numbers)
        values_take_reduced(values, reduced);
    if (!values->usable) {
        counts->empty++;
    } else if (!usable) {
        counts->without_shot++;
    } else if (is_repeated(comparison, &pair)) {
        counts->repeated++;
    } else {
        counts->compared += pair.decoded != NULL;
        counts->dropped += pair.decoded == NULL;
        counts->bytes += reduced->bytes;
        counts->lacks_bytes |= pair.decoded && reduced->bytes == 0;
        counts->usable_pixels += (double)values->usable;
        if (comparison->crystfel)
            TRY(crystfel_add(comparison->crystfel, &pair, comparison->constants.mask, error));
        return metrics_add(comparison->metrics, &pair, error);
    }
    return STATUS_OK;
}

static enum status check_assumed_kev(const struct comparison *comparison, struct error *error)
{
    struct assumed_kev frame = {.photon = comparison->photon};
    for (size_t i = 0; i < values_count(&comparison->values); i++)
        assumed_kev_add(&frame, comparison->values.original[i]);
    const char *objection = assumed_kev_objection(&frame);
    if (!objection)
        return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT,
                "%s does not state its unit, and has %s for keV at %g keV a photon; give --units or "
                "--photon-signal",
                comparison->original.place, objection, frame.photon);
}

static void note_nominal(struct comparison *comparison, const uint16_t *image)
{
    const struct constants *constants = &comparison->constants;
    const struct frame_values *values = &comparison->values;
    if (comparison->nominal.of_pedestals || !(constants->nominal_pedestals | constants->nominal_gains))
        return;
    slab_cut(&values->of_original.slab, &values->grid, values->panels, image, values->words);
    constants_note_use(constants, &values->grid, values->words, &comparison->nominal);
    metrics_withhold(comparison->metrics, comparison->nominal.of_pedestals ? NOMINAL_BASIS : NULL,
                     comparison->nominal.of_gains ? NOMINAL_BASIS : NULL);
}

static enum status take_event(struct comparison *comparison, struct error *error)
{
    struct store *original = &comparison->original;
    struct frame_values *values = &comparison->values;
    struct stored_frame input, reduced = {0};
    bool lost = false;
    if (original->event.fate != EVENT_WRITTEN)
        return comparison->reduction->apply(comparison, NULL, &reduced, &lost, error);
    TRY(store_read(original, &input, error));
    if (original->frame.psanas)
        TRY(reference_hold_to_psana(&values->grid, &comparison->constants, original->event.row, input.numbers,
                                    original->frame.psanas, error));
    values_take_original(values, &input);
    if (original->taken <= REPLAY_MASK_FRAMES && original->units_assumed && original->units == UNITS_KEV &&
        comparison->photon > 0)
        TRY(check_assumed_kev(comparison, error));
    if (values->of_original.raw)
        note_nominal(comparison, input.numbers);
    if (values->of_original.raw)
        input = (struct stored_frame){.type = NUMBER_FLOAT, .numbers = values->encoded};
    TRY(comparison->reduction->apply(comparison, &input, &reduced, &lost, error));
    comparison->counts.lost += lost;
    /* In a sample, an event that the veto did not want stands for those that it dropped. */
    if (reduced.only_sampled && (original->is_sample || comparison->request.settings->sampled))
        reduced = (struct stored_frame){0};
    return lost ? STATUS_OK : measure(comparison, &reduced, error);
}

static enum status refuse_nothing(const struct comparison *comparison, struct error *error)
{
    const struct store *original = &comparison->original;
    const struct event_counts *counts = &comparison->counts;
    if (original->is_sample && !original->taken)
        return FAIL(
            error, STATUS_BAD_INPUT,
            "%s: none of its %" PRIu64
            " events keeps its raw words, so there is no original to compare with; record with a prescale",
            original->place, original->decoder.events);
    return FAIL(error, STATUS_BAD_INPUT,
                "%s: no event can be compared: %" PRIu64 " have only markers and masked pixels, %" PRIu64
                " lack beam or a shot's values, and %" PRIu64 " are damaged on one side",
                original->place, counts->empty, counts->without_shot, counts->lost + original->damaged);
}

static enum status take_events(struct comparison *comparison, struct error *error)
{
    struct store *original = &comparison->original;
    const uint64_t most = comparison->request.scenario->timing.events;
    bool found = true;
    if (!(comparison->pair_hashes = calloc(PAIR_HASHES, sizeof *comparison->pair_hashes)))
        return FAIL_NO_MEMORY(error);
    while (found && (!most || original->taken < most)) {
        TRY(store_next(original, &found, error));
        if (found)
            TRY(take_event(comparison, error));
    }
    if (original->is_run && !found)
        TRY(shots_check_count(&comparison->shots, original->decoder.events, error));
    comparison_note_store(comparison, "original", original);
    if (comparison->reduction->finish)
        TRY(comparison->reduction->finish(comparison, error));
    if (!comparison->counts.compared && !comparison->counts.dropped)
        return refuse_nothing(comparison, error);
    if (comparison->counts.compared == 1 && comparison->counts.repeated && !comparison->counts.dropped)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s: all of its frames are the same; it may never have been written", original->place);
    return STATUS_OK;
}

enum status compare_perform(struct comparison *comparison, const char *crystfel_folder, json_t **result,
                            struct error *error)
{
    const struct crystfel_settings *settings = &comparison->request.scenario->crystfel;
    json_t *opinion = NULL;
    enum status status = STATUS_OK;
    if (settings->wanted)
        status =
            crystfel_open(settings, comparison->beam.layout, comparison->photon,
                          workers_count(comparison->workers), crystfel_folder, &comparison->crystfel, error);
    status = status ? status : take_events(comparison, error);
    if (!status && settings->wanted)
        status = crystfel_finish(comparison->crystfel, &opinion, error);
    crystfel_close(comparison->crystfel);
    comparison->crystfel = NULL;
    if (!status) {
        *result = comparison_result(comparison);
        json_object_set(*result, "crystfel", opinion);
    }
    json_decref(opinion);
    return status;
}

enum status compare_write_sample(const struct comparison *comparison, const json_t *result, const char *path,
                                 struct error *error)
{
    const json_t *worst = json_object_get(json_object_get(result, "fidelity"), "worst_frame");
    const uint32_t panel = (uint32_t)json_integer_value(json_object_get(worst, "panel"));
    hid_t file;
    if (!json_is_object(worst))
        return STATUS_OK;
    TRY(hdf5_create(path, &file, error));
    enum status status = metrics_write_worst(comparison->metrics, file, error);
    status = status ? status : attribute_write(file, "panel", H5T_NATIVE_UINT32, 1, &panel, error);
    status = status ? status : hdf5_flush(file, error);
    hdf5_close(file);
    return status;
}
