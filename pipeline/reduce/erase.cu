/* A batch's memory is spoiled before its next use, so that a kernel which writes nothing cannot pass the
 * bytes of an earlier batch off as its own. */
#include "pipeline/reduce/kernels.cuh"

extern "C" {
#include "pipeline/reduce/reducer.h"
}

namespace
{

constexpr unsigned ERASE_THREADS = 64;

/* A block has one stream's scratch, and its share of the output that the last batch filled. */
__global__ void __launch_bounds__(ERASE_THREADS) erase_kernel(const __grid_constant__ reduce_job job)
{
    /* The head's padding must be zero. After it, `sz3` reads a 1 as its most negative value. */
    const uint32_t head = scratch_head_bytes(job) / sizeof(uint16_t);
    uint16_t *scratch = reinterpret_cast<uint16_t *>(stream_scratch(job, blockIdx.x));
    for (uint32_t i = threadIdx.x; i < head + ERASE_THREADS && i * sizeof *scratch < job.scratch_stride;
         i += ERASE_THREADS)
        scratch[i] = i >= head;

    const uint64_t vectors = *job.output_used / sizeof(uint4),
                   mark = blockIdx.x * SPOILED_PLACES + threadIdx.x;
    if (threadIdx.x < SPOILED_PLACES && vectors)
        reinterpret_cast<uint4 *>(job.output)[vectors * mark / (gridDim.x * SPOILED_PLACES)] = {~0u, ~0u, ~0u,
                                                                                                ~0u};
}

} // namespace

enum status cuda_erase(device_queue *queue, const reduce_job *job, struct error *error)
{
    return cuda_launch("erase", erase_kernel, job->frames.events * job->frames.panels, ERASE_THREADS, 0,
                       queue, error, *job);
}
