/* No beam: the sensor's noise alone. */
#include <stdlib.h>

#include "emulator/scenes/scene.h"

static enum status dark_open(const struct scene_settings *settings, const struct geometry *geometry,
                             struct workers *workers, void **state, struct source_truth *truth,
                             struct error *error)
{
    (void)settings, (void)workers;
    truth->mean = *state = calloc((size_t)geometry->panels * geometry->rows * geometry->cols, sizeof(float));
    return *state ? STATUS_OK : FAIL_NO_MEMORY(error);
}

const struct scene scene_dark = {.open = dark_open, .close = free};
