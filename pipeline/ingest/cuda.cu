/* No kernel waits on a doorbell. Each look is a launch of its own, and the kernels that read the pixels are
 * launched after it: NVIDIA orders a peer's writes only for work that starts after them. */
#include "common/device/cuda.cuh"

#include <cuda.h>
#include <dlfcn.h>

extern "C" {
#include "pipeline/ingest/doorbells.h"
}

namespace
{

constexpr unsigned THREADS = 128;
constexpr unsigned TIMING_WORDS = sizeof(timing_header) / sizeof(uint64_t);

unsigned blocks_for(unsigned items)
{
    return (items + THREADS - 1) / THREADS;
}

__device__ volatile uint64_t *words_at(uint8_t *address)
{
    return reinterpret_cast<volatile uint64_t *>(address);
}

__device__ uint8_t *nth_buffer(const buffer_ring &ring, uint32_t first, unsigned n)
{
    return ring_buffer(&ring, (first + n / ring.cards) % ring.buffers, n % ring.cards);
}

__global__ void ring_kernel(const dma_transfer *transfers, uint32_t count, buffer_ring ring, uint32_t *stale)
{
    /* The list is in host memory: read it in whole lines. */
    __shared__ __align__(16) dma_transfer staged[THREADS];
    unsigned first = blockIdx.x * THREADS, here = min(THREADS, count - first);
    for (unsigned i = threadIdx.x; i < here * sizeof(dma_transfer) / sizeof(uint4); i += THREADS)
        reinterpret_cast<uint4 *>(staged)[i] = reinterpret_cast<const uint4 *>(transfers + first)[i];
    __syncthreads();
    if (threadIdx.x >= here)
        return;

    const dma_transfer &transfer = staged[threadIdx.x];
    uint8_t *buffer = reinterpret_cast<uint8_t *>(transfer.address);
    if (*words_at(buffer) >> 32 && transfer.header.bytes)
        *stale = transfer.buffer + 1;
    for (unsigned i = 0; transfer.header.bytes && i < ring.lead_bytes / 8; i++)
        words_at(buffer + ring.bus_width)[i] = ring_lead_word(&ring, 8 * i, &transfer.timing);
    for (unsigned i = 0; i < min(TIMING_WORDS, (transfer.header.bytes + 7) / 8); i++)
        words_at(buffer + ring.bus_width + ring.lead_bytes)[i] =
            reinterpret_cast<const uint64_t *>(&transfer.timing)[i];
    __threadfence(); /* pairs with the one in scan_kernel */
    *words_at(buffer) = transfer.header.status | static_cast<uint64_t>(transfer.header.bytes) << 32;
}

__global__ void scan_kernel(buffer_ring ring, uint32_t first_buffer, uint32_t count, frame_head *heads)
{
    constexpr unsigned HEAD_WORDS = sizeof(frame_head) / sizeof(uint64_t);
    __shared__ uint64_t staged[THREADS * HEAD_WORDS];
    unsigned first = blockIdx.x * THREADS, here = min(THREADS, count - first);
    if (threadIdx.x < here) {
        uint8_t *buffer = nth_buffer(ring, first_buffer, first + threadIdx.x);
        uint64_t *head = staged + threadIdx.x * HEAD_WORDS;
        head[0] = *words_at(buffer);
        __threadfence();
        const uint32_t lead = ring_find_lead(&ring, buffer);
        for (unsigned i = 0; i < TIMING_WORDS; i++)
            head[1 + i] = words_at(buffer + ring.bus_width + lead)[i];
        head[1 + TIMING_WORDS] = lead;
    }
    __syncthreads();
    for (unsigned i = threadIdx.x; i < here * HEAD_WORDS; i += THREADS)
        reinterpret_cast<uint64_t *>(heads + first)[i] = staged[i];
}

__global__ void clear_kernel(buffer_ring ring, uint32_t first_buffer, uint32_t count)
{
    unsigned n = blockIdx.x * THREADS + threadIdx.x;
    if (n >= count)
        return;
    uint8_t *buffer = nth_buffer(ring, first_buffer, n);
    ring_spoil(&ring, buffer);
    reinterpret_cast<dma_header *>(buffer)->bytes = 0;
    if (!ring.free_lists)
        return;
    __threadfence_system(); /* or the zero could erase the next frame's doorbell */
    volatile uint32_t *free_list = ring.free_lists[n % ring.cards];
    free_list[(first_buffer + n / ring.cards) % ring.buffers] = 1;
}

enum status ring_doorbells(device_queue *queue, const dma_transfer *transfers, uint32_t count,
                           const buffer_ring *ring, uint32_t *stale, struct error *error)
{
    return cuda_launch("ring", ring_kernel, blocks_for(count), THREADS, 0, queue, error, transfers, count,
                       *ring, stale);
}

enum status scan(device_queue *queue, const buffer_ring *ring, uint32_t first, uint32_t count,
                 frame_head *heads, struct error *error)
{
    count *= ring->cards;
    return cuda_launch("scan", scan_kernel, blocks_for(count), THREADS, 0, queue, error, *ring, first, count,
                       heads);
}

enum status clear(device_queue *queue, const buffer_ring *ring, uint32_t first, uint32_t count,
                  struct error *error)
{
    count *= ring->cards;
    return cuda_launch("clear", clear_kernel, blocks_for(count), THREADS, 0, queue, error, *ring, first,
                       count);
}

/* NVIDIA asks this for GPUDirect. The runtime has no call for it, but has loaded the driver's library. */
enum status admit_peers(void *memory, struct error *error)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    auto set = reinterpret_cast<decltype(&cuPointerSetAttribute)>(dlsym(driver, "cuPointerSetAttribute"));
    unsigned on = 1;
    if (!set || set(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, reinterpret_cast<CUdeviceptr>(memory)))
        return FAIL(error, STATUS_HOST, "CUDA: cannot set SYNC_MEMOPS on the DMA buffers");
    return STATUS_OK;
}

void leave(uint32_t *registers)
{
    cudaHostUnregister(registers);
}

/* A real card's registers are IO memory, which only root may register. A served card's are ordinary memory.
 */
uint32_t *reach(uint32_t *registers, size_t bytes)
{
    void *address = nullptr;
    bool registered =
        !cudaHostRegister(registers, bytes, cudaHostRegisterMapped | cudaHostRegisterIoMemory) ||
        !cudaHostRegister(registers, bytes, cudaHostRegisterMapped);
    if (registered && cudaHostGetDevicePointer(&address, registers, 0))
        leave(registers);
    cudaGetLastError(); /* or the next launch would report it */
    return static_cast<uint32_t *>(address);
}

} // namespace

const doorbell_ops cuda_doorbell_ops = {.ring = ring_doorbells,
                                        .scan = scan,
                                        .clear = clear,
                                        .admit_peers = admit_peers,
                                        .reach = reach,
                                        .leave = leave};
