#include "pipeline/reduce/lossless/format.h"
#include "pipeline/reduce/pack/chunk.cuh"

namespace
{

class ResidualInput
{
  public:
    using Shared = WordFeed::Shared;
    using Value = int32_t;

    __device__ ResidualInput(const reduce_job &job, Shared &shared, uint32_t first_event, uint32_t end_event)
        : feed(job.frames, shared, first_event, end_event), adc_shift(job.frames.calibration.adc_shift),
          count(static_cast<int>(frames_chunk_values(&job.frames, blockIdx.x) - threadIdx.x * GROUP_VALUES))
    {
        load_own(JOB_OWN(&job, lossless_prediction)->words + chunk_start(job.frames), predicted);
    }

    __device__ void next(Bins &bins)
    {
        uint32_t pairs[GROUP_VALUES / 2];
        feed.next(pairs);
#pragma unroll
        for (int i = 0; i < GROUP_VALUES; i++)
            bins[i] = lossless_biased_bin(pairs[i / 2] >> i % 2 * 16 & 0xFFFF, adc_shift,
                                          predicted[i / 2] >> i % 2 * 16);
        if (count < GROUP_VALUES) {
#pragma unroll
            for (int i = 0; i < GROUP_VALUES; i++)
                bins[i] = i < count ? bins[i] : PACK_BIN_ZERO;
        }
    }

  private:
    WordFeed feed;
    const uint32_t adc_shift;
    const int count;
    uint32_t predicted[GROUP_VALUES / 2];
};

} // namespace

const reduce_ops lossless_cuda_ops = {.scratch_bytes = gather_scratch_bytes,
                                      .encode = encode_from<ResidualInput, PackEncoder>,
                                      .assemble = gather_streams};
