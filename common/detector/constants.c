#include "common/detector/constants.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/random.h"
#include "common/base/util.h"
#include "common/detector/batcher.h"
#include "common/detector/constants_assembly.h"
#include "common/detector/constants_write.h"

#define NOMINAL_ATTRIBUTE "nominal_ranges"
#define MODES_ATTRIBUTE "gain_modes"

static enum status allocate_planes(const struct constants *constants, float **planes, struct error *error)
{
    *planes = malloc(constants->ranges * constants_plane_pixels(constants) * sizeof(float));
    return *planes ? STATUS_OK : FAIL_NO_MEMORY(error);
}

struct nominal_job {
    const struct detector *detector;
    struct constants *constants;
};

static void make_nominal_panel(void *context, size_t item, unsigned worker)
{
    (void)worker;
    const struct nominal_job *job = context;
    size_t pixels = detector_pixels(job->detector), plane = item / job->constants->panels;
    const struct gain_range *range = &job->detector->ranges[plane];
    float *pedestals = job->constants->pedestals + item * pixels;
    float *gains = job->constants->pixel_gain + item * pixels;

    struct random_stream stream = {
        .purpose = RANDOM_PEDESTAL, .panel = item % job->constants->panels, .row = (uint32_t)plane};
    random_normals(&stream, pedestals, pixels);
    stream.purpose = RANDOM_GAIN;
    random_normals(&stream, gains, pixels);
    for (size_t i = 0; i < pixels; i++) {
        pedestals[i] = (float)(range->pedestal + range->pedestal_spread * pedestals[i]);
        gains[i] = (float)(range->gain * (1 + range->gain_spread * gains[i]));
    }
}

static enum status make_nominal(const struct detector *detector, struct workers *workers,
                                struct constants *constants, struct error *error)
{
    TRY(allocate_planes(constants, &constants->pedestals, error));
    TRY(allocate_planes(constants, &constants->pixel_gain, error));
    workers_run(workers, (size_t)constants->ranges * constants->panels, make_nominal_panel,
                &(struct nominal_job){detector, constants});
    constants->nominal_pedestals = constants->nominal_gains = (1u << constants->ranges) - 1;
    return STATUS_OK;
}

static enum status read_datasets(hid_t file, struct assembly *assembly, struct error *error)
{
    /* A golden file keeps them in a group. */
    bool grouped = !hdf5_exists(file, "pedestals") && hdf5_exists(file, "constants/pedestals");
    hid_t group = grouped ? H5Gopen2(file, "constants", H5P_DEFAULT) : file;
    if (attribute_exists(file, MODES_ATTRIBUTE))
        TRY(attribute_read(file, MODES_ATTRIBUTE, H5T_NATIVE_UINT64, 1, &assembly->constants->gain_modes,
                           error));
    for (enum constant_kind kind = 0; kind < CONSTANT_KINDS; kind++)
        if (kind <= CONSTANT_GAIN || hdf5_exists(group, constant_names[kind]))
            TRY(assembly_add_dataset(assembly,
                                     (struct constant_part){kind, CONSTANT_ALL, CONSTANT_ALL, false}, group,
                                     constant_names[kind], error));
    uint32_t nominal[2] = {0};
    if (attribute_exists(file, NOMINAL_ATTRIBUTE))
        TRY(attribute_read(file, NOMINAL_ATTRIBUTE, H5T_NATIVE_UINT32, COUNT_OF(nominal), nominal, error));
    assembly->constants->nominal_pedestals = nominal[0];
    assembly->constants->nominal_gains = nominal[1];
    return STATUS_OK;
}

static enum status read_constants(const char *path, struct assembly *assembly, struct error *error)
{
    if (constants_can_gather(path)) {
        TRY(constants_gather(assembly, path, error));
        enum status status = assembly_finish(assembly, error);
        if (status)
            error_prefix(error, "%s", path);
        return status;
    }
    hid_t file;
    TRY(hdf5_open(path, &file, error));
    enum status status = read_datasets(file, assembly, error);
    hdf5_close(file);
    return status ? status : assembly_finish(assembly, error);
}

