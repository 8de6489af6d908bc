#include "common/io/npy.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "common/base/util.h"

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " \t\r\n");
}

static bool is_quote(char letter)
{
    return letter == '\'' || letter == '"';
}

/* What follows 'KEY': in the header's Python dictionary, or an empty text. */
static const char *value_of(const char *header, const char *key)
{
    const char *at = strstr(header, key);
    if (!at || !is_quote(at[strlen(key)]))
        return "";
    at = skip_spaces(at + strlen(key) + 1);
    return *at == ':' ? skip_spaces(at + 1) : "";
}

static enum status parse_type(const char *text, struct npy_array *array, struct error *error)
{
    if (is_quote(*text) && strlen(text) > 4 && strchr("<>|=", text[1]) && isdigit((unsigned char)text[3]) &&
        is_quote(text[4])) {
        array->big_endian = text[1] == '>';
        array->type = (struct number_type){(char)(text[2] == 'b' ? 'u' : text[2]), (unsigned)(text[3] - '0')};
    }
    if (number_type_known(array->type))
        return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "its 'descr' is no integer or floating-point type of up to 64 bits");
}

static enum status parse_order(const char *text, struct npy_array *array, struct error *error)
{
    array->fortran_order = !strncmp(text, "True", strlen("True"));
    if (array->fortran_order || !strncmp(text, "False", strlen("False")))
        return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "its 'fortran_order' is neither True nor False");
}

static enum status check_length(const struct npy_array *array, uint64_t file_bytes, struct error *error)
{
    uint64_t count = shape_elements(&array->shape, 0), held = file_bytes - array->offset;
    if (!count)
        return FAIL(error, STATUS_BAD_INPUT, "has shape %s, which is empty", shape_text(&array->shape).text);
    if (count <= held / array->type.bytes && count * array->type.bytes == held)
        return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT,
                "its header says %s %s, but %" PRIu64 " bytes follow from byte %" PRIu64,
                number_type_text(array->type).text, shape_text(&array->shape).text, held, array->offset);
}

enum status npy_read_header(FILE *file, struct npy_array *array, struct error *error)
{
    enum {
        VERSION = sizeof NPY_MAGIC - 1,
        LENGTH = VERSION + 2
    };
    uint8_t start[LENGTH + 4] = {0};
    char header[NPY_MOST_HEADER_BYTES + 1] = "";
    *array = (struct npy_array){0};
    if (!fread(start, LENGTH, 1, file) || memcmp(start, NPY_MAGIC, VERSION) != 0)
        return FAIL(error, STATUS_BAD_INPUT, "does not begin as a .npy file does");
    if (start[VERSION] < 1 || start[VERSION] > 3)
        return FAIL(error, STATUS_BAD_INPUT, "has .npy version %u, not 1 to 3", start[VERSION]);
    size_t length_bytes = start[VERSION] == 1 ? 2 : 4;
    bool has_length = fread(start + LENGTH, length_bytes, 1, file);
    uint32_t length = load_u32(start + LENGTH);
    if (length > NPY_MOST_HEADER_BYTES)
        return FAIL(error, STATUS_BAD_INPUT, "claims a header of %u bytes; the limit is %d", length,
                    NPY_MOST_HEADER_BYTES);
    if (!has_length || fread(header, 1, length, file) != length || fseeko(file, 0, SEEK_END))
        return FAIL(error, STATUS_BAD_INPUT, "ends inside its header");
    array->offset = LENGTH + length_bytes + length;
    TRY(parse_type(value_of(header, "descr"), array, error));
    TRY(parse_order(value_of(header, "fortran_order"), array, error));
    if (!shape_parse(value_of(header, "shape"), &array->shape) || array->shape.rank > NPY_MOST_RANK)
        return FAIL(error, STATUS_BAD_INPUT, "its 'shape' is no tuple of 1 to %d lengths", NPY_MOST_RANK);
    return check_length(array, (uint64_t)ftello(file), error);
}

static enum status read_at(FILE *file, uint64_t offset, void *to, size_t bytes, struct error *error)
{
    if (((uint64_t)ftello(file) != offset && fseeko(file, (off_t)offset, SEEK_SET)) ||
        !fread(to, bytes, 1, file))
        return FAIL(error, STATUS_BAD_INPUT, "cannot read %zu bytes at byte %" PRIu64, bytes, offset);
    return STATUS_OK;
}

/* Where element `stored` of an item in Fortran order lies in a row-major one. */
static uint64_t row_major_place(const struct shape *shape, uint64_t stored)
{
    uint64_t place = 0;
    for (int axis = 1; axis < shape->rank; axis++) {
        place = place * shape->dims[axis] + stored % shape->dims[axis];
        stored /= shape->dims[axis];
    }
    return place;
}

static enum status read_transposed(FILE *file, const struct npy_array *array, uint64_t first, uint64_t count,
                                   uint8_t *values, struct error *error)
{
    uint64_t elements = shape_elements(&array->shape, 1), size = array->type.bytes;
    uint8_t run[4096];
    for (uint64_t element = 0; element < elements; element++) {
        uint64_t place = row_major_place(&array->shape, element);
        uint64_t start = array->offset + (element * array->shape.dims[0] + first) * size;
        for (uint64_t done = 0, step; done < count; done += step) {
            step = min_u64(count - done, sizeof run / size);
            TRY(read_at(file, start + done * size, run, step * size, error));
            for (uint64_t i = 0; i < step; i++)
                memcpy(values + ((done + i) * elements + place) * size, run + i * size, size);
        }
    }
    return STATUS_OK;
}

static void reverse_bytes(uint8_t *values, uint64_t count, size_t size)
{
    for (uint8_t *value = values; value < values + count * size; value += size)
        for (size_t low = 0, high = size - 1; low < high; low++, high--) {
            uint8_t kept = value[low];
            value[low] = value[high];
            value[high] = kept;
        }
}

enum status npy_read(FILE *file, const struct npy_array *array, uint64_t first, uint64_t count, void *values,
                     struct error *error)
{
    uint64_t elements = shape_elements(&array->shape, 1), item_bytes = elements * array->type.bytes;
    TRY(array->fortran_order
            ? read_transposed(file, array, first, count, values, error)
            : read_at(file, array->offset + first * item_bytes, values, count * item_bytes, error));
    if (array->big_endian)
        reverse_bytes(values, count * elements, array->type.bytes);
    return STATUS_OK;
}
