#include "common/detector/detector.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "common/detector/batcher.h"
#include "common/detector/tiling.h"
#include "common/io/yaml_section.h"

enum {
    LONGEST_SIDE = 65535,
    MOST_SIDE_BYTES = 4096,
};

const char *const packing_names[] = {"words", "uhr12", NULL};

static enum status open_subsection(struct section *section, const struct section *parent, const char *key,
                                   const char *const *keys)
{
    return section_open(section, parent->file, section_value(parent, key), keys, 0, parent->error);
}

static enum status read_word(const struct section *top, uint32_t ranges, struct word_layout *word)
{
    static const char *const keys[] = {"adc-shift", "adc-bits", "range-shift", "range-bits", NULL};
    struct section section;
    TRY(open_subsection(&section, top, "word", keys));
    *word = (struct word_layout){
        .adc_bits = 14, .range_bits = (ranges > 1) + (ranges > 2), .range_of_code = {-1, -1, -1, -1}};
    TRY(section_count(&section, "adc-shift", 0, 15, &word->adc_shift));
    TRY(section_count(&section, "adc-bits", 1, 16, &word->adc_bits));
    TRY(section_count(&section, "range-bits", 0, 2, &word->range_bits));
    uint32_t adc_end = word->adc_shift + word->adc_bits;
    word->range_shift = word->range_bits ? adc_end : 0;
    TRY(section_count(&section, "range-shift", 0, 15, &word->range_shift));
    uint32_t range_end = word->range_shift + word->range_bits;

    if (adc_end > 16)
        return SECTION_FAIL(&section, "adc-bits", "the ADC field ends at bit %u, past bit 15", adc_end - 1);
    if (range_end > 16)
        return SECTION_FAIL(&section, "range-shift", "the range field ends at bit %u, past bit 15",
                            range_end - 1);
    if (word->range_bits && word->range_shift < adc_end && word->adc_shift < range_end)
        return SECTION_FAIL(&section, "range-shift", "the range field overlaps the ADC field, bits %u to %u",
                            word->adc_shift, adc_end - 1);
    return STATUS_OK;
}

static enum status read_code(const struct section *section, uint32_t index, struct detector *detector)
{
    uint32_t *code = &detector->ranges[index].code;
    *code = index;
    TRY(section_count(section, "code", 0, DETECTOR_MAX_RANGES - 1, code));
    if (*code >> detector->word.range_bits)
        return SECTION_FAIL(section, "code", "%u does not fit into a range field of %u bits", *code,
                            detector->word.range_bits);
    if (detector->word.range_of_code[*code] >= 0)
        return SECTION_FAIL(section, "code", "an earlier range has code %u too", *code);
    detector->word.range_of_code[*code] = (int32_t)index;
    return STATUS_OK;
}

double detector_full_scale(const struct detector *detector, const struct gain_range *range)
{
    return ((range->gain > 0 ? (1u << detector->word.adc_bits) - 1 : 0) - range->pedestal) / range->gain;
}

static enum status read_switch(const struct section *section, uint32_t index, struct detector *detector)
{
    struct gain_range *range = &detector->ranges[index];
    double full_scale = detector_full_scale(detector, range);
    if (full_scale <= 0)
        return SECTION_FAIL(section, "pedestal", "%g leaves no room for a signal at a gain of %g",
                            range->pedestal, range->gain);
    range->switch_kev = 0.75 * full_scale;
    TRY(section_real(section, "switch-kev", 0, full_scale, &range->switch_kev));
    if (index && range->switch_kev <= detector->ranges[index - 1].switch_kev)
        return SECTION_FAIL(
            section, "switch-kev",
            "%g keV is not above the previous range's %g; list the most sensitive range first",
            range->switch_kev, detector->ranges[index - 1].switch_kev);
    return STATUS_OK;
}

