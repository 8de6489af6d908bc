/* The checker's CUDA back end copies a batch's tables to the GPU in one piece, queues the kernels, and copies
 * the findings back. */
#include <stdlib.h>

#include "golden/check/cuda.h"
#include "golden/reference/common_mode.h"
#include "golden/reference/cuda.h"

/* These are the parts of the jobs that all batches share. */
struct jobs {
    struct calibrate_job calibrate;
    struct decode_job decode, decode_raw;
    struct network_run network;
};

/* These lie one after the other, with an entry for each frame of the batch. */
struct tables {
    struct check_frame *frames;
    struct stream_item *streams, *raws;
    struct frame_findings *findings;
    uint32_t *peak_counts, *scores;
};

#define TABLES_BYTES                                                                                         \
    (sizeof(struct check_frame) + 2 * sizeof(struct stream_item) + sizeof(struct frame_findings) +           \
     2 * sizeof(uint32_t))

_Static_assert(TABLES_BYTES % 8 == 0 && sizeof(struct frame_findings) % 8 == 0, "for cuda_copy_tables()");

enum scratch_kind {
    SCRATCH_TABLES,
    SCRATCH_DECODER,
    SCRATCH_KEYS,
    SCRATCH_PEAK_MARKS,
    SCRATCH_MAPS,
    SCRATCH_PROMISED,
    SCRATCH_RAW_WORDS,
    SCRATCH_KINDS,
};

struct scratch {
    void *on_device[SCRATCH_KINDS];
    void *host_tables;
};

static struct tables tables_in(void *memory, size_t count)
{
    struct tables tables = {.frames = memory};
    tables.streams = (void *)(tables.frames + count);
    tables.raws = tables.streams + count;
    tables.findings = (void *)(tables.raws + count);
    tables.peak_counts = (void *)(tables.findings + count);
    tables.scores = tables.peak_counts + count;
    return tables;
}

static enum status upload_constants(struct device *device, struct constants *constants, struct error *error)
{
    const struct constants host = *constants;
    const size_t plane = constants_plane_pixels(&host), bytes = host.ranges * plane * sizeof(float);
    TRY(device_upload(device, host.pedestals, bytes, &constants->pedestals, error));
    TRY(device_upload(device, host.pixel_gain, bytes, &constants->pixel_gain, error));
    if (host.pixel_offset)
        TRY(device_upload(device, host.pixel_offset, bytes, &constants->pixel_offset, error));
    return host.mask ? device_upload(device, host.mask, plane, &constants->mask, error) : STATUS_OK;
}

static enum status prepare_jobs(struct checker *checker, struct error *error)
{
    const struct checker_setup *setup = &checker->setup;
    struct device *device = checker->device;
    TRY(device_acquire(device, RESOURCE_HOST_MEMORY, sizeof(struct jobs), &checker->state, error));
    struct jobs *jobs = checker->state;
    *jobs = (struct jobs){.calibrate.pixels = (uint32_t)checker->pixels};
    if (checker->needs_values && setup->constants) {
        jobs->calibrate.detector = *setup->detector;
        jobs->calibrate.constants = *setup->constants;
        jobs->calibrate.common_mode = setup->common_mode;
        TRY(upload_constants(device, &jobs->calibrate.constants, error));
    }
    if (checker->runs_cnn)
        TRY(cnn_weights_parse(setup->trigger->weights, setup->trigger->weights_bytes, &jobs->network.weights,
                              error));
    TRY(cuda_decode_prepare(&jobs->decode_raw, device, setup->layouts, setup->panels, PRESCALE_CODEC, error));
    return cuda_decode_prepare(&jobs->decode, device, setup->layouts, setup->panels, setup->layouts->codec,
                               error);
}

