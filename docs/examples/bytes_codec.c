/* A codec plug-in: one byte for a value near zero, and five for any other.
 *
 *   cc -O2 -shared -fPIC bytes_codec.c $(pkg-config --cflags beamrig) -lm -o bytes.so
 *   beamrig run --plug-in bytes.so --out out
 *
 * Built as CUDA (nvcc -x cu -shared -Xcompiler -fPIC), it also encodes on the GPU.
 * A stream is a u32 count, an i8 bin for each value, and a float32 for each bin that is ESCAPE. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <beamrig.h>

#ifdef __CUDACC__
#define ANYWHERE __host__ __device__
#else
#define ANYWHERE
#endif

enum {
    HEAD = sizeof(uint32_t),
    ESCAPE = -128
};

struct state {
    uint32_t count;
    float step;
};

static const char *open_codec(const struct beamrig_setup *setup, void **opened, size_t *most_bytes)
{
    if (setup->settings[0])
        return "it takes no settings";
    struct state *state = (struct state *)malloc(sizeof *state);
    if (!state)
        return "out of memory";
    state->count = setup->rows * setup->cols;
    state->step = 1.99f * setup->error_bound; /* under 2, to leave room for rounding */
    *most_bytes = HEAD + state->count * (1 + sizeof(float));
    *opened = state;
    return NULL;
}

ANYWHERE static int8_t bin_of(float value, float step)
{
    float bin = rintf(value / step);
    return fabsf(bin) <= 127 ? (int8_t)bin : (int8_t)ESCAPE;
}

static const char *encode(const void *opened, const struct beamrig_batch *frame, uint8_t *stream,
                          size_t *bytes)
{
    const struct state *state = (const struct state *)opened;
    int8_t *bins = (int8_t *)stream + HEAD;
    memcpy(stream, &state->count, HEAD);
    *bytes = HEAD + (size_t)state->count;
    for (uint32_t i = 0; i < state->count; i++) {
        bins[i] = bin_of(frame->values[i], state->step);
        if (bins[i] == ESCAPE) {
            memcpy(stream + *bytes, &frame->values[i], sizeof(float));
            *bytes += sizeof(float);
        }
    }
    return NULL;
}

#ifdef __CUDACC__
/* A warp for each frame, which keeps the escaped values in order. */
__global__ static void encode_frames(struct state state, struct beamrig_batch batch, uint8_t *streams,
                                     size_t stride, uint64_t *bytes)
{
    const float *values = batch.values + blockIdx.x * batch.stride;
    uint8_t *stream = streams + blockIdx.x * stride;
    size_t size = HEAD + (size_t)state.count;
    for (uint32_t first = 0; first < state.count; first += warpSize) {
        const uint32_t i = first + threadIdx.x;
        const int8_t bin = i < state.count ? bin_of(values[i], state.step) : 0;
        const unsigned escapes = __ballot_sync(~0u, bin == ESCAPE);
        if (i < state.count)
            stream[HEAD + i] = (uint8_t)bin;
        if (bin == ESCAPE)
            memcpy(stream + size + sizeof(float) * __popc(escapes & ((1u << threadIdx.x) - 1)), &values[i],
                   sizeof(float));
        size += sizeof(float) * __popc(escapes);
    }
    if (threadIdx.x == 0) {
        memcpy(stream, &state.count, HEAD);
        bytes[blockIdx.x] = size;
    }
}

static const char *encode_gpu(void *opened, const struct beamrig_batch *batch, uint8_t *streams,
                              size_t stride, uint64_t *bytes)
{
    encode_frames<<<batch->events * batch->panels, 32, 0, (cudaStream_t)batch->cuda_stream>>>(
        *(struct state *)opened, *batch, streams, stride, bytes);
    cudaError_t result = cudaGetLastError();
    return result ? cudaGetErrorString(result) : NULL;
}
#endif

static const char *count_values(const uint8_t *stream, size_t bytes, uint64_t *count)
{
    uint32_t stated = 0;
    if (bytes >= HEAD)
        memcpy(&stated, stream, HEAD);
    *count = stated;
    return bytes < HEAD + *count ? "it is cut short" : NULL;
}

static const char *decode(const void *opened, const uint8_t *stream, size_t bytes, float *values)
{
    const struct state *state = (const struct state *)opened;
    const int8_t *bins = (const int8_t *)stream + HEAD;
    uint64_t count;
    if (count_values(stream, bytes, &count) || count != state->count)
        return "it does not hold one bin for each pixel";
    size_t at = HEAD + count;
    for (size_t i = 0; i < count; i++) {
        if (bins[i] != ESCAPE) {
            values[i] = (float)bins[i] * state->step;
            continue;
        }
        if (bytes - at < sizeof(float))
            return "an escaped value is missing";
        memcpy(&values[i], stream + at, sizeof(float));
        at += sizeof(float);
    }
    return at == bytes ? NULL : "bytes follow its end";
}

const struct beamrig_codec beamrig_codec_plug_in = {
    .plug_in = {.table_version = BEAMRIG_PLUG_IN_VERSION, .version = 1, .name = "bytes"},
    .flags = 0,
    .open = open_codec,
    .close = free,
    .encode = encode,
#ifdef __CUDACC__
    .encode_gpu = encode_gpu,
#endif
    .decode = decode,
    .count_values = count_values,
};
