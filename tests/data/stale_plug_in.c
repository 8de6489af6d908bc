/* A codec that stores the values as they are, until it goes stale. With "silent N" it writes nothing from
 * event N on, with "skips N" nothing of event N alone, and with "lags N" it repeats what it got N events
 * before. It needs
 * --threads 1. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <beamrig.h>

struct state {
    size_t bytes, panels, number;
    char fault[16];
    uint8_t *past;
};

static const char *open_codec(const struct beamrig_setup *setup, void **opened, size_t *most_bytes)
{
    struct state *state = (struct state *)(*opened = calloc(1, sizeof *state));
    state->bytes = *most_bytes = sizeof(float) * setup->rows * setup->cols;
    state->panels = setup->panels;
    if (sscanf(setup->settings, "%15s %zu", state->fault, &state->number) == 2 &&
        !strcmp(state->fault, "lags"))
        state->past = (uint8_t *)malloc(state->number * state->panels * state->bytes);
    return NULL;
}

static void close_codec(void *state)
{
    free(((struct state *)state)->past);
    free(state);
}

static int writes(const struct state *state, uint64_t event)
{
    return !strcmp(state->fault, "silent") ? event < state->number
                                           : strcmp(state->fault, "skips") || event != state->number;
}

static const char *encode(const void *opened, const struct beamrig_batch *frame, uint8_t *stream,
                          size_t *bytes)
{
    const struct state *state = (const struct state *)opened;
    const void *values = frame->values;
    *bytes = state->bytes;
    if (state->past) {
        uint8_t *kept =
            state->past + (frame->first_number % state->number * state->panels + frame->first_panel) * *bytes;
        values = frame->first_number < state->number ? memcpy(kept, values, *bytes) : kept;
    }
    if (writes(state, frame->first_number))
        memcpy(stream, values, *bytes);
    return NULL;
}

#ifdef __CUDACC__
static const char *encode_gpu(void *opened, const struct beamrig_batch *batch, uint8_t *streams,
                              size_t stride, uint64_t *bytes)
{
    const struct state *state = (const struct state *)opened;
    const cudaStream_t queue = (cudaStream_t)batch->cuda_stream;
    for (size_t i = 0; i < batch->events * batch->panels; i++) {
        cudaMemcpyAsync(bytes + i, &state->bytes, sizeof *bytes, cudaMemcpyDefault, queue);
        if (writes(state, batch->first_number + i / batch->panels))
            cudaMemcpyAsync(streams + i * stride, batch->values + i * batch->stride, state->bytes,
                            cudaMemcpyDefault, queue);
    }
    return NULL;
}
#else
#define encode_gpu NULL
#endif

static const char *decode(const void *state, const uint8_t *stream, size_t bytes, float *values)
{
    if (bytes != ((const struct state *)state)->bytes)
        return "wrong size";
    memcpy(values, stream, bytes);
    return NULL;
}

const struct beamrig_codec beamrig_codec_plug_in = {
    {BEAMRIG_PLUG_IN_VERSION, 1, "stale"}, FLAGS, open_codec, close_codec, encode, encode_gpu, decode, NULL};
