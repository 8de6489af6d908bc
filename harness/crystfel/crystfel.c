#include "harness/crystfel/crystfel.h"

#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>

#include "common/base/process.h"
#include "common/base/stop.h"
#include "common/io/hdf5.h"
#include "emulator/scenes/crystal.h"
#include "harness/crystfel/merit.h"

/* The user's own options follow these, and so replace them. A profile radius of indexamajig's own choice
 * would shrink with every weak peak that a reduction loses, and so flatter it with better centred
 * reflections. */
#define INDEXING                                                                                             \
    "--peaks=peakfinder8 --threshold=%.6g --min-snr=5 --min-peaks=10 --int-radius=3,4,6 "                    \
    "--fix-profile-radius=3e6"
#define THRESHOLD_PHOTONS 2
#define MERGING "--model=unity --iterations=1 --no-deltacchalf"

#define LEAST_SHARE_KEPT 0.95 /* of the reflections, without a note */
#define BATCH "batch-in-hand" /* the folder in which frames wait, and indexamajig runs */
#define BATCH_BYTES (1024 * MIB)

enum {
    BATCH_MOST_FRAMES = 250,
    BATCH_FRAMES_PER_THREAD = 4, /* at least, however large they are */
    FEWEST_CRYSTALS_IN_A_HALF = 3,
    MOST_WORDS = 128,
    EXIT_NOT_FOUND = 127, /* of env */
};

static const char *const side_names[] = {[ORIGINAL] = "original", [REDUCED] = "reduced"};

struct crystfel {
    char folder[PATH_MAX], batch[PATH_MAX];
    char indexing[2 * PATH_MAX], merging[2 * PATH_MAX]; /* the options */
    const char *point_group;
    unsigned threads;
    struct placement_request shape;
    struct stream_header header;
    struct merged_list mates, merged;

    float *image; /* the slab */
    struct frame_fate *fates;
    size_t frames, frames_done, batch_frames;
};

enum status crystfel_check(const struct crystfel_settings *settings, const struct scene_settings *scene,
                           const struct pixel_layout *layout, struct error *error)
{
    const char *stray = settings->cell[0]          ? "cell"
                        : settings->point_group[0] ? "point-group"
                        : settings->indexamajig[0] ? "indexamajig"
                        : settings->partialator[0] ? "partialator"
                                                   : NULL;
    if (!settings->wanted)
        return stray ? FAIL(error, STATUS_BAD_INPUT, "--%s needs --crystfel", stray) : STATUS_OK;
    if (!scene && !(settings->cell[0] && settings->point_group[0]))
        return FAIL(error, STATUS_BAD_INPUT,
                    "--crystfel needs --cell and --point-group for frames from a file");
    if (!layout)
        return FAIL(error, STATUS_BAD_INPUT,
                    "--crystfel needs to know where the pixels stand; give --geometry, or --photon-energy, "
                    "--distance and --beam-pixel");
    if (scene && scene->kind != SCENE_SFX)
        return FAIL(error, STATUS_BAD_INPUT, "--crystfel needs crystals, and the scene %s has none",
                    scene_names[scene->kind]);
    return STATUS_OK;
}

/* Runs a command, whose words are parted by spaces, inside `folder`. The names that CrystFEL sees and
 * records are then free of whatever the folder's path holds. */
__attribute__((format(printf, 4, 5))) static enum status
run_command(const struct crystfel *crystfel, const char *folder, struct error *error, const char *format, ...)
{
    char line[3 * PATH_MAX], log[PATH_MAX], *rest;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    const char *words[MOST_WORDS] = {"env", "-C", folder, strtok_r(line, " ", &rest)};
    const char *program = words[3];
    for (size_t count = 4; (words[count] = strtok_r(NULL, " \t\n", &rest));)
        if (++count == MOST_WORDS)
            return FAIL(error, STATUS_BAD_INPUT, "%s has too many options", program);
    TRY(text_format(log, sizeof log, error, "%s/%s.log", crystfel->folder, program));
    struct process process = {.name = program, .kind = PROCESS_FOREIGN, .log_path = log};
    TRY(process_start(&process, words, error));
    processes_wait(&process, 1, NULL);
    TRY(stop_check(error));
    if (!process_exit_code(&process))
        return STATUS_OK;
    if (process_exit_code(&process) == EXIT_NOT_FOUND)
        return FAIL(error, STATUS_HOST, "--crystfel needs CrystFEL's %s on PATH", program);
    if (process_was_killed(&process))
        return process_outcome(&process, error);
    size_t said = strlen(process.tail);
    return FAIL(error, STATUS_HOST, "%s failed: %.*s", program, (int)(said - (said > 0)), process.tail);
}

