/* With real cards the options give the run's shape, or else an emulator that sends through the cards. */
#include "pipeline/ingest/front_end.h"

static bool claims(const struct options *options)
{
    return options->card_paths[0];
}

static enum status open_shape(const struct front_end_request *request, void **state, struct error *error)
{
    const struct options *options = request->options;
    struct fibre_shape shape = front_end_shape(request);
    (void)state;
    if (options->link != LINK_PCIE)
        return FAIL(error, STATUS_BAD_INPUT, "--link %s is for the card models; %s takes --link pcie",
                    link_names[options->link], options->card_paths);
    if (options->from[0])
        return fibre_connect(request->fibre, options->from, options->peer_timeout, error);
    return fibre_create_local(request->fibre, &shape, error);
}

const struct front_end card_front_end = {.claims = claims, .open = open_shape};
