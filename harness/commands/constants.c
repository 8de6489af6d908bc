/* `constants`: one HDF5 file of constants, from dark frames, from other files, or both. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/files.h"
#include "common/detector/constants.h"
#include "common/detector/constants_write.h"
#include "emulator/replay/replay.h"
#include "emulator/source.h"
#include "harness/commands/commands.h"
#include "harness/constants/darks.h"

struct own {
    char from_darks[PATH_MAX];
    uint64_t dark_frames;
};

struct maker {
    const struct options *options;
    const struct own *own;
    struct detector detector;
    struct constants constants;
    struct darks darks[DETECTOR_MAX_RANGES];
    uint16_t *words;
    uint64_t left_out;
    float *rms;
    uint8_t *status;
};

/* `darks` may be NULL. */
static enum status start_constants(struct maker *maker, const struct replay *darks, struct error *error)
{
    const struct detector_settings *named = &maker->options->scenario.detector;
    const uint32_t panels = named->panels ? (uint32_t)named->panels : darks ? darks->slab.panels : 1;
    if (!darks)
        return constants_load(named->constants, &maker->detector, panels, NULL, &maker->constants, error);
    TRY(named->constants[0]
            ? replay_load_constants(darks, named->constants, panels, NULL, &maker->constants, error)
            : constants_make_flat(&maker->detector, panels, &maker->constants, error));
    maker->constants.gain_modes = darks->contents.gain_modes;
    return STATUS_OK;
}

/* The range that nine in ten of a frame's pixels are in, or -1. */
static int range_of_frame(const struct maker *maker)
{
    size_t counts[1 + DETECTOR_MAX_RANGES] = {0}, pixels = constants_plane_pixels(&maker->constants);
    for (size_t i = 0; i < pixels; i++)
        counts[1 + word_range(&maker->detector.word, maker->words[i])]++;
    for (int range = 0; range < DETECTOR_MAX_RANGES; range++)
        if (10 * counts[1 + range] >= 9 * pixels)
            return range;
    return -1;
}

static bool wants_frames(const struct maker *maker)
{
    for (uint32_t range = 0; range < maker->detector.range_count; range++)
        if (maker->darks[range].frames < maker->own->dark_frames)
            return true;
    return false;
}

static enum status start_darks(struct maker *maker, const struct replay *darks, struct error *error)
{
    TRY(start_constants(maker, darks, error));
    size_t pixels = constants_plane_pixels(&maker->constants);
    for (uint32_t range = 0; range < maker->detector.range_count; range++)
        maker->darks[range] = (struct darks){.layout = &maker->detector.word, .pixels = pixels};
    maker->words = calloc(pixels, sizeof *maker->words);
    maker->rms = calloc(maker->constants.ranges * pixels, sizeof *maker->rms);
    maker->status = calloc(maker->constants.ranges, pixels);
    return maker->words && maker->rms && maker->status ? STATUS_OK : FAIL_NO_MEMORY(error);
}

static struct replay_input darks_input(const struct maker *maker, const char *place)
{
    struct replay_input input = source_replay_input(&maker->options->scenario);
    input.place = place;
    return input;
}

static enum status read_darks(struct maker *maker, const char *place, struct replay *replay,
                              struct error *error)
{
    const struct options *options = maker->options;
    const struct replay_input input = darks_input(maker, place);

    TRY(replay_open(&input, &maker->detector, UINT64_MAX, replay, error));
    if (replay->units != UNITS_RAW)
        return FAIL(error, STATUS_BAD_INPUT, "%s holds %s values, but darks are raw words", place,
                    number_type_text(replay->contents.type).text);
    if (!maker->words)
        TRY(start_darks(maker, replay, error));
    if (replay->contents.gain_modes != maker->constants.gain_modes)
        return FAIL(error, STATUS_BAD_INPUT, "%s is in another gain mode than the darks before it", place);
    uint32_t panels = maker->constants.panels;
    if (options->scenario.detector.panels ? replay->slab.panels < panels : replay->slab.panels != panels)
        return FAIL(error, STATUS_BAD_INPUT, "%s has %u panels, not %u", place, replay->slab.panels, panels);
    TRY(replay_begin(replay, 0, &maker->constants, NULL, error));
    for (uint64_t frame = 0; frame < replay->contents.frames && wants_frames(maker); frame++) {
        struct frame_truth truth;
        TRY(replay_read(replay, frame, maker->words, &truth, error));
        int range = truth.incomplete ? -1 : range_of_frame(maker);
        if (range >= 0 && maker->darks[range].frames < maker->own->dark_frames)
            TRY(darks_add(&maker->darks[range], maker->words, error));
        maker->left_out += range < 0;
    }
    replay_finish(replay);
    maker->left_out += replay_absent_events(replay);
    return STATUS_OK;
}

static enum status finish_range(struct maker *maker, uint32_t range, struct error *error)
{
    struct constants *constants = &maker->constants;
    size_t pixels = constants_plane_pixels(constants), first = range * pixels, bad = 0;
    double level = 0, noise = 0;
    TRY(darks_finish(&maker->darks[range], constants->pedestals + first, maker->rms + first,
                     maker->status + first, error));
    TRY(constants_need_mask(constants, error));
    constants->nominal_pedestals &= ~(1u << range);
    for (size_t i = 0; i < pixels; i++) {
        constants->mask[i] &= !maker->status[first + i];
        bad += maker->status[first + i] != 0;
        level += constants->pedestals[first + i];
        noise += maker->rms[first + i];
    }
    printf("%-10s %" PRIu64 " frames: mean pedestal %.1f ADU, mean rms %.2f ADU, %zu bad pixels\n",
           maker->detector.ranges[range].name, maker->darks[range].frames, level / (double)pixels,
           noise / (double)pixels, bad);
    return STATUS_OK;
}

