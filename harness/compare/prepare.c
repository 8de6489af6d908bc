/* Settles what a comparison compares, in what unit, and where its pixels stand. */
#include <math.h>
#include <stdlib.h>

#include "common/device/choice.h"
#include "harness/compare/comparison.h"
#include "harness/verify/verify.h"

/* Leaves the reduction NULL where the user names none, and ORIGINAL must be a run that holds both sides. */
static enum status choose_reduction(struct comparison *comparison, struct error *error)
{
    const struct compare_request *request = &comparison->request;
    const struct {
        const char *name;
        bool is_given;
        const struct reduction_ops *ops;
    } forms[] = {
        {"REDUCED", request->reduced != NULL, &reduction_of_file},
        {"--codec", request->scenario->reduce.codec_is_named, &reduction_by_codec},
        {"--filter", request->settings->filter[0] != '\0', &reduction_by_filter},
        {"--function", request->settings->function[0] != '\0', &reduction_by_function},
    };
    const char *chosen = NULL;
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (forms[i].is_given && chosen)
            return FAIL(error, STATUS_BAD_INPUT, "give either %s or %s, not both", chosen, forms[i].name);
        if (forms[i].is_given) {
            chosen = forms[i].name;
            comparison->reduction = forms[i].ops;
        }
    }
    const struct compare_settings *settings = request->settings;
    if (!request->reduced && (settings->by_order || settings->sampled || settings->veto ||
                              settings->reduced_units || settings->reduced_timestamps[0]))
        return FAIL(error, STATUS_BAD_INPUT,
                    "--by-order, --sampled, --veto, --reduced-units and --reduced-timestamps need REDUCED");
    return STATUS_OK;
}

static enum status open_original(struct comparison *comparison, struct error *error)
{
    const struct compare_request *request = &comparison->request;
    const struct scenario *scenario = request->scenario;
    enum units units = scenario->source.replay.units;
    if (request->settings->photon_signal > 0 && units != UNITS_AUTO)
        return FAIL(error, STATUS_BAD_INPUT, "give either --units or --photon-signal, not both");
    const struct store_request wanted = {
        .place = request->original,
        .scenario = scenario,
        .detector = scenario->detector,
        /* Values in any linear unit are read as those in keV are. */
        .units = request->settings->photon_signal > 0 ? UNITS_KEV : units,
        .ignores_geometrys_unit = request->settings->photon_signal > 0,
        .timestamps = request->settings->timestamps,
        .role = comparison->reduction ? STORE_ORIGINAL : STORE_BOTH,
    };
    TRY(store_open(&comparison->original, &wanted, error));
    if (comparison->reduction)
        return STATUS_OK;
    comparison->reduction = comparison->original.is_run ? &reduction_of_run : &reduction_by_codec;
    if (comparison->original.is_run ||
        (request->names_plug_in && codec_facts(scenario->reduce.codec)->plug_in))
        return STATUS_OK;
    return FAIL(
        error, STATUS_BAD_INPUT,
        "%s is no run that a GPU pipeline has reduced, so give REDUCED, --codec, --filter or --function",
        request->original);
}

static enum status lay_out_words(struct comparison *comparison, struct error *error)
{
    const struct store *original = &comparison->original;
    const char *constants = comparison->request.scenario->detector.constants;
    struct frame_values *values = &comparison->values;
    values->grid = original->detector;
    values->of_original = (struct value_reading){
        slab_of(&values->grid, original->contents.planes * original->contents.rows, original->contents.cols),
        .raw = true};
    values->panels = values->of_original.slab.panels;
    values->constants = &comparison->constants;
    /* Nominal pedestals would add a pattern to the frames that hides a reduction's errors. */
    if (!*constants && !original->contents.chooses_constants)
        return FAIL(error, STATUS_BAD_INPUT, "%s holds raw words of %s, which need their --constants%s",
                    original->place, original->detector.name,
                    original->is_run || original->contents.units == UNITS_RAW
                        ? ""
                        : "; if they are not raw, give --units or --photon-signal");
    if (!original->is_run)
        return replay_load_constants(&original->replay, constants, values->panels, comparison->workers,
                                     &comparison->constants, error);
    return constants_load(constants, &values->grid, values->panels, comparison->workers,
                          &comparison->constants, error);
}

