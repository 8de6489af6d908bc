/* The comparison on the GPU. Each warp adds what it finds to its frame's findings, and the last kernel
 * completes them. Until then `first_wrong` holds the pixel's complement, so that a maximum finds the first.
 */
#include "golden/check/calibrate.cuh"

extern "C" {
#include "common/base/checksum.h"
#include "golden/check/hash.h"
#include "golden/reference/roibin.h"
}

namespace
{

static_assert(THREAD_VALUES == PROMISED_GROUP, "a thread takes a group");

__host__ __device__ uint32_t pixels_of(const compare_job &job)
{
    return job.rows * job.cols;
}

__device__ size_t image_start(const compare_job &job, uint32_t frame)
{
    return size_t{frame} * pixels_of(job);
}

__device__ const float *expected_of(const compare_job &job, uint32_t frame)
{
    const float *staged = job.frames[frame].staged;
    return job.boxes ? job.promised + image_start(job, frame)
           : staged  ? staged
                     : job.reference + image_start(job, frame);
}

__device__ bool is_decoded(const stream_item &item)
{
    return item.bytes && !item.is_refused;
}

/* A thread finds this in its own pixels. */
struct Tally {
    uint32_t wrong, first_wrong, not_finite;
    int64_t largest; /* rank_of() an error */
};

template <class Number> __device__ unsigned long long *for_atomics(Number *number)
{
    static_assert(sizeof(Number) == sizeof(unsigned long long), "it has 64 bits");
    return reinterpret_cast<unsigned long long *>(number);
}

__device__ void add_up(Tally own, pixel_comparison *sum)
{
    const uint32_t wrong = __reduce_add_sync(ALL_LANES, own.wrong);
    const uint32_t first = __reduce_min_sync(ALL_LANES, own.wrong ? own.first_wrong : UINT32_MAX);
    const uint32_t not_finite = __reduce_add_sync(ALL_LANES, own.not_finite);
    const uint32_t own_high = static_cast<uint32_t>(own.largest >> 32);
    const uint32_t high = __reduce_max_sync(ALL_LANES, own_high);
    const uint32_t low =
        __reduce_max_sync(ALL_LANES, own_high == high ? static_cast<uint32_t>(own.largest) : 0u);
    if (threadIdx.x % WARP)
        return;
    if (wrong) {
        atomicAdd(for_atomics(&sum->wrong), 1ull * wrong);
        atomicMax(for_atomics(&sum->first_wrong), ~(1ull * first));
    }
    if (not_finite)
        atomicAdd(for_atomics(&sum->not_finite), 1ull * not_finite);
    if (high | low)
        atomicMax(for_atomics(&sum->max_error), 1ull * high << 32 | low);
}

/* Marks those of this thread's values that must come back bit for bit. A run's threads lie in one warp. */
__device__ uint32_t break_photon_promise(const compare_job &job, const float *expected, const float *found)
{
    __shared__ promised_group groups[BLOCK_THREADS];
    const promised_group own = promised_describe(&job.rule, expected, found);
    groups[threadIdx.x] = own;
    __syncwarp();
    const promise_kind kind =
        promised_choose(&job.rule, groups + threadIdx.x / PROMISED_GROUPS * PROMISED_GROUPS);
    return promised_broken(&job.rule, kind, &own, expected, found);
}

template <bool InPhotons>
__global__ void __launch_bounds__(BLOCK_THREADS, InPhotons ? 2 : 3)
    values_kernel(const __grid_constant__ compare_job job)
{
    const uint32_t frame = blockIdx.y, first = blockIdx.x * BLOCK_VALUES + threadIdx.x * THREAD_VALUES;
    if (!is_decoded(job.streams[frame]))
        return;
    float expected[THREAD_VALUES], found[THREAD_VALUES];
    load_group(expected_of(job, frame), first, pixels_of(job), expected);
    load_group(job.decoded + image_start(job, frame), first, pixels_of(job), found);
    uint32_t exact = 0;
    if constexpr (InPhotons)
        exact = break_photon_promise(job, expected, found);
    for (uint32_t i = 0; !InPhotons && job.boxes && i < THREAD_VALUES && first + i < pixels_of(job); i++)
        exact |= uint32_t{job.boxes[image_start(job, frame) + first + i]} << i;

    const int64_t limit = promise_limit(&job.promise);
    uint32_t wrong = 0;
    Tally tally = {};
#pragma unroll
    for (uint32_t i = 0; i < THREAD_VALUES; i++) {
        const int64_t error = finite_error_rank(expected[i], found[i]);
        tally.largest = error > tally.largest ? error : tally.largest;
        tally.not_finite += !value_is_finite(expected[i]);
        wrong |= uint32_t{value_is_wrong(expected[i], found[i], exact >> i & 1, limit)} << i;
    }
    tally.wrong = __popc(wrong);
    tally.first_wrong = first + __ffs(static_cast<int>(wrong)) - 1;
    add_up(tally, &job.findings[frame].stream.pixels);
}

__global__ void __launch_bounds__(BLOCK_THREADS)
    words_kernel(const __grid_constant__ compare_job job, bool of_raw)
{
    const uint32_t frame = blockIdx.y, end = min((blockIdx.x + 1) * BLOCK_VALUES, pixels_of(job));
    if (!is_decoded((of_raw ? job.raws : job.streams)[frame]))
        return;
    const size_t start = image_start(job, frame);
    const uint16_t *sent = job.frames[frame].words;
    const uint16_t *found = (of_raw ? job.raw_words : job.decoded_words) + start;
    Tally tally = {};
    int largest = 0;
    for (uint32_t pixel = blockIdx.x * BLOCK_VALUES + threadIdx.x; pixel < end; pixel += BLOCK_THREADS) {
        const uint16_t word = found[pixel], right = sent[pixel];
        if (word != right && !tally.wrong++)
            tally.first_wrong = pixel;
        largest = max(largest, abs(word - right));
        if (!of_raw && job.decoded)
            job.decoded[start + pixel] = value_of_word(word, right, job.reference[start + pixel]);
    }
    tally.largest = rank_of(largest);
    frame_findings &findings = job.findings[frame];
    add_up(tally, &(of_raw ? findings.raw : findings.stream).pixels);
}

__global__ void __launch_bounds__(BLOCK_THREADS) clear_boxes_kernel(const __grid_constant__ compare_job job)
{
    const uint32_t frame = blockIdx.y, first = blockIdx.x * BLOCK_VALUES;
    const uint32_t end = min(first + BLOCK_VALUES, pixels_of(job));
    uint8_t *marks = job.boxes + image_start(job, frame);
    for (uint32_t pixel = first + threadIdx.x; pixel < end; pixel += BLOCK_THREADS)
        marks[pixel] = 0;
}

__global__ void __launch_bounds__(BLOCK_THREADS) mark_boxes_kernel(const __grid_constant__ compare_job job)
{
    const uint32_t frame = blockIdx.y, number = blockIdx.x * BLOCK_THREADS + threadIdx.x;
    if (number >= job.peak_counts[frame])
        return;
    const peak &centre = job.peaks[size_t{frame} * PEAKS_MAX + number];
    roibin_mark(job.boxes + image_start(job, frame), job.cols,
                roibin_box_round(job.rows, job.cols, centre.row, centre.col, job.promise.roi_radius));
}

__global__ void __launch_bounds__(BLOCK_THREADS) bins_kernel(const __grid_constant__ compare_job job)
{
    const uint32_t bin = job.promise.bin, across = (job.cols + bin - 1) / bin;
    const uint32_t number = blockIdx.x * BLOCK_THREADS + threadIdx.x, top = number / across * bin;
    const size_t start = image_start(job, blockIdx.y);
    if (top < job.rows && is_decoded(job.streams[blockIdx.y]))
        roibin_promise_bin(job.reference + start, job.boxes + start, job.rows, job.cols, bin, top,
                           number % across * bin, job.promised + start);
}

/* `words` are the decoded ones, or NULL where values were compared. */
__device__ void complete(const compare_job &job, uint32_t frame, const stream_item &item,
                         const uint16_t *words, stream_findings *findings)
{
    findings->is_malformed = item.is_refused;
    if (!findings->pixels.wrong)
        return;
    const size_t pixel = ~findings->pixels.first_wrong, place = image_start(job, frame) + pixel;
    const uint16_t *sent = job.frames[frame].words;
    findings->pixels.first_wrong = pixel;
    findings->word = sent ? sent[pixel] : 0;
    findings->expected = words ? findings->word : bits_of_float(expected_of(job, frame)[pixel]);
    findings->found = words ? words[place] : bits_of_float(job.decoded[place]);
}

__global__ void __launch_bounds__(WARP) findings_kernel(const __grid_constant__ compare_job job)
{
    const uint32_t frame = blockIdx.x * WARP + threadIdx.x;
    if (frame >= job.count)
        return;
    frame_findings &findings = job.findings[frame];
    const check_frame &given = job.frames[frame];
    complete(job, frame, job.streams[frame], job.decoded_words, &findings.stream);
    if (job.raws)
        complete(job, frame, job.raws[frame], job.raw_words, &findings.raw);
    if (is_decoded(job.streams[frame]) && !job.only_decodes)
        findings_judge_origin(&findings, &job.streams[frame].claims, given.timestamp,
                              job.first_panel + given.panel);
    findings.score = job.scores[frame];
    findings.peak_count = min(job.peak_counts[frame], uint32_t{PEAKS_MAX});
}

/* A term takes four words. The grid has a row for each panel of each frame. */
__global__ void __launch_bounds__(BLOCK_THREADS) hash_kernel(const hash_job job)
{
    const uint16_t *words = job.words + size_t{blockIdx.y} * job.pixels;
    const uint32_t end = min((blockIdx.x + 1) * BLOCK_VALUES, job.pixels);
    unsigned long long sum = 0;
    for (uint32_t first = blockIdx.x * BLOCK_VALUES + 4 * threadIdx.x; first < end;
         first += 4 * BLOCK_THREADS) {
        const auto word = [&](uint32_t i) { return first + i < end ? uint32_t{words[first + i]} : 0; };
        sum += checksum_term(word(0) | word(1) << 16, word(2) | word(3) << 16, first / 4);
    }
    for (unsigned distance = WARP / 2; distance; distance /= 2)
        sum += __shfl_down_sync(ALL_LANES, sum, distance);
    if (threadIdx.x % WARP == 0)
        atomicAdd(for_atomics(&job.hashes[blockIdx.y / job.panels]),
                  1ull * checksum_panel_share(sum, blockIdx.y % job.panels));
}

__global__ void __launch_bounds__(BLOCK_THREADS) copy_kernel(uint64_t *to, const uint64_t *from, size_t words)
{
    if (const size_t i = size_t{blockIdx.x} * BLOCK_THREADS + threadIdx.x; i < words)
        to[i] = from[i];
}

} // namespace

