#include "emulator/replay/sls_format.h"

#include <fnmatch.h>
#include <jansson.h>
#include <stdlib.h>

#include "common/base/util.h"

enum {
    /* Offsets in the header. */
    PACKETS_RECEIVED = 12,
    ROW = 34,
    DETECTOR_TYPE = 46,

    JUNGFRAU = 3,
    JUNGFRAU_PACKET_BYTES = 8192,
};

bool sls_parse_name(const char *path, struct sls_name *name)
{
    bool master = !fnmatch("*_master_+([0-9]).json", path, FNM_EXTMATCH);
    if (!master && fnmatch("*_d+([0-9])_f+([0-9])_+([0-9]).raw", path, FNM_EXTMATCH))
        return false;
    snprintf(name->stem, sizeof name->stem, "%s", path);
    name->run = strtoull(strrchr(path, '_') + 1, NULL, 10);
    for (int fields = master ? 2 : 3; fields--;)
        *strrchr(name->stem, '_') = '\0';
    return true;
}

static enum status read_master(json_t *json, struct sls_master *master, struct error *error)
{
    json_error_t cause;
    json_int_t across, down, cols, rows, bytes, frames = 0;
    if (json_unpack_ex(json, &cause, 0, "{s{sI sI} s{sI sI} sI s?I}", "Geometry", "x", &across, "y", &down,
                       "Pixels", "x", &cols, "y", &rows, "Image Size in bytes", &bytes, "Frames in File",
                       &frames))
        return FAIL(error, STATUS_BAD_INPUT, "is no master file of slsReceiver: %s", cause.text);
    if (across < 1 || down < 1 || across > SLS_MOST_PORTS / down)
        return FAIL(error, STATUS_BAD_INPUT, "its Geometry of %lld x %lld is outside 1 to %d ports", across,
                    down, SLS_MOST_PORTS);
    if (rows < 1 || cols < 1 || rows > UINT16_MAX || cols > UINT16_MAX || bytes != 2 * rows * cols ||
        frames < 0)
        return FAIL(error, STATUS_BAD_INPUT,
                    "says %lld frames of %lld x %lld pixels in %lld bytes, but a replay needs whole images "
                    "of 16 bits",
                    frames, rows, cols, bytes);
    *master =
        (struct sls_master){(uint64_t)(across * down), (uint64_t)rows, (uint64_t)cols, (uint64_t)frames};
    return STATUS_OK;
}

enum status sls_parse_master(const char *text, size_t bytes, struct sls_master *master, struct error *error)
{
    json_error_t cause;
    json_t *json = json_loadb(text, bytes, 0, &cause);
    if (!json)
        return FAIL(error, STATUS_BAD_INPUT, "line %d: %s", cause.line, cause.text);
    enum status status = read_master(json, master, error);
    json_decref(json);
    return status;
}

struct sls_header sls_parse_header(const uint8_t bytes[SLS_HEADER_BYTES], uint64_t image_bytes)
{
    return (struct sls_header){.frame_number = load_u64(bytes),
                               .row = load_u16(bytes + ROW),
                               .format = load_u16(bytes + DETECTOR_TYPE),
                               .lost_packets =
                                   bytes[DETECTOR_TYPE] == JUNGFRAU &&
                                   load_u32(bytes + PACKETS_RECEIVED) < image_bytes / JUNGFRAU_PACKET_BYTES};
}
