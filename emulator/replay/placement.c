#include "emulator/replay/placement.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/text.h"
#include "emulator/replay/crystfel_rules.h"
#include "emulator/scenes/geometry.h"

#define NEAREST_MM 1.0

/* Takes any of the three line ends, and a no-break space for a space. False where the line is too long, or no
 * text. */
static bool read_line(FILE *file, char line[PLACEMENT_LONGEST_LINE + 1])
{
    size_t used = 0;
    int letter;
    while ((letter = getc(file)) > 0 && letter != '\n' && letter != '\r' &&
           used + 1 < PLACEMENT_LONGEST_LINE) {
        line[used++] = (char)letter;
        if (used > 1 && !memcmp(line + used - 2, NO_BREAK_SPACE, 2))
            line[--used - 1] = ' ';
    }
    line[used] = '\0';
    if (letter == '\r' && (letter = getc(file)) != '\n') {
        ungetc(letter, file);
        return true;
    }
    return letter == '\n' || letter == EOF;
}

enum status placement_read_lines(FILE *file, const char *comment_marks, line_function *take, void *context,
                                 struct error *error)
{
    char line[PLACEMENT_LONGEST_LINE + 1];
    TRY(file_start_text(file, error));
    for (unsigned number = 1; !feof(file) && !ferror(file); number++) {
        enum status status = STATUS_OK;
        if (!read_line(file, line) || (number > PLACEMENT_MOST_LINES && (*line || !feof(file))))
            status =
                FAIL(error, STATUS_BAD_INPUT, "a geometry is text of up to %d lines, each under %d bytes",
                     PLACEMENT_MOST_LINES, PLACEMENT_LONGEST_LINE);
        size_t length = strcspn(line, comment_marks);
        while (length && isspace((unsigned char)line[length - 1]))
            length--;
        line[length] = '\0';
        if (!status && length)
            status = take(context, line + strspn(line, " \t"), error);
        if (status) {
            error_prefix(error, "line %u", number);
            return status;
        }
    }
    return ferror(file) ? FAIL(error, STATUS_HOST, "cannot read it") : STATUS_OK;
}

static enum status note_assignment(void *assigns, char *line, struct error *error)
{
    (void)error;
    *(bool *)assigns |= strchr(line, '=') != NULL;
    return STATUS_OK;
}

/* Leaves the file at its start. */
static enum status find_kind(FILE *file, bool *is_crystfels, struct error *error)
{
    *is_crystfels = false;
    TRY(placement_read_lines(file, "#;", note_assignment, is_crystfels, error));
    return fseeko(file, 0, SEEK_SET) ? FAIL(error, STATUS_HOST, "cannot read it") : STATUS_OK;
}

static enum status close_geometry(FILE *file, const char *path, enum status status, struct error *error)
{
    if (status)
        error_prefix(error, "%s", path);
    fclose(file);
    return status;
}

enum status placement_load(const char *path, struct placement **placement, struct error *error)
{
    FILE *file;
    uint64_t bytes;
    bool crystfel;
    if (!(*placement = calloc(1, sizeof **placement)))
        return FAIL_NO_MEMORY(error);
    TRY(file_open(path, &file, &bytes, error));
    enum status status = find_kind(file, &crystfel, error);
    if (!status)
        status = (crystfel ? placement_parse_crystfel : placement_parse_psana)(file, *placement, error);
    return close_geometry(file, path, status, error);
}

enum status placement_load_text(char *text, struct placement **placement, struct error *error)
{
    FILE *file = (*placement = calloc(1, sizeof **placement)) ? fmemopen(text, strlen(text), "r") : NULL;
    if (!file)
        return FAIL_NO_MEMORY(error);
    return close_geometry(file, PLACEMENT_TEXT_NAME, placement_parse_psana(file, *placement, error), error);
}

enum status crystfel_rules_load(const char *path, struct crystfel_rules **rules, struct error *error)
{
    FILE *file;
    uint64_t bytes;
    bool crystfel;
    *rules = NULL;
    TRY(file_open(path, &file, &bytes, error));
    enum status status = find_kind(file, &crystfel, error);
    if (!status && crystfel)
        status = (*rules = calloc(1, sizeof **rules)) ? crystfel_rules_parse(file, *rules, error)
                                                      : FAIL_NO_MEMORY(error);
    return close_geometry(file, path, status, error);
}

void placement_move(struct placement *placement, struct vector shift)
{
    for (size_t i = 0; i < placement->count; i++)
        placement->patches[i].origin = vector_add(placement->patches[i].origin, 1, shift);
}

