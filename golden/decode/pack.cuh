/* `pack`, `dither` and `lossless`: a sum over the codes tells where each group starts, and then neighbouring
 * threads take neighbouring values. `roibin` ends with such a stream. */
#pragma once

#include "golden/decode/job.cuh"

template <enum codec Codec>
static __global__ void __launch_bounds__(BLOCK_THREADS) pack_kernel(const __grid_constant__ decode_job job)
{
    __shared__ uint16_t starts[DECODE_GROUPS];
    Notes &notes = notes_of(job, blockIdx.y);
    const Chunk chunk = chunk_of(notes, blockIdx.x);
    if (!chunk.count)
        return;
    if (chunk.size < PACK_GROUPS_AT)
        return refuse(job, blockIdx.y);
    const uint32_t own_code = pack_group_code(chunk.bytes, threadIdx.x);
    const Sums bytes = sum_in_block(pack_bytes_of_code(own_code));
    starts[threadIdx.x] = static_cast<uint16_t>(PACK_GROUPS_AT + bytes.before);
    if (__syncthreads_or(
            pack_check_code(Codec, threadIdx.x, own_code, nullptr) ||
            (!threadIdx.x && pack_check_end(chunk.bytes, chunk.size, PACK_GROUPS_AT + bytes.total, nullptr))))
        return refuse(job, blockIdx.y);

    const pack_head head = notes.pack;
    const size_t panel_start = job.items[blockIdx.y].panel * layout_pixels(&job.layout);
    void *pixels = notes.pixels;
    for (uint32_t i = threadIdx.x; i < chunk.count; i += BLOCK_THREADS) {
        const uint32_t group = i / DECODE_GROUP, place = chunk.place + i;
        const uint32_t code = pack_group_code(chunk.bytes, group);
        const int32_t number =
            pack_number(chunk.bytes + starts[group], pack_bits_of_code(code), i % DECODE_GROUP);
        if (code == PACK_CODE_OF_FLOATS) {
            static_cast<int32_t *>(pixels)[place] = number;
            continue;
        }
        const int32_t bin = pack_group_base(chunk.bytes, group) + number;
        if (Codec == CODEC_LOSSLESS)
            static_cast<uint16_t *>(pixels)[place] =
                pack_word(bin, job.layout.predicted[panel_start + place], job.layout.adc_shift);
        else if (Codec == CODEC_DITHER)
            static_cast<float *>(pixels)[place] =
                pack_dithered_value(bin, head.step, dither_words(&head.claims, place / PACK_VALUES_OF_DITHER),
                                    place % PACK_VALUES_OF_DITHER);
        else
            static_cast<float *>(pixels)[place] = pack_value(bin, head.step);
    }
}
