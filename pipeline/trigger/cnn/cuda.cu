/* Two kernels. The first calibrates the pixels into levels of one byte. In the second each thread walks down
 * a strip of the panel with the last rows of every map in its registers, four bytes to a word for dp4a. */
#include "pipeline/calibrate/inputs.cuh"

extern "C" {
#include "pipeline/trigger/cnn/network.h"
}

namespace
{

constexpr unsigned STRIP_COLS = 4, STRIP_ROWS = 24; /* of evidence */
constexpr unsigned FIRST_COLS = STRIP_COLS + CNN_MARGIN;
constexpr unsigned STRIP_THREADS = 96;

static_assert(CNN_POOL == 2 && CNN_KERNEL == 3 && CNN_FIRST_CHANNELS == 4 && CNN_SECOND_CHANNELS == 8,
              "the packing into words is made for this network");

/* As a kernel's parameter it lies in constant memory, where the weights cost no load. */
struct Job {
    uint8_t *levels; /* (frame, rows, pitch) */
    size_t frame_bytes;
    uint32_t pitch;
    uint32_t *scores;
    const uint8_t *curve;

    uint32_t rows, cols; /* of evidence */
    uint32_t strips_across, strips;

    uint32_t shifts[CNN_LAYERS];
    int32_t first_biases[CNN_FIRST_CHANNELS], second_biases[CNN_SECOND_CHANNELS], last_bias;
    uint32_t first[CNN_FIRST_CHANNELS][CNN_KERNEL]; /* a kernel's row, and a zero */
    uint32_t second[CNN_SECOND_CHANNELS][CNN_KERNEL][CNN_KERNEL];
    uint32_t last[CNN_SECOND_CHANNELS / 4];
};

/* Unsigned bytes times signed ones, a mix for which there is no intrinsic. */
__device__ inline int32_t dot(uint32_t values, uint32_t weights, int32_t sum)
{
    asm("dp4a.u32.s32 %0, %1, %2, %3;" : "=r"(sum) : "r"(values), "r"(weights), "r"(sum));
    return sum;
}

/* Each clamped to 0..255, the first into the lowest byte. */
__device__ inline uint32_t clamp_and_pack(int32_t a, int32_t b, int32_t c, int32_t d)
{
    uint32_t high, word;
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, 0;" : "=r"(high) : "r"(d), "r"(c));
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %3;" : "=r"(word) : "r"(b), "r"(a), "r"(high));
    return word;
}

__device__ inline uint32_t activate(const int32_t *sums, uint32_t shift)
{
    return clamp_and_pack(sums[0] >> shift, sums[1] >> shift, sums[2] >> shift, sums[3] >> shift);
}

/* The conversion saturates, and turns NaN into 0. */
__device__ inline uint32_t quantise(const float *values, float scale)
{
    return clamp_and_pack(__float2int_rz(values[0] * scale), __float2int_rz(values[1] * scale),
                          __float2int_rz(values[2] * scale), __float2int_rz(values[3] * scale));
}

/* For rows that are padded, where a thread's pixels may lie anywhere and in several of them. */
__device__ inline void scatter(const frames &batch, uint32_t pitch, uint32_t pixel,
                               const uint32_t (&words)[4], uint8_t *levels)
{
    uint32_t row = pixel / batch.cols, col = pixel % batch.cols;
#pragma unroll
    for (unsigned i = 0; i < GROUP_VALUES; i++) {
        if (row < batch.rows)
            levels[row * pitch + col] = uint8_t(words[i / 4] >> i % 4 * 8);
        if (++col == batch.cols)
            row++, col = 0;
    }
}

template <class Input, bool Padded>
__global__ void __launch_bounds__(THREADS, 3)
    levels_kernel(const __grid_constant__ frames batch, const __grid_constant__ Job job, float levels_per_kev,
                  uint32_t events_per_block)
{
    __shared__ typename Input::Shared shared;
    const uint32_t first = blockIdx.z * events_per_block, end = min(first + events_per_block, batch.events);
    const uint32_t pixel = blockIdx.x * CHUNK_VALUES + threadIdx.x * GROUP_VALUES;
    Input input(batch, shared, first, end);
    for (uint32_t event = first; event < end; event++) {
        const uint32_t frame = event * batch.panels + blockIdx.y;
        if (pixel == 0)
            job.scores[frame] = 0;

        float values[GROUP_VALUES];
        input.next(values);
        uint32_t words[GROUP_VALUES / 4];
#pragma unroll
        for (unsigned i = 0; i < GROUP_VALUES / 4; i++)
            words[i] = quantise(values + 4 * i, levels_per_kev);

        uint8_t *levels = job.levels + frame * job.frame_bytes;
        if (Padded)
            scatter(batch, job.pitch, pixel, words, levels);
        else if (pixel < batch.values)
            *reinterpret_cast<uint4 *>(levels + pixel) = {words[0], words[1], words[2], words[3]};
    }
}

/* Four cells, from eight levels in each of two rows. */
__device__ inline uint32_t pool(const uint8_t *levels, uint32_t pitch, const uint8_t *curve)
{
    const uint2 upper = __ldg(reinterpret_cast<const uint2 *>(levels));
    const uint2 lower = __ldg(reinterpret_cast<const uint2 *>(levels + pitch));
    const auto cell = [curve](uint32_t above, uint32_t below, uint32_t ones) -> uint32_t {
        return curve[dot(above, ones, dot(below, ones, 0))];
    };
    return cell(upper.x, lower.x, 0x0101) + (cell(upper.x, lower.x, 0x01010000) << 8) +
           (cell(upper.y, lower.y, 0x0101) << 16) + (cell(upper.y, lower.y, 0x01010000) << 24);
}

/* The last three rows of a map. A word has the cells from its column on, or that column's channels. */
using Rows = uint32_t[CNN_KERNEL][FIRST_COLS];

__device__ inline void push(Rows &rows, unsigned col, uint32_t word)
{
    rows[0][col] = rows[1][col];
    rows[1][col] = rows[2][col];
    rows[2][col] = word;
}

__device__ inline uint32_t first_layer(const Job &job, const Rows &cells, unsigned col)
{
    int32_t sums[CNN_FIRST_CHANNELS];
#pragma unroll
    for (unsigned channel = 0; channel < CNN_FIRST_CHANNELS; channel++) {
        sums[channel] = job.first_biases[channel];
#pragma unroll
        for (unsigned down = 0; down < CNN_KERNEL; down++)
            sums[channel] = dot(cells[down][col], job.first[channel][down], sums[channel]);
    }
    return activate(sums, job.shifts[0]);
}

/* The evidence before it is shifted and clamped. */
__device__ inline int32_t later_layers(const Job &job, const Rows &first, unsigned col)
{
    int32_t sums[CNN_SECOND_CHANNELS];
#pragma unroll
    for (unsigned channel = 0; channel < CNN_SECOND_CHANNELS; channel++) {
        sums[channel] = job.second_biases[channel];
#pragma unroll
        for (unsigned i = 0; i < CNN_KERNEL * CNN_KERNEL; i++)
            sums[channel] = dot(first[i / CNN_KERNEL][col + i % CNN_KERNEL],
                                job.second[channel][i / CNN_KERNEL][i % CNN_KERNEL], sums[channel]);
    }
    return dot(activate(sums, job.shifts[1]), job.last[0],
               dot(activate(sums + 4, job.shifts[1]), job.last[1], job.last_bias));
}

/* The last strip of a row may read the padding, but only for columns that it does not count. */
__device__ inline uint32_t strip_evidence(const Job &job, const uint8_t *levels, const uint8_t *curve,
                                          uint32_t strip)
{
    const uint32_t top = strip / job.strips_across * STRIP_ROWS,
                   left = strip % job.strips_across * STRIP_COLS;
    const uint32_t cell_rows = min(STRIP_ROWS, job.rows - top) + 2 * CNN_MARGIN;
    const uint32_t counted = 0x01010101u >> 8 * (STRIP_COLS - min(STRIP_COLS, job.cols - left));
    levels += CNN_POOL * (top * job.pitch + left);

    Rows cells = {}, first = {};
    int32_t evidence = 0;
#pragma unroll 1
    for (uint32_t row = 0; row < cell_rows; row++, levels += CNN_POOL * job.pitch) {
        const uint32_t own = pool(levels, job.pitch, curve);
        const uint32_t beside = pool(levels + CNN_POOL * STRIP_COLS, job.pitch, curve);
#pragma unroll
        for (unsigned col = 0; col < FIRST_COLS; col++) {
            push(cells, col, uint32_t((uint64_t(beside) << 32 | own) >> 8 * col));
            push(first, col, first_layer(job, cells, col));
        }
        if (row >= 2 * CNN_MARGIN) {
            int32_t sums[STRIP_COLS];
#pragma unroll
            for (unsigned col = 0; col < STRIP_COLS; col++)
                sums[col] = later_layers(job, first, col);
            evidence = dot(activate(sums, job.shifts[2]), counted, evidence);
        }
    }
    return evidence;
}

/* Block (x, y, z) has some strips of panel y in event z. */
__global__ void __launch_bounds__(STRIP_THREADS) network_kernel(const __grid_constant__ Job job)
{
    __shared__ uint32_t curve[CNN_CURVE_ENTRIES / 4];
    for (unsigned i = threadIdx.x; i < CNN_CURVE_ENTRIES / 4; i += STRIP_THREADS)
        curve[i] = reinterpret_cast<const uint32_t *>(job.curve)[i];
    __syncthreads();

    const uint32_t frame = blockIdx.z * gridDim.y + blockIdx.y;
    const uint32_t strip = blockIdx.x * STRIP_THREADS + threadIdx.x;
    if (strip >= job.strips)
        return;
    const uint32_t evidence = strip_evidence(job, job.levels + frame * job.frame_bytes,
                                             reinterpret_cast<const uint8_t *>(curve), strip);
    if (evidence)
        atomicAdd(job.scores + frame, evidence);
}

void pack_weights(const cnn_weights &weights, Job &job)
{
    memcpy(job.shifts, weights.shifts, sizeof job.shifts);
    memcpy(job.first_biases, weights.first_biases, sizeof job.first_biases);
    memcpy(job.second_biases, weights.second_biases, sizeof job.second_biases);
    job.last_bias = weights.last_bias;
    for (unsigned channel = 0; channel < CNN_FIRST_CHANNELS; channel++)
        for (unsigned down = 0; down < CNN_KERNEL; down++)
            memcpy(&job.first[channel][down], weights.first[channel][down], CNN_KERNEL);
    memcpy(job.second, weights.second, sizeof job.second);
    memcpy(job.last, weights.last, sizeof job.last);
}

uint32_t pieces(uint32_t length, uint32_t piece)
{
    return (length + piece - 1) / piece;
}

enum status open_side(network *net, const frames *batch, uint32_t events, struct error *error)
{
    TRY(device_acquire(net->device, RESOURCE_HOST_MEMORY, sizeof(Job), &net->side_state, error));
    Job &job = *static_cast<Job *>(net->side_state) = {};
    job.pitch = pieces(batch->cols, GROUP_VALUES) * GROUP_VALUES;
    job.frame_bytes = size_t(batch->rows) * job.pitch;
    job.rows = net->rows;
    job.cols = net->cols;
    job.strips_across = pieces(job.cols, STRIP_COLS);
    job.strips = job.strips_across * pieces(job.rows, STRIP_ROWS);
    pack_weights(net->weights, job);

