#include "golden/file/reader.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/checksum.h"
#include "common/base/util.h"
#include "common/io/hdf5.h"
#include "golden/file/format.h"

/* Holds the emulator's usual pool, raw and calibrated. */
#define MOST_BYTES_KEPT (4 * GIB)

enum event_column {
    COLUMN_TIMESTAMP,
    COLUMN_PULSE_ID,
    COLUMN_FRAME,
    COLUMN_HIT,
    COLUMNS,
};

static const char *const column_names[COLUMNS] = {"/events/timestamp", "/events/pulse_id", "/events/frame",
                                                  "/events/hit"};

enum {
    READS_BEFORE_KEEPING = 2 /* so many even a run that never repeats a frame may need */
};

/* The panels of a pool stay in memory, where threads need no lock to read them. */
struct kept_panel {
    _Atomic(void *) pixels;
    unsigned reads;
};

struct images {
    struct dataset dataset;
    enum frame_image image;
    hid_t type;
    size_t panel_bytes;
    struct kept_panel *kept; /* by frame and panel; NULL unless the events repeat the frames */
    size_t panel_count;
};

struct golden_reader {
    pthread_mutex_t lock;
    hid_t file;
    struct images raw, calibrated;
    uint64_t bytes_to_keep;
    struct golden_plan plan;
    struct golden_recipe recipe;
    uint64_t frames, stored_frames, hashed_frames;
    struct redraw *redraw; /* NULL until a drawer is handed in */
    struct table *transitions, *hashes;
    struct dataset columns[COLUMNS];
    uint64_t first_buffered, buffered;
    uint64_t values[COLUMNS][GOLDEN_BLOCK_ROWS];
};

static enum status check_kind(hid_t file, double *version, struct error *error)
{
    if (!attribute_exists(file, "format_version"))
        return REFUSE(file, error, "not a golden file: its root has no attribute 'format_version'");
    uint64_t complete = 1;
    TRY(attribute_read(file, "format_version", H5T_NATIVE_DOUBLE, 1, version, error));
    if (*version != 1 && *version != GOLDEN_VERSION_WITH_PLAN && *version != GOLDEN_VERSION_BY_RECIPE)
        return REFUSE(file, error, "golden format version %g, but this beamrig reads only versions 1 to %d",
                      *version, GOLDEN_VERSION_BY_RECIPE);
    TRY(read_optional(file, "complete", H5T_NATIVE_UINT64, &complete, error));
    if (!complete)
        return REFUSE(file, error, "incomplete: the program that wrote it did not finish");
    return STATUS_OK;
}

static enum status open_images(hid_t file, const char *name, const char *type, struct dataset *images,
                               struct error *error)
{
    TRY(dataset_open(file, name, images, error));
    const hsize_t *dims = images->shape.dims;
    if (images->shape.rank != 4 || strcmp(dataset_type_text(images->id).text, type) != 0)
        return REFUSE(images->id, error, "is %s %s, but must be %s (frames, panels, rows, cols)",
                      dataset_type_text(images->id).text, shape_text(&images->shape).text, type);
    if (!dims[1] || dims[1] > DETECTOR_MAX_PANELS || !dims[2] || !dims[3] ||
        dims[2] > DETECTOR_MAX_PIXELS / dims[3])
        return REFUSE(images->id, error, "has shape %s, but a frame is 1 to %d panels of 1 to %d pixels",
                      shape_text(&images->shape).text, DETECTOR_MAX_PANELS, DETECTOR_MAX_PIXELS);
    struct error cause;
    if (detector_check_frame(dims[1], dims[2], dims[3], STATUS_BAD_INPUT, &cause))
        return REFUSE(images->id, error, "%s", cause.message);
    return STATUS_OK;
}

static enum status open_columns(struct golden_reader *reader, struct error *error)
{
    for (int i = 0; i < COLUMNS; i++) {
        struct dataset *column = &reader->columns[i];
        TRY(dataset_open(reader->file, column_names[i], column, error));
        /* A float64 cannot hold a timestamp's last digits. */
        if (column->shape.rank != 1 || !strstr(dataset_type_text(column->id).text, "int"))
            return REFUSE(column->id, error, "is %s %s, but must hold one integer for each event",
                          dataset_type_text(column->id).text, shape_text(&column->shape).text);
        if (!shapes_equal(&column->shape, &reader->columns[0].shape))
            return REFUSE(column->id, error, "has shape %s, but %s has %s", shape_text(&column->shape).text,
                          column_names[0], shape_text(&reader->columns[0].shape).text);
    }
    return STATUS_OK;
}