static enum status save_bytes(const struct crystfel *crystfel, const char *name, const void *bytes,
                              size_t size, struct error *error)
{
    char path[PATH_MAX];
    TRY(path_join(path, crystfel->folder, name, error));
    return file_write(path, bytes, size, error);
}

static enum status open_text(const struct crystfel *crystfel, const char *name, const char *mode, FILE **file,
                             struct error *error)
{
    char path[PATH_MAX];
    TRY(path_join(path, crystfel->folder, name, error));
    *file = fopen(path, mode);
    return *file ? STATUS_OK : FAIL(error, STATUS_HOST, "cannot write %s: %s", path, strerror(errno));
}

static enum status close_text(const struct crystfel *crystfel, FILE *file, struct error *error)
{
    bool failed = ferror(file);
    if (fclose(file) || failed)
        return FAIL(error, STATUS_HOST, "cannot write in %s: %s", crystfel->folder, strerror(errno));
    return STATUS_OK;
}

static enum status save_cell(const struct crystfel *crystfel, const char *path, struct error *error)
{
    FILE *file;
    if (*path) {
        void *bytes;
        size_t size;
        TRY(file_read(path, &bytes, &size, error));
        /* CrystFEL knows neither a byte order mark nor other line ends than Unix's. */
        char *text = bytes;
        size_t start, used = 0;
        enum status status = text_find_start(text, size, &start, error);
        if (status)
            error_prefix(error, "%s", path);
        for (size_t i = start; i < size; i++)
            if (text[i] != '\r' || i + 1 == size || text[i + 1] != '\n')
                text[used++] = (char)(text[i] == '\r' ? '\n' : text[i]);
        status = status ? status : save_bytes(crystfel, "crystal.cell", text, used, error);
        free(bytes);
        return status;
    }
    TRY(open_text(crystfel, "crystal.cell", "we", &file, error));
    fprintf(
        file,
        "CrystFEL unit cell file version 1.0\n\nlattice_type = tetragonal\nunique_axis = c\ncentering = P\n"
        "a = %g A\nb = %g A\nc = %g A\nal = 90 deg\nbe = 90 deg\nga = 90 deg\n",
        CELL_A, CELL_A, CELL_C);
    return close_text(crystfel, file, error);
}

static enum status save_geometry(const struct crystfel *crystfel, const struct pixel_layout *layout,
                                 double photon, struct error *error)
{
    FILE *file;
    TRY(open_text(crystfel, "detector.geom", "we", &file, error));
    fprintf(file, "data = /data\ndim0 = ss\ndim1 = fs\nadu_per_photon = %.10g\n", photon);
    layout_print_crystfel(layout, file);
    return close_text(crystfel, file, error);
}

static enum status run_indexamajig(const struct crystfel *crystfel, struct error *error)
{
    return run_command(
        crystfel, crystfel->batch, error,
        "indexamajig -j %u %s -i batch.lst -o batch.stream -g ../detector.geom -p ../crystal.cell",
        crystfel->threads, crystfel->indexing);
}

