#include "common/device/cuda.cuh"

extern "C" {
#include "pipeline/record/splice.h"
}

namespace
{

constexpr unsigned THREADS = 512;

/* Byte by byte, since XTC2 aligns nothing. */
__global__ void splice_kernel(const splice_piece *pieces)
{
    __shared__ splice_piece piece;
    if (threadIdx.x == 0)
        piece = pieces[blockIdx.x];
    __syncthreads();
    uint8_t *__restrict__ to = piece.to;
    const uint8_t *__restrict__ from = piece.from;
    const uint32_t bytes = static_cast<uint32_t>(piece.bytes);
#pragma unroll 8
    for (uint32_t i = threadIdx.x; i < bytes; i += THREADS)
        to[i] = from[i];
}

} // namespace

/* Not cuda_launch(), whose list of kernels belongs to another thread. */
enum status cuda_splice(device_queue *queue, const splice_piece *pieces, uint32_t count, struct error *error)
{
    splice_kernel<<<count, THREADS, 0, reinterpret_cast<cudaStream_t>(queue)>>>(pieces);
    return cuda_check(cudaGetLastError(), "splice", error);
}
