/* A geometry describes a whole detector, and this makes it describe the frames of one run. */
#include "emulator/replay/placement.h"

/* The axis is centred on the patch's origin until it has its length. */
static void give_length(struct patch *patch, struct patch_axis *axis, uint32_t count, double scale)
{
    axis->step = vector_add((struct vector){0}, scale, axis->step);
    axis->count = count;
    patch->origin = vector_add(patch->origin, -(count - 1.0) / 2, axis->step);
}

/* The ePixUHR 2x2 is one panel here, and four segments in psana's geometry. */
static void move_to_tile(struct patch *patch, const struct detector *detector)
{
    const struct tiling *tiling = &detector->tiling;
    const uint32_t number = patch->rows.first / tiling->rows;
    const struct tile *tile = &tiling->tiles[number % tiling->count];
    patch->rows.first = number / tiling->count * detector->rows + tile->row;
    patch->cols.first = tile->col;
}

static bool are_tiles(const struct placement *placement, const struct placement_request *request)
{
    const struct detector *detector = request->detector;
    bool are = placement->is_psanas && detector->tiling.packing == PACKING_UHR12 &&
               request->slab.cols == detector->cols;
    for (const struct patch *patch = placement->patches; patch < placement->patches + placement->count;
         patch++)
        are &= patch->rows.count == detector->tiling.rows && patch->cols.count == detector->tiling.cols;
    return are;
}

static uint64_t top_of(const struct patch *patch, uint32_t plane_rows)
{
    return (uint64_t)patch->plane * plane_rows + patch->rows.first;
}

static enum status keep_segments(struct placement *placement, uint32_t rows, const uint32_t *segments,
                                 uint32_t count, struct error *error)
{
    uint64_t described = 0;
    for (const struct patch *patch = placement->patches; patch < placement->patches + placement->count;
         patch++) {
        /* Such a geometry is not made of the run's segments, and mapping it says what is wrong. */
        if (top_of(patch, rows) % rows + patch->rows.count > rows)
            return STATUS_OK;
        described = max_u64(described, top_of(patch, rows) / rows + 1);
    }
    if (described <= count)
        return STATUS_OK;
    if (segments[count - 1] >= described)
        return FAIL(error, STATUS_BAD_INPUT, "it has segments 0 to %llu, but the run has segment %u",
                    (unsigned long long)described - 1, segments[count - 1]);
    size_t kept = 0;
    placement->whole_distance = placement_mean_distance(placement);
    for (size_t i = 0; i < placement->count; i++) {
        struct patch patch = placement->patches[i];
        const uint64_t top = top_of(&patch, rows);
        for (patch.plane = 0; patch.plane < count && segments[patch.plane] != top / rows;)
            patch.plane++;
        patch.rows.first = top % rows;
        if (patch.plane < count)
            placement->patches[kept++] = patch;
    }
    placement->count = kept;
    return kept ? STATUS_OK : FAIL(error, STATUS_BAD_INPUT, "it places none of the run's segments");
}

enum status placement_fit(struct placement *placement, const struct placement_request *request,
                          const uint32_t *segments, uint32_t segment_count, struct error *error)
{
    const bool has_tiles = are_tiles(placement, request);
    for (struct patch *patch = placement->patches; patch < placement->patches + placement->count; patch++) {
        const double scale = patch->cols.count ? 1 : request->detector->pitch_um;
        if (!patch->rows.count)
            give_length(patch, &patch->rows, request->plane_rows, scale);
        else if (has_tiles)
            move_to_tile(patch, request->detector);
        if (!patch->cols.count)
            give_length(patch, &patch->cols, request->slab.cols, scale);
    }
    return segment_count ? keep_segments(placement, request->plane_rows, segments, segment_count, error)
                         : STATUS_OK;
}