static enum status read_range(const struct section *top, const yaml_node_t *node, uint32_t index,
                              struct detector *detector)
{
    static const char *const keys[] = {
        "gain",  "pedestal",   "name",  "code", "gain-spread", "pedestal-spread",
        "noise", "switch-kev", "plane", NULL};
    struct section section;
    TRY(section_open(&section, top->file, node, keys, 2, top->error));
    struct gain_range *range = &detector->ranges[index];
    double largest_adc = (1u << detector->word.adc_bits) - 1;
    *range = (struct gain_range){
        .plane = index, .gain_spread = 0.02, .pedestal_spread = largest_adc / 100, .noise = 1};
    snprintf(range->name, sizeof range->name, "range%u", index);
    TRY(section_text(&section, "name", range->name, sizeof range->name));
    TRY(read_code(&section, index, detector));
    TRY(section_count(&section, "plane", 0, DETECTOR_MAX_PLANES - 1, &range->plane));
    TRY(section_real(&section, "gain", -1e6, 1e6, &range->gain));
    if (fabs(range->gain) < 1e-9)
        return SECTION_FAIL(&section, "gain", "must not be 0");
    TRY(section_real(&section, "gain-spread", 0, 0.15, &range->gain_spread));
    TRY(section_real(&section, "pedestal", 0, largest_adc, &range->pedestal));
    TRY(section_real(&section, "pedestal-spread", 0, largest_adc, &range->pedestal_spread));
    TRY(section_real(&section, "noise", 0, largest_adc, &range->noise));
    return read_switch(&section, index, detector);
}

static enum status read_ranges(const struct section *top, struct detector *detector)
{
    const yaml_node_t *items[DETECTOR_MAX_RANGES];
    TRY(section_list(top, "ranges", DETECTOR_MAX_RANGES, items, &detector->range_count));
    TRY(read_word(top, detector->range_count, &detector->word));
    for (uint32_t i = 0; i < detector->range_count; i++)
        TRY(read_range(top, items[i], i, detector));
    /* The lossless codec predicts from that range's pedestals. */
    if (detector->word.range_of_code[0] < 0)
        return SECTION_FAIL(top, "ranges", "one range must have code 0");
    return STATUS_OK;
}

static enum status read_bank(const struct section *top, struct detector *detector)
{
    static const char *const keys[] = {"rows", "cols", NULL};
    struct section section;
    TRY(open_subsection(&section, top, "bank", keys));
    detector->bank_rows = detector->rows;
    detector->bank_cols = detector->cols;
    TRY(section_count(&section, "rows", 1, detector->rows, &detector->bank_rows));
    return section_count(&section, "cols", 1, detector->cols, &detector->bank_cols);
}

static bool spans_overlap(uint32_t a, uint32_t b, uint32_t length)
{
    return a < b + length && b < a + length;
}

static enum status read_tile(const struct section *parent, const yaml_node_t *node, uint32_t index,
                             struct detector *detector)
{
    static const char *const keys[] = {"row", "col", "flip-rows", "flip-cols", NULL};
    struct section section;
    TRY(section_open(&section, parent->file, node, keys, 2, parent->error));
    struct tiling *tiling = &detector->tiling;
    struct tile *tile = &tiling->tiles[index];
    bool flip_rows = false, flip_cols = false;
    TRY(section_count(&section, "row", 0, detector->rows - tiling->rows, &tile->row));
    TRY(section_count(&section, "col", 0, detector->cols - tiling->cols, &tile->col));
    TRY(section_flag(&section, "flip-rows", &flip_rows));
    TRY(section_flag(&section, "flip-cols", &flip_cols));
    tile->flip_rows = flip_rows;
    tile->flip_cols = flip_cols;
    for (const struct tile *other = tiling->tiles; other < tile; other++)
        if (spans_overlap(tile->row, other->row, tiling->rows) &&
            spans_overlap(tile->col, other->col, tiling->cols))
            return SECTION_FAIL(&section, "row", "this tile overlaps the one at row %u, col %u", other->row,
                                other->col);
    return STATUS_OK;
}

static enum status read_packing(const struct section *section, bool has_batcher, struct detector *detector)
{
    struct tiling *tiling = &detector->tiling;
    const struct word_layout *word = &detector->word;
    char name[DETECTOR_NAME_SIZE] = "words";
    size_t packing;
    TRY(section_text(section, "packing", name, sizeof name));
    if (name_find(name, packing_names, "packing", &packing, section->error)) {
        section_locate(section, "packing");
        return STATUS_BAD_INPUT;
    }
    tiling->packing = (enum packing)packing;
    if (tiling->packing == PACKING_WORDS)
        return STATUS_OK;
    if (tiling->rows != UHR12_ROWS || tiling->cols != UHR12_COLS)
        return SECTION_FAIL(section, "packing", "uhr12 is for tiles of %d x %d, not %u x %u", UHR12_ROWS,
                            UHR12_COLS, tiling->rows, tiling->cols);
    if (max_u64(word->adc_shift + word->adc_bits, word->range_shift + word->range_bits) > UHR12_BITS)
        return SECTION_FAIL(section, "packing", "uhr12 holds bits 0 to 11, but the word's fields go higher");
    if (!has_batcher)
        return SECTION_FAIL(section, "packing",
                            "uhr12 needs a batcher, since plain framing sends 16-bit words");
    return STATUS_OK;
}