static uint64_t bytes_of_kind(const struct checker *checker, enum scratch_kind kind)
{
    const struct jobs *jobs = checker->state;
    const struct detector *detector = &jobs->calibrate.detector;
    const size_t pixels = checker->pixels;
    switch (kind) {
    case SCRATCH_TABLES:
        return TABLES_BYTES;
    case SCRATCH_DECODER:
        return jobs->decode.scratch_bytes;
    case SCRATCH_KEYS:
        return jobs->calibrate.common_mode.passes ? reference_bank_count(detector, 1) * detector->bank_rows *
                                                        detector->bank_cols * sizeof(uint32_t)
                                                  : 0;
    case SCRATCH_PEAK_MARKS:
        return checker->lists_peaks ? divide_up(pixels, 16) * sizeof(uint16_t) : 0;
    case SCRATCH_MAPS:
        return checker->runs_cnn ? pixels / CNN_POOL / CNN_POOL * NETWORK_CELL_BYTES : 0;
    case SCRATCH_PROMISED:
        return checker->keeps_boxes ? pixels * sizeof(float) : 0;
    default:
        return checker->setup.only_decodes ? 0 : pixels * sizeof(uint16_t);
    }
}

static uint64_t scratch_bytes(const struct checker *checker)
{
    uint64_t bytes = 0;
    for (enum scratch_kind kind = 0; kind < SCRATCH_KINDS; kind++)
        bytes += bytes_of_kind(checker, kind);
    return bytes;
}

static enum status add_scratch(const struct checker *checker, struct check_batch *batch, struct error *error)
{
    struct device *device = checker->device;
    TRY(device_acquire(device, RESOURCE_HOST_MEMORY, sizeof(struct scratch), &batch->scratch, error));
    struct scratch *scratch = batch->scratch;
    *scratch = (struct scratch){0};
    for (enum scratch_kind kind = 0; kind < SCRATCH_KINDS; kind++)
        if (bytes_of_kind(checker, kind))
            TRY(device_acquire(device, RESOURCE_MEMORY, batch->most_frames * bytes_of_kind(checker, kind),
                               &scratch->on_device[kind], error));
    return device_acquire(device, RESOURCE_HOST_MEMORY, batch->most_frames * TABLES_BYTES,
                          &scratch->host_tables, error);
}

/* One launch works with this. */
struct pass {
    const struct checker *checker;
    const struct check_batch *batch;
    const struct jobs *jobs;
    void *const *scratch;
    struct tables host, gpu;
    struct device_queue *queue;
    bool has_raw;
};

static enum status send_tables(struct pass *pass, struct error *error)
{
    const struct check_batch *batch = pass->batch;
    memset(pass->host.frames, 0, batch->count * TABLES_BYTES);
    for (uint32_t i = 0; i < batch->count; i++) {
        const struct check_frame *frame = &batch->frames[i];
        pass->host.frames[i] = *frame;
        pass->host.streams[i] =
            (struct stream_item){frame->stream, frame->stream_bytes, .panel = frame->panel};
        pass->host.raws[i] = (struct stream_item){frame->raw, frame->raw_bytes, .panel = frame->panel};
        pass->has_raw |= frame->raw != NULL;
    }
    return cuda_copy_tables(pass->gpu.frames, pass->host.frames, batch->count * TABLES_BYTES, pass->queue,
                            error);
}

static enum status make_reference(const struct pass *pass, struct error *error)
{
    const struct checker *checker = pass->checker;
    const struct check_batch *batch = pass->batch;
    const uint32_t rows = checker->setup.layouts->rows, cols = checker->setup.layouts->cols;
    struct calibrate_job calibrate = pass->jobs->calibrate;
    calibrate.count = batch->count;
    calibrate.frames = pass->gpu.frames;
    calibrate.reference = batch->reference;
    calibrate.keys = pass->scratch[SCRATCH_KEYS];
    TRY(cuda_calibrate_reference(&calibrate, pass->queue, error));
    if (checker->lists_peaks)
        TRY(cuda_reference_peaks(
            &(struct peak_search){checker->setup.trigger->peaks, batch->reference, batch->count, rows, cols,
                                  pass->scratch[SCRATCH_PEAK_MARKS], pass->gpu.peak_counts, batch->peaks},
            pass->queue, error));
    if (!checker->runs_cnn)
        return STATUS_OK;
    return cuda_reference_cnn(&(struct network_run){pass->jobs->network.weights, batch->reference,
                                                    batch->count, rows, cols, pass->scratch[SCRATCH_MAPS],
                                                    pass->gpu.scores},
                              pass->queue, error);
}