static enum status read_word_layout(hid_t raw, struct word_layout *word, struct error *error)
{
    *word = (struct word_layout){.adc_bits = 16, .range_of_code = {-1}};
    if (!attribute_exists(raw, "range_bits"))
        return STATUS_OK;
    TRY(attribute_read(raw, "adc_shift", H5T_NATIVE_UINT32, 1, &word->adc_shift, error));
    TRY(attribute_read(raw, "adc_bits", H5T_NATIVE_UINT32, 1, &word->adc_bits, error));
    TRY(attribute_read(raw, "range_shift", H5T_NATIVE_UINT32, 1, &word->range_shift, error));
    TRY(attribute_read(raw, "range_bits", H5T_NATIVE_UINT32, 1, &word->range_bits, error));
    TRY(attribute_read(raw, "range_of_code", H5T_NATIVE_INT32, DETECTOR_MAX_RANGES, word->range_of_code,
                       error));
    if (word->range_bits > 2 || (uint64_t)word->range_shift + word->range_bits > 16 ||
        (uint64_t)word->adc_shift + word->adc_bits > 16)
        return REFUSE(raw, error, "its attributes describe no 16-bit word with at most 2 range bits");
    return STATUS_OK;
}

static enum status read_identity(hid_t raw, struct xtc2_identity *xtc2, struct error *error)
{
    if (attribute_exists(raw, "xtc2_name"))
        TRY(attribute_read_text(raw, "xtc2_name", xtc2->name, sizeof xtc2->name, error));
    if (attribute_exists(raw, "xtc2_shape"))
        TRY(attribute_read(raw, "xtc2_shape", H5T_NATIVE_UINT32, COUNT_OF(xtc2->raw_shape), xtc2->raw_shape,
                           error));
    return STATUS_OK;
}

static enum status prepare_images(struct images *images, const struct golden_info *info,
                                  enum frame_image image, struct error *error)
{
    const hid_t type = images->type = image == IMAGE_WORDS ? H5T_NATIVE_UINT16 : H5T_NATIVE_FLOAT;
    images->image = image;
    images->panel_bytes = (size_t)info->rows * info->cols * H5Tget_size(type);
    if (!info->frames || info->events / READS_BEFORE_KEEPING <= info->frames)
        return STATUS_OK;
    if (!(images->kept = calloc(info->frames * info->panels, sizeof *images->kept)))
        return FAIL_NO_MEMORY(error);
    images->panel_count = info->frames * info->panels;
    return STATUS_OK;
}

static enum status read_plan(struct golden_reader *reader, struct golden_info *info, struct error *error)
{
    info->plan = &reader->plan;
    TRY(golden_plan_read(reader->file, &reader->plan, error));
    TRY(attribute_read(reader->calibrated.dataset.id, "dead_values", H5T_NATIVE_UINT64, 1, &info->dead_values,
                       error));
    return golden_transitions_open(reader->file, &reader->transitions, &info->transitions, error);
}

/* A replay's frames are known only by their hashes, so it has no more frames than those. */
static enum status count_frames(struct golden_reader *reader, bool by_recipe, struct golden_info *info,
                                struct error *error)
{
    info->frames = info->stored_frames = reader->raw.dataset.shape.dims[0];
    TRY(golden_hashes_open(reader->file, &reader->hashes, &info->hashed_frames, error));
    if (by_recipe) {
        info->recipe = &reader->recipe;
        TRY(golden_recipe_read(reader->file, &reader->recipe, error));
        if (info->stored_frames > info->hashed_frames || info->hashed_frames > reader->recipe.frames)
            return REFUSE(reader->file, error,
                          "/frame_hash has %" PRIu64 " rows, but must have from the %" PRIu64
                          " of /raw to the %" PRIu64 " of attribute 'frames'",
                          info->hashed_frames, info->stored_frames, reader->recipe.frames);
        info->frames = reader->recipe.drawing_version && info->hashed_frames ? reader->recipe.frames
                                                                             : info->hashed_frames;
    }
    reader->frames = info->frames;
    reader->stored_frames = info->stored_frames;
    reader->hashed_frames = info->hashed_frames;
    return STATUS_OK;
}

