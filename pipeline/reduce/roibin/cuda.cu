/* `roibin`: one kernel marks the boxes' pixels and numbers them. The next copies those and bins the rest.
 * Then `pack` runs on the binned images. */
#include "pipeline/calibrate/inputs.cuh"
#include "pipeline/reduce/kernels.cuh"

extern "C" {
#include "pipeline/reduce/roibin/format.h"
}

namespace
{

constexpr unsigned BOX_THREADS = 512;
constexpr uint32_t MARKS_PER_WORD = 32;
constexpr uint32_t EVENTS_PER_BLOCK = 4; /* of bin_kernel; they find their constants in the cache */

/* Offsets in a stream's scratch, which begins with what `pack` needs. */
struct Places {
    uint64_t binned, marks, preamble, end;
    uint64_t ranks; /* for each word that has marks, its first marked pixel's place in the preamble's words */
    uint32_t binned_cols, binned_values;
};

Places places_of(const reduce_job &job)
{
    constexpr uint64_t LINE = 256;
    const reduce_job pack = roibin_pack_job(&job);
    Places places;
    places.binned = chunk_scratch_bytes(pack, GATHER_SLOT_BYTES);
    places.marks = places.binned + uint64_t{pack.frames.chunks} * CHUNK_VALUES * sizeof(float);
    const uint64_t mark_bytes = uint64_t{job.frames.chunks} * CHUNK_VALUES / 8;
    places.ranks = places.marks + mark_bytes;
    places.preamble = places.ranks + mark_bytes;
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

/* Counts the marks on from `rank`, and returns where that ends. A thread takes a whole sector of memory. */
__device__ uint32_t rank_marks(const uint4 *marks, uint32_t vectors, uint32_t rank, uint4 *ranks)
{
    __shared__ uint32_t warp_sums[BOX_THREADS / WARP];
    for (uint32_t vector = 2 * threadIdx.x; vector - 2 * threadIdx.x < vectors; vector += 2 * BOX_THREADS) {
        const uint4 front = vector < vectors ? marks[vector] : uint4{};
        const uint4 back = vector < vectors ? marks[vector + 1] : uint4{};
        uint32_t words[] = {front.x, front.y, front.z, front.w, back.x, back.y, back.z, back.w}, marked = 0;
#pragma unroll
        for (uint32_t &word : words) {
            const uint32_t before = marked;
            marked += __popc(word);
            word = before;
        }
        const Scan scan = block_scan(marked, warp_sums);
        if (const uint32_t own = rank + scan.before; marked) {
            ranks[vector] = {own + words[0], own + words[1], own + words[2], own + words[3]};
            ranks[vector + 1] = {own + words[4], own + words[5], own + words[6], own + words[7]};
        }
        rank += scan.total;
        __syncthreads();
    }
    return rank;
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
    uint4 *mark_vectors = reinterpret_cast<uint4 *>(marks);
    const uint32_t vectors = job.frames.chunks * (CHUNK_VALUES / MARKS_PER_WORD / 4);

    if (threadIdx.x == 0)
        boxes = job.peaks.counts[blockIdx.x]; /* once, since it crosses the bus */
    for (uint32_t vector = threadIdx.x; vector < vectors; vector += BOX_THREADS)
        mark_vectors[vector] = {};
    __syncthreads();
    for (uint32_t box = threadIdx.x; box < boxes; box += BOX_THREADS)
        centres[box] = roibin_centre(&job, blockIdx.x, box);
    __syncthreads();
    mark_boxes(job, centres, boxes, marks);
    __syncthreads();
    const uint32_t first = sizeof *head / sizeof(uint32_t) + boxes;
    uint4 *ranks = reinterpret_cast<uint4 *>(scratch + places.ranks);
    const uint32_t end = boxes ? rank_marks(mark_vectors, vectors, first, ranks) : first;
    if (threadIdx.x == 0)
        roibin_finish_preamble(&job, head, boxes, end - first);
}

/* This is what box_kernel has left of one frame. */
struct Boxes {
    uint8_t *scratch;
    const Places &places;

    /* Gives the marks of this pixel's run, from this pixel on. */
    __device__ uint32_t marks_from(uint32_t pixel) const
    {
        return __ldg(scratch + places.marks + pixel / RUN_PIXELS) >> pixel % RUN_PIXELS;
    }

    /* Gives the place of the first marked pixel from this one on, if its run has one. */
    __device__ float *place_of(uint32_t pixel) const
    {
        const auto word = [&](uint64_t table) {
            return __ldg(reinterpret_cast<const uint32_t *>(scratch + table) + pixel / MARKS_PER_WORD);
        };
        return reinterpret_cast<float *>(scratch + places.preamble) +
               (word(places.ranks) + __popc(word(places.marks) & ((1u << pixel % MARKS_PER_WORD) - 1)));
    }
};

/* Pixels in boxes add 0, which changes no sum. They are kept in a second loop, so that no load waits for a
 * mark. */
__device__ __forceinline__ float bin_block(const frames &batch, frames_kind kind, frame_view view,
                                           Boxes boxes, uint32_t corner, uint32_t height, uint32_t width)
{
    float sum = 0;
    uint32_t count = 0;
    for (uint32_t row = 0; row < height; row++)
        for (uint32_t col = 0; col < width; col++) {
            const uint32_t pixel = corner + row * batch.cols + col;
            const float value = view_value(&batch, kind, view, pixel);
            const bool boxed = boxes.marks_from(pixel) & 1;
            sum += boxed ? 0 : value;
            count += !boxed;
        }
#pragma unroll 1
    for (uint32_t i = 0; count < height * width && i < height * width; i++) {
        const uint32_t pixel = corner + i / width * batch.cols + i % width;
        if (boxes.marks_from(pixel) & 1)
            *boxes.place_of(pixel) = view_value(&batch, kind, view, pixel);
    }
    return roibin_mean(sum, count);
}

/* A thread has one binned value of panel y, in the z-th run of events. */
template <frames_kind Kind>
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
        const Boxes boxes = {stream_scratch(job, event * job.frames.panels + blockIdx.y), places};
        const frame_view view = frames_view(&job.frames, event, blockIdx.y);
        /* The usual size as a constant, so that its loads are under way together. */
        reinterpret_cast<float *>(boxes.scratch + places.binned)[value] =
            height == 2 && width == 2 ? bin_block(job.frames, Kind, view, boxes, corner, 2, 2)
                                      : bin_block(job.frames, Kind, view, boxes, corner, height, width);
    }
}