static enum status decode_on_gpu(const struct pass *pass, struct decode_job job, struct stream_item *items,
                                 void *pixels, struct error *error)
{
    job.count = pass->batch->count;
    job.items = items;
    job.pixels = pixels;
    job.scratch = pass->scratch[SCRATCH_DECODER];
    return cuda_decode(&job, pass->queue, error);
}

/* A stream that the kernels cannot decode goes through this on the host. */
struct detour {
    uint32_t frame;
    const struct panel_layout *layout;
    uint8_t *stream;
    size_t bytes;
    float *values;
    enum status status;
    struct error error;
};

static void decode_detour(void *context, size_t item, unsigned worker)
{
    (void)worker;
    struct detour *detour = (struct detour *)context + item;
    detour->status =
        decode_stream(detour->layout, detour->stream, detour->bytes, detour->values, &detour->error);
}

static enum status take_detours(const struct pass *pass, struct detour *detours, size_t count,
                                struct error *error)
{
    const struct checker *checker = pass->checker;
    const struct device *device = checker->device;
    struct stream_item *items = pass->host.streams;
    for (struct detour *detour = detours; detour < detours + count; detour++)
        TRY(device_copy(device, pass->queue, detour->stream, items[detour->frame].bytes, detour->bytes,
                        error));
    TRY(device->ops->finish(pass->queue, error));
    workers_run(device->workers, count, decode_detour, detours);
    for (const struct detour *detour = detours; detour < detours + count; detour++) {
        if (detour->status && detour->status != STATUS_WRONG_DATA)
            return FAIL(error, detour->status, "%s", detour->error.message);
        items[detour->frame].is_refused = detour->status;
        pass->host.findings[detour->frame].was_decoded_on_host = true;
        if (!detour->status)
            TRY(device_copy(device, pass->queue, pass->batch->decoded + detour->frame * checker->pixels,
                            detour->values, checker->pixels * sizeof(float), error));
    }
    const size_t frames = pass->batch->count;
    TRY(device_copy(device, pass->queue, pass->gpu.streams, items, frames * sizeof *items, error));
    TRY(device_copy(device, pass->queue, pass->gpu.findings, pass->host.findings,
                    frames * sizeof *pass->host.findings, error));
    return device->ops->finish(pass->queue, error);
}

/* Decodes all streams, or only those that the kernels have refused. Such codecs all hold values. */
static enum status decode_on_host(const struct pass *pass, bool only_refused, struct error *error)
{
    const struct checker *checker = pass->checker;
    const struct stream_item *items = pass->host.streams;
    if (only_refused)
        TRY(device_copy(checker->device, pass->queue, pass->host.streams, pass->gpu.streams,
                        pass->batch->count * sizeof *items, error));
    TRY(checker->device->ops->finish(pass->queue, error));
    size_t count = 0, stream_bytes = 0;
    for (uint32_t i = 0; i < pass->batch->count; i++) {
        const bool is_due = only_refused ? items[i].is_refused : items[i].bytes != NULL;
        count += is_due;
        stream_bytes += is_due ? round_up(items[i].size, CHECK_STREAM_ALIGNMENT) : 0;
    }
    if (!count)
        return STATUS_OK;
    struct detour *detours = malloc(count * sizeof *detours);
    float *values = malloc(count * checker->pixels * sizeof *values);
    uint8_t *streams = malloc(stream_bytes + 1);
    enum status status = detours && values && streams ? STATUS_OK : FAIL_NO_MEMORY(error);
    for (size_t i = 0, made = 0, at = 0; !status && made < count; i++) {
        if (only_refused ? !items[i].is_refused : !items[i].bytes)
            continue;
        detours[made] = (struct detour){(uint32_t)i, &checker->setup.layouts[items[i].panel], streams + at,
                                        items[i].size, .values = values + made * checker->pixels};
        at += round_up(items[i].size, CHECK_STREAM_ALIGNMENT);
        made++;
    }
    status = status ? status : take_detours(pass, detours, count, error);
    free(detours);
    free(values);
    free(streams);
    return status;
}

