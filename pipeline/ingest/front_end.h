/* What gives drp-gpu its fibre: the emulator's own, or a local one where frames come by another way. */
#pragma once

#include "pipeline/run.h"
#include <jansson.h>

/* `open` connects or creates the run's fibre. `finish` and `close` may be NULL. */
struct front_end {
    bool (*claims)(const struct pipeline_run *run);
    enum status (*open)(const struct pipeline_run *run, void **state, struct error *error);
    /* After the pipeline has ended with `status`; gives the run's. `figures` is NULL after a failure. */
    enum status (*finish)(void *state, enum status status, json_t *figures, struct error *error);
    /* Of whatever `open` left in *state, after failure too. */
    void (*close)(void *state);
};

extern const struct front_end card_front_end;

enum status front_end_find(const struct pipeline_run *run, const struct front_end **front_end,
                           struct error *error);

/* Refuses an emulator whose pixels take another way than these options expect. */
enum status front_end_check_link(const struct pipeline_run *run, const struct fibre *fibre,
                                 struct error *error);

/* The shape that the options give where no emulator tells it. It has no slots. */
struct fibre_shape front_end_shape(const struct pipeline_run *run);
