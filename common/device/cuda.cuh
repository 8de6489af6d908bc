/* The stages' CUDA files reach the runtime through this header. */
#pragma once

#include <cuda_runtime.h>

extern "C" {
#include "common/device/device.h"
}

constexpr unsigned WARP = 32;
constexpr unsigned ALL_LANES = 0xFFFFFFFFu;

enum status cuda_check(cudaError_t result, const char *what, struct error *error);

/* Each launch is noted for list_kernels(). Any thread may launch. */
void cuda_note_kernel(const char *name, const void *kernel, unsigned threads, size_t shared_bytes);

template <class... Parameters, class... Arguments>
enum status cuda_launch(const char *name, void (*kernel)(Parameters...), dim3 blocks, unsigned threads,
                        size_t shared_bytes, device_queue *queue, struct error *error, Arguments... arguments)
{
    cuda_note_kernel(name, reinterpret_cast<const void *>(kernel), threads, shared_bytes);
    kernel<<<blocks, threads, shared_bytes, reinterpret_cast<cudaStream_t>(queue)>>>(arguments...);
    return cuda_check(cudaGetLastError(), name, error);
}