double patch_axis_steps(const struct patch_axis *axis, uint32_t index)
{
    if (!axis->asic)
        return index;
    uint32_t seams = index / axis->asic, inside = index % axis->asic;
    int toward = (inside == axis->asic - 1 && index + 1 < axis->count) - (inside == 0 && seams);
    return index + seams * axis->seam + toward * axis->edge;
}

static struct vector pixel_centre(const struct patch *patch, uint32_t row, uint32_t col)
{
    return vector_add(vector_add(patch->origin, patch_axis_steps(&patch->rows, row), patch->rows.step),
                      patch_axis_steps(&patch->cols, col), patch->cols.step);
}

double placement_mean_distance(const struct placement *placement)
{
    double sum = 0, pixels = 0;
    if (placement->whole_distance != 0)
        return placement->whole_distance;
    for (const struct patch *patch = placement->patches; patch < placement->patches + placement->count;
         patch++) {
        double count = (double)patch->rows.count * patch->cols.count;
        sum += count *
               (patch->origin.z + pixel_centre(patch, patch->rows.count - 1, patch->cols.count - 1).z) / 2;
        pixels += count;
    }
    return sum / pixels;
}

struct mapping {
    const struct placement_request *request;
    double shift, distance; /* along the beam; and of the mean pixel after that */
    float *q, *correction;
};

static void map_pixel(const struct mapping *mapping, const struct patch *patch, struct vector at,
                      size_t pixel)
{
    const struct vector a = patch->rows.step, b = patch->cols.step;
    const struct vector normal = {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
    double area = sqrt(normal.x * normal.x + normal.y * normal.y + normal.z * normal.z);
    double path2 = at.x * at.x + at.y * at.y + at.z * at.z, path = sqrt(path2);
    double facing = fabs(normal.x * at.x + normal.y * at.y + normal.z * at.z) / (area * path);
    double wavelength = KEV_TIMES_ANGSTROM / mapping->request->photon_kev;
    mapping->q[pixel] = (float)(4 * M_PI * sqrt((1 - at.z / path) / 2) / wavelength);
    mapping->correction[pixel] =
        (float)(facing * mapping->distance * mapping->distance / path2 * (1 - at.x * at.x / path2));
}

static enum status map_patch(const struct mapping *mapping, const struct patch *patch, struct error *error)
{
    const struct placement_request *request = mapping->request;
    const struct detector *detector = request->detector;
    const struct slab *slab = &request->slab;
    uint64_t top = (uint64_t)patch->plane * request->plane_rows + patch->rows.first;
    uint64_t bottom = top + patch->rows.count, right = (uint64_t)patch->cols.first + patch->cols.count;
    if (bottom > slab->rows || right > slab->cols)
        return FAIL(error, STATUS_BAD_INPUT,
                    "it places pixels up to row %llu and column %llu, but a frame's images make %u x %u",
                    (unsigned long long)bottom - 1, (unsigned long long)right - 1, slab->rows, slab->cols);
    for (size_t row = top; row < bottom; row++)
        for (size_t col = patch->cols.first; col < right; col++) {
            size_t panel = row / detector->rows * slab->across + col / detector->cols;
            size_t pixel =
                (panel * detector->rows + row % detector->rows) * detector->cols + col % detector->cols;
            if (panel >= request->panels)
                continue;
            if (!isnan(mapping->q[pixel]))
                return FAIL(error, STATUS_BAD_INPUT, "it places row %zu, column %zu twice", row, col);
            struct vector at = pixel_centre(patch, row - top, col - patch->cols.first);
            at.z += mapping->shift;
            map_pixel(mapping, patch, at, pixel);
        }
    return STATUS_OK;
}

enum status placement_map(const struct placement *placement, const struct placement_request *request,
                          float *q, float *correction, struct error *error)
{
    double own = placement_mean_distance(placement),
           distance = request->distance > 0 ? request->distance : own;
    if (request->distance == 0 && (placement->lacks_distance || !(fabs(own) >= NEAREST_MM)))
        return FAIL(error, STATUS_BAD_INPUT,
                    "it gives no distance from the sample as a number; give --distance");
    const struct mapping mapping = {request, distance - own, distance, q, correction};
    size_t pixels = request->panels * detector_pixels(request->detector);
    for (size_t i = 0; i < pixels; i++) {
        q[i] = NAN;
        correction[i] = 0;
    }
    for (size_t i = 0; i < placement->count; i++)
        TRY(map_patch(&mapping, &placement->patches[i], error));
    for (size_t i = 0; i < pixels; i++)
        if (correction[i] > 0)
            return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "it places no pixel of the run's panels");
}
