/* One array in a file: .npy, or frames with no header at all. */
#include <inttypes.h>
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/util.h"
#include "common/io/npy.h"
#include "emulator/replay/reader.h"

#define BATCH_BYTES (32 * MIB)

struct array_file {
    const char *path;
    FILE *file;
    struct npy_array array;
    /* In Fortran order a frame is spread over the whole file, so one pass fetches many. */
    uint8_t *batch;
    uint64_t batch_first, batch_count;
    bool may_be_filled; /* a frame of nothing but markers is none, and nor are zeros among noise */
    bool knows_noise;
    enum noise noise;
    void *probe; /* room for a frame */
};

static enum status locate(const struct array_file *self, enum status status, struct error *error)
{
    if (status)
        error_prefix(error, "%s", self->path);
    return status;
}

static void expect_fill(struct array_file *self, const struct replay_request *request,
                        struct replay_contents *contents)
{
    contents->needs_counting = self->may_be_filled =
        !request_takes_words(request, contents) && !request->input.may_be_reduced && contents->frames > 1;
}

static bool claims_npy(const char *path)
{
    char start[sizeof NPY_MAGIC] = "";
    FILE *file = fopen(path, "rbe");
    bool marked = file && fread(start, sizeof start - 1, 1, file) && !strcmp(start, NPY_MAGIC);
    if (file)
        fclose(file);
    return marked || path_has_suffix(path, "npy");
}

static enum status open_npy(void *state, const struct replay_request *request,
                            struct replay_contents *contents, struct error *error)
{
    struct array_file *self = state;
    uint64_t bytes;
    TRY(request_check_no_part(request, error));
    TRY(file_open(self->path = request->path, &self->file, &bytes, error));
    TRY(locate(self, npy_read_header(self->file, &self->array, error), error));
    TRY(locate(self, contents_of_shape(self->array.type, &self->array.shape, contents, error), error));
    if (self->array.shape.rank == 2)
        self->array.shape = *SHAPE(1, contents->rows, contents->cols);
    expect_fill(self, request, contents);
    return STATUS_OK;
}

static bool claims_headerless(const char *path)
{
    return path_has_suffix(path, "bin|raw");
}

/* Whether a float32 with this upper half lies between 1e-10 and 1e10. */
static bool is_usual_size(uint16_t upper)
{
    return abs((upper >> 7 & 0xFF) - 127) <= 33;
}

/* In floats, the upper halves nearly all give a usual size and the lower ones mostly do not. In raw words,
 * neighbours are alike. */
static bool looks_like_floats(FILE *file)
{
    uint64_t counted = 0, upper = 0, lower = 0;
    for (uint16_t halves[2];
         counted < 16 * KIB && ftello(file) < (off_t)(4 * MIB) && fread(halves, sizeof halves, 1, file);) {
        float value = load_f32(halves);
        if (value == 0 || !isfinite(value))
            continue;
        counted++;
        lower += is_usual_size(halves[0]);
        upper += is_usual_size(halves[1]);
    }
    return upper > counted * 9 / 10 && lower < counted / 2;
}

static enum status choose_type(struct array_file *self, const struct replay_request *request,
                               struct replay_contents *contents, struct error *error)
{
    static const char *const names[] = {"uint16", "int16", "uint32", "int32", "float32", "float64", NULL};
    static const struct number_type types[] = {{'u', 2}, {'i', 2}, {'u', 4}, {'i', 4}, {'f', 4}, {'f', 8}};
    size_t index;
    if (*request->part) {
        TRY(name_find(request->part, names, "type", &index, error));
        self->array.type = types[index];
    } else {
        contents->type_guessed = request->input.units != UNITS_RAW && looks_like_floats(self->file);
        self->array.type = contents->type_guessed ? (struct number_type){'f', 4} : NUMBER_WORD;
    }
    return STATUS_OK;
}