static enum status read_disabled(const struct section *section, struct detector *detector)
{
    const yaml_node_t *items[DETECTOR_MAX_TILES];
    uint32_t count = 0;
    if (section_value(section, "disabled"))
        TRY(section_list(section, "disabled", COUNT_OF(items), items, &count));
    for (uint32_t i = 0; i < count; i++) {
        const char *text;
        uint64_t tile;
        TRY(yaml_file_text(section->file, items[i], "disabled", &text, section->error));
        enum status status = parse_count(text, 0, detector->tiling.count - 1, &tile, section->error);
        TRY(yaml_file_locate(section->file, items[i], "disabled", status, section->error));
        detector->framing.disabled |= (uint64_t)1 << tile;
    }
    if ((uint32_t)__builtin_popcountll(detector->framing.disabled) == detector->tiling.count)
        return SECTION_FAIL(section, "disabled", "it leaves no tile");
    return STATUS_OK;
}

static enum status check_pieces(const struct section *section, const struct detector *detector)
{
    const struct tiling *tiling = &detector->tiling;
    const uint32_t bytes = tiling_tile_bytes(tiling);
    if (detector->framing.has_packets &&
        (tiling->count > 1 || tiling->packing != PACKING_WORDS || bytes % BATCHER_PACKET_PIXEL_BYTES ||
         bytes / BATCHER_PACKET_PIXEL_BYTES > BATCHER_MOST_PIECES))
        return SECTION_FAIL(section, "packets",
                            "they need a panel of one tile that fills 1 to %d packets of %d words",
                            BATCHER_MOST_PIECES, BATCHER_PACKET_PIXEL_BYTES / 2);
    if (tiling->rows * tiling->cols > BATCHER_MOST_PIECE_PIXELS)
        return SECTION_FAIL(section, "first-stream",
                            "a stream carries up to %d pixels; give the panel more tiles",
                            BATCHER_MOST_PIECE_PIXELS);
    return STATUS_OK;
}

static enum status read_batcher(const struct section *top, struct detector *detector)
{
    static const char *const keys[] = {"line-bytes", "first-stream", "side-bytes", "trailer-bytes",
                                       "packets",    "wrapped",      "disabled",   NULL};
    struct framing *framing = &detector->framing;
    struct section section;
    if (!section_value(top, "batcher"))
        return STATUS_OK;
    TRY(section_open(&section, top->file, section_value(top, "batcher"), keys, 2, top->error));
    TRY(section_count(&section, "line-bytes", BATCHER_SHORTEST_LINE, BATCHER_LONGEST_LINE,
                      &framing->line_bytes));
    if (framing->line_bytes & (framing->line_bytes - 1))
        return SECTION_FAIL(&section, "line-bytes", "%u is not 8, 16, 32 or 64", framing->line_bytes);
    TRY(section_count(&section, "first-stream", BATCHER_TRANSITION_STREAM + 1,
                      BATCHER_STREAMS - DETECTOR_MAX_TILES, &framing->first_stream));
    TRY(section_count(&section, "side-bytes", 0, MOST_SIDE_BYTES, &framing->side_bytes));
    TRY(section_count(&section, "trailer-bytes", 0,
                      framing->first_stream + detector->tiling.count < BATCHER_STREAMS ? MOST_SIDE_BYTES : 0,
                      &framing->trailer_bytes));
    TRY(section_flag(&section, "packets", &framing->has_packets));
    TRY(section_flag(&section, "wrapped", &framing->is_wrapped));
    TRY(check_pieces(&section, detector));
    return read_disabled(&section, detector);
}

static enum status read_tiling(const struct section *top, struct detector *detector)
{
    struct tiling *tiling = &detector->tiling;
    *tiling = (struct tiling){.count = 1, .rows = detector->rows, .cols = detector->cols};
    if (!section_value(top, "tiling"))
        return STATUS_OK;

