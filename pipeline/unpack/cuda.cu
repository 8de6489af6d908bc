/* One kernel walks the tails, a thread to a frame. In the next a thread owns 8 pixels of the image, and
 * fetches them from several frames with their sources in registers. */
#include "common/device/cuda.cuh"

extern "C" {
#include "pipeline/unpack/job.h"
}

namespace
{

constexpr unsigned PARSE_THREADS = 64;
constexpr unsigned THREADS = 256;
constexpr unsigned FRAMES_PER_BLOCK = 8;

__global__ void parse_kernel(const __grid_constant__ unpack_job job)
{
    const uint32_t frame = blockIdx.x * PARSE_THREADS + threadIdx.x;
    if (frame < job.frames)
        unpack_parse(&job, frame);
}

/* Whether these are neighbouring words of one tile, with the lowest at a multiple of 8 bytes. */
__device__ bool is_run(const uint32_t (&sources)[UNPACK_GROUP], int direction)
{
    bool run = sources[direction > 0 ? 0 : UNPACK_GROUP - 1] % (2 * sizeof(uint2)) == 0;
#pragma unroll
    for (int i = 1; i < UNPACK_GROUP; i++)
        run &= sources[i] == sources[0] + static_cast<uint32_t>(direction * i * SOURCE_WORD_STEP);
    return run;
}

__device__ uint32_t swap_words(uint32_t pair)
{
    return pair << 16 | pair >> 16;
}

__device__ uint4 load_run(const uint8_t *from, bool backwards)
{
    const uint2 low = reinterpret_cast<const uint2 *>(from)[0],
                high = reinterpret_cast<const uint2 *>(from)[1];
    return backwards
               ? make_uint4(swap_words(high.y), swap_words(high.x), swap_words(low.y), swap_words(low.x))
               : make_uint4(low.x, low.y, high.x, high.y);
}

template <packing Packing>
__device__ uint4 gather(const uint8_t *batch, const uint32_t *starts, const uint32_t (&sources)[UNPACK_GROUP])
{
    uint32_t pairs[UNPACK_GROUP / 2] = {};
#pragma unroll
    for (int i = 0; i < UNPACK_GROUP; i++)
        pairs[i / 2] |= static_cast<uint32_t>(unpack_pixel(Packing, batch, starts, sources[i])) << i % 2 * 16;
    return make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]);
}

template <packing Packing>
__global__ void __launch_bounds__(THREADS) unpack_kernel(const __grid_constant__ unpack_job job)
{
    __shared__ uint64_t batches[FRAMES_PER_BLOCK], images[FRAMES_PER_BLOCK];
    __shared__ uint32_t starts[FRAMES_PER_BLOCK * BATCHER_MOST_PIECES];
    const uint32_t first = blockIdx.y * FRAMES_PER_BLOCK, frames = min(FRAMES_PER_BLOCK, job.frames - first);
    const uint32_t tiles = job.layout.pieces, group = blockIdx.x * THREADS + threadIdx.x;
    if (threadIdx.x < frames) {
        batches[threadIdx.x] =
            unpack_buffer(&job, first + threadIdx.x) - job.ring.memory + job.ring.bus_width;
        images[threadIdx.x] =
            reinterpret_cast<uint8_t *>(unpack_image(&job, first + threadIdx.x)) - job.images;
    }
    for (uint32_t i = threadIdx.x; i < frames * tiles; i += THREADS)
        starts[i] = unpack_starts(&job, first + i / tiles)[i % tiles];
    __syncthreads();
    if (group * UNPACK_GROUP >= job.pixels)
        return;

    const uint4 *own = reinterpret_cast<const uint4 *>(job.sources) + 2 * group, low = own[0], high = own[1];
    const uint32_t sources[UNPACK_GROUP] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    const bool backwards = is_run(sources, -1);
    const bool run = Packing == PACKING_WORDS && (backwards || is_run(sources, 1));
    const uint32_t lowest = backwards ? high.w : low.x;
    for (uint32_t frame = 0; frame < frames; frame++) {
        const uint8_t *batch = job.ring.memory + batches[frame];
        const uint32_t *tile_starts = starts + frame * tiles;
        if (*tile_starts != NO_TILE_START)
            reinterpret_cast<uint4 *>(job.images + images[frame])[group] =
                run ? load_run(batch + unpack_offset(tile_starts, lowest), backwards)
                    : gather<Packing>(batch, tile_starts, sources);
    }
}

} // namespace

enum status cuda_unpack(device *, device_queue *queue, const unpack_job *job, struct error *error)
{
    constexpr unsigned BLOCK_PIXELS = THREADS * UNPACK_GROUP;
    TRY(cuda_launch("parse", parse_kernel, (job->frames + PARSE_THREADS - 1) / PARSE_THREADS, PARSE_THREADS,
                    0, queue, error, *job));
    if (!job->images)
        return STATUS_OK;
    const dim3 blocks((job->pixels + BLOCK_PIXELS - 1) / BLOCK_PIXELS,
                      (job->frames + FRAMES_PER_BLOCK - 1) / FRAMES_PER_BLOCK);
    return cuda_launch(
        "unpack", job->packing == PACKING_UHR12 ? unpack_kernel<PACKING_UHR12> : unpack_kernel<PACKING_WORDS>,
        blocks, THREADS, 0, queue, error, *job);
}
