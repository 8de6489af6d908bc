#include "pipeline/reduce/encoder.h"
#include "pipeline/reduce/roibin/format.h"

/* A worker's scratch holds these, each of whole chunks. */
struct images {
    float *pixels, *binned;
    uint32_t *boxed; /* how many pixels of each block */
    uint8_t *marks;  /* of each pixel; all 0 between frames */
};

static size_t padded_values(const struct frames *frames)
{
    return (size_t)frames->chunks * CHUNK_VALUES;
}

static size_t scratch_bytes(const struct reduce_job *job)
{
    const struct reduce_job pack = roibin_pack_job(job);
    return padded_values(&job->frames) * (sizeof(float) + 1) +
           padded_values(&pack.frames) * (sizeof(float) + sizeof(uint32_t));
}

static struct images images_in(const struct frame *frame, const struct frames *binned)
{
    struct images images = {.pixels = frame->scratch};
    images.binned = images.pixels + padded_values(&frame->job->frames);
    images.boxed = (uint32_t *)(images.binned + padded_values(binned));
    images.marks = (uint8_t *)(images.boxed + padded_values(binned));
    return images;
}

/* Moves the boxes' pixels into the stream. The zeros that they leave behind change no sum. */
static size_t take_boxes(const struct frame *frame, const struct images *images, uint32_t binned_cols,
                         struct roibin_head *head)
{
    const struct reduce_job *job = frame->job;
    const uint32_t number = frame->event * job->frames.panels + frame->panel;
    const uint32_t boxes = job->peaks.counts[number], cols = job->frames.cols, bin = roibin_sizes(job)->bin;
    uint32_t *centres = (uint32_t *)(head + 1), pixels = 0;
    for (uint32_t i = 0; i < boxes; i++) {
        centres[i] = roibin_centre(job, number, i);
        const struct roibin_box box = roibin_box_of(job, centres[i]);
        for (size_t row = box.top; row < box.bottom; row++)
            memset(images->marks + row * cols + box.left, 1, box.right - box.left);
    }

    const uint8_t *end = images->marks + job->frames.values;
    for (uint8_t *mark = images->marks; (mark = memchr(mark, 1, (size_t)(end - mark)));) {
        const uint32_t pixel = (uint32_t)(mark - images->marks);
        store_f32(centres + boxes + pixels++, images->pixels[pixel]);
        images->pixels[pixel] = 0;
        images->boxed[pixel / cols / bin * binned_cols + pixel % cols / bin]++;
        *mark = 0;
    }
    return roibin_finish_preamble(job, head, boxes, pixels);
}

/* One row of blocks, `height` pixels high. */
static inline void bin_row(const float *restrict pixels, size_t height, size_t cols, size_t bin,
                           const uint32_t *restrict boxed, float *restrict means)
{
    const size_t whole = cols / bin, rest = cols % bin;
    for (size_t row = 0; row < height; row++, pixels += cols) {
        for (size_t block = 0; block < whole; block++)
            for (size_t i = 0; i < bin; i++)
                means[block] += pixels[block * bin + i];
        for (size_t i = 0; i < rest; i++)
            means[whole] += pixels[whole * bin + i];
    }
    for (size_t block = 0; block < whole; block++)
        means[block] = roibin_mean(means[block], (uint32_t)(height * bin) - boxed[block]);
    if (rest)
        means[whole] = roibin_mean(means[whole], (uint32_t)(height * rest) - boxed[whole]);
}

VECTORISED static size_t split_frame(const struct frame *frame, const struct images *images,
                                     const struct frames *binned, uint8_t *stream)
{
    const struct frames *frames = &frame->job->frames;
    const size_t bin = roibin_sizes(frame->job)->bin;
    for (uint32_t chunk = 0; chunk < frames->chunks; chunk++)
        frame_load_chunk(frame, chunk, images->pixels + (size_t)chunk * CHUNK_VALUES);
    memset(images->binned, 0, binned->values * sizeof *images->binned);
    memset(images->boxed, 0, binned->values * sizeof *images->boxed);
    const size_t bytes = take_boxes(frame, images, binned->cols, (struct roibin_head *)stream);

    for (size_t row = 0; row < binned->rows; row++) {
        const float *pixels = images->pixels + row * bin * frames->cols;
        const size_t height = min_u64(bin, frames->rows - row * bin), first = row * binned->cols;
        if (bin == 2) /* the usual one, as a constant, so that it vectorises */
            bin_row(pixels, height, frames->cols, 2, images->boxed + first, images->binned + first);
        else
            bin_row(pixels, height, frames->cols, bin, images->boxed + first, images->binned + first);
    }
    return bytes;
}

static size_t encode(const struct frame *frame, uint8_t *stream)
{
    struct reduce_job pack = roibin_pack_job(frame->job);
    const struct images images = images_in(frame, &pack.frames);
    const size_t preamble = split_frame(frame, &images, &pack.frames, stream);
    pack.frames.input = (const uint8_t *)images.binned;
    return preamble + pack_encoder.cpu_encode(&(struct frame){.job = &pack}, stream + preamble);
}

/* The job's quantiser and head are those of its `pack` stream. */
static enum status prepare(struct reduce_job *job, const struct reduce_setup *setup, struct error *error)
{
    const struct roibin_sizes sizes = {(uint32_t)setup->settings->roi_radius, (uint32_t)setup->settings->bin};
    JOB_SET_OWN(job, sizes);
    struct reduce_job pack = roibin_pack_job(job);
    TRY(pack_encoder.prepare(&pack, setup, error));
    job->quantiser = pack.quantiser;
    job->head = pack.head;
    job->output_stride = roibin_largest_preamble(job) + pack.output_stride;
    return STATUS_OK;
}

const struct encoder roibin_encoder = {
    .prepare = prepare, .cpu_scratch_bytes = scratch_bytes, .cpu_encode = encode};
