/* Constants in files of one array each, whose names say what they hold. */
#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/util.h"
#include "common/detector/constants_assembly.h"
#include "common/detector/constants_text.h"
#include "common/io/npy.h"

/* In small letters, with one '_' before and after each run of letters and digits. */
struct words {
    char text[2 * NAME_MAX + 8];
};

static struct words words_of(const char *name)
{
    struct words words = {"_"};
    size_t used = 1;
    for (; *name && used < sizeof words.text - 2; name++)
        if (isalnum((unsigned char)*name) || words.text[used - 1] != '_')
            words.text[used++] = (char)(isalnum((unsigned char)*name) ? tolower((unsigned char)*name) : '_');
    words.text[used] = '_';
    return words;
}

/* False for a file that calibration has no use for. */
static bool identify(const struct detector *detector, const char *name, struct constant_part *part)
{
    /* The first that occurs decides. */
    static const struct {
        const char *words;
        enum constant_kind kind;
    } kinds[] = {
        {"_rms_", CONSTANT_KINDS},
        {"_pixel_max_", CONSTANT_KINDS},
        {"_pixel_min_", CONSTANT_KINDS},
        {"_pede", CONSTANT_PEDESTALS},
        {"_status_extra_", CONSTANT_STATUS_EXTRA},
        {"_status_", CONSTANT_STATUS},
        {"_offset", CONSTANT_OFFSET},
        {"_mask_", CONSTANT_MASK},
        {"_gain", CONSTANT_GAIN},
    };
    const struct words words = words_of(name);
    *part = (struct constant_part){.kind = CONSTANT_KINDS, .segment = CONSTANT_ALL, .range = CONSTANT_ALL};
    for (size_t i = COUNT_OF(kinds); i--;)
        if (strstr(words.text, kinds[i].words))
            part->kind = kinds[i].kind;
    /* Jungfraujoch joins the range to the word, as in pedeG0. */
    const char *joined = strstr(words.text, "_pede");
    for (uint32_t range = 0; range < detector->range_count; range++) {
        const struct words own = words_of(detector->ranges[range].name);
        if (strstr(words.text, own.text) ||
            (joined && strstr(joined, own.text + 1) == joined + strlen("_pede")))
            part->range = (int)range;
    }
    for (const char *at = words.text; (at = strstr(at, "_s")); at++) {
        size_t digits = strspn(at + 2, "0123456789");
        if ((digits == 2 || digits == 3) && at[2 + digits] == '_')
            part->segment = (int)strtol(at + 2, NULL, 10);
    }
    return part->kind != CONSTANT_KINDS;
}

static enum status read_floats(FILE *file, const struct npy_array *array, float **values, struct error *error)
{
    size_t count = shape_elements(&array->shape, 0);
    uint8_t *stored = malloc(count * array->type.bytes);
    *values = malloc(count * sizeof **values);
    enum status status = stored && *values ? npy_read(file, array, 0, array->shape.dims[0], stored, error)
                                           : FAIL_NO_MEMORY(error);
    for (size_t i = 0; i < count && !status; i++) {
        double value;
        numbers_widen(array->type, stored + i * array->type.bytes, 1, &value);
        (*values)[i] = (float)value;
    }
    free(stored);
    return status;
}

/* PSI's gain maps and Jungfraujoch's pedestals, each of one module. */
static enum status describe_headerless(const struct detector *detector, struct constant_part *part,
                                       uint64_t bytes, struct npy_array *array, struct error *error)
{
    const bool gains = part->kind == CONSTANT_GAIN, is_whole = part->range == CONSTANT_ALL;
    *array = (struct npy_array){
        .type = {'f', gains ? 8 : 4},
        .shape = *SHAPE(is_whole ? detector->range_count : 1, detector->rows, detector->cols)};
    /* The planes of high-gain mode may follow those of the ranges. */
    const uint64_t planes = bytes / (detector_pixels(detector) * array->type.bytes);
    part->spare_planes =
        gains && is_whole && (planes == detector->range_count + 1 || planes == 2ull * detector->range_count);
    if (part->spare_planes)
        array->shape.dims[0] = planes;
    uint64_t needed = shape_elements(&array->shape, 0) * array->type.bytes;
    if (bytes == needed)
        return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT,
                "has %" PRIu64 " bytes, but one panel of %s needs %s %s, which is %" PRIu64, bytes,
                detector->name, number_type_text(array->type).text, shape_text(&array->shape).text, needed);
}

/* Twice as many planes of float32 have the same size, and read as gains of 1e10 or so. */
static enum status check_float64(const float *gains, size_t count, struct error *error)
{
    size_t absurd = 0;
    for (size_t i = 0; i < count; i++)
        absurd += fabsf(gains[i]) > 1e6f;
    return 2 * absurd > count
               ? FAIL(error, STATUS_BAD_INPUT, "does not hold gains in float64, as PSI's maps do")
               : STATUS_OK;
}