/* CrystFEL masks the pixels that are NaN. */
static void assemble_image(struct crystfel *crystfel, const float *frame, const uint8_t *good,
                           const uint8_t *ranges)
{
    const struct placement_request *shape = &crystfel->shape;
    const struct detector *detector = shape->detector;
    for (size_t line = 0; line < (size_t)shape->slab.panels * detector->rows; line++) {
        const struct slab_run run = slab_run_of(&shape->slab, detector, line);
        const size_t from = line * detector->cols, to = (size_t)run.row * shape->slab.cols + run.col;
        const bool present = line < (size_t)shape->panels * detector->rows;
        for (size_t i = 0; i < run.count; i++) {
            bool usable = present && (!good || good[from + i]) && (!ranges || ranges[from + i] != NO_RANGE);
            crystfel->image[to + i] = usable ? frame[from + i] : NAN;
        }
    }
}

static enum status save_image(struct crystfel *crystfel, enum analysed side, struct error *error)
{
    char folder[PATH_MAX], path[PATH_MAX];
    hid_t file;
    TRY(path_join(folder, crystfel->batch, side_names[side], error));
    TRY(folder_create(folder, error));
    TRY(text_format(path, sizeof path, error, "%s/%zu.h5", folder, crystfel->frames));
    TRY(hdf5_create(path, &file, error));
    const struct slab *slab = &crystfel->shape.slab;
    enum status status =
        dataset_save(file, "/data", H5T_NATIVE_FLOAT, SHAPE(slab->rows, slab->cols), crystfel->image, error);
    status = status ? status : hdf5_flush(file, error);
    hdf5_close(file);
    return status;
}

static enum status index_side(struct crystfel *crystfel, enum analysed side, struct error *error)
{
    char path[PATH_MAX], name[32];
    FILE *list, *stream;
    size_t listed = 0;
    TRY(open_text(crystfel, BATCH "/batch.lst", "we", &list, error));
    for (size_t i = crystfel->frames_done; i < crystfel->frames; i++)
        if (crystfel->fates[i].bits[side]) {
            fprintf(list, "%s/%zu.h5\n", side_names[side], i);
            listed++;
        }
    TRY(close_text(crystfel, list, error));
    if (!listed)
        return STATUS_OK;
    TRY(run_indexamajig(crystfel, error));
    TRY(path_join(path, crystfel->batch, "batch.stream", error));
    snprintf(name, sizeof name, "%s.stream", side_names[side]);
    TRY(open_text(crystfel, name, "ae", &stream, error));
    enum status status = stream_read_fates(path, side, crystfel->fates, crystfel->frames, stream, error);
    struct error unused;
    enum status closed = close_text(crystfel, stream, status ? &unused : error);
    return status ? status : closed;
}

static enum status find_symmetry(struct crystfel *crystfel, struct error *error)
{
    char path[PATH_MAX];
    TRY(save_bytes(crystfel, "symmetry.hkl", SYMMETRY_PROBE, strlen(SYMMETRY_PROBE), error));
    if (strpbrk(crystfel->point_group, " \t\n") ||
        run_command(crystfel, crystfel->folder, error,
                    "get_hkl -i symmetry.hkl -o symmetry.hkl --expand=1 -y %s", crystfel->point_group))
        return FAIL(
            error, STATUS_BAD_INPUT,
            "--point-group: CrystFEL knows no point group '%s'; examples are 222, 422, 4/mmm and 321_H",
            crystfel->point_group);
    TRY(path_join(path, crystfel->folder, "symmetry.hkl", error));
    TRY(merged_read(path, ORIGINAL, FIRST_HALF, &crystfel->mates, error));
    return path_remove(path, error);
}

/* On a blank frame indexamajig checks the geometry and the options, and restates the cell in one form. */
static enum status try_settings(struct crystfel *crystfel, struct error *error)
{
    static const char list[] = "original/0.h5\n";
    char path[PATH_MAX];
    static const char *const programs[] = {"indexamajig", "partialator", "get_hkl"};
    for (size_t i = 0; i < COUNT_OF(programs); i++)
        TRY(run_command(crystfel, crystfel->folder, error, "%s --version", programs[i]));
    TRY(find_symmetry(crystfel, error));
    TRY(save_image(crystfel, ORIGINAL, error));
    TRY(save_bytes(crystfel, BATCH "/batch.lst", list, strlen(list), error));
    if (run_indexamajig(crystfel, error))
        return STATUS_BAD_INPUT;
    TRY(path_join(path, crystfel->batch, "batch.stream", error));
    TRY(stream_read_header(path, &crystfel->header, error));
    return path_remove(crystfel->batch, error);
}

