#include "common/reduction/settings.h"

#include <stddef.h>

const char *const backend_names[] = {"auto", "cpu", "cuda", NULL};

const struct sink_row sink_rows[] = {
    [SINK_FILE] = {.name = "file", .keeps_bytes = true},
    [SINK_HASH] = {.name = "hash"},
    [SINK_CUFILE] = {.name = "cufile", .keeps_bytes = true},
    {.name = NULL},
};