static enum status read_array(struct assembly *assembly, struct constant_part *part, const char *path,
                              FILE *file, uint64_t bytes, struct npy_array *array, float **values,
                              struct error *error)
{
    if (path_has_suffix(path, "npy")) {
        TRY(npy_read_header(file, array, error));
    } else if (path_has_suffix(path, "bin")) {
        TRY(describe_headerless(assembly->detector, part, bytes, array, error));
        if (part->segment == CONSTANT_ALL && assembly->constants->panels > 1)
            return FAIL(error, STATUS_BAD_INPUT,
                        "it is of one panel, and its name does not say of which of the %u; put s00-, s01- "
                        "and so on in front",
                        assembly->constants->panels);
        if (part->segment == CONSTANT_ALL)
            part->segment = (int)assembly_segment(assembly, 0);
    } else {
        return constants_text_read(file, assembly_most_numbers(assembly, *part), &array->shape, values,
                                   error);
    }
    TRY(assembly_check_shape(assembly, *part, &array->shape, error));
    TRY(read_floats(file, array, values, error));
    return path_has_suffix(path, "bin") && part->kind == CONSTANT_GAIN
               ? check_float64(*values, detector_pixels(assembly->detector) / 2, error)
               : STATUS_OK;
}

static enum status add_array(struct assembly *assembly, struct constant_part part, const char *path,
                             struct error *error)
{
    FILE *file;
    uint64_t bytes;
    struct npy_array array;
    float *values = NULL;
    TRY(file_open(path, &file, &bytes, error));
    enum status status = read_array(assembly, &part, path, file, bytes, &array, &values, error);
    if (!status)
        status = assembly_add(assembly, part, &array.shape, values, error);
    if (status)
        error_prefix(error, "%s", path);
    free(values);
    fclose(file);
    return status;
}

/* SwissFEL calls the array /gains in its pedestal files too. */
static enum status add_swissfel(struct assembly *assembly, struct constant_part part, const char *path,
                                struct error *error)
{
    hid_t file;
    TRY(hdf5_open(path, &file, error));
    bool dark = hdf5_exists(file, "pixel_mask");
    part =
        (struct constant_part){dark ? CONSTANT_PEDESTALS : CONSTANT_GAIN, part.segment, CONSTANT_ALL, true};
    enum status status =
        hdf5_exists(file, "gains") ? assembly_add_dataset(assembly, part, file, "gains", error) : STATUS_OK;
    part.kind = CONSTANT_STATUS;
    if (!status && dark && hdf5_exists(file, "gains"))
        status = assembly_add_dataset(assembly, part, file, "pixel_mask", error);
    hdf5_close(file);
    return status;
}

/* `name` is the part of `path` that says what it holds. A subfolder may say so, as in pedestals/0-end.data.
 */
// NOLINTNEXTLINE(misc-no-recursion): one level deep
static enum status add_folder(struct assembly *assembly, const char *path, size_t name, struct error *error)
{
    struct dirent **entries;
    int count = scandir(path, &entries, entry_is_visible, versionsort);
    if (count < 0)
        return FAIL(error, STATUS_BAD_INPUT, "%s: %s", path, strerror(errno));
    enum status status = STATUS_OK;
    for (int i = 0; i < count; free(entries[i++])) {
        char inner[PATH_MAX];
        struct constant_part part;
        if (status || (status = text_format(inner, sizeof inner, error, "%s/%s", path, entries[i]->d_name)))
            continue;
        bool named = identify(assembly->detector, inner + name, &part);
        if (path_is_folder(inner))
            status = named && name > strlen(path) ? add_folder(assembly, inner, name, error) : STATUS_OK;
        else if (path_has_suffix(inner, "h5"))
            status = add_swissfel(assembly, part, inner, error);
        else if (named && path_has_suffix(inner, CONSTANTS_ARRAY_SUFFIXES))
            status = add_array(assembly, part, inner, error);
    }
    free((void *)entries);
    return status;
}

bool constants_can_gather(const char *path)
{
    return path_is_folder(path) || (path_has_suffix(path, CONSTANTS_ARRAY_SUFFIXES) && path_exists(path));
}

enum status constants_gather(struct assembly *assembly, const char *path, struct error *error)
{
    struct constant_part part;
    if (path_is_folder(path))
        TRY(add_folder(assembly, path, strlen(path) + 1, error));
    else if (identify(assembly->detector, basename(path), &part))
        TRY(add_array(assembly, part, path, error));
    if (memchr(assembly->given, true, sizeof assembly->given))
        return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT,
                "%s: found no constants; a .npy, .data, .txt or .bin file needs pedestals, pixel_gain, "
                "pixel_offset, pixel_status, mask or gainMaps in its name",
                path);
}
