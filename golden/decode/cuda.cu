/* For a codec with chunks, one thread first opens each stream: it reads the head, and finds where the chunks
 * start. The codec's own kernels then decode all chunks of the batch at once. */
#include "golden/decode/lc.cuh"
#include "golden/decode/pack.cuh"
#include "golden/decode/photon.cuh"
#include "golden/decode/roibin.cuh"
#include "golden/decode/sz3.cuh"

extern "C" {
#include "golden/decode/plain.h"
}

namespace
{

__device__ enum status open_stream(const decode_job &job, uint32_t item, Notes &notes)
{
    cursor stream = cursor_of(job, item);
    const uint8_t *sizes;
    notes.pixels = stream.codec == CODEC_LOSSLESS ? static_cast<void *>(pixels_of<uint16_t>(job, item))
                                                  : pixels_of<float>(job, item);
    if (stream.codec == CODEC_PHOTON) {
        TRY(coded_read_head(&stream, &notes.coded, nullptr));
        TRY(layout_check_count(&job.layout, notes.coded.claims.values, nullptr));
        job.items[item].claims = notes.coded.claims;
        sizes = notes.coded.chunk_sizes;
    } else if (stream.codec == CODEC_LC || stream.codec == CODEC_PFPL || stream.codec == CODEC_SLEEK) {
        TRY(lc_open(&job.layout, &stream, &notes.lc, nullptr));
        sizes = notes.lc.chunk_sizes;
    } else {
        TRY(pack_open(&job.layout, &stream, &notes.pack, nullptr));
        job.items[item].claims = notes.pack.claims;
        sizes = notes.pack.chunk_sizes;
    }
    return find_chunks(stream, sizes, layout_pixels(&job.layout), notes);
}

__global__ void __launch_bounds__(WARP) open_kernel(const __grid_constant__ decode_job job)
{
    const uint32_t item = blockIdx.x * WARP + threadIdx.x;
    if (item >= job.count)
        return;
    Notes &notes = notes_of(job, item);
    notes.is_open = job.items[item].bytes && !open_stream(job, item, notes);
    job.items[item].is_refused = job.items[item].bytes && !notes.is_open;
}

/* `raw` and `calib` */
__global__ void __launch_bounds__(BLOCK_THREADS) plain_kernel(const __grid_constant__ decode_job job)
{
    const uint8_t *bytes = job.items[blockIdx.y].bytes;
    const struct tiling &tiling = job.layout.tiling;
    const uint32_t pixels = static_cast<uint32_t>(layout_pixels(&job.layout));
    const bool holds_words = job.layout.codec == CODEC_RAW, is_packed = tiling.packing == PACKING_UHR12;
    const uint32_t bits = !holds_words ? 32 : is_packed ? 12 : 16;
    if (!bytes)
        return;
    if (job.items[blockIdx.y].size != uint64_t{pixels} * bits / 8 || (holds_words && !job.tiles_fit))
        return refuse(job, blockIdx.y);
    const uint32_t end = min((blockIdx.x + 1) * BLOCK_VALUES, pixels);
    for (uint32_t i = blockIdx.x * BLOCK_VALUES + threadIdx.x; i < end; i += BLOCK_THREADS) {
        if (!holds_words) {
            pixels_of<uint32_t>(job, blockIdx.y)[i] = reinterpret_cast<const uint32_t *>(bytes)[i];
            continue;
        }
        const uint32_t line = i / tiling.cols, tile = line / tiling.rows;
        const uint32_t row = line % tiling.rows, col = i % tiling.cols;
        pixels_of<uint16_t>(job, blockIdx.y)[plain_pixel(&job.layout, &tiling.tiles[tile], row, col)] =
            is_packed ? plain_uhr12_word(bytes + size_t{tile} * PLAIN_UHR12_BYTES, row, col)
                      : reinterpret_cast<const uint16_t *>(bytes)[i];
    }
}

uint64_t own_scratch_bytes(const decode_job &job)
{
    const uint64_t pixels = layout_pixels(&job.layout);
    switch (job.layout.codec) {
    case CODEC_PHOTON:
        return chunks_of(pixels) * sizeof(coded_outline);
    case CODEC_ROIBIN:
        return box_marks_count(job) * sizeof(BoxMarks) + pixels * sizeof(float);
    case CODEC_SZ3:
        return sz3_body_room(job) + SZ3_BODY_SLACK;
    default:
        return 0;
    }
}

enum status upload_predicted(decode_job *job, device *device, const panel_layout *layouts, uint32_t panels,
                             struct error *error)
{
    const size_t pixels = layout_pixels(layouts);
    uint16_t *words;
    for (uint32_t panel = 0; panel < panels; panel++)
        if (!layouts[panel].predicted)
            return STATUS_OK;
    TRY(device_acquire(device, RESOURCE_MEMORY, panels * pixels * sizeof *words, &words, error));
    job->layout.predicted = words;
    for (uint32_t panel = 0; panel < panels; panel++)
        TRY(device_copy(device, nullptr, words + panel * pixels, layouts[panel].predicted,
                        pixels * sizeof *words, error));
    return STATUS_OK;
}

} // namespace

