#include "golden/file/recipe.h"

#include <inttypes.h>
#include <stdlib.h>

#include "golden/file/format.h"

#define HASHES "/frame_hash"
#define MOST_FRAMES 100000000000u /* as --events has */

enum {
    MOST_TEXT_BYTES = 64 * 1024
};

enum status golden_recipe_write(hid_t file, const struct golden_recipe *recipe, struct error *error)
{
    TRY(attribute_write(file, "frames", H5T_NATIVE_UINT64, 1, &recipe->frames, error));
    TRY(attribute_write(file, "drawing_version", H5T_NATIVE_UINT32, 1, &recipe->drawing_version, error));
    TRY(attribute_write_text(file, "description", recipe->detector, error));
    return attribute_write_text(file, GOLDEN_RECIPE, recipe->options, error);
}

enum status golden_recipe_read(hid_t file, struct golden_recipe *recipe, struct error *error)
{
    *recipe = (struct golden_recipe){.options = malloc(MOST_TEXT_BYTES), .detector = malloc(MOST_TEXT_BYTES)};
    if (!recipe->options || !recipe->detector)
        return FAIL_NO_MEMORY(error);
    TRY(attribute_read(file, "frames", H5T_NATIVE_UINT64, 1, &recipe->frames, error));
    if (recipe->frames > MOST_FRAMES)
        return REFUSE(file, error, "attribute 'frames' is %" PRIu64 ", more than any run has",
                      recipe->frames);
    TRY(attribute_read(file, "drawing_version", H5T_NATIVE_UINT32, 1, &recipe->drawing_version, error));
    TRY(attribute_read_text(file, "description", recipe->detector, MOST_TEXT_BYTES, error));
    return attribute_read_text(file, GOLDEN_RECIPE, recipe->options, MOST_TEXT_BYTES, error);
}

void golden_recipe_free(struct golden_recipe *recipe)
{
    free(recipe->options);
    free(recipe->detector);
}

enum status golden_hashes_create(hid_t file, struct table **table, struct error *error)
{
    return table_create(file, (struct column[]){{HASHES, H5T_NATIVE_UINT64, 0}, {0}}, table, error);
}

enum status golden_hashes_open(hid_t file, struct table **table, uint64_t *rows, struct error *error)
{
    return table_open(file, (struct column[]){{HASHES, H5T_NATIVE_UINT64, 0}, {0}}, table, rows, error);
}
