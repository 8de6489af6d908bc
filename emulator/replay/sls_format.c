#include "emulator/replay/sls_format.h"

#include <fnmatch.h>
#include <jansson.h>
#include <stdlib.h>

#include "common/base/util.h"
#include "emulator/replay/reader.h"

enum {
    /* Offsets in the header. */
    PACKETS_RECEIVED = 12,
    ROW = 34,
    DETECTOR_TYPE = 46,
    PACKETS_CAUGHT = 48,

    JUNGFRAU = 3,
};

bool sls_parse_name(const char *path, struct sls_name *name)
{
    bool master = !fnmatch("*_master_+([0-9]).@(json|raw)", path, FNM_EXTMATCH);
    if (!master && fnmatch("*_d+([0-9])_f+([0-9])_+([0-9]).raw", path, FNM_EXTMATCH))
        return false;
    snprintf(name->stem, sizeof name->stem, "%s", path);
    name->run = strtoull(strrchr(path, '_') + 1, NULL, 10);
    for (int fields = master ? 2 : 3; fields--;)
        *strrchr(name->stem, '_') = '\0';
    return true;
}

/* A region counts its pixels through the whole detector, whose ports fill one column after another. Version 7
 * has -1 in all four bounds for "no region", signed or not. */
static enum status add_region(json_t *json, uint64_t ports_down, struct sls_master *master,
                              struct error *error)
{
    json_int_t left, right, top, bottom;
    if (json_unpack(json, "{sI sI sI sI}", "xmin", &left, "xmax", &right, "ymin", &top, "ymax", &bottom))
        return FAIL(error, STATUS_BAD_INPUT, "its receiver's region lacks xmin, xmax, ymin or ymax");
    if ((uint32_t)left == UINT32_MAX) {
        left = top = 0;
        right = bottom = INT32_MAX;
    }
    if (left < 0 || top < 0 || right < left || bottom < top || right > INT32_MAX || bottom > INT32_MAX)
        return FAIL(error, STATUS_BAD_INPUT,
                    "its receiver's region of x %lld to %lld and y %lld to %lld is none", left, right, top,
                    bottom);
    for (uint64_t port = 0; port < master->ports; port++) {
        const uint64_t x = port / ports_down * master->cols, y = port % ports_down * master->rows;
        const uint64_t col = max_u64((uint64_t)left, x),
                       cols_end = min_u64((uint64_t)right + 1, x + master->cols);
        const uint64_t row = max_u64((uint64_t)top, y),
                       rows_end = min_u64((uint64_t)bottom + 1, y + master->rows);
        if (col >= cols_end || row >= rows_end)
            continue;
        if (master->regions[port].rows)
            return FAIL(error, STATUS_BAD_INPUT, "two of its receiver's regions share port d%llu",
                        (unsigned long long)port);
        master->regions[port] = (struct sls_region){row - y, col - x, rows_end - row, cols_end - col};
    }
    return STATUS_OK;
}

static enum status read_regions(json_t *json, uint64_t ports_down, struct sls_master *master,
                                struct error *error)
{
    json_t *one = json_object_get(json, "Receiver Roi"), *several = json_object_get(json, "Receiver Rois");
    const json_t *disabled = json_object_get(json, "UDP Ports Disabled");
    if (one)
        TRY(add_region(one, ports_down, master, error));
    for (size_t i = 0; i < json_array_size(several); i++)
        TRY(add_region(json_array_get(several, i), ports_down, master, error));
    for (uint64_t port = 0; !one && !json_array_size(several) && port < master->ports; port++)
        master->regions[port] = (struct sls_region){0, 0, master->rows, master->cols};
    for (size_t i = 0; i < json_array_size(disabled); i++) {
        const uint64_t port = (uint64_t)json_integer_value(json_array_get(disabled, i));
        if (port < master->ports)
            master->regions[port] = (struct sls_region){0};
    }
    return STATUS_OK;
}

/* Version 8 has renamed some keys. */
static json_int_t number_under(const json_t *json, const char *older, const char *newer)
{
    return json_integer_value(json_object_get(json, json_object_get(json, newer) ? newer : older));
}

static enum status read_master(json_t *json, struct sls_master *master, struct error *error)
{
    json_error_t cause;
    json_int_t across, down, cols, rows, frames = 0, bits = 16;
    const char *type = "Jungfrau", *policy = "nodiscard";
    if (json_unpack_ex(json, &cause, 0, "{s{sI sI} s{sI sI} s?I s?I s?s s?s}", "Geometry", "x", &across, "y",
                       &down, "Pixels", "x", &cols, "y", &rows, "Frames in File", &frames, "Dynamic Range",
                       &bits, "Detector Type", &type, "Frame Discard Policy", &policy))
        return FAIL(error, STATUS_BAD_INPUT, "is no master file of slsReceiver: %s", cause.text);
    if (!names_equal(type, "Jungfrau"))
        return FAIL(error, STATUS_BAD_INPUT,
                    "is of a %.32s, and only Jungfrau's pixels are known to lie in the order of the "
                    "image; " READ_IN_PYTHON,
                    type);
    if (across < 1 || down < 1 || across > SLS_MOST_PORTS / down)
        return FAIL(error, STATUS_BAD_INPUT, "its Geometry of %lld x %lld is outside 1 to %d ports", across,
                    down, SLS_MOST_PORTS);
    const json_int_t bytes = number_under(json, "Image Size in bytes", "Image Size");
    if (rows < 1 || cols < 1 || rows > UINT16_MAX || cols > UINT16_MAX || bytes < 1 ||
        bytes > 2 * rows * cols || bits != 16 || frames < 0)
        return FAIL(
            error, STATUS_BAD_INPUT,
            "says %lld frames of %lld x %lld pixels in %lld bytes, but a replay needs images of 16 bits",
            frames, rows, cols, bytes);
    *master =
        (struct sls_master){.ports = (uint64_t)(across * down),
                            .rows = (uint64_t)rows,
                            .cols = (uint64_t)cols,
                            .frames = (uint64_t)frames,
                            .read_rows = (uint64_t)number_under(json, "Number of rows", "Number of Rows"),
                            .discards = strcmp(policy, "nodiscard") != 0};
    return read_regions(json, (uint64_t)down, master, error);
}

enum status sls_parse_master(const char *text, size_t bytes, struct sls_master *master, struct error *error)
{
    json_error_t cause;
    size_t start;
    TRY(text_find_start(text, bytes, &start, error));
    json_t *json = json_loadb(text + start, bytes - start, JSON_ALLOW_NUL, &cause);
    if (!json)
        return FAIL(error, STATUS_BAD_INPUT, "line %d: %s", cause.line, cause.text);
    enum status status = read_master(json, master, error);
    json_decref(json);
    return status;
}

struct sls_header sls_parse_header(const uint8_t bytes[SLS_HEADER_BYTES])
{
    struct sls_header header = {
        .frame_number = load_u64(bytes),
        .packets = bytes[DETECTOR_TYPE] == JUNGFRAU ? load_u32(bytes + PACKETS_RECEIVED) : UINT32_MAX,
        .row = load_u16(bytes + ROW),
        .format = load_u16(bytes + DETECTOR_TYPE)};
    memcpy(header.caught, bytes + PACKETS_CAUGHT, sizeof header.caught);
    return header;
}
