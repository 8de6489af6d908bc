/* A codec that stores the values as they are and a stage that adds the event's number, each with the faults
 * that its settings name. The macros spoil the tables. */
#include <stdlib.h>
#include <string.h>

#include <beamrig.h>

#ifndef TABLE_VERSION
#define TABLE_VERSION BEAMRIG_PLUG_IN_VERSION
#endif
#ifndef NAME
#define NAME "faulty"
#endif
#ifndef VERSION
#define VERSION 7
#endif
#ifndef FLAGS
#define FLAGS 0
#endif
#ifndef DECODE
#define DECODE decode
#endif

struct state {
    size_t pixels;
    char fault[256];
};

static int has(const void *state, const char *fault)
{
    return !strcmp(((const struct state *)state)->fault, fault);
}

static size_t pixels_of(const void *state)
{
    return ((const struct state *)state)->pixels;
}

static const char *open_either(const struct beamrig_setup *setup, void **opened)
{
    struct state *state = *opened = calloc(1, sizeof *state);
    state->pixels = (size_t)setup->rows * setup->cols;
    strcpy(state->fault, setup->settings);
    return NULL;
}

static const char *open_codec(const struct beamrig_setup *setup, void **state, size_t *most_bytes)
{
    open_either(setup, state);
    *most_bytes = has(*state, "no-room") ? 0 : pixels_of(*state) * sizeof(float) + 1;
    return NULL;
}

static const char *encode(const void *state, const struct beamrig_batch *frame, uint8_t *stream,
                          size_t *bytes)
{
    const int struck = frame->first_number == 2 && frame->first_panel == 1;
    *bytes = pixels_of(state) * sizeof(float);
    memcpy(stream, frame->values, *bytes);
    stream[(*bytes)++] = has(state, "varies") ? (uint8_t)frame->first_number : 0;
    if (struck && has(state, "breaks-bound"))
        ((float *)stream)[140] += 3.01f;
    if (struck && has(state, "keeps-bound"))
        ((float *)stream)[140] += 2.99f;
    *bytes += struck && has(state, "too-long");
    return struck && has(state, "gives-up") ? "no luck" : NULL;
}

__attribute__((unused)) static const char *decode(const void *state, const uint8_t *stream, size_t bytes,
                                                  float *values)
{
    memcpy(values, stream, bytes - 1 - (has(state, "skips-a-pixel") ? sizeof(float) : 0));
    return has(state, "refuses") ? "not mine" : NULL;
}

static const char *open_stage(const struct beamrig_setup *setup, void **state,
                              struct beamrig_promise *promise)
{
    open_either(setup, state);
    promise->window = has(*state, "wide") ? BEAMRIG_MOST_WINDOW + 1 : 1;
    promise->tolerance = has(*state, "admits-drift") ? 0.5f : 0;
    return NULL;
}

static float offset_of(const struct beamrig_batch *batch, uint32_t event, uint32_t panel)
{
    return (float)(batch->first_number + event + 100 * (batch->first_panel + panel) +
                   batch->timestamps[event] % 7);
}

static const char *process(void *state, const struct beamrig_batch *batch)
{
    const float drift = has(state, "drifts") || has(state, "admits-drift") ? 0.25f : 0;
    for (uint32_t i = 0; i < batch->events * batch->panels; i++)
        for (size_t pixel = 0; pixel < pixels_of(state); pixel++)
            batch->values[i * batch->stride + pixel] +=
                offset_of(batch, i / batch->panels, i % batch->panels) + drift;
    return has(state, "gives-up") ? "no luck" : NULL;
}

static const char *reference(const void *state, const struct beamrig_batch *window, float *values)
{
    for (size_t pixel = 0; pixel < pixels_of(state); pixel++)
        values[pixel] = window->values[pixel] + offset_of(window, 0, 0);
    return NULL;
}

const struct beamrig_codec beamrig_codec_plug_in = {
    {TABLE_VERSION, VERSION, NAME}, FLAGS, open_codec, free, encode, NULL, DECODE, NULL};
const struct beamrig_stage beamrig_stage_plug_in = {
    {TABLE_VERSION, VERSION, NAME}, open_stage, free, process, NULL, reference};