static bool has_live_pixel(const struct constants *constants)
{
    const size_t pixels = constants_plane_pixels(constants);
    for (size_t i = 0; i < constants->ranges * pixels; i++) {
        const float pedestal =
            constants->pedestals[i] + (constants->pixel_offset ? constants->pixel_offset[i] : 0);
        const float factor = 1 / constants->pixel_gain[i];
        if ((!constants->mask || constants->mask[i % pixels]) && isfinite(pedestal) && isfinite(factor) &&
            factor != 0)
            return true;
    }
    return false;
}

enum status constants_check_live(const struct constants *constants, const char *name, struct error *error)
{
    if (has_live_pixel(constants))
        return STATUS_OK;
    if (constants->mask && !memchr(constants->mask, 1, constants_plane_pixels(constants)))
        return FAIL(
            error, STATUS_BAD_INPUT,
            "%s: no pixel is live, since all are masked; a good one is 1 in mask and 0 in pixel_status",
            name);
    return FAIL(
        error, STATUS_BAD_INPUT,
        "%s: no pixel is live, since each is masked, has a gain of 0, or has constants that are not finite",
        name);
}

enum status constants_load_chosen(const char *path, const struct detector *detector, uint32_t panels,
                                  struct constants_choice choice, struct workers *workers,
                                  struct constants *constants, struct error *error)
{
    struct assembly assembly;
    TRY(assembly_begin(&assembly, detector, panels, choice, constants, error));
    enum status status =
        *path ? read_constants(path, &assembly, error) : make_nominal(detector, workers, constants, error);
    if (!status && detector->framing.disabled && !(status = constants_need_mask(constants, error)))
        batcher_blank_disabled(detector, panels, constants->mask, sizeof *constants->mask);
    if (!status)
        status = constants_check_live(constants, *path ? path : detector->name, error);
    if (status)
        constants_free(constants);
    return status;
}

enum status constants_load(const char *path, const struct detector *detector, uint32_t panels,
                           struct workers *workers, struct constants *constants, struct error *error)
{
    return constants_load_chosen(path, detector, panels, (struct constants_choice){0}, workers, constants,
                                 error);
}

enum status constants_make_flat(const struct detector *detector, uint32_t panels, struct constants *constants,
                                struct error *error)
{
    struct assembly assembly;
    TRY(assembly_begin(&assembly, detector, panels, (struct constants_choice){0}, constants, error));
    return assembly_finish(&assembly, error);
}

enum status constants_need_mask(struct constants *constants, struct error *error)
{
    if (!constants->mask && (constants->mask = malloc(constants_plane_pixels(constants))))
        memset(constants->mask, 1, constants_plane_pixels(constants));
    return constants->mask ? STATUS_OK : FAIL_NO_MEMORY(error);
}

static void list_nominal(struct short_text *list, const char *what, uint32_t ranges,
                         const struct detector *detector)
{
    if (ranges)
        text_append(list->text, sizeof list->text, "%s%s", list->text[0] ? "; " : "", what);
    for (uint32_t range = 0, listed = 0; range < detector->range_count; range++)
        if (ranges >> range & 1 && ranges != (1u << detector->range_count) - 1)
            text_append(list->text, sizeof list->text, "%s%s", listed++ ? ", " : " of ",
                        detector->ranges[range].name);
}

struct short_text constants_nominal_text(const struct constants *constants, const struct detector *detector)
{
    struct short_text list = {""};
    list_nominal(&list, "pedestals", constants->nominal_pedestals, detector);
    list_nominal(&list, "gains", constants->nominal_gains, detector);
    return list;
}

/* Nominal pedestals are a random pattern, which only words that were made from them can follow. In any
 * others, the step from a pixel to its neighbour goes the same way as the pedestals' just half of the time.
 */
static bool follow_pedestals(const struct constants *constants, const struct word_layout *layout,
                             const uint16_t *words)
{
    const double sigmas = 6;
    const size_t pixels = constants_plane_pixels(constants);
    const int adc_field = ((1 << layout->adc_bits) - 1) << layout->adc_shift;
    double surplus = 0, pairs = 0;
    for (size_t i = 0; i + 1 < pixels; i += 2) {
        const int32_t range = word_range(layout, words[i]);
        if (range < 0 || range != word_range(layout, words[i + 1]))
            continue;
        const float *pedestals = constants->pedestals + (size_t)range * pixels + i;
        const float steps =
            (float)((words[i + 1] & adc_field) - (words[i] & adc_field)) * (pedestals[1] - pedestals[0]);
        surplus += (steps > 0) - (steps < 0);
        pairs += steps != 0;
    }
    return surplus > sigmas * sqrt(pairs);
}

