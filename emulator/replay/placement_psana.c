/* psana's geometry: a tree of objects, each turned and moved in its parent, whose leaves are the segments. */
#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "common/base/text.h"
#include "emulator/replay/placement.h"

enum {
    FIELDS = 13,
    MOST_DEPTH = 16,
    MOST_BLOCKS = 16,
};

struct object_name {
    char text[PLACEMENT_NAME_SIZE];
    uint64_t index;
};

struct object {
    struct object_name parent, name;
    struct vector origin; /* um */
    double angles[3];     /* about z, y and x, in that order */
};

struct tree {
    size_t count;
    struct object objects[PLACEMENT_MOST_PIECES];
};

/* A segment's columns may come in several blocks, each of which is a patch. */
struct blocks {
    uint32_t count, first_col, stride;
    double gap; /* extra steps from one to the next */
};

/* In um, about its centre, with x along a row. A length of 0 is that of the frames. */
struct segment {
    const char *name;
    uint32_t rows, cols, asic_rows, asic_cols; /* the columns are those of one block */
    double row_pitch, col_pitch;               /* the first is negative where rows run against y */
    double row_seam, col_seam, edge;           /* as in struct patch_axis */
    struct blocks blocks;
};

#define ONE_BLOCK                                                                                            \
    {                                                                                                        \
        .count = 1                                                                                           \
    }

static const struct segment segments[] = {
    {"JUNGFRAU:V1", 512, 1024, 256, 256, -75, 75, 2, 2, 0, ONE_BLOCK},
    {"JUNGFRAU:V2", 512, 1024, 256, 256, 75, 75, 2, 2, 0.5, ONE_BLOCK},
    {"EPIXUHR3X2:V1", 336, 576, 168, 192, -100, 100, 3.25, 3.25, 0, ONE_BLOCK},
    {"EPIX10KA:V1", 352, 384, 176, 192, -100, 100, 2.5, 2.5, 0, ONE_BLOCK},
    {"EPIXHR2X2:V1", 288, 384, 144, 192, -100, 100, 2.5, 2.5, 0, ONE_BLOCK},
    /* psana lets the two halves of its rows overlap by two. */
    {"EPIXHR1X4:V1", 144, 384, 72, 192, -100, 100, -2, 3.5, 0, {2, 0, 384, 2.5}},
    {"EPIX100:V1", 704, 768, 352, 384, 50, 50, 5, 5, 0, ONE_BLOCK},
    {"EPIXMASIC:V1", 192, 384, 0, 0, -50, 50, 0, 0, 0, ONE_BLOCK},
    {"EPIXUHRASIC:V1", 168, 192, 0, 0, -100, 100, 0, 0, 0, ONE_BLOCK},
    {"SENS2X1:V1", 185, 388, 0, 194, -109.92, 109.92, 0, 3, 0, ONE_BLOCK},
    /* Each bank of 300 columns has 36 that are no pixels. */
    {"ARCHON:V1", 0, 264, 0, 0, -20, 10, 0, 0, 0, {16, 0, 300, 0}},
    {"ARCHON:V2", 0, 264, 0, 0, -20, 10, 0, 0, 0, {16, 36, 300, 0}},
    /* Its pitch is the detector's. */
    {"MTRXANY:V1", 0, 0, 0, 0, -1, 1, 0, 0, 0, ONE_BLOCK},
};

static enum status read_name(char *const words[2], struct object_name *name, struct error *error)
{
    TRY(text_format(name->text, sizeof name->text, error, "%s", words[0]));
    return parse_count(words[1], 0, UINT32_MAX, &name->index, error);
}

static bool same_name(const struct object_name *a, const struct object_name *b)
{
    return a->index == b->index && !strcasecmp(a->text, b->text);
}

