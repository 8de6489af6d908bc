/* A stage plug-in: each frame becomes the mean of itself and the N - 1 written before it.
 *
 *   cc -O2 -shared -fPIC average_stage.c $(pkg-config --cflags beamrig) -o average.so
 *   beamrig run --plug-in average.so --stage-settings 8 --out out
 *
 * Built as CUDA (nvcc -x cu -shared -Xcompiler -fPIC), it also runs on the GPU. */
#include <stdlib.h>

#include <beamrig.h>

#ifdef __CUDACC__
#define ANYWHERE __host__ __device__
#else
#define ANYWHERE
#endif

struct state {
    uint32_t use, window;
    size_t pixels;
    float *past; /* (window, panels, pixels); event n is in place n mod window */
};

static void close_stage(void *opened)
{
    struct state *state = (struct state *)opened;
    if (state->use == BEAMRIG_USE_ON_HOST)
        free(state->past);
#ifdef __CUDACC__
    if (state->use == BEAMRIG_USE_ON_GPU)
        cudaFree(state->past);
#endif
    free(state);
}

static const char *open_stage(const struct beamrig_setup *setup, void **opened,
                              struct beamrig_promise *promise)
{
    char *end;
    long window = strtol(setup->settings[0] ? setup->settings : "4", &end, 10);
    if (*end || window < 1 || window > BEAMRIG_MOST_WINDOW)
        return "its setting is the number of frames, 1 to 256";
    struct state *state = (struct state *)calloc(1, sizeof *state);
    if (!state)
        return "out of memory";
    state->use = setup->use;
    state->window = promise->window = (uint32_t)window;
    state->pixels = (size_t)setup->rows * setup->cols;
    size_t bytes = sizeof(float) * state->window * setup->panels * state->pixels;
    if (setup->use == BEAMRIG_USE_ON_HOST)
        state->past = (float *)malloc(bytes);
#ifdef __CUDACC__
    if (setup->use == BEAMRIG_USE_ON_GPU && cudaMalloc(&state->past, bytes))
        state->past = NULL;
#endif
    if (setup->use != BEAMRIG_USE_TO_CHECK && !state->past) {
        free(state);
        return "out of memory";
    }
    *opened = state;
    return NULL;
}

/* Takes one pixel through the batch. It adds from the oldest on, as reference() does, so both round alike. */
ANYWHERE static void average_pixel(const struct state *state, const struct beamrig_batch *batch, size_t panel,
                                   size_t pixel)
{
    const size_t place_stride = batch->panels * state->pixels;
    float *past = state->past + panel * state->pixels + pixel;
    for (uint32_t event = 0; event < batch->events; event++) {
        float *value = batch->values + ((size_t)event * batch->panels + panel) * batch->stride + pixel;
        const uint64_t end = batch->first_number + event + 1,
                       count = end < state->window ? end : state->window;
        past[(end - 1) % state->window * place_stride] = *value;
        float sum = 0;
        for (uint64_t number = end - count; number < end; number++)
            sum += past[number % state->window * place_stride];
        *value = sum / (float)count;
    }
}

static const char *process(void *opened, const struct beamrig_batch *batch)
{
    const struct state *state = (const struct state *)opened;
    for (size_t panel = 0; panel < batch->panels; panel++)
        for (size_t pixel = 0; pixel < state->pixels; pixel++)
            average_pixel(state, batch, panel, pixel);
    return NULL;
}

#ifdef __CUDACC__
__global__ static void average_pixels(struct state state, struct beamrig_batch batch)
{
    const size_t pixel = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (pixel < state.pixels)
        average_pixel(&state, &batch, blockIdx.y, pixel);
}

static const char *process_gpu(void *opened, const struct beamrig_batch *batch)
{
    const struct state *state = (const struct state *)opened;
    const dim3 blocks((unsigned)(state->pixels + 255) / 256, batch->panels);
    average_pixels<<<blocks, 256, 0, (cudaStream_t)batch->cuda_stream>>>(*state, *batch);
    cudaError_t result = cudaGetLastError();
    return result ? cudaGetErrorString(result) : NULL;
}
#endif

static const char *reference(const void *opened, const struct beamrig_batch *window, float *values)
{
    for (size_t pixel = 0; pixel < ((const struct state *)opened)->pixels; pixel++) {
        float sum = 0;
        for (uint32_t event = 0; event < window->events; event++)
            sum += window->values[event * window->stride + pixel];
        values[pixel] = sum / (float)window->events;
    }
    return NULL;
}

const struct beamrig_stage beamrig_stage_plug_in = {
    .plug_in = {.table_version = BEAMRIG_PLUG_IN_VERSION, .version = 1, .name = "average"},
    .open = open_stage,
    .close = close_stage,
    .process = process,
#ifdef __CUDACC__
    .process_gpu = process_gpu,
#endif
    .reference = reference,
};