/* Gives the four means of two runs that lie one above the other. `boxed` has a bit for each of their pixels.
 */
__device__ float4 bin_runs(const float (&values)[GROUP_VALUES], uint32_t boxed)
{
    float means[RUN_PIXELS / 2];
#pragma unroll
    for (int i = 0; i < RUN_PIXELS / 2; i++) {
        const int pixels[] = {2 * i, 2 * i + 1, RUN_PIXELS + 2 * i, RUN_PIXELS + 2 * i + 1};
        float sum = 0;
#pragma unroll
        for (int pixel : pixels)
            sum += boxed >> pixel & 1 ? 0 : values[pixel];
        /* A third in double precision rounds as a division does, and the other inverses are exact. */
        const uint32_t count = __popc(~boxed & 0x303 << 2 * i);
        const float inverse = count == 4 ? 0.25f : count == 2 ? 0.5f : 1;
        means[i] = calibration_settle_nan(count == 3 ? static_cast<float>(sum * (1.0 / 3)) : sum * inverse);
    }
    return {means[0], means[1], means[2], means[3]};
}

bool bins_runs(const reduce_job &job)
{
    const frames &batch = job.frames;
    return roibin_sizes(&job)->bin == 2 && !batch.input_is_float && batch.rows % 2 == 0 &&
           batch.cols % RUN_PIXELS == 0;
}

