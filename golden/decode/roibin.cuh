/* `roibin`: a block opens each stream, and marks its boxes in a bitmap. The boxes' values come in the order
 * of the pixels, so the marks before a pixel tell which is its own. pack_kernel() then decodes the binned
 * image into the scratch, and the last kernel puts the two together. */
#pragma once

#include "golden/decode/job.cuh"

/* The scratch has one of these for every 32 pixels, and then the binned image. */
struct BoxMarks {
    uint32_t bits, before;
};

__host__ __device__ inline uint32_t box_marks_count(const decode_job &job)
{
    return static_cast<uint32_t>(divide_up(layout_pixels(&job.layout), 32));
}

/* All threads of the block get the same result. */
__device__ inline enum status mark_boxes(const boxes_head &head, cursor *stream, BoxMarks *marks,
                                         uint32_t count, const uint8_t **values)
{
    const uint8_t *centres;
    TRY(cursor_take(stream, head.boxes * sizeof(uint32_t), "", &centres, nullptr));
    for (uint32_t i = threadIdx.x; i < count; i += BLOCK_THREADS)
        marks[i].bits = 0;
    __syncthreads();
    bool is_outside = false;
    for (uint32_t number = threadIdx.x; number < head.boxes; number += BLOCK_THREADS) {
        pixel_area box = {};
        is_outside |=
            boxes_read_box(&head, centres + number * sizeof(uint32_t), number, &box, nullptr) != STATUS_OK;
        for (size_t row = box.top; row < box.bottom; row++) {
            /* A box is at most 31 pixels wide, so its row lies in two words. */
            const size_t first = row * head.cols + box.left;
            const uint64_t bits = ((uint64_t{1} << (box.right - box.left)) - 1) << first % 32;
            atomicOr(&marks[first / 32].bits, static_cast<uint32_t>(bits));
            if (bits >> 32)
                atomicOr(&marks[first / 32 + 1].bits, static_cast<uint32_t>(bits >> 32));
        }
    }
    if (__syncthreads_or(is_outside))
        return STATUS_WRONG_DATA;
    uint32_t marked = 0;
    for (uint32_t first = 0; first < count; first += BLOCK_THREADS) {
        const uint32_t i = first + threadIdx.x;
        const Sums sums = sum_in_block(i < count ? count_ones(marks[i].bits) : 0);
        if (i < count)
            marks[i].before = marked + sums.before;
        marked += sums.total;
    }
    return cursor_take(stream, marked * sizeof(float), "", values, nullptr);
}

/* Only the first thread's result counts. */
__device__ inline enum status open_roibin(const decode_job &job, uint32_t item, Notes &notes)
{
    cursor stream = cursor_of(job, item);
    BoxMarks *marks = own_scratch<BoxMarks>(job, item);
    boxes_head head;
    const uint8_t *box_values;
    TRY(boxes_open(&job.layout, &stream, &head, nullptr));
    TRY(mark_boxes(head, &stream, marks, box_marks_count(job), &box_values));
    if (threadIdx.x)
        return STATUS_OK;
    TRY(boxes_read_padding(&head, &stream, nullptr));
    notes.boxes = head;
    notes.box_values = box_values;
    notes.pixels = marks + box_marks_count(job);
    cursor binned = {stream.bytes + stream.at, stream.size - stream.at, 0, CODEC_PACK};
    TRY(pack_read_head(&binned, &notes.pack, nullptr));
    if (notes.pack.claims.values != boxes_binned(&head, head.rows) * boxes_binned(&head, head.cols))
        return STATUS_WRONG_DATA;
    return find_chunks(binned, notes.pack.chunk_sizes, notes.pack.claims.values, notes);
}

static __global__ void __launch_bounds__(BLOCK_THREADS)
    roibin_open_kernel(const __grid_constant__ decode_job job)
{
    stream_item &item = job.items[blockIdx.x];
    Notes &notes = notes_of(job, blockIdx.x);
    const bool is_open = item.bytes && !open_roibin(job, blockIdx.x, notes);
    if (threadIdx.x)
        return;
    notes.is_open = is_open;
    item.is_refused = item.bytes && !is_open;
}

static __global__ void __launch_bounds__(BLOCK_THREADS)
    roibin_fill_kernel(const __grid_constant__ decode_job job)
{
    const Notes &notes = notes_of(job, blockIdx.y);
    if (!notes.is_open || job.items[blockIdx.y].is_refused)
        return;
    const boxes_head head = notes.boxes;
    const BoxMarks *marks = own_scratch<BoxMarks>(job, blockIdx.y);
    const uint32_t *binned = static_cast<const uint32_t *>(notes.pixels);
    const uint32_t *box_values = reinterpret_cast<const uint32_t *>(notes.box_values);
    uint32_t *image = pixels_of<uint32_t>(job, blockIdx.y);
    const uint32_t end = min((blockIdx.x + 1) * BLOCK_VALUES, head.rows * head.cols);
    for (uint32_t pixel = blockIdx.x * BLOCK_VALUES + threadIdx.x; pixel < end; pixel += BLOCK_THREADS) {
        const BoxMarks near = marks[pixel / 32];
        const uint32_t bit = 1u << pixel % 32;
        image[pixel] = near.bits & bit ? box_values[near.before + count_ones(near.bits & (bit - 1))]
                                       : binned[boxes_bin_of(&head, pixel / head.cols, pixel % head.cols)];
    }
}