enum status crystfel_open(const struct crystfel_settings *settings, const struct pixel_layout *layout,
                          double photon, unsigned threads, const char *folder, struct crystfel **opened,
                          struct error *error)
{
    struct crystfel *crystfel = *opened = calloc(1, sizeof *crystfel);
    const size_t bytes = sizeof(float) * layout->request.slab.rows * layout->request.slab.cols;
    if (!crystfel || !(crystfel->image = calloc(1, bytes)))
        return FAIL_NO_MEMORY(error);
    crystfel->shape = layout->request;
    crystfel->threads = threads;
    crystfel->batch_frames =
        max_u64(min_u64(BATCH_BYTES / bytes, BATCH_MOST_FRAMES), (uint64_t)BATCH_FRAMES_PER_THREAD * threads);
    crystfel->point_group = settings->point_group[0] ? settings->point_group : CRYSTAL_POINT_GROUP;
    snprintf(crystfel->indexing, sizeof crystfel->indexing, INDEXING "%s%s", THRESHOLD_PHOTONS * photon,
             settings->indexamajig[0] ? " " : "", settings->indexamajig);
    snprintf(crystfel->merging, sizeof crystfel->merging, MERGING "%s%s", settings->partialator[0] ? " " : "",
             settings->partialator);
    TRY(text_format(crystfel->folder, PATH_MAX, error, "%s", folder));
    TRY(path_join(crystfel->batch, folder, BATCH, error));
    TRY(folder_create(folder, error));
    TRY(save_cell(crystfel, settings->cell, error));
    TRY(save_geometry(crystfel, layout, photon, error));
    return try_settings(crystfel, error);
}

static enum status index_batch(struct crystfel *crystfel, struct error *error)
{
    if (crystfel->frames == crystfel->frames_done)
        return STATUS_OK;
    TRY(index_side(crystfel, ORIGINAL, error));
    TRY(index_side(crystfel, REDUCED, error));
    crystfel->frames_done = crystfel->frames;
    return path_remove(crystfel->batch, error);
}

enum status crystfel_add(struct crystfel *crystfel, const struct frame_pair *pair, const uint8_t *good,
                         struct error *error)
{
    if (crystfel->frames == crystfel->frames_done) {
        struct frame_fate *fates =
            reallocarray(crystfel->fates, crystfel->frames + crystfel->batch_frames, sizeof *fates);
        if (!fates)
            return FAIL_NO_MEMORY(error);
        crystfel->fates = fates;
    }
    const float *const frames[] = {
        [ORIGINAL] = pair->original, [REDUCED] = pair->prescaled ? NULL : pair->decoded};
    for (enum analysed side = ORIGINAL; side < BOTH_ANALYSED; side++) {
        crystfel->fates[crystfel->frames].bits[side] = frames[side] ? FRAME_GIVEN : 0;
        if (frames[side]) {
            assemble_image(crystfel, frames[side], good, pair->ranges);
            TRY(save_image(crystfel, side, error));
        }
    }
    crystfel->frames++;
    return crystfel->frames - crystfel->frames_done < crystfel->batch_frames ? STATUS_OK
                                                                             : index_batch(crystfel, error);
}

/* partialator's own halves take the crystals in turn, so that one lost crystal would change both. Here a
 * frame is in the same half on both sides. */
