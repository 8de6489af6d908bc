#include "pipeline/sizing.h"

#include "common/util.h"
#include "pipeline/batch.h"
#include "pipeline/record/recorder.h"

#define CPU_BUFFER_BYTES (288 * MIB)
#define GPU_BUFFER_BYTES (9 * GIB)

/* A batch reads the constants once, and they are four times a frame, so larger is faster. But output that
 * goes to the host needs pinned memory for the worst case, and PCIe is the limit there anyway. */
#define CPU_BATCH_BYTES (144 * MIB)
#define FETCHED_BATCH_BYTES (32 * MIB)
#define RESIDENT_BATCH_BYTES (9 * GIB / 8)

enum {
    FEWEST_BUFFERS = 4,
    GPU_BYTES_PER_BATCH_BYTE = 6 * BATCH_SLOTS, /* scratch and output in the worst case */
};

static enum status fit_pool(const struct options *options, const struct fibre_shape *shape, uint32_t *buffers,
                            struct error *error)
{
    if (!shape->fixed_pool)
        return FAIL(error, STATUS_BAD_INPUT,
                    "--link resident needs an emulator that has --link resident too");
    if (shape->slots > CARD_MAX_BUFFERS || options->buffers % shape->slots)
        return FAIL(
            error, STATUS_BAD_INPUT,
            "--link resident keeps a frame in each DMA buffer, so --buffers (at most %d) must be a multiple "
            "of --pool, which is %u",
            CARD_MAX_BUFFERS, shape->slots);
    *buffers = (uint32_t)max_u64(*buffers / shape->slots, 1) * shape->slots;
    return STATUS_OK;
}

enum status sizing_choose(const struct options *options, const struct device *device,
                          const struct fibre_shape *shape, struct sizing *sizing, struct error *error)
{
    bool gpu = device->kind == BACKEND_CUDA;
    uint64_t event_bytes = shape->panels * ingest_buffer_bytes(shape);
    uint64_t buffer_bytes = gpu ? min_u64(GPU_BUFFER_BYTES, device->free_memory / 4) : CPU_BUFFER_BYTES;
    sizing->buffers = (uint32_t)(options->buffers ? options->buffers
                                                  : clamp_u64(buffer_bytes / event_bytes, FEWEST_BUFFERS,
                                                              CARD_MAX_BUFFERS));
    if (options->link == LINK_RESIDENT)
        TRY(fit_pool(options, shape, &sizing->buffers, error));

    /* Over PCIe the output always goes back, so that a rate with the hash sink holds for a file too. */
    sizing->fetches = gpu && (options->link == LINK_PCIE || sink_of(options->sink)->reads_streams);
    uint64_t batch_bytes =
        !gpu              ? CPU_BATCH_BYTES
        : sizing->fetches ? FETCHED_BATCH_BYTES
                          : min_u64(RESIDENT_BATCH_BYTES, device->free_memory / 2 / GPU_BYTES_PER_BATCH_BYTE);
    uint64_t batch = min_u64(batch_bytes / event_bytes, sizing->buffers / 2);
    sizing->batch = (uint32_t)clamp_u64(options->batch ? options->batch : batch, 1,
                                        min_u64(BATCH_MAX_EVENTS, sizing->buffers));
    return STATUS_OK;
}