static enum status open_file(struct golden_reader *reader, const char *path, struct golden_info *info,
                             struct error *error)
{
    TRY(hdf5_open(path, &reader->file, error));
    double version;
    TRY(check_kind(reader->file, &version, error));
    TRY(open_images(reader->file, "/raw", "uint16", &reader->raw.dataset, error));
    TRY(open_images(reader->file, "/calibrated", "float32", &reader->calibrated.dataset, error));
    if (!shapes_equal(&reader->raw.dataset.shape, &reader->calibrated.dataset.shape))
        return REFUSE(reader->calibrated.dataset.id, error, "has shape %s, but /raw has %s",
                      shape_text(&reader->calibrated.dataset.shape).text,
                      shape_text(&reader->raw.dataset.shape).text);
    TRY(open_columns(reader, error));
    const hsize_t *dims = reader->raw.dataset.shape.dims;
    *info = (struct golden_info){
        .events = reader->columns[0].shape.dims[0], .panels = dims[1], .rows = dims[2], .cols = dims[3]};
    TRY(count_frames(reader, version == GOLDEN_VERSION_BY_RECIPE, info, error));
    TRY(read_optional(reader->file, "withheld", H5T_NATIVE_UINT64, &info->withheld, error));
    TRY(read_optional(reader->file, "prescale", H5T_NATIVE_UINT64, &info->prescale, error));
    info->replayed = attribute_exists(reader->file, "replay");
    reader->bytes_to_keep =
        min_u64(MOST_BYTES_KEPT, (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) / 4);
    TRY(prepare_images(&reader->raw, info, IMAGE_WORDS, error));
    TRY(prepare_images(&reader->calibrated, info, IMAGE_VALUES, error));
    TRY(read_identity(reader->raw.dataset.id, &info->xtc2, error));
    TRY(read_word_layout(reader->raw.dataset.id, &info->word, error));
    return version >= GOLDEN_VERSION_WITH_PLAN ? read_plan(reader, info, error) : STATUS_OK;
}

enum status golden_open(const char *path, struct golden_reader **opened, struct golden_info *info,
                        struct error *error)
{
    struct golden_reader *reader = calloc(1, sizeof *reader);
    if (!reader)
        return FAIL_NO_MEMORY(error);
    pthread_mutex_init(&reader->lock, NULL);
    enum status status = open_file(reader, path, info, error);
    if (status)
        golden_reader_close(reader);
    else
        *opened = reader;
    return status;
}

enum status golden_read_faults(struct golden_reader *reader, struct golden_faults *faults,
                               struct error *error)
{
    return golden_faults_read(reader->file, faults, error);
}

static enum status buffer_events(struct golden_reader *reader, uint64_t index, struct error *error)
{
    uint64_t events = reader->columns[0].shape.dims[0];
    if (index >= events)
        return REFUSE(reader->file, error, "has %" PRIu64 " events, so no event %" PRIu64, events, index);
    reader->first_buffered = index - index % GOLDEN_BLOCK_ROWS;
    reader->buffered = 0;
    uint64_t count = min_u64(GOLDEN_BLOCK_ROWS, events - reader->first_buffered);
    for (int i = 0; i < COLUMNS; i++) {
        /* HDF5 would clip a negative frame to an unsigned 0, which is a valid one. */
        hid_t type = i == COLUMN_FRAME ? H5T_NATIVE_INT64 : H5T_NATIVE_UINT64;
        TRY(dataset_read(&reader->columns[i], SHAPE(reader->first_buffered), count, type, reader->values[i],
                         error));
    }
    reader->buffered = count;
    return STATUS_OK;
}

enum status golden_read_event(struct golden_reader *reader, uint64_t index, struct event_truth *event,
                              struct error *error)
{
    if (index < reader->first_buffered || index >= reader->first_buffered + reader->buffered)
        TRY(buffer_events(reader, index, error));
    size_t row = index - reader->first_buffered;
    *event = (struct event_truth){.timestamp = reader->values[COLUMN_TIMESTAMP][row],
                                  .pulse_id = reader->values[COLUMN_PULSE_ID][row],
                                  .frame = reader->values[COLUMN_FRAME][row],
                                  .hit = reader->values[COLUMN_HIT][row] != 0};
    if (event->frame >= reader->frames)
        return REFUSE(reader->columns[COLUMN_FRAME].id, error,
                      "event %" PRIu64 " names frame %" PRId64 ", but %s has %" PRIu64 " frames", index,
                      (int64_t)event->frame, reader->recipe.options ? "the recipe" : "/raw", reader->frames);
    return STATUS_OK;
}

enum status golden_read_transition(struct golden_reader *reader, uint64_t index, struct transition_row *row,
                                   struct error *error)
{
    return table_read(reader->transitions, index, row, error);
}

enum status golden_set_drawer(struct golden_reader *reader, const struct golden_drawer *drawer,
                              struct error *error)
{
    return redraw_create(drawer, &reader->redraw, error);
}

void golden_keep_more_frames(struct golden_reader *reader, uint32_t frames)
{
    if (reader->redraw)
        redraw_keep_more(reader->redraw, frames);
}

