#include "pipeline/trigger/cnn/network.h"

static uint32_t evidence_length(uint32_t pixels)
{
    uint32_t cells = pixels / CNN_POOL;
    return cells > 2 * CNN_MARGIN ? cells - 2 * CNN_MARGIN : 0;
}

static const struct network_side *side_of(const struct network *network)
{
    return DEVICE_CHOOSE(network->device, &network_cpu, &network_cuda);
}

/* A smaller panel would score 0, and every event would be lost. */
enum status network_check_shape(uint32_t rows, uint32_t cols, struct error *error)
{
    if (evidence_length(rows) && evidence_length(cols))
        return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "the cnn trigger needs %d pixels each way, but a panel has %u x %u",
                CNN_POOL * (2 * CNN_MARGIN + 1), rows, cols);
}

static enum status open_network(struct device *device, const struct trigger_settings *settings,
                                const struct frames *frames, uint32_t events, void **state,
                                struct error *error)
{
    TRY(device_acquire(device, RESOURCE_HOST_MEMORY, sizeof(struct network), state, error));
    struct network *network = *state;
    *network = (struct network){
        .device = device, .rows = evidence_length(frames->rows), .cols = evidence_length(frames->cols)};
    TRY(cnn_weights_parse(settings->weights, settings->weights_bytes, &network->weights, error));
    return side_of(network)->open(network, frames, events, error);
}

static enum status score_frames(void *state, struct device_queue *queue, const struct frames *frames,
                                const struct peak_places *places, uint32_t *scores, struct error *error)
{
    (void)places;
    return side_of(state)->score(state, queue, frames, scores, error);
}

const struct trigger trigger_cnn = {.open = open_network, .score = score_frames};