static enum status decode(const struct pass *pass, struct error *error)
{
    const struct check_batch *batch = pass->batch;
    const enum kernel_reach reach = decode_kernel_reach(pass->checker->setup.layouts);
    if (pass->has_raw)
        TRY(decode_on_gpu(pass, pass->jobs->decode_raw, pass->gpu.raws, pass->scratch[SCRATCH_RAW_WORDS],
                          error));
    if (reach != KERNELS_DECODE_NONE)
        TRY(decode_on_gpu(pass, pass->jobs->decode, pass->gpu.streams,
                          pass->checker->holds_words ? (void *)batch->decoded_words : batch->decoded, error));
    return reach == KERNELS_DECODE_ALL ? STATUS_OK
                                       : decode_on_host(pass, reach == KERNELS_DECODE_OURS, error);
}

static enum status compare(const struct pass *pass, struct error *error)
{
    const struct checker *checker = pass->checker;
    const struct checker_setup *setup = &checker->setup;
    const struct check_batch *batch = pass->batch;
    struct compare_job job = {.promise = setup->promise,
                              .first_panel = setup->first_panel,
                              .rows = setup->layouts->rows,
                              .cols = setup->layouts->cols,
                              .only_decodes = setup->only_decodes,
                              .holds_words = checker->holds_words,
                              .count = batch->count,
                              .frames = pass->gpu.frames,
                              .streams = pass->gpu.streams,
                              .raws = pass->has_raw ? pass->gpu.raws : NULL,
                              .peak_counts = pass->gpu.peak_counts,
                              .scores = checker->runs_cnn ? pass->gpu.scores : pass->gpu.peak_counts,
                              .peaks = batch->peaks,
                              .reference = batch->reference,
                              .decoded = batch->decoded,
                              .decoded_words = batch->decoded_words,
                              .raw_words = pass->scratch[SCRATCH_RAW_WORDS],
                              .boxes = batch->boxes,
                              .promised = pass->scratch[SCRATCH_PROMISED],
                              .findings = pass->gpu.findings};
    if (setup->promise.photon.kev > 0)
        job.rule = photon_rule_of(setup->promise.photon, setup->promise.tolerance);
    TRY(cuda_compare(&job, pass->queue, error));
    return cuda_copy_tables(batch->findings, pass->gpu.findings, batch->count * sizeof *batch->findings,
                            pass->queue, error);
}

static enum status launch(const struct checker *checker, const struct check_batch *batch,
                          struct device_queue *queue, struct error *error)
{
    const struct scratch *scratch = batch->scratch;
    struct pass pass = {checker,
                        batch,
                        checker->state,
                        scratch->on_device,
                        tables_in(scratch->host_tables, batch->count),
                        tables_in(scratch->on_device[SCRATCH_TABLES], batch->count),
                        .queue = queue};
    TRY(send_tables(&pass, error));
    if (checker->needs_values)
        TRY(make_reference(&pass, error));
    TRY(decode(&pass, error));
    return compare(&pass, error);
}

const struct checker_ops checker_cuda_ops = {
    .open = prepare_jobs, .scratch_bytes = scratch_bytes, .add_scratch = add_scratch, .launch = launch};