enum status cuda_copy_tables(void *to, const void *from, size_t bytes, device_queue *queue,
                             struct error *error)
{
    const size_t words = bytes / sizeof(uint64_t);
    return cuda_launch("check_tables", copy_kernel, grid_of(words, BLOCK_THREADS, 1), BLOCK_THREADS, 0, queue,
                       error, static_cast<uint64_t *>(to), static_cast<const uint64_t *>(from), words);
}

enum status cuda_hash_frames(const hash_job *job, device_queue *queue, struct error *error)
{
    return cuda_launch("check_hash", hash_kernel,
                       grid_of(job->pixels, BLOCK_VALUES, job->count * job->panels), BLOCK_THREADS, 0, queue,
                       error, *job);
}

enum status cuda_calibrate_reference(const calibrate_job *job, device_queue *queue, struct error *error)
{
    const dim3 blocks = grid_of(job->pixels, CALIBRATED_AT_ONCE * BLOCK_THREADS, job->count);
    const auto launch = [&](const char *name, void (*kernel)(calibrate_job)) {
        return cuda_launch(name, kernel, blocks, BLOCK_THREADS, 0, queue, error, *job);
    };
    if (!job->common_mode.passes)
        return launch("reference_calibrate", calibrate_kernel<true, true>);
    TRY(launch("reference_adu", calibrate_kernel<true, false>));
    const uint32_t banks = static_cast<uint32_t>(reference_bank_count(&job->detector, 1));
    for (uint32_t number = 0; number < MEDIAN_PASSES; number++) {
        const uint32_t pass = median_pass(number),
                       medians = median_count(median_bank(&job->detector, 0), pass);
        const bool is_whole = pass == COMMON_MODE_BANKS;
        if (job->common_mode.passes & pass)
            TRY(cuda_launch(is_whole ? "reference_bank_median" : "reference_line_median",
                            is_whole ? median_kernel<BLOCK_THREADS> : median_kernel<WARP>,
                            dim3(banks * medians, job->count), is_whole ? BLOCK_THREADS : WARP, 0, queue,
                            error, *job, pass, medians));
    }
    return launch("reference_kev", calibrate_kernel<false, true>);
}

