/* Launches a codec's kernels. */
#include <algorithm>

#include "pipeline/reduce/cuda/kernels.cuh"

namespace
{

/* Frames are shared out over more blocks until there are this many, a few for each multiprocessor. */
constexpr uint32_t ENOUGH_BLOCKS = 1024;

CodecKernels kernels_of(enum codec codec)
{
    /* In the order of enum codec. */
    static CodecKernels (*const table[])() = {raw_kernels,  calib_kernels, pack_kernels,    lc_kernels,
                                              pfpl_kernels, sz3_kernels,   lossless_kernels};
    static_assert(sizeof table / sizeof *table == CODEC_COUNT);
    return table[codec]();
}

uint64_t plan_scratch(reduce_job *job, const device *, uint64_t streams)
{
    job->scratch_stride =
        scratch_head_bytes(*job) + uint64_t{job->chunks} * kernels_of(job->codec).slot_bytes;
    return streams * job->scratch_stride;
}

enum status encode(device *, device_queue *queue, const reduce_job *job, struct error *error)
{
    const CodecKernels kernels = kernels_of(job->codec);
    const uint32_t shares = std::max(1u, ENOUGH_BLOCKS / (job->chunks * job->panels));
    const uint32_t frames_per_block = (job->events + shares - 1) / shares;
    const dim3 blocks(job->chunks, job->panels, (job->events + frames_per_block - 1) / frames_per_block);
    return cuda_launch("encode", job->input_is_float ? kernels.from_floats : kernels.from_words, blocks,
                       THREADS, 0, queue, error, *job, frames_per_block);
}

enum status assemble(device_queue *queue, const reduce_job *job, struct error *error)
{
    const CodecKernels kernels = kernels_of(job->codec);
    return cuda_launch("assemble", kernels.assemble, job->events * job->panels, kernels.assemble_threads,
                       (job->chunks + 1) * sizeof(uint32_t) * (job->codec != CODEC_SZ3), queue, error, *job);
}

template <class Kernel>
enum status describe_kernel(Kernel kernel, unsigned threads, kernel_usage *usage, struct error *error)
{
    cudaFuncAttributes attributes;
    int device, blocks, most_threads;
    TRY(cuda_check(cudaFuncGetAttributes(&attributes, kernel), "reading a kernel's attributes", error));
    TRY(cuda_check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, threads, 0), "occupancy",
                   error));
    TRY(cuda_check(cudaGetDevice(&device), "occupancy", error));
    TRY(cuda_check(cudaDeviceGetAttribute(&most_threads, cudaDevAttrMaxThreadsPerMultiProcessor, device),
                   "occupancy", error));
    *usage = {static_cast<unsigned>(attributes.numRegs), static_cast<unsigned>(attributes.localSizeBytes),
              static_cast<unsigned>(attributes.sharedSizeBytes),
              static_cast<double>(blocks) * threads / most_threads};
    return STATUS_OK;
}

} // namespace

enum status cuda_reduce_usage(enum codec codec, kernel_usage *encoding, kernel_usage *assembly,
                              struct error *error)
{
    const CodecKernels kernels = kernels_of(codec);
    TRY(describe_kernel(kernels.from_words, THREADS, encoding, error));
    return describe_kernel(kernels.assemble, kernels.assemble_threads, assembly, error);
}

const reduce_ops cuda_reduce_ops = {plan_scratch, encode, assemble};
