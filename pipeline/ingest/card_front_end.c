/* With real cards the options give the run's shape, or else an emulator that sends through the cards. */
#include "pipeline/ingest/front_end.h"

static bool claims(const struct pipeline_run *run)
{
    return run->link->card.paths[0];
}

static enum status open_shape(const struct pipeline_run *run, void **state, struct error *error)
{
    struct fibre_shape shape = front_end_shape(run);
    (void)state;
    if (run->from[0])
        return fibre_connect(run->fibre, run->from, run->link->peer_timeout, error);
    return fibre_create_local(run->fibre, &shape, error);
}

const struct front_end card_front_end = {.claims = claims, .open = open_shape};
