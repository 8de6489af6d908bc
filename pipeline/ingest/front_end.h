/* A front end gives drp-gpu its fibre: the emulator's own, or a local one where frames come another way. */
#pragma once

#include "pipeline/run.h"
#include <jansson.h>

/* `open` connects or creates the run's fibre. `finish` and `close` may be NULL. */
struct front_end {
    enum status (*open)(const struct pipeline_run *run, void **state, struct error *error);
    /* This turns the pipeline's `status` into the run's. `figures` is NULL after a failure. */
    enum status (*finish)(void *state, enum status status, json_t *figures, struct error *error);
    /* This frees whatever `open` left in *state, also after a failure. */
    void (*close)(void *state);
};

extern const struct front_end packet_front_end;

enum status front_end_find(const struct pipeline_run *run, const struct front_end **front_end,
                           struct error *error);

/* An emulator whose pixels take another link than drp-gpu's is refused. */
enum status front_end_check_link(const struct pipeline_run *run, const struct fibre *fibre,
                                 struct error *error);

/* The settings give this shape where no emulator tells it. It has no slots. */
struct fibre_shape front_end_shape(const struct pipeline_run *run);
