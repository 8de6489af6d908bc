#include "common/io/output_kinds.h"

#include <string.h>

#include "common/base/files.h"
#include "common/base/util.h"
#include "common/io/hdf5.h"

/* clang-format off */
#define MARK(text) {text, sizeof(text) - 1}
/* clang-format on */

const struct output_kind output_golden = {"golden data", .attribute = "beamrig_version"},
                         output_golden_record = {"golden data", .attribute = "beamrig_version",
                                                 .is_record = true},
                         output_export = {"export", .attribute = EXPORT_ATTRIBUTE},
                         output_constants = {"constants", .attribute = "nominal_ranges"},
                         output_sample = {"sample frame", .attribute = "panel"};

const struct output_kind output_geometry = {"geometry", .marks = {MARK("; Written by beamrig export.")}};
/* These are the source address and the type that packet_wrap() gives. */
const struct output_kind output_capture = {"capture", .marks = {MARK("\2\0\0\0\0\1\10\0")}};
const struct output_kind output_bare = {"codec stream or values", .lacks_signature = true};
const struct output_kind output_scenario = {"scenario",
                                            .marks = {MARK("\nteb-jitter: "), MARK("\nsocket-buffer: ")}};
const struct output_kind output_page = {"page", .marks = {MARK("<title>beamrig: ")}, .is_redrawn = true};
const struct output_kind output_counters = {"counters", .marks = {MARK("# HELP beamrig_")},
                                            .is_redrawn = true};
const struct output_kind output_verdict = {"verdict",
                                           .marks = {MARK("\"verdict\":"), MARK("\"failure_count\":")}};
const struct output_kind output_sweep = {"sweep", .marks = {MARK("\"planned_settings\":")}};
const struct output_kind output_bench = {"benchmark", .marks = {MARK("\"gpu\":"), MARK("\"commit\":")}};
const struct output_kind output_findings = {"findings",
                                            .marks = {MARK("\"findings\":"), MARK("\"remedy\":")}};
const struct output_kind output_emulator_counts = {
    "counts", .marks = {MARK("\"withheld\":"), MARK("\"pause_depth\":")}};
const struct output_kind output_pipeline_figures = {"figures", .marks = {MARK("\"host_cores\":")}};

/* No output begins as a plug-in, a .npy file, an archive, a picture or a PDF does. */
static const char *const foreign_starts[] = {"\177ELF", "\223NUMPY", "\37\213\10",
                                             "PK\3\4",  "\211PNG",   "%PDF"};

bool output_is_of_kind(const char *path, const struct output_kind *kind)
{
    struct error unused;
    if (kind->lacks_signature)
        return false;
    if (kind->attribute || hdf5_is_file(path)) {
        hid_t file = 0;
        bool marked =
            kind->attribute && !hdf5_open(path, &file, &unused) && attribute_exists(file, kind->attribute);
        hdf5_close(file);
        return marked;
    }
    char start[32 * KIB];
    FILE *file;
    uint64_t size;
    if (file_open(path, &file, &size, &unused))
        return false;
    size = fread(start, 1, sizeof start, file);
    fclose(file);
    for (size_t i = 0; i < COUNT_OF(foreign_starts); i++)
        if (size >= strlen(foreign_starts[i]) && !memcmp(start, foreign_starts[i], strlen(foreign_starts[i])))
            return false;
    for (size_t i = 0; i < COUNT_OF(kind->marks); i++)
        if (kind->marks[i].size && !memmem(start, size, kind->marks[i].bytes, kind->marks[i].size))
            return false;
    return true;
}