static enum status take_line(void *context, char *line, struct error *error)
{
    struct tree *tree = context;
    char *words[FIELDS + 1], *rest;
    size_t count = 0;
    while (count <= FIELDS && (words[count] = strtok_r(count ? NULL : line, " \t", &rest)))
        count++;
    if (count != FIELDS)
        return FAIL(
            error, STATUS_BAD_INPUT,
            "expected psana's %d fields (parent, index, object, index, 3 offsets, 3 angles, 3 tilts), or "
            "CrystFEL's KEY = VALUE",
            FIELDS);
    if (tree->count == PLACEMENT_MOST_PIECES)
        return FAIL(error, STATUS_BAD_INPUT, "more than %d objects", PLACEMENT_MOST_PIECES);
    struct object *object = &tree->objects[tree->count++];
    double numbers[FIELDS - 4];
    TRY(read_name(words, &object->parent, error));
    TRY(read_name(words + 2, &object->name, error));
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        TRY(parse_real(words[4 + i], -1e9, 1e9, &numbers[i], error));
    /* psana's z runs against the beam, and it takes either sign for the distance from the interaction point.
     */
    bool from_sample = !strncasecmp(object->parent.text, "IP", 2);
    object->origin = (struct vector){numbers[0], numbers[1], from_sample ? -fabs(numbers[2]) : numbers[2]};
    for (size_t i = 0; i < COUNT_OF(object->angles); i++)
        object->angles[i] = (numbers[3 + i] + numbers[6 + i]) * M_PI / 180;
    for (const struct object *other = tree->objects; other < object; other++)
        if (same_name(&other->name, &object->name) && same_name(&other->parent, &object->parent))
            return FAIL(error, STATUS_BAD_INPUT, "%s %s is in %s twice", words[2], words[3], words[0]);
    return STATUS_OK;
}

static struct patch patch_of(const struct segment *segment, uint32_t block)
{
    const struct blocks *blocks = &segment->blocks;
    struct patch patch = {.rows = {0,
                                   segment->rows,
                                   {.y = segment->row_pitch},
                                   segment->asic_rows,
                                   segment->row_seam,
                                   segment->edge},
                          .cols = {blocks->first_col + block * blocks->stride,
                                   segment->cols,
                                   {.x = segment->col_pitch},
                                   segment->asic_cols,
                                   segment->col_seam,
                                   segment->edge}};
    const double width = segment->cols ? patch_axis_steps(&patch.cols, segment->cols - 1) : 0;
    const double height = segment->rows ? patch_axis_steps(&patch.rows, segment->rows - 1) : 0;
    const double shift = (block - (blocks->count - 1.0) / 2) * (width + 1 + blocks->gap);
    patch.origin =
        (struct vector){(shift - width / 2) * segment->col_pitch, -height / 2 * segment->row_pitch, 0};
    return patch;
}

/* MTRX:V2:ROWS:COLS:PITCH:PITCH is like the others. Without V2, x runs along a column from the first pixel.
 */
static bool find_matrix(const char *name, struct patch *patch)
{
    bool centred = !strncasecmp(name, "MTRX:V2:", strlen("MTRX:V2:"));
    if (strncasecmp(name, "MTRX:", strlen("MTRX:")) != 0)
        return false;
    const char *at = name + strlen(centred ? "MTRX:V2" : "MTRX");
    double numbers[4];
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        char *end;
        if (*at != ':' || !((numbers[i] = strtod(at + 1, &end)) >= 1 && numbers[i] <= UINT16_MAX))
            return false;
        at = end;
    }
    const struct segment segment = {.rows = (uint32_t)numbers[0],
                                    .cols = (uint32_t)numbers[1],
                                    .row_pitch = -numbers[2],
                                    .col_pitch = numbers[3],
                                    .blocks = ONE_BLOCK};
    *patch = centred ? patch_of(&segment, 0)
                     : (struct patch){.rows = {.count = segment.rows, .step.x = numbers[2]},
                                      .cols = {.count = segment.cols, .step.y = numbers[3]}};
    return !*at;
}

/* Returns how many patches the segment has, which is 0 for any other object. */
static uint32_t find_segment(const char *name, struct patch patches[MOST_BLOCKS])
{
    for (const struct segment *segment = segments; segment < segments + COUNT_OF(segments); segment++) {
        if (strcasecmp(name, segment->name) != 0)
            continue;
        for (uint32_t block = 0; block < segment->blocks.count; block++)
            patches[block] = patch_of(segment, block);
        return segment->blocks.count;
    }
    return find_matrix(strcasecmp(name, "PNCCD:V1") ? name : "MTRX:512:512:75:75", patches);
}

static void rotate(double *a, double *b, double angle)
{
    double old = *a;
    *a = old * cos(angle) - *b * sin(angle);
    *b = *b * cos(angle) + old * sin(angle);
}