    const size_t count = size_t(events) * batch->panels;
    TRY(device_acquire(net->device, RESOURCE_MEMORY, count * job.frame_bytes, &job.levels, error));
    TRY(device_acquire(net->device, RESOURCE_MEMORY, count * sizeof *job.scores, &job.scores, error));
    return device_upload(net->device, net->weights.curve, sizeof net->weights.curve, &job.curve, error);
}

template <class Input> auto levels_kernel_for(bool padded)
{
    return padded ? levels_kernel<Input, true> : levels_kernel<Input, false>;
}

enum status score_batch(const network *net, device_queue *queue, const frames *batch, uint32_t *scores,
                        struct error *error)
{
    const Job &job = *static_cast<const Job *>(net->side_state);
    const bool padded = job.pitch != batch->cols;
    const FrameGrid grid = frame_grid(*batch);
    TRY(cuda_launch("cnn levels",
                    batch->input_is_float ? levels_kernel_for<FloatInput>(padded)
                                          : levels_kernel_for<CalibratedInput>(padded),
                    grid.blocks, THREADS, 0, queue, error, *batch, job, net->weights.levels_per_kev,
                    grid.events_per_block));
    TRY(cuda_launch("cnn network", network_kernel,
                    dim3(pieces(job.strips, STRIP_THREADS), batch->panels, batch->events), STRIP_THREADS, 0,
                    queue, error, job));
    return device_copy(net->device, queue, scores, job.scores,
                       size_t(batch->events) * batch->panels * sizeof *scores, error);
}

} // namespace

const network_side network_cuda = {open_side, score_batch};