    static const char *const keys[] = {"rows", "cols", "tiles", "packing", NULL};
    struct section section;
    const yaml_node_t *items[DETECTOR_MAX_TILES];
    TRY(section_open(&section, top->file, section_value(top, "tiling"), keys, 3, top->error));
    TRY(section_count(&section, "rows", 1, detector->rows, &tiling->rows));
    TRY(section_count(&section, "cols", 1, detector->cols, &tiling->cols));
    TRY(section_list(&section, "tiles", DETECTOR_MAX_TILES, items, &tiling->count));
    for (uint32_t i = 0; i < tiling->count; i++)
        TRY(read_tile(&section, items[i], i, detector));
    size_t covered = (size_t)tiling->count * tiling->rows * tiling->cols;
    if (covered != detector_pixels(detector))
        return SECTION_FAIL(&section, "tiles", "they cover %zu of the panel's %zu pixels", covered,
                            detector_pixels(detector));
    return read_packing(&section, section_value(top, "batcher"), detector);
}

static const char xtc2_letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";

static enum status read_xtc2_name(const struct section *section, const char *key,
                                  char name[DETECTOR_NAME_SIZE])
{
    static const char *const reserved[] = {"runinfo", "chunkinfo", "stepinfo", "smdinfo",
                                           "epics",   "scan",      "beamrig"};
    TRY(section_text(section, key, name, DETECTOR_NAME_SIZE));
    if (name[strspn(name, xtc2_letters)])
        return SECTION_FAIL(section, key, "XTC2 cannot hold '%s': use only A-Z, a-z, 0-9 and _", name);
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        if (!strcmp(name, reserved[i]))
            return SECTION_FAIL(section, key, "'%s' has another meaning in an XTC2 file", name);
    return STATUS_OK;
}

static enum status read_version(const struct section *section, uint32_t *version)
{
    char text[32] = "0.1.0", *rest = text;
    TRY(section_text(section, "version", text, sizeof text));
    *version = 0;
    for (int i = 0; i < 3; i++) {
        const char *part = strsep(&rest, ".");
        uint64_t number;
        if ((rest != NULL) != (i < 2) || parse_count(part, 0, 255, &number, section->error))
            return SECTION_FAIL(section, "version", "expected three numbers from 0 to 255, as 0.1.0");
        *version = *version << 8 | (uint32_t)number;
    }
    return STATUS_OK;
}

static enum status read_raw_shape(const struct section *section, struct detector *detector)
{
    struct xtc2_identity *xtc2 = &detector->xtc2;
    const struct tiling *tiling = &detector->tiling;
    const bool packed = tiling->packing != PACKING_WORDS;
    if (packed) {
        xtc2->raw_rank = 2;
        memcpy(xtc2->raw_shape, (uint32_t[4]){tiling->count, tiling_tile_bytes(tiling)},
               sizeof xtc2->raw_shape);
    }
    if (!section_value(section, "shape"))
        return STATUS_OK;
    const yaml_node_t *items[COUNT_OF(xtc2->raw_shape)];
    TRY(section_list(section, "shape", COUNT_OF(items), items, &xtc2->raw_rank));
    memset(xtc2->raw_shape, 0, sizeof xtc2->raw_shape);
    double elements = 1;
    for (uint32_t i = 0; i < xtc2->raw_rank; i++) {
        const char *text;
        uint64_t length;
        TRY(yaml_file_text(section->file, items[i], "shape", &text, section->error));
        enum status status = parse_count(text, 1, DETECTOR_MAX_PIXELS, &length, section->error);
        TRY(yaml_file_locate(section->file, items[i], "shape", status, section->error));
        xtc2->raw_shape[i] = (uint32_t)length;
        elements *= (double)length;
    }
    const uint32_t pixels = (uint32_t)detector_pixels(detector),
                   bytes = packing_bytes(tiling->packing, pixels);
    if (packed && elements != bytes)
        return SECTION_FAIL(section, "shape", "holds %.0f bytes, but the packed panel has %u", elements,
                            bytes);
    if (!packed && elements != pixels)
        return SECTION_FAIL(section, "shape", "holds %.0f words, but the panel has %u pixels", elements,
                            pixels);
    return STATUS_OK;
}

static enum status read_xtc2(const struct section *top, struct detector *detector)
{
    static const char *const keys[] = {"name", "type", "version", "shape", NULL};
    struct section section;
    TRY(open_subsection(&section, top, "xtc2", keys));
    /* psana's Jungfrau class hands back words of any shape untouched. */
    struct xtc2_identity *xtc2 = &detector->xtc2;
    *xtc2 = (struct xtc2_identity){
        .type = "jungfrau", .raw_rank = 3, .raw_shape = {1, detector->rows, detector->cols}};
    for (size_t i = 0; detector->name[i]; i++)
        xtc2->name[i] = (char)(strchr(xtc2_letters, detector->name[i]) ? detector->name[i] : '_');
    TRY(read_xtc2_name(&section, "name", xtc2->name));
    TRY(read_xtc2_name(&section, "type", xtc2->type));
    TRY(read_version(&section, &xtc2->raw_version));
    return read_raw_shape(&section, detector);
}