/* `path` leads from the top of the tree to a segment. A step is turned, but not `moved`. */
static struct vector in_laboratory(const struct object *const *path, size_t depth, struct vector at,
                                   bool moved)
{
    while (depth--) {
        rotate(&at.x, &at.y, path[depth]->angles[0]);
        rotate(&at.z, &at.x, path[depth]->angles[1]);
        rotate(&at.y, &at.z, path[depth]->angles[2]);
        at = vector_add(at, moved, path[depth]->origin);
    }
    return (struct vector){-at.y / 1000, -at.x / 1000, -at.z / 1000};
}

struct walk {
    const struct tree *tree;
    struct placement *placement;
    const struct object *path[MOST_DEPTH];
    size_t visited;
    uint32_t rows;   /* of the segments so far, which lie one below the other */
    uint32_t planes; /* counts those whose rows are left open, and which have an image each */
};

static enum status add_segment(struct walk *walk, size_t depth, const struct patch *patches, uint32_t count,
                               struct error *error)
{
    struct placement *placement = walk->placement;
    if (placement->count + count > PLACEMENT_MOST_PIECES)
        return FAIL(error, STATUS_BAD_INPUT, "its segments have more than %d parts", PLACEMENT_MOST_PIECES);
    for (uint32_t i = 0; i < count; i++) {
        struct patch patch = patches[i];
        patch.origin = in_laboratory(walk->path, depth, patch.origin, true);
        patch.rows.step = in_laboratory(walk->path, depth, patch.rows.step, false);
        patch.cols.step = in_laboratory(walk->path, depth, patch.cols.step, false);
        patch.plane = walk->planes;
        patch.rows.first = walk->rows;
        placement->patches[placement->count++] = patch;
    }
    walk->rows += patches->rows.count;
    walk->planes += !patches->rows.count;
    return STATUS_OK;
}

// NOLINTNEXTLINE(misc-no-recursion): to MOST_DEPTH
static enum status add_children(struct walk *walk, const struct object_name *parent, size_t depth,
                                struct error *error)
{
    size_t children = 0;
    for (const struct object *object = walk->tree->objects; object < walk->tree->objects + walk->tree->count;
         object++) {
        struct patch patches[MOST_BLOCKS];
        if (!same_name(&object->parent, parent))
            continue;
        if (depth == MOST_DEPTH || walk->visited++ == walk->tree->count)
            return FAIL(error, STATUS_BAD_INPUT,
                        "%s is its own ancestor, has two parents, or is over %d levels deep", parent->text,
                        MOST_DEPTH);
        children++;
        walk->path[depth] = object;
        const uint32_t count = find_segment(object->name.text, patches);
        TRY(count ? add_segment(walk, depth + 1, patches, count, error)
                  : add_children(walk, &object->name, depth + 1, error));
    }
    if (!children)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s has no parts and is no known segment; describe it as MTRX:V2:ROWS:COLS:PITCH:PITCH",
                    parent->text);
    return STATUS_OK;
}

static enum status place_tree(const struct tree *tree, struct placement *placement, struct error *error)
{
    if (!tree->count)
        return FAIL(error, STATUS_BAD_INPUT, "holds no geometry");
    const struct object_name *top = &tree->objects[0].parent;
    for (size_t depth = 0; depth < MOST_DEPTH; depth++)
        for (size_t i = 0; i < tree->count; i++)
            if (same_name(&tree->objects[i].name, top))
                top = &tree->objects[i].parent;
    struct walk walk = {.tree = tree, .placement = placement};
    TRY(add_children(&walk, top, 0, error));
    if (walk.visited < tree->count)
        return FAIL(error, STATUS_BAD_INPUT, "only %zu of its %zu objects are parts of %s", walk.visited,
                    tree->count, top->text);
    return STATUS_OK;
}

enum status placement_parse_psana(FILE *file, struct placement *placement, struct error *error)
{
    struct tree *tree = calloc(1, sizeof *tree);
    if (!tree)
        return FAIL_NO_MEMORY(error);
    placement->is_psanas = true;
    enum status status = placement_read_lines(file, "#", take_line, tree, error);
    if (!status)
        status = place_tree(tree, placement, error);
    free(tree);
    return status;
}