enum status cuda_decode_prepare(decode_job *job, device *device, const panel_layout *layouts, uint32_t panels,
                                enum codec codec, struct error *error)
{
    struct error found_by_kernel;
    *job = {};
    job->layout = *layouts;
    job->layout.codec = codec;
    job->layout.predicted = nullptr;
    job->tiles_fit = !layout_check_tiling(layouts, layouts->tiling.packing, &found_by_kernel);
    job->scratch_bytes = own_scratch_offset(*job) + round_up(own_scratch_bytes(*job), alignof(Notes));
    if (codec == CODEC_PHOTON)
        return device_upload(device, coded_tables(), CODED_KINDS * sizeof(code_table), &job->tables, error);
    return codec == CODEC_LOSSLESS ? upload_predicted(job, device, layouts, panels, error) : STATUS_OK;
}

enum status cuda_decode(const decode_job *job, device_queue *queue, struct error *error)
{
    const dim3 chunks = grid_of(layout_pixels(&job->layout), BLOCK_VALUES, job->count);
    const auto launch = [&](const char *name, void (*kernel)(decode_job), dim3 blocks,
                            unsigned threads = BLOCK_THREADS) {
        return cuda_launch(name, kernel, blocks, threads, 0, queue, error, *job);
    };
    const auto open = [&] { return launch("decode_open", open_kernel, grid_of(job->count, WARP, 1), WARP); };
    switch (job->layout.codec) {
    case CODEC_RAW:
    case CODEC_CALIB:
        return launch("decode_plain", plain_kernel, chunks);
    case CODEC_PACK:
        TRY(open());
        return launch("decode_pack", pack_kernel<CODEC_PACK>, chunks);
    case CODEC_DITHER:
        TRY(open());
        return launch("decode_dither", pack_kernel<CODEC_DITHER>, chunks);
    case CODEC_LOSSLESS:
        TRY(open());
        return launch("decode_lossless", pack_kernel<CODEC_LOSSLESS>, chunks);
    case CODEC_LC:
    case CODEC_PFPL:
    case CODEC_SLEEK:
        TRY(open());
        return launch("decode_lc", lc_kernel, chunks);
    case CODEC_PHOTON:
        TRY(open());
        TRY(launch("decode_photon_outline", photon_outline_kernel,
                   grid_of(uint64_t{chunks.x} * job->count, OUTLINE_THREADS, 1), OUTLINE_THREADS));
        return launch("decode_photon_values", photon_values_kernel, chunks);
    case CODEC_ROIBIN:
        TRY(launch("decode_roibin_open", roibin_open_kernel, job->count));
        TRY(launch("decode_pack", pack_kernel<CODEC_PACK>, chunks));
        return launch("decode_roibin_fill", roibin_fill_kernel, chunks);
    case CODEC_SZ3:
        return launch("decode_sz3", sz3_kernel, job->count);
    default:
        return FAIL(error, STATUS_BAD_INPUT, "%s has no decoder on the GPU", codec_names[job->layout.codec]);
    }
}