static enum status lay_out(struct comparison *comparison, struct error *error)
{
    const struct store *original = &comparison->original;
    const struct detector_settings *named = &comparison->request.scenario->detector;
    struct frame_values *values = &comparison->values;
    values->workers = comparison->workers;
    values->common_mode = named->common_mode;
    if (original->units == UNITS_RAW) {
        TRY(lay_out_words(comparison, error));
    } else if ((named->constants[0] && !original->contents.chooses_constants) || named->common_mode.passes) {
        return FAIL(error, STATUS_BAD_INPUT, "%s is for raw words, and %s holds calibrated values",
                    named->constants[0] ? "--constants" : "--common-mode", original->place);
    } else {
        /* A geometry has room for only so many panels, so more images than that are taken as one. */
        values->panels =
            original->contents.planes > DETECTOR_MAX_PANELS ? 1 : (uint32_t)original->contents.planes;
        values->grid = (struct detector){
            .name = "the original",
            .rows = (uint32_t)(original->contents.planes * original->contents.rows / values->panels),
            .cols = (uint32_t)original->contents.cols,
            .pitch_um = original->detector.pitch_um,
        };
        values->of_original.slab =
            slab_of(&values->grid, values->panels * values->grid.rows, values->grid.cols);
    }
    if (named->panels && named->panels != values->panels)
        return FAIL(error, STATUS_BAD_INPUT, "--panels is %u, but %s has %u, and all are compared",
                    (unsigned)named->panels, original->place, values->panels);
    values->of_reduced = (struct value_reading){
        slab_of(&values->grid, values->panels * values->grid.rows, values->grid.cols), .scale = 1};
    return values_allocate(values, error);
}

static enum status place_in_beam(struct comparison *comparison, struct error *error)
{
    const struct store *original = &comparison->original;
    const struct frame_values *values = &comparison->values;
    const double signal = comparison->request.settings->photon_signal;
    TRY(source_map_frames(&comparison->request.scenario->source, &original->contents, original->units,
                          &values->grid, &comparison->beam, comparison->workers, error));
    const bool in_photons = original->units == UNITS_PHOTONS;
    const char *other = original->units_assumed ? original->contents.other_unit : "";
    if (*other && comparison->beam.photon_kev > 0)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s has the unit '%s'; give --photon-signal in that unit, or --units", original->place,
                    other);
    comparison->unit = signal > 0 || *other ? "ADU" : in_photons ? "photons" : "keV";
    comparison->photon = signal > 0 || *other ? signal : in_photons ? 1 : comparison->beam.photon_kev;
    if (comparison->request.typed_as_energy && strcmp(comparison->unit, "keV") != 0)
        return FAIL(error, STATUS_BAD_INPUT, "--%s is an energy, but %s is in %s; give a number of those",
                    comparison->request.typed_as_energy, original->place, comparison->unit);
    return STATUS_OK;
}

static struct peak_settings choose_peak_settings(const struct comparison *comparison)
{
    const struct trigger_request *asked = &comparison->request.scenario->trigger;
    bool is_in_unit = comparison->request.names_peak_floor || !strcmp(comparison->unit, "keV");
    return (struct peak_settings){(float)asked->peak_snr,
                                  (float)(is_in_unit ? asked->peak_noise_floor : comparison->photon)};
}

/* A run's events are not counted beforehand, so it is taken to have this many. */
#define USUAL_RUN_EVENTS 256