static enum status open_headerless(void *state, const struct replay_request *request,
                                   struct replay_contents *contents, struct error *error)
{
    struct array_file *self = state;
    const struct detector *detector = request->detector;
    uint64_t bytes, panels = max_u64(request->input.panels, 1);
    TRY(file_open(self->path = request->path, &self->file, &bytes, error));
    TRY(locate(self, choose_type(self, request, contents, error), error));
    uint64_t panel_bytes = detector_pixels(detector) * self->array.type.bytes;
    /* Less than one frame of --panels is one frame, whose panels then start again. */
    panels = clamp_u64(bytes / panel_bytes, 1, panels);
    if (!bytes || bytes % (panels * panel_bytes))
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s: its %" PRIu64 " bytes are no whole number of frames of %s, each %s %s in %" PRIu64
                    " bytes; check --detector and --panels, or name the type as FILE:int32",
                    self->path, bytes, detector->name, number_type_text(self->array.type).text,
                    shape_text(SHAPE(panels, detector->rows, detector->cols)).text, panels * panel_bytes);
    self->array.shape = *SHAPE(bytes / (panels * panel_bytes), panels, detector->rows, detector->cols);
    TRY(contents_of_shape(self->array.type, &self->array.shape, contents, error));
    expect_fill(self, request, contents);
    return STATUS_OK;
}

static enum status read_values(struct array_file *self, uint64_t index, void *values, struct error *error)
{
    uint64_t bytes = shape_elements(&self->array.shape, 1) * self->array.type.bytes;
    uint64_t room = min_u64(BATCH_BYTES / bytes, self->array.shape.dims[0]);
    if (!self->array.fortran_order || room < 2)
        return locate(self, npy_read(self->file, &self->array, index, 1, values, error), error);
    if (!self->batch && !(self->batch = malloc(room * bytes)))
        return FAIL_NO_MEMORY(error);
    if (index - self->batch_first >= self->batch_count) {
        self->batch_first = index;
        self->batch_count = min_u64(room, self->array.shape.dims[0] - index);
        TRY(locate(self, npy_read(self->file, &self->array, index, self->batch_count, self->batch, error),
                   error));
    }
    memcpy(values, self->batch + (index - self->batch_first) * bytes, bytes);
    return STATUS_OK;
}

static enum status read_frame(void *state, uint64_t index, struct replay_frame *frame, struct error *error)
{
    struct array_file *self = state;
    const uint64_t pixels = shape_elements(&self->array.shape, 1);
    const struct number_type type = self->array.type;
    if (!frame->values && !self->probe && !(self->probe = calloc(pixels, type.bytes)))
        return FAIL_NO_MEMORY(error);
    uint8_t *values = frame->values ? frame->values : self->probe;
    for (uint64_t other = 0;
         self->may_be_filled && !self->knows_noise && !self->noise && other < self->array.shape.dims[0];
         other++) {
        TRY(read_values(self, other, values, error));
        self->noise = frame_noise(type, values, pixels);
    }
    self->knows_noise = true;
    TRY(read_values(self, index, values, error));
    const bool is_empty = !values[0] && !memcmp(values, values + 1, pixels * type.bytes - 1);
    if (self->may_be_filled &&
        ((is_empty && self->noise == NOISE_SHOWN) || numbers_are_markers(type, values, pixels)))
        frame->absence = ABSENCE_FILLED;
    return STATUS_OK;
}

static void close_file(void *state)
{
    struct array_file *self = state;
    if (self->file)
        fclose(self->file);
    free(self->batch);
    free(self->probe);
}

const struct reader reader_npy = {.name = "npy",
                                  .state_bytes = sizeof(struct array_file),
                                  .claims = claims_npy,
                                  .open = open_npy,
                                  .read = read_frame,
                                  .close = close_file};

const struct reader reader_headerless = {.name = "headerless",
                                         .needs_detector = true,
                                         .state_bytes = sizeof(struct array_file),
                                         .claims = claims_headerless,
                                         .open = open_headerless,
                                         .read = read_frame,
                                         .close = close_file};
