/* Users' files. An input is the file; that of `text` follows a byte that says its kind. */
#include "common/detector/batcher.h"
#include "common/detector/constants_text.h"
#include "common/detector/tiling.h"
#include "common/io/npy.h"
#include "emulator/replay/placement.h"
#include "emulator/replay/sls_format.h"
#include "tests/fuzz/targets.h"

enum {
    MOST_NUMBERS = 1500,
    MOST_PIXELS = 1 << 16, /* that are worked through, for speed */
};

void fuzz_npy(struct input input)
{
    struct error error = {""};
    struct npy_array array;
    FILE *file = input_file(input);
    if (accepted(npy_read_header(file, &array, &error), &error)) {
        uint64_t first = array.shape.dims[0] / 3, items = array.shape.dims[0] - first;
        uint64_t count = items * shape_elements(&array.shape, 1);
        void *values = exact_memory(count * array.type.bytes);
        double *wide = exact_memory(count * sizeof *wide);
        REQUIRE(!npy_read(file, &array, first, items, values, &error));
        numbers_widen(array.type, values, count, wide);
        number_is_marker(array.type, *wide);
        free(wide);
        free(values);
    }
    fclose(file);
}

static void parse_constants(struct input input, struct error *error)
{
    struct shape shape;
    float *values;
    FILE *file = input_file(input);
    if (accepted(constants_text_read(file, MOST_NUMBERS, &shape, &values, error), error)) {
        static float copy[MOST_NUMBERS];
        memcpy(copy, values, shape_elements(&shape, 0) * sizeof *values);
    }
    free(values);
    fclose(file);
}

static void parse_geometry(struct input input, struct error *error)
{
    static const struct detector detector = {.rows = 6, .cols = 8};
    static float q[4 * 6 * 8], correction[COUNT_OF(q)];
    const struct placement_request request = {&detector, slab_of(&detector, 20, 12), 10, 4,
                                              9.5,       input.size % 2 ? 100 : 0};
    struct placement *placement;
    if (accepted(placement_load(input_path(input), &placement, error), error) &&
        accepted(placement_fit(placement, &request, (const uint32_t[]){1, 3}, 2, error), error))
        accepted(placement_map(placement, &request, q, correction, error), error);
    free(placement);
}

static void parse_sls(struct input input, struct error *error)
{
    struct sls_master master;
    struct sls_name name;
    char *path = strndup((const char *)input.bytes, min_u64(input.size, NAME_MAX));
    REQUIRE(path);
    sls_parse_name(path, &name);
    free(path);
    if (accepted(sls_parse_master((const char *)input.bytes, input.size, &master, error), error))
        REQUIRE(master.ports && master.ports <= SLS_MOST_PORTS && master.rows && master.cols);
    if (input.size >= SLS_HEADER_BYTES)
        sls_parse_header(input.bytes + input.size - SLS_HEADER_BYTES);
}

void fuzz_text(struct input input)
{
    struct error error = {""};
    uint32_t kind = input_u8(&input);
    (kind == 'g' ? parse_geometry : kind == 's' ? parse_sls : parse_constants)(input, &error);
}

/* The batch that the emulator would send for any accepted description is whole. */
static void send_batch(const struct detector *detector, const uint32_t *order)
{
    const struct batcher_layout layout = batcher_layout_of(detector);
    const uint32_t body = batcher_lead_bytes(&detector->framing) + sizeof(struct timing_header);
    const uint32_t size = body + batcher_event_body_bytes(detector);
    static const uint16_t image[MOST_PIXELS];
    uint32_t starts[BATCHER_MOST_PIECES];
    uint8_t *batch = exact_memory(size);
    memset(batch, 0, body);
    for (uint32_t at = 0; at < batcher_lead_bytes(&detector->framing); at += detector->framing.line_bytes)
        store_u64(batch + at, batcher_head(detector->framing.line_bytes, &(struct timing_header){0}));
    batcher_write_event_body(detector, order, image, batch + body);
    REQUIRE(batcher_parse(&layout, batch, size, starts) == BATCHER_WHOLE);
    free(batch);
}

void fuzz_yaml(struct input input)
{
    struct error error = {""};
    struct detector detector;
    if (!accepted(detector_load(input_path(input), &detector, &error), &error) ||
        detector_pixels(&detector) > MOST_PIXELS)
        return;
    uint32_t *order = exact_memory(detector_pixels(&detector) * sizeof *order);
    tiling_stored_order(&detector, order);
    bool stored[MOST_PIXELS] = {0};
    for (size_t i = 0; i < detector_pixels(&detector); i++) {
        REQUIRE(order[i] < detector_pixels(&detector) && !stored[order[i]]);
        stored[order[i]] = true;
    }
    if (detector.framing.line_bytes)
        send_batch(&detector, order);
    free(order);
}
