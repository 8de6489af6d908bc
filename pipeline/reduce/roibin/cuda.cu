/* `roibin`: one kernel marks the boxes and copies their pixels, and the next bins the rest. Then `pack` runs
 * on the binned images. */
#include "pipeline/reduce/kernels.cuh"

extern "C" {
#include "pipeline/reduce/roibin/format.h"
}

namespace
{

constexpr unsigned BOX_THREADS = 512;
constexpr uint32_t MARKS_PER_WORD = 32;
constexpr uint32_t EVENTS_PER_BLOCK = 4; /* which find their constants in the cache */

/* Offsets in a stream's scratch, which begins with what `pack` needs. */
struct Places {
    uint64_t binned, marks, preamble, end;
    uint32_t binned_cols, binned_values;
};

Places places_of(const reduce_job &job)
{
    constexpr uint64_t LINE = 256;
    const reduce_job pack = roibin_pack_job(&job);
    Places places;
    places.binned = chunk_scratch_bytes(pack, GATHER_SLOT_BYTES);
    places.marks = places.binned + uint64_t{pack.frames.chunks} * CHUNK_VALUES * sizeof(float);
    places.preamble = places.marks + uint64_t{job.frames.chunks} * CHUNK_VALUES / 8;
    places.end = places.preamble + (roibin_largest_preamble(&job) + LINE - 1) / LINE * LINE;
    places.binned_cols = pack.frames.cols;
    places.binned_values = pack.frames.values;
    return places;
}

/* A thread takes one row of a box, which is at most 31 pixels wide. */
__device__ void mark_boxes(const reduce_job &job, const uint32_t *centres, uint32_t boxes, uint32_t *marks)
{
    const uint32_t side = 2 * roibin_sizes(&job)->radius + 1;
    for (uint32_t i = threadIdx.x; i < boxes * side; i += BOX_THREADS) {
        const roibin_box box = roibin_box_of(&job, centres[i / side]);
        const uint32_t row = box.top + i % side, first = row * job.frames.cols + box.left;
        if (row >= box.bottom)
            continue;
        const uint64_t bits = ((uint64_t{1} << (box.right - box.left)) - 1) << first % MARKS_PER_WORD;
        atomicOr(marks + first / MARKS_PER_WORD, static_cast<uint32_t>(bits));
        if (bits >> MARKS_PER_WORD)
            atomicOr(marks + first / MARKS_PER_WORD + 1, static_cast<uint32_t>(bits >> MARKS_PER_WORD));
    }
}

/* Writes the marked pixels' numbers in order, and returns how many there are. */
__device__ uint32_t list_marked(const uint32_t *marks, uint32_t words, uint32_t *list)
{
    __shared__ uint32_t warp_sums[BOX_THREADS / WARP];
    const uint32_t share = (words + BOX_THREADS - 1) / BOX_THREADS;
    const uint32_t first = threadIdx.x * share, end = min(first + share, words);
    uint32_t count = 0;
    for (uint32_t word = first; word < end; word++)
        count += __popc(marks[word]);
    const Scan scan = block_scan(count, warp_sums);
    list += scan.before;
    for (uint32_t word = first; count && word < end; word++)
        for (uint32_t bits = marks[word]; bits; bits &= bits - 1)
            *list++ = word * MARKS_PER_WORD + __ffs(bits) - 1;
    return scan.total;
}

/* A block for each frame. */
__global__ void __launch_bounds__(BOX_THREADS)
    box_kernel(const __grid_constant__ reduce_job job, Places places)
{
    __shared__ uint32_t boxes;
    uint8_t *scratch = stream_scratch(job, blockIdx.x);
    uint32_t *marks = reinterpret_cast<uint32_t *>(scratch + places.marks);
    roibin_head *head = reinterpret_cast<roibin_head *>(scratch + places.preamble);
    uint32_t *centres = reinterpret_cast<uint32_t *>(head + 1);
    const uint32_t words = job.frames.chunks * (CHUNK_VALUES / MARKS_PER_WORD);

    if (threadIdx.x == 0)
        boxes = job.peaks.counts[blockIdx.x]; /* once, since it crosses the bus */
    for (uint32_t word = threadIdx.x; word < words; word += BOX_THREADS)
        marks[word] = 0;
    __syncthreads();
    for (uint32_t box = threadIdx.x; box < boxes; box += BOX_THREADS)
        centres[box] = roibin_centre(&job, blockIdx.x, box);
    __syncthreads();
    mark_boxes(job, centres, boxes, marks);
    __syncthreads();
    uint32_t *kept = centres + boxes;
    const uint32_t pixels = list_marked(marks, words, kept);
    __syncthreads();

    const uint32_t event = blockIdx.x / job.frames.panels, panel = blockIdx.x % job.frames.panels;
    for (uint32_t i = threadIdx.x; i < pixels; i += BOX_THREADS)
        kept[i] = bits_of(frames_value(&job.frames, event, panel, kept[i]));
    if (threadIdx.x == 0)
        roibin_finish_preamble(&job, head, boxes, pixels);
}

/* Pixels in boxes add 0, which changes no sum, so that no load waits for a mark. */
template <bool Floats>
__device__ __forceinline__ float block_mean(const frames &batch, uint32_t event, const uint32_t *marks,
                                            uint32_t corner, uint32_t height, uint32_t width)
{
    __builtin_assume(batch.input_is_float == Floats);
    float sum = 0;
    uint32_t count = 0;
    for (uint32_t row = 0; row < height; row++)
        for (uint32_t col = 0; col < width; col++) {
            const uint32_t pixel = corner + row * batch.cols + col;
            const float value = frames_value(&batch, event, blockIdx.y, pixel);
            const bool boxed = marks[pixel / MARKS_PER_WORD] >> pixel % MARKS_PER_WORD & 1;
            sum += boxed ? 0 : value;
            count += !boxed;
        }
    return roibin_mean(sum, count);
}

/* A thread has one binned value of panel y, in the z-th run of events. */
template <bool Floats>
__global__ void __launch_bounds__(THREADS) bin_kernel(const __grid_constant__ reduce_job job, Places places)
{
    const uint32_t value = blockIdx.x * THREADS + threadIdx.x, bin = roibin_sizes(&job)->bin;
    if (value >= places.binned_values)
        return;
    const uint32_t top = value / places.binned_cols * bin, left = value % places.binned_cols * bin;
    const uint32_t height = min(bin, job.frames.rows - top), width = min(bin, job.frames.cols - left);
    const uint32_t corner = top * job.frames.cols + left;
    const uint32_t first = blockIdx.z * EVENTS_PER_BLOCK,
                   end = min(first + EVENTS_PER_BLOCK, job.frames.events);
    for (uint32_t event = first; event < end; event++) {
        uint8_t *scratch = stream_scratch(job, event * job.frames.panels + blockIdx.y);
        const uint32_t *marks = reinterpret_cast<const uint32_t *>(scratch + places.marks);
        /* The usual size as a constant, so that its loads are under way together. */
        reinterpret_cast<float *>(scratch + places.binned)[value] =
            height == 2 && width == 2 ? block_mean<Floats>(job.frames, event, marks, corner, 2, 2)
                                      : block_mean<Floats>(job.frames, event, marks, corner, height, width);
    }
}

uint64_t scratch_bytes(const reduce_job *job)
{
    return places_of(*job).end;
}

reduce_job pack_job_of(const reduce_job &job)
{
    const Places places = places_of(job);
    reduce_job pack = roibin_pack_job(&job);
    pack.frames.input = job.scratch + places.binned;
    pack.frames.input_stride = job.scratch_stride;
    frames_number_in_order(&pack.frames);
    pack.preamble_offset = places.preamble;
    return pack;
}

enum status encode(device *device, device_queue *queue, const reduce_job *job, struct error *error)
{
    const frames &batch = job->frames;
    const Places places = places_of(*job);
    TRY(cuda_launch("boxes", box_kernel, batch.events * batch.panels, BOX_THREADS, 0, queue, error, *job,
                    places));
    const dim3 blocks((places.binned_values + THREADS - 1) / THREADS, batch.panels,
                      (batch.events + EVENTS_PER_BLOCK - 1) / EVENTS_PER_BLOCK);
    TRY(cuda_launch("bin", batch.input_is_float ? bin_kernel<true> : bin_kernel<false>, blocks, THREADS, 0,
                    queue, error, *job, places));
    const reduce_job pack = pack_job_of(*job);
    return pack_cuda_ops.encode(device, queue, &pack, error);
}

enum status assemble(device_queue *queue, const reduce_job *job, struct error *error)
{
    const reduce_job pack = pack_job_of(*job);
    return gather_streams(queue, &pack, error);
}

} // namespace

const reduce_ops roibin_cuda_ops = {.scratch_bytes = scratch_bytes, .encode = encode, .assemble = assemble};