/* This bins the usual 2 x 2 pixels at the speed of memory. A thread has two runs, one above the other, of
 * panel y. It keeps their constants in registers for the z-th run of events, and reads one event ahead. */
template <frames_kind Kind>
__global__ void __launch_bounds__(THREADS, 3)
    bin_runs_kernel(const __grid_constant__ reduce_job job, Places places, uint32_t events_per_block)
{
    const frames &batch = job.frames;
    const uint32_t number = blockIdx.x * THREADS + threadIdx.x, across = batch.cols / RUN_PIXELS;
    const uint32_t upper = number / across * 2 * batch.cols + number % across * RUN_PIXELS,
                   lower = upper + batch.cols;
    if (upper >= batch.values)
        return;
    const uint32_t first = blockIdx.z * events_per_block, end = min(first + events_per_block, batch.events);
    Calibrator calibrate(batch.calibration, frames_panel_start(&batch, blockIdx.y) + upper,
                         batch.cols - RUN_PIXELS);

    struct Read {
        uint4 upper, lower;
        uint32_t upper_marks, lower_marks;
    };
    const auto boxes_of = [&](uint32_t event) {
        return Boxes{stream_scratch(job, event * batch.panels + blockIdx.y), places};
    };
    const auto read = [&](uint32_t event) {
        const frame_view view = frames_view(&batch, event, blockIdx.y);
        return Read{load_run(batch, Kind, view, upper), load_run(batch, Kind, view, lower),
                    boxes_of(event).marks_from(upper), boxes_of(event).marks_from(lower)};
    };
    Read next = read(first);
#pragma unroll 1
    for (uint32_t event = first; event < end; event++) {
        uint32_t pairs[GROUP_VALUES / 2];
        join_runs(next.upper, next.lower, pairs);
        const Boxes boxes = boxes_of(event);
        const uint32_t boxed = next.upper_marks | next.lower_marks << RUN_PIXELS;
        if (event + 1 < end)
            next = read(event + 1);
        float values[GROUP_VALUES];
        calibrate(pairs, values);
        reinterpret_cast<float4 *>(boxes.scratch + places.binned)[number] =
            __builtin_expect(boxed, 0) ? bin_runs(values, boxed) : bin_runs(values, 0);
        if (!boxed)
            continue;
        float *kept[] = {boxes.place_of(upper), boxes.place_of(lower)};
#pragma unroll
        for (int i = 0; i < GROUP_VALUES; i++)
            if (boxed >> i & 1)
                *kept[i / RUN_PIXELS]++ = values[i];
    }
}

enum status launch_binning(device_queue *queue, const reduce_job &job, const Places &places,
                           struct error *error)
{
    const frames &batch = job.frames;
    const frames_kind kind = frames_kind_of(&batch);
    if (bins_runs(job)) {
        const FrameGrid grid = frame_grid(batch);
        return cuda_launch("bin",
                           kind == FRAMES_OF_TILES ? bin_runs_kernel<FRAMES_OF_TILES>
                                                   : bin_runs_kernel<FRAMES_OF_WORDS>,
                           grid.blocks, THREADS, 0, queue, error, job, places, grid.events_per_block);
    }
    const dim3 blocks((places.binned_values + THREADS - 1) / THREADS, batch.panels,
                      (batch.events + EVENTS_PER_BLOCK - 1) / EVENTS_PER_BLOCK);
    return cuda_launch("bin",
                       kind == FRAMES_OF_FLOATS  ? bin_kernel<FRAMES_OF_FLOATS>
                       : kind == FRAMES_OF_TILES ? bin_kernel<FRAMES_OF_TILES>
                                                 : bin_kernel<FRAMES_OF_WORDS>,
                       blocks, THREADS, 0, queue, error, job, places);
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
    TRY(launch_binning(queue, *job, places, error));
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