static enum status need_drawer(const struct golden_reader *reader, uint64_t frame, struct error *error)
{
    if (frame >= reader->frames || !reader->redraw)
        return REFUSE(reader->file, error, "does not store frame %" PRIu64, frame);
    return STATUS_OK;
}

enum status golden_redraw_panel(struct golden_reader *reader, uint64_t frame, enum frame_image image,
                                uint32_t panel, void *pixels, struct error *error)
{
    TRY(need_drawer(reader, frame, error));
    return redraw_read_panel(reader->redraw, frame, image, panel, pixels, error);
}

enum status golden_redraw_shot(struct golden_reader *reader, uint64_t frame, struct frame_truth *shot,
                               struct error *error)
{
    TRY(need_drawer(reader, frame, error));
    return redraw_read_shot(reader->redraw, frame, shot, error);
}

static enum status hash_words(struct golden_reader *reader, uint64_t frame, uint16_t *words, uint64_t *hash,
                              struct error *error)
{
    *hash = 0;
    for (uint32_t panel = 0; panel < reader->raw.dataset.shape.dims[1]; panel++) {
        TRY(golden_read_words(reader, frame, panel, words, error));
        *hash += checksum_panel_share(checksum_stream(words, reader->raw.panel_bytes).sum, panel);
    }
    return STATUS_OK;
}

enum status golden_read_hash(struct golden_reader *reader, uint64_t frame, uint64_t *hash,
                             struct error *error)
{
    if (frame < reader->hashed_frames)
        return table_read(reader->hashes, frame, hash, error);
    uint16_t *words = malloc(reader->raw.panel_bytes);
    enum status status = words ? hash_words(reader, frame, words, hash, error) : FAIL_NO_MEMORY(error);
    free(words);
    return status;
}

/* Under the lock. A panel that finds no room is read from the file, or drawn, again. */
static void keep_panel(struct golden_reader *reader, struct kept_panel *kept, bool is_drawn,
                       const void *pixels, size_t bytes)
{
    if (kept->reads++ != (is_drawn ? 0 : READS_BEFORE_KEEPING) || reader->bytes_to_keep < bytes)
        return;
    void *copy = malloc(bytes);
    if (!copy)
        return;
    reader->bytes_to_keep -= bytes;
    atomic_store(&kept->pixels, memcpy(copy, pixels, bytes));
}

static enum status read_panel(struct golden_reader *reader, const struct images *images, uint64_t frame,
                              uint32_t panel, void *pixels, struct error *error)
{
    size_t index = frame * images->dataset.shape.dims[1] + panel;
    struct kept_panel *kept = index < images->panel_count ? &images->kept[index] : NULL;
    const void *copy = kept ? atomic_load(&kept->pixels) : NULL;
    if (copy) {
        memcpy(pixels, copy, images->panel_bytes);
        return STATUS_OK;
    }
    pthread_mutex_lock(&reader->lock);
    const bool is_drawn = frame >= reader->stored_frames;
    enum status status =
        is_drawn ? golden_redraw_panel(reader, frame, images->image, panel, pixels, error)
                 : dataset_read(&images->dataset, SHAPE(frame, panel), 1, images->type, pixels, error);
    if (!status && kept)
        keep_panel(reader, kept, is_drawn, pixels, images->panel_bytes);
    pthread_mutex_unlock(&reader->lock);
    return status;
}

enum status golden_read_words(struct golden_reader *reader, uint64_t frame, uint32_t panel, uint16_t *words,
                              struct error *error)
{
    return read_panel(reader, &reader->raw, frame, panel, words, error);
}

enum status golden_read_values(struct golden_reader *reader, uint64_t frame, uint32_t panel, float *values,
                               struct error *error)
{
    return read_panel(reader, &reader->calibrated, frame, panel, values, error);
}

hid_t golden_reader_file(const struct golden_reader *reader)
{
    return reader->file;
}

static void forget_panels(const struct images *images)
{
    for (size_t i = 0; i < images->panel_count; i++)
        free(atomic_load(&images->kept[i].pixels));
    free(images->kept);
}

void golden_reader_close(struct golden_reader *reader)
{
    if (!reader)
        return;
    forget_panels(&reader->raw);
    forget_panels(&reader->calibrated);
    json_decref(reader->plan.settings);
    redraw_destroy(reader->redraw);
    golden_recipe_free(&reader->recipe);
    free(reader->transitions);
    free(reader->hashes);
    hdf5_close(reader->file);
    pthread_mutex_destroy(&reader->lock);
    free(reader);
}
