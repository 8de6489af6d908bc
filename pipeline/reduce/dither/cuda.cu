#include "pipeline/reduce/dither/keys.cuh"
#include "pipeline/reduce/pack/chunk.cuh"

namespace
{

struct DitherEncoder : PackEncoder {
    __device__ static void start(Shared &)
    {
    }

    __device__ static uint32_t encode(const reduce_job &job, Shared &shared,
                                      const float (&values)[GROUP_VALUES], uint32_t, uint64_t key,
                                      uint8_t *slot)
    {
        constexpr int DRAWS = GROUP_VALUES / DITHER_DRAW_VALUES;
        Bins bins;
#pragma unroll
        for (int draw = 0; draw < DRAWS; draw++) {
            const philox4x32_ctr_t random = dither_draw(key, job.first_panel + blockIdx.y,
                                                        (blockIdx.x * THREADS + threadIdx.x) * DRAWS + draw);
#pragma unroll
            for (int i = 0, at = draw * DITHER_DRAW_VALUES; i < DITHER_DRAW_VALUES; i++, at++)
                bins[at] =
                    __float_as_int(dither_biased_bin(values[at], job.quantiser.inverse_step,
                                                     static_cast<uint16_t>(random.v[i / 2] >> i % 2 * 16)));
        }
        return put_values(shared, bins, values, slot);
    }
};

} // namespace

const reduce_ops dither_cuda_ops = {
    .scratch_bytes = gather_scratch_bytes, .encode = encode_keyed<DitherEncoder>, .assemble = gather_streams};
