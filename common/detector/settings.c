#include "common/detector/settings.h"

#include <stddef.h>

const char *const scene_names[] = {"dark", "sfx", "saxs", "speckle", "ramp", NULL};
const char *const units_names[] = {"auto", "raw", "keV", "photons", NULL};
