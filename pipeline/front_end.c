#include "pipeline/front_end.h"

#include "common/util.h"

static enum status connect_emulator(const struct front_end_request *request, void **state,
                                    struct error *error)
{
    (void)state;
    return fibre_connect(request->fibre, request->options->from, error);
}

static const struct front_end emulator = {.open = connect_emulator};

static const struct front_end *const front_ends[] = {
    &card_front_end,
    NULL,
};

enum status front_end_find(const struct options *options, const struct front_end **front_end,
                           struct error *error)
{
    for (const struct front_end *const *entry = front_ends; (*front_end = *entry); entry++)
        if ((*entry)->claims(options))
            return STATUS_OK;
    *front_end = &emulator;
    if (!options->from[0])
        return FAIL(error, STATUS_BAD_INPUT, "drp-gpu needs --from fibre:NAME");
    return fibre_check_address(options->from, error);
}

struct fibre_shape front_end_shape(const struct front_end_request *request)
{
    const struct options *options = request->options;
    struct fibre_shape shape = fibre_shape_of(request->detector, (uint32_t)max_u64(options->panels, 1));
    shape.paced = options->rate > 0;
    shape.rate = shape.paced ? options->rate : TIMING_RATE_35KHZ;
    shape.prescaled = options->prescale;
    shape.consumers = request->ranks->local_count;
    return shape;
}