void constants_note_use(const struct constants *constants, const struct detector *detector,
                        const uint16_t *words, struct nominal_use *use)
{
    const uint32_t nominal = constants->nominal_pedestals | constants->nominal_gains;
    if (!use->has_begun && constants->nominal_pedestals == (1u << constants->ranges) - 1)
        use->words_are_emulated = follow_pedestals(constants, &detector->word, words);
    use->has_begun = true;
    if (!nominal || use->words_are_emulated)
        return;
    uint32_t unseen = use->of_pedestals ? 0 : use->of_gains ? constants->nominal_pedestals : nominal;
    for (size_t i = 0; unseen && i < constants_plane_pixels(constants); i++) {
        const int32_t range = word_range(&detector->word, words[i]);
        if (range < 0 || !(unseen >> range & 1) || (constants->mask && !constants->mask[i]))
            continue;
        use->of_pedestals |= constants->nominal_pedestals >> range & 1;
        use->of_gains |= constants->nominal_gains >> range & 1;
        unseen = use->of_pedestals ? 0 : constants->nominal_pedestals;
    }
}

struct short_text constants_notes(const struct constants *constants, const struct detector *detector)
{
    struct short_text notes = {""}, nominal = constants_nominal_text(constants, detector);
    text_append(notes.text, sizeof notes.text, "%s%s%s%s", constants->mask ? "" : ", no mask",
                constants->pixel_offset ? "" : ", no pixel_offset", nominal.text[0] ? ", nominal " : "",
                nominal.text);
    return notes;
}

enum status constants_write(hid_t file, const char *group, const struct constants *constants,
                            struct error *error)
{
    const struct shape *image = SHAPE(constants->panels, constants->rows, constants->cols);
    const struct shape *planes =
        SHAPE(constants->ranges, constants->panels, constants->rows, constants->cols);
    const float *const values[] = {constants->pedestals, constants->pixel_gain, constants->pixel_offset};
    char name[64];
    for (size_t kind = 0; kind < COUNT_OF(values); kind++) {
        TRY(text_format(name, sizeof name, error, "%s%s", group, constant_names[kind]));
        TRY(dataset_save(file, name, H5T_NATIVE_FLOAT, planes, values[kind], error));
    }
    TRY(text_format(name, sizeof name, error, "%s%s", group, constant_names[CONSTANT_MASK]));
    TRY(dataset_save(file, name, H5T_NATIVE_UINT8, image, constants->mask, error));
    if (constants->gain_modes)
        TRY(attribute_write(file, MODES_ATTRIBUTE, H5T_NATIVE_UINT64, 1, &constants->gain_modes, error));
    const uint32_t nominal[] = {constants->nominal_pedestals, constants->nominal_gains};
    return attribute_write(file, NOMINAL_ATTRIBUTE, H5T_NATIVE_UINT32, COUNT_OF(nominal), nominal, error);
}

void constants_keep_panels(struct constants *constants, uint32_t first, uint32_t count)
{
    size_t pixels = (size_t)constants->rows * constants->cols;
    float *const planes[] = {constants->pedestals, constants->pixel_gain, constants->pixel_offset};
    for (size_t i = 0; i < COUNT_OF(planes); i++)
        for (size_t range = 0; planes[i] && range < constants->ranges; range++)
            memmove(planes[i] + range * count * pixels,
                    planes[i] + (range * constants->panels + first) * pixels, count * pixels * sizeof(float));
    if (constants->mask)
        memmove(constants->mask, constants->mask + first * pixels, count * pixels);
    constants->panels = count;
}

void constants_free(struct constants *constants)
{
    free(constants->pedestals);
    free(constants->pixel_gain);
    free(constants->pixel_offset);
    free(constants->mask);
    *constants = (struct constants){0};
}