static enum status read_detector(struct yaml_file *file, struct detector *detector, struct error *error)
{
    static const char *const keys[] = {"name", "rows",   "cols", "ranges",  "pitch-um", "bank",
                                       "word", "tiling", "xtc2", "batcher", NULL};
    struct section top;
    TRY(section_open(&top, file, file->root, keys, 4, error));
    memset(detector, 0, sizeof *detector);
    detector->pitch_um = 100;
    TRY(section_text(&top, "name", detector->name, sizeof detector->name));
    TRY(section_count(&top, "rows", 1, LONGEST_SIDE, &detector->rows));
    TRY(section_count(&top, "cols", 1, LONGEST_SIDE, &detector->cols));
    if (detector_pixels(detector) > DETECTOR_MAX_PIXELS)
        return SECTION_FAIL(&top, "cols", "%u x %u is more than a panel's limit of %d pixels", detector->rows,
                            detector->cols, DETECTOR_MAX_PIXELS);
    TRY(section_real(&top, "pitch-um", 1, 1e4, &detector->pitch_um));
    TRY(read_ranges(&top, detector));
    TRY(read_bank(&top, detector));
    TRY(read_tiling(&top, detector));
    TRY(read_batcher(&top, detector));
    return read_xtc2(&top, detector);
}

enum status detector_check_frame(uint64_t panels, uint64_t rows, uint64_t cols, enum status status,
                                 struct error *error)
{
    if (panels * rows * cols <= DETECTOR_MAX_FRAME_PIXELS)
        return STATUS_OK;
    return FAIL(error, status,
                "%" PRIu64 " panels of %" PRIu64 " x %" PRIu64 " are more than a frame's limit of %d pixels",
                panels, rows, cols, DETECTOR_MAX_FRAME_PIXELS);
}

static int is_description(const struct dirent *entry)
{
    return !fnmatch("*.yaml", entry->d_name, FNM_PERIOD);
}

/* A detector comes before its variants, whose names go on. */
static int compare_stems(const struct dirent **first, const struct dirent **second)
{
    const size_t a = strlen((*first)->d_name), b = strlen((*second)->d_name);
    const int order = strncmp((*first)->d_name, (*second)->d_name, min_u64(a, b) - strlen(".yaml"));
    return order ? order : (a > b) - (a < b);
}

enum status detector_list_built_ins(struct built_in_detectors *list, struct error *error)
{
    TRY(path_installed(list->folder, "share/beamrig/detectors", error));
    struct dirent **entries;
    int count = scandir(list->folder, &entries, is_description, compare_stems);
    if (count < 0)
        return FAIL(error, STATUS_HOST, "cannot list the built-in detectors in %s: %s", list->folder,
                    strerror(errno));
    memset((void *)list->names, 0, sizeof list->names);
    for (int i = 0; i < count; i++) {
        const char *file_name = entries[i]->d_name;
        if (i < DETECTOR_MAX_BUILT_INS) {
            snprintf(list->text[i], sizeof list->text[i], "%.*s", (int)(strlen(file_name) - strlen(".yaml")),
                     file_name);
            list->names[i] = list->text[i];
        }
        free(entries[i]);
    }
    free((void *)entries);
    return STATUS_OK;
}

static enum status find_description(const char *name_or_path, char path[PATH_MAX], struct error *error)
{
    if (strpbrk(name_or_path, "./"))
        return text_format(path, PATH_MAX, error, "%s", name_or_path);
    struct built_in_detectors list;
    size_t index;
    TRY(detector_list_built_ins(&list, error));
    TRY(name_find(name_or_path, list.names, "detector", &index, error));
    return text_format(path, PATH_MAX, error, "%s/%s.yaml", list.folder, list.names[index]);
}

enum status detector_load(const char *name_or_path, struct detector *detector, struct error *error)
{
    char path[PATH_MAX];
    struct yaml_file file;
    TRY(find_description(name_or_path, path, error));
    TRY(yaml_file_open(&file, path, error));
    enum status status = read_detector(&file, detector, error);
    yaml_file_close(&file);
    return status;
}

enum status detector_parse(const char *text, const char *name, struct detector *detector, struct error *error)
{
    struct yaml_file file;
    TRY(yaml_file_parse(&file, text, name, error));
    enum status status = read_detector(&file, detector, error);
    yaml_file_close(&file);
    return status;
}