static enum status split_halves(const struct crystfel *crystfel, bool enough[BOTH_ANALYSED],
                                struct error *error)
{
    FILE *file;
    size_t crystals[BOTH_ANALYSED][2] = {0}, half = 0;
    TRY(open_text(crystfel, "halves.lst", "we", &file, error));
    for (size_t i = 0; i < crystfel->frames; i++) {
        const uint8_t *bits = crystfel->fates[i].bits;
        for (enum analysed side = ORIGINAL; side < BOTH_ANALYSED; side++)
            if (bits[side] & FRAME_INDEXED) {
                fprintf(file, "%s/%zu.h5 half%zu\n", side_names[side], i, half + 1);
                crystals[side][half]++;
            }
        half ^= ((bits[ORIGINAL] | bits[REDUCED]) & FRAME_INDEXED) != 0;
    }
    for (enum analysed side = ORIGINAL; side < BOTH_ANALYSED; side++)
        enough[side] = min_u64(crystals[side][0], crystals[side][1]) >= FEWEST_CRYSTALS_IN_A_HALF;
    return close_text(crystfel, file, error);
}

static enum status merge_side(struct crystfel *crystfel, enum analysed side, struct error *error)
{
    const char *name = side_names[side];
    char path[PATH_MAX];
    TRY(run_command(crystfel, crystfel->folder, error,
                    "partialator -j %u %s --no-logs -y %s --custom-split=halves.lst -i %s.stream -o %s.hkl",
                    crystfel->threads, crystfel->merging, crystfel->point_group, name, name));
    for (enum half_set set = FIRST_HALF; set < HALF_SETS; set++) {
        TRY(text_format(path, sizeof path, error, "%s/%s-half%d.hkl", crystfel->folder, name, set + 1));
        TRY(merged_read(path, side, set, &crystfel->merged, error));
    }
    return STATUS_OK;
}

static void note_gaps(const struct crystfel *crystfel, const bool enough[BOTH_ANALYSED], json_t *report)
{
    json_t *notes = json_array();
    for (enum analysed side = ORIGINAL; side < BOTH_ANALYSED; side++) {
        size_t unread = 0;
        for (size_t i = 0; i < crystfel->frames; i++)
            unread += crystfel->fates[i].bits[side] == FRAME_GIVEN;
        if (unread)
            json_array_append_new(
                notes,
                json_sprintf(
                    "indexamajig says nothing of %zu %s frames, which count as not indexed; see its log",
                    unread, side_names[side]));
        if (!enough[side])
            json_array_append_new(
                notes, json_sprintf("too few %s frames were indexed for a merge", side_names[side]));
    }
    const json_t *reflections = json_object_get(json_object_get(report, "overall"), "reflections");
    const double kept = json_number_value(json_object_get(reflections, "common")) /
                        json_number_value(json_object_get(reflections, "original"));
    if (kept < LEAST_SHARE_KEPT)
        json_array_append_new(notes, json_sprintf("the reduced frames lose %.0f%% of the reflections, and "
                                                  "the figures of the merge are of the rest",
                                                  100 * (1 - kept)));
    if (enough[ORIGINAL] && !json_object_get(report, "shells"))
        json_array_append_new(
            notes, json_string("too few reflections were measured in both halves; give more frames"));
    json_object_set_new(report, "notes", notes);
}

enum status crystfel_finish(struct crystfel *crystfel, json_t **report, struct error *error)
{
    bool enough[BOTH_ANALYSED];
    TRY(index_batch(crystfel, error));
    TRY(split_halves(crystfel, enough, error));
    for (enum analysed side = ORIGINAL; side < BOTH_ANALYSED; side++)
        if (enough[side])
            TRY(merge_side(crystfel, side, error));
    *report =
        json_pack("{ss ss ss ss}", "version", crystfel->header.version.text, "point_group",
                  crystfel->point_group, "indexamajig", crystfel->indexing, "partialator", crystfel->merging);
    merit_of_indexing(crystfel->fates, crystfel->frames, *report);
    TRY(merit_of_merging(&crystfel->merged, &crystfel->mates, &crystfel->header, *report, error));
    note_gaps(crystfel, enough, *report);
    return STATUS_OK;
}

void crystfel_close(struct crystfel *crystfel)
{
    if (!crystfel)
        return;
    if (crystfel->batch[0])
        path_remove(crystfel->batch, &(struct error){""});
    free(crystfel->mates.items);
    free(crystfel->merged.items);
    free(crystfel->image);
    free(crystfel->fates);
    free(crystfel);
}