enum status cuda_compare(const compare_job *job, device_queue *queue, struct error *error)
{
    const dim3 chunks = grid_of(pixels_of(*job), BLOCK_VALUES, job->count);
    const auto launch = [&](const char *name, auto kernel, dim3 blocks, auto... more) {
        return cuda_launch(name, kernel, blocks, BLOCK_THREADS, 0, queue, error, *job, more...);
    };
    if (job->boxes) {
        const uint64_t bins = divide_up(job->rows, job->promise.bin) * divide_up(job->cols, job->promise.bin);
        TRY(launch("check_clear_boxes", clear_boxes_kernel, chunks));
        TRY(launch("check_mark_boxes", mark_boxes_kernel, grid_of(PEAKS_MAX, BLOCK_THREADS, job->count)));
        TRY(launch("check_bins", bins_kernel, grid_of(bins, BLOCK_THREADS, job->count)));
    }
    if (job->raws)
        TRY(launch("check_words", words_kernel, chunks, true));
    if (!job->only_decodes)
        TRY(job->holds_words              ? launch("check_words", words_kernel, chunks, false)
            : job->promise.photon.kev > 0 ? launch("check_photons", values_kernel<true>, chunks)
                                          : launch("check_values", values_kernel<false>, chunks));
    return cuda_launch("check_findings", findings_kernel, grid_of(job->count, WARP, 1), WARP, 0, queue, error,
                       *job);
}
