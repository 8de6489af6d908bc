/* `raw` and `calib` store pixels as they are. */
#include "pipeline/reduce/encode.cuh"
#include "pipeline/reduce/plain/format.h"

namespace
{

class StoredOrderInput
{
  public:
    struct Shared {
    };
    using Value = uint32_t;

    __device__ StoredOrderInput(const reduce_job &job, Shared &, uint32_t first_event, uint32_t)
        : job(job), event(first_event)
    {
        load_own(JOB_OWN(&job, raw_order)->pixel_at + blockIdx.x * CHUNK_VALUES, pixels);
    }

    __device__ void next(uint32_t (&words)[GROUP_VALUES])
    {
        const frame_view view = frames_view(&job.frames, event++, blockIdx.y);
        if (job.frames.tiles.runs) {
#pragma unroll
            for (int i = 0; i < GROUP_VALUES; i++)
                words[i] = view_word(&job.frames, FRAMES_OF_TILES, view, pixels[i]);
            return;
        }
#pragma unroll
        for (int i = 0; i < GROUP_VALUES; i++)
            words[i] = __ldg(reinterpret_cast<const uint16_t *>(view.pixels) + pixels[i]);
    }

  private:
    const reduce_job &job;
    uint32_t event;
    uint32_t pixels[GROUP_VALUES];
};

struct PlainEncoder {
    static constexpr unsigned BLOCKS_PER_SM = 3;
    static constexpr uint32_t SLOT_BYTES = GATHER_SLOT_BYTES;
    struct Shared {
    };

    __device__ static uint32_t encode(const reduce_job &, Shared &, const float (&values)[GROUP_VALUES],
                                      uint32_t count, uint8_t *slot)
    {
        store_own(slot, values);
        return count * sizeof(float);
    }

    __device__ static uint32_t encode(const reduce_job &job, Shared &, const uint32_t (&words)[GROUP_VALUES],
                                      uint32_t count, uint8_t *slot)
    {
        static_assert(2 * GROUP_VALUES == UHR12_GROUP_SAMPLES);
        if (JOB_OWN(&job, raw_order)->packing == PACKING_UHR12) {
            uhr12_pack_half(words, reinterpret_cast<uint32_t *>(slot + threadIdx.x / 2 * UHR12_GROUP_BYTES) +
                                       threadIdx.x % 2);
            return packing_bytes(PACKING_UHR12, count);
        }
        uint32_t pairs[GROUP_VALUES / 2];
#pragma unroll
        for (int i = 0; i < GROUP_VALUES / 2; i++)
            pairs[i] = words[2 * i] | words[2 * i + 1] << 16;
        store_own(slot, pairs);
        return count * sizeof(uint16_t);
    }
};

} // namespace

const reduce_ops raw_cuda_ops = {.scratch_bytes = gather_scratch_bytes,
                                 .encode = encode_from<StoredOrderInput, PlainEncoder>,
                                 .assemble = gather_streams};
const reduce_ops calib_cuda_ops = {.scratch_bytes = gather_scratch_bytes,
                                   .encode = encode_calibrated<PlainEncoder>,
                                   .assemble = gather_streams};