static enum status measure(struct maker *maker, struct error *error)
{
    const struct options *options = maker->options;
    for (unsigned i = 0; i <= options->argument_count; i++) {
        struct replay replay = {0};

        enum status status =
            read_darks(maker, i ? options->arguments[i - 1] : maker->own->from_darks, &replay, error);
        replay_close(&replay);
        TRY(status);
    }
    uint64_t most = 0;
    for (uint32_t range = 0; range < maker->detector.range_count; range++)
        most = max_u64(most, maker->darks[range].frames);
    if (most < DARKS_FEWEST_FRAMES)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s: pedestals need %d whole frames or more in one gain range, not %" PRIu64,
                    maker->own->from_darks, DARKS_FEWEST_FRAMES, most);
    for (uint32_t range = 0; range < maker->detector.range_count; range++)
        if (maker->darks[range].frames >= DARKS_FEWEST_FRAMES)
            TRY(finish_range(maker, range, error));
        else
            printf("%-10s %" PRIu64 " frames, too few for pedestals\n", maker->detector.ranges[range].name,
                   maker->darks[range].frames);
    if (maker->left_out)
        printf("left out   %" PRIu64 " frames that are incomplete or mix gain ranges\n", maker->left_out);
    return STATUS_OK;
}

static enum status write_file(const struct maker *maker, hid_t file, struct error *error)
{
    const struct constants *constants = &maker->constants;
    const struct shape *planes =
        SHAPE(constants->ranges, constants->panels, constants->rows, constants->cols);
    TRY(constants_write(file, "", constants, error));
    TRY(dataset_save(file, "pixel_rms", H5T_NATIVE_FLOAT, planes, maker->rms, error));
    TRY(dataset_save(file, "pixel_status", H5T_NATIVE_UINT8, planes, maker->status, error));
    return hdf5_flush(file, error);
}

static enum status make(struct maker *maker, struct error *error)
{
    const struct options *options = maker->options;
    if (!maker->own->from_darks[0] && (options->argument_count || !options->scenario.detector.constants[0]))
        return FAIL(error, STATUS_BAD_INPUT, "give --from-darks FILE, or --constants to put into one file");

    struct output *output;
    TRY(output_spares(maker->own->from_darks, options->out, error));
    TRY(options_claim(options, options->out, &output_constants, &output, error));
    struct detector_settings named = options->scenario.detector;
    struct replay_input first = darks_input(maker, maker->own->from_darks);
    first.frames = 1;
    TRY(*first.place ? replay_inspect(&first, &named, &maker->detector, &(struct replay){0}, error)
                     : detector_load(named.name, &maker->detector, error));
    TRY(maker->own->from_darks[0] ? measure(maker, error) : start_constants(maker, NULL, error));
    TRY(constants_check_live(&maker->constants, maker->own->from_darks, error));
    hid_t file;
    const double values = 3.0 * maker->constants.ranges * (double)constants_plane_pixels(&maker->constants);
    TRY(output_check_room(options->out, "the constants", values * sizeof(float), error));
    TRY(hdf5_create(output->draft, &file, error));
    enum status status = write_file(maker, file, error);
    hdf5_close(file);
    TRY(status ? status : output_keep(output, error));
    const struct short_text notes = constants_notes(&maker->constants, &maker->detector);
    printf("%s: %s, %u panel%s%s\n", options->out, maker->detector.name, maker->constants.panels,
           maker->constants.panels == 1 ? "" : "s", notes.text);
    return STATUS_OK;
}

static enum status run_constants(const struct options *options, struct error *error)
{
    struct maker maker = {.options = options, .own = options->own};
    enum status status = make(&maker, error);
    for (size_t range = 0; range < DETECTOR_MAX_RANGES; range++)
        darks_free(&maker.darks[range]);
    constants_free(&maker.constants);
    free(maker.words);
    free(maker.rms);
    free(maker.status);
    return status;
}

const struct command command_constants = {
    .name = "constants",
    .usage = "[--from-darks FILE [FILE...]] --out FILE.h5 [options]",
    .summary = "Make pedestals, noise and status from dark frames, or put constants into one file",
    .example = "beamrig constants --from-darks darks.xtc2 --constants gainMaps_M123.bin --out constants.h5",
    .options = COMMAND_OPTIONS(NEEDS("out", "FILE.h5", "the constants"), TAKES("detector"), TAKES("panels"),
                               TAKES("constants"), TAKES("force"),
                               OWN("from-darks", struct own, from_darks, TEXT, .value_name = "FILE[:DATASET]",
                                   .help = "raw dark frames, in any format that --replay reads"),
                               OWN("dark-frames", struct own, dark_frames, COUNT, .fallback = "1000",
                                   .value_name = "N", .help = "most frames to use of each gain range",
                                   .low = 3, .high = 1e6)),
    .own_bytes = sizeof(struct own),
    .most_arguments = 3,
    .run = run_constants,
};