/* By default, few frames are not worth starting CUDA for. */
static enum status open_device(struct comparison *comparison, struct error *error)
{
    const struct scenario *scenario = comparison->request.scenario;
    const struct store *original = &comparison->original;
    const uint64_t most = scenario->timing.events,
                   held = original->is_run ? USUAL_RUN_EVENTS : original->events;
    const uint64_t frames = most ? min_u64(most, held) : held;
    const bool gains = metrics_gain_from_gpu(values_count(&comparison->values), frames);
    const struct device_wish wish = {scenario->device, gains ? INFINITY : 0, comparison->workers, NULL};
    return device_choose(&comparison->device, &wish, &comparison->place, error);
}

static enum status start_metrics(struct comparison *comparison, struct error *error)
{
    const struct frame_values *values = &comparison->values;
    struct metrics_setup setup = {
        .limits = &comparison->limits,
        .workers = comparison->workers,
        .gpu = &comparison->device,
        .gates_only = !comparison->request.settings->all_metrics,
        .panels = values->panels,
        .rows = values->grid.rows,
        .cols = values->grid.cols,
        .unit = comparison->unit,
        .photon = comparison->photon,
        .good = comparison->constants.mask,
        .q = comparison->beam.q,
        .correction = comparison->beam.correction,
        .delays = comparison->shots.delays,
        .peaks = choose_peak_settings(comparison),
        .has_bound = comparison->has_bound,
        .error_bound = (float)comparison->error_bound,
        .has_veto = comparison->has_veto,
    };
    for (uint32_t range = 0; range < values->grid.range_count; range++)
        setup.read_noise[range] = range_noise_kev(&values->grid.ranges[range]);
    return metrics_create(&setup, &comparison->metrics, error);
}

enum status compare_open(const struct compare_request *request, struct comparison **opened,
                         struct error *error)
{
    const struct scenario *scenario = request->scenario;
    struct comparison *comparison = *opened = calloc(1, sizeof *comparison);
    if (!comparison)
        return FAIL_NO_MEMORY(error);
    comparison->request = *request;
    comparison->summary = json_array();
    comparison->cautions = json_array();
    TRY(choose_reduction(comparison, error));
    TRY(verify_load_limits(scenario->limits[0] ? scenario->limits : "general", &comparison->limits, error));
    TRY(workers_create((unsigned)scenario->threads, &comparison->workers, error));
    TRY(open_original(comparison, error));
    if (scenario->reduce.stage && comparison->reduction != &reduction_by_codec)
        return FAIL(error, STATUS_BAD_INPUT, "--stage needs a --codec to follow it");
    TRY(lay_out(comparison, error));
    TRY(place_in_beam(comparison, error));
    TRY(crystfel_check(&scenario->crystfel, NULL, comparison->beam.layout, error));
    TRY(shots_load(&comparison->shots, request->settings, &comparison->original, error));
    /* Alone, a file whose timestamps repeat is taken in its own order. */
    if (!request->reduced)
        store_sort(&comparison->original, &(struct error){""});
    if (!(comparison->state = calloc(1, comparison->reduction->state_bytes)))
        return FAIL_NO_MEMORY(error);
    TRY(open_device(comparison, error));
    /* Another reduction takes only the raw words of a lossy run. */
    if (!comparison->original.is_sample || comparison->reduction == &reduction_of_run)
        TRY(store_use_device(&comparison->original, &comparison->device, error));
    TRY(comparison->reduction->open(comparison, error));
    return start_metrics(comparison, error);
}

void compare_close(struct comparison *comparison)
{
    if (!comparison)
        return;
    metrics_destroy(comparison->metrics);
    if (comparison->state)
        comparison->reduction->close(comparison->state);
    free(comparison->state);
    free(comparison->pair_hashes);
    beam_map_free(&comparison->beam);
    shots_free(&comparison->shots);
    values_free(&comparison->values);
    constants_free(&comparison->constants);
    store_close(&comparison->original);
    device_leave(&comparison->device);
    workers_destroy(comparison->workers);
    json_decref(comparison->summary);
    json_decref(comparison->cautions);
    free(comparison);
}
