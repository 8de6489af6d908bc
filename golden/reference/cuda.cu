/* The peak finder first marks the peaks, with a thread for each group. A block for each image then lists them
 * in order, and measures those few again. The network takes a kernel for each map, with a thread for each
 * cell. */
#include "golden/block.cuh"

extern "C" {
#include "golden/reference/cnn.h"
#include "golden/reference/cuda.h"
#include "golden/reference/peaks.h"
}

namespace
{

static_assert(THREAD_VALUES == FINDER_GROUP, "a thread takes a group");

__device__ uint32_t groups_of(const peak_search &search)
{
    return (search.rows * search.cols + FINDER_GROUP - 1) / FINDER_GROUP;
}

__device__ const float *image_of(const float *images, uint32_t rows, uint32_t cols)
{
    return images + size_t{blockIdx.y} * rows * cols;
}

__device__ bool is_peak(const peak_search &search, uint32_t pixel, peak *found)
{
    const finder_image image = {image_of(search.images, search.rows, search.cols),
                                static_cast<int>(search.rows), static_cast<int>(search.cols)};
    return finder_test_seed(&search.settings, &image, static_cast<int>(pixel / search.cols),
                            static_cast<int>(pixel % search.cols), found);
}

__global__ void __launch_bounds__(BLOCK_THREADS) mark_kernel(const __grid_constant__ peak_search search)
{
    const uint32_t group = blockIdx.x * BLOCK_THREADS + threadIdx.x, first = group * FINDER_GROUP;
    if (group >= groups_of(search))
        return;
    float values[FINDER_GROUP];
    load_group(image_of(search.images, search.rows, search.cols), first, search.rows * search.cols, values);
    uint32_t peaks = 0;
    for (uint32_t seeds = finder_find_seeds(&search.settings, values); seeds; seeds &= seeds - 1) {
        const uint32_t i = __ffs(static_cast<int>(seeds)) - 1;
        peak found;
        peaks |= uint32_t{is_peak(search, first + i, &found)} << i;
    }
    search.marks[size_t{blockIdx.y} * groups_of(search) + group] = static_cast<uint16_t>(peaks);
}

__global__ void __launch_bounds__(BLOCK_THREADS) list_kernel(const __grid_constant__ peak_search search)
{
    __shared__ uint32_t pixels[PEAKS_MAX];
    const uint32_t groups = groups_of(search), share = (groups + BLOCK_THREADS - 1) / BLOCK_THREADS;
    const uint32_t first = threadIdx.x * share, end = min(first + share, groups);
    const uint16_t *marks = search.marks + size_t{blockIdx.y} * groups;
    uint32_t own = 0;
    for (uint32_t group = first; group < end; group++)
        own += __popc(marks[group]);
    const Sums peaks = sum_in_block(own);
    for (uint32_t group = first, place = peaks.before; own && group < end; group++)
        for (uint32_t bits = marks[group]; bits && place < PEAKS_MAX; bits &= bits - 1)
            pixels[place++] = group * FINDER_GROUP + __ffs(static_cast<int>(bits)) - 1;
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < min(peaks.total, uint32_t{PEAKS_MAX}); i += BLOCK_THREADS)
        is_peak(search, pixels[i], search.peaks + size_t{blockIdx.y} * PEAKS_MAX + i);
    if (!threadIdx.x)
        search.counts[blockIdx.y] = peaks.total;
}

/* Step 0 pools, step 1 is the first layer, and step 2 the other two. */
template <uint32_t Step>
__global__ void __launch_bounds__(BLOCK_THREADS) network_kernel(const __grid_constant__ network_run run)
{
    const uint32_t down = run.rows / CNN_POOL, across = run.cols / CNN_POOL;
    const uint32_t cell = blockIdx.x * BLOCK_THREADS + threadIdx.x, cols = across - Step * NETWORK_BORDER;
    const uint32_t row = cell / cols, col = cell % cols;
    uint8_t *pooled = run.maps + size_t{blockIdx.y} * down * across * NETWORK_CELL_BYTES;
    uint8_t *map = pooled + down * across;
    const bool is_inside = row < down - Step * NETWORK_BORDER;
    if (Step == 0 && is_inside)
        pooled[cell] =
            network_pool(&run.weights, image_of(run.images, run.rows, run.cols), run.cols, row, col);
    if (Step == 1 && is_inside)
        network_first(&run.weights, pooled, across, row, col, map);
    if (Step == 2) {
        const uint32_t own =
            is_inside ? network_evidence(&run.weights, map, across - NETWORK_BORDER, row, col) : 0;
        const uint32_t evidence = __reduce_add_sync(ALL_LANES, own);
        if (evidence && threadIdx.x % WARP == 0)
            atomicAdd(&run.scores[blockIdx.y], evidence);
    }
}

} // namespace

enum status cuda_reference_peaks(const peak_search *search, device_queue *queue, struct error *error)
{
    const dim3 chunks = grid_of(uint64_t{search->rows} * search->cols, BLOCK_VALUES, search->count);
    TRY(cuda_launch("reference_mark_peaks", mark_kernel, chunks, BLOCK_THREADS, 0, queue, error, *search));
    return cuda_launch("reference_list_peaks", list_kernel, dim3(1, search->count), BLOCK_THREADS, 0, queue,
                       error, *search);
}

enum status cuda_reference_cnn(const network_run *run, device_queue *queue, struct error *error)
{
    if (!network_fits(run->rows, run->cols))
        return STATUS_OK;
    const dim3 cells =
        grid_of(uint64_t{run->rows / CNN_POOL} * (run->cols / CNN_POOL), BLOCK_THREADS, run->count);
    TRY(cuda_launch("reference_pool", network_kernel<0>, cells, BLOCK_THREADS, 0, queue, error, *run));
    TRY(cuda_launch("reference_first_layer", network_kernel<1>, cells, BLOCK_THREADS, 0, queue, error, *run));
    return cuda_launch("reference_evidence", network_kernel<2>, cells, BLOCK_THREADS, 0, queue, error, *run);
}
