/* Joins a stream's preamble, head and chunks, and takes its checksum on the way. Threads own aligned vectors
 * of the output, whatever the pieces' sizes. A preamble has its own size in its second word. */
#include "pipeline/reduce/kernels.cuh"

namespace
{

constexpr unsigned GATHER_THREADS = 512;
/* As many as fit: sm_86 holds only 1536 threads, and ptxas refuses a bound beyond that. */
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900
#define GATHER_BLOCKS_PER_SM 4
#else
#define GATHER_BLOCKS_PER_SM 3
#endif
constexpr uint32_t VECTOR = sizeof(uint4);

/* Piece 0 is the head. */
class Pieces
{
  public:
    __device__ Pieces(const reduce_job &job, const uint32_t *ends)
        : scratch(stream_scratch(job, blockIdx.x)), head_room(scratch_head_bytes(job)), ends(ends)
    {
    }

    /* Offsets must not go backwards. */
    __device__ const uint8_t *find(uint32_t offset)
    {
        while (offset >= ends[piece])
            piece++;
        return scratch +
               (piece ? head_room + (piece - 1) * GATHER_SLOT_BYTES + offset - ends[piece - 1] : offset);
    }

    __device__ uint4 vector_at(uint32_t offset, uint32_t stream_bytes)
    {
        const uint8_t *from = find(offset);
        if (offset + VECTOR > ends[piece])
            return {word_at(offset, stream_bytes), word_at(offset + 4, stream_bytes),
                    word_at(offset + 8, stream_bytes), word_at(offset + 12, stream_bytes)};
        const uintptr_t address = reinterpret_cast<uintptr_t>(from);
        if (address % VECTOR == 0)
            return __ldcs(reinterpret_cast<const uint4 *>(from));
        const uint32_t *words = reinterpret_cast<const uint32_t *>(address & ~uintptr_t{3});
        const uint32_t shift = address % 4 * 8;
        const uint32_t a = __ldg(words), b = __ldg(words + 1), c = __ldg(words + 2), d = __ldg(words + 3),
                       e = __ldg(words + 4);
        return {__funnelshift_r(a, b, shift), __funnelshift_r(b, c, shift), __funnelshift_r(c, d, shift),
                __funnelshift_r(d, e, shift)};
    }

  private:
    __device__ uint32_t word_at(uint32_t offset, uint32_t stream_bytes)
    {
        if (offset >= stream_bytes)
            return 0;
        const uint8_t *from = find(offset);
        if (reinterpret_cast<uintptr_t>(from) % 4 == 0 && offset + 4 <= ends[piece])
            return __ldg(reinterpret_cast<const uint32_t *>(from));
        uint32_t word = 0;
#pragma unroll
        for (uint32_t i = 0; i < 4; i++)
            if (offset + i < stream_bytes)
                word |= static_cast<uint32_t>(__ldg(find(offset + i))) << i * 8;
        return word;
    }

    const uint8_t *const scratch;
    const uint32_t head_room;
    const uint32_t *const ends;
    uint32_t piece = 0;
};

__global__ void __launch_bounds__(GATHER_THREADS, GATHER_BLOCKS_PER_SM)
    gather_kernel(const __grid_constant__ reduce_job job)
{
    extern __shared__ uint32_t ends[];
    __shared__ uint32_t warp_sums[GATHER_THREADS / WARP];
    __shared__ uint64_t place;

    const uint8_t *preamble = stream_scratch(job, blockIdx.x) + job.preamble_offset;
    const uint32_t start = job.preamble_offset ? reinterpret_cast<const uint32_t *>(preamble)[1] : 0;
    const uint16_t *sizes =
        reinterpret_cast<const uint16_t *>(stream_scratch(job, blockIdx.x) + job.head.prefix_bytes);
    uint32_t bytes = job.head.bytes;
    for (uint32_t first = 0; first < job.frames.chunks; first += GATHER_THREADS) {
        const uint32_t chunk = first + threadIdx.x, size = chunk < job.frames.chunks ? sizes[chunk] : 0;
        const Scan scan = block_scan(size, warp_sums);
        if (chunk < job.frames.chunks)
            ends[1 + chunk] = bytes + scan.before + size;
        bytes += scan.total;
        if (threadIdx.x == 0 && first + GATHER_THREADS >= job.frames.chunks) {
            ends[0] = job.head.bytes;
            place = claim_output(job, start + bytes);
        }
        __syncthreads();
    }

    Pieces pieces(job, ends);
    uint8_t *output = job.output + place;
    uint64_t sum = 0;
    bytes += start;
    for (uint32_t offset = threadIdx.x * VECTOR; offset < bytes; offset += GATHER_THREADS * VECTOR) {
        const uint4 vector = offset < start ? __ldcs(reinterpret_cast<const uint4 *>(preamble + offset))
                                            : pieces.vector_at(offset - start, bytes - start);
        __stcs(reinterpret_cast<uint4 *>(output + offset), vector);
        sum += checksum_term(vector.x, vector.y, offset / 8);
        if (offset + 8 < bytes)
            sum += checksum_term(vector.z, vector.w, offset / 8 + 1);
    }
    publish_stream<GATHER_THREADS / WARP>(job, place, bytes, sum);
}

} // namespace

uint64_t gather_scratch_bytes(const reduce_job *job)
{
    return chunk_scratch_bytes(*job, GATHER_SLOT_BYTES);
}

enum status gather_streams(device_queue *queue, const reduce_job *job, struct error *error)
{
    return cuda_launch("assemble", gather_kernel, job->frames.events * job->frames.panels, GATHER_THREADS,
                       (job->frames.chunks + 1) * sizeof(uint32_t), queue, error, *job);
}
