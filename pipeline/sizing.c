#include "pipeline/sizing.h"

#include <inttypes.h>
#include <math.h>

#include "common/base/log.h"
#include "common/base/util.h"
#include "pipeline/ingest/ingest.h"
#include "pipeline/record/recorder.h"

#define CPU_BUFFER_BYTES (288 * MIB)
#define UNHURRIED_BUFFER_BYTES (32 * MIB)
#define GPU_BUFFER_BYTES (9 * GIB)
#define CPU_HOLD_BYTES (2 * GIB)

/* A batch reads the constants once, and they are four times a frame, so larger is faster. But output that
 * goes to the host needs pinned memory for the worst case, and over PCIe the link is the limit anyway. */
#define PCIE_BATCH_BYTES (32 * MIB)
#define HOST_BATCH_BYTES (144 * MIB)
#define RESIDENT_BATCH_BYTES (9 * GIB / 8)

#define HOLD_MARGIN 1.1

enum {
    FEWEST_BUFFERS = 4,
    MOST_HELD = UINT16_MAX,
    GPU_BYTES_PER_BATCH_BYTE = 8 * BATCH_SLOTS, /* scratch and output in the worst case */
};

enum status sizing_check_pool(const struct buffer_settings *asked, uint32_t slots, struct error *error)
{
    if (slots > CARD_MAX_BUFFERS || asked->buffers % slots)
        return FAIL(
            error, STATUS_BAD_INPUT,
            "--link resident keeps a frame in each DMA buffer, so --buffers (at most %d) must be a multiple "
            "of --pool, which is %u",
            CARD_MAX_BUFFERS, slots);
    return STATUS_OK;
}

static enum status fit_pool(const struct buffer_settings *asked, const struct fibre_shape *shape,
                            uint32_t *buffers, struct error *error)
{
    if (!shape->fixed_pool)
        return FAIL(error, STATUS_BAD_INPUT,
                    "--link resident needs an emulator that has --link resident too");
    TRY(sizing_check_pool(asked, shape->slots, error));
    *buffers = (uint32_t)max_u64(*buffers / shape->slots, 1) * shape->slots;
    return STATUS_OK;
}

/* Events wait in their DMA buffers while half of those cover the builder's latency. */
static uint32_t choose_hold(const struct pipeline_run *run, uint32_t buffers, uint64_t affordable)
{
    if (run->buffering->hold)
        return (uint32_t)(run_uses_teb(run) ? run->buffering->hold : min_u64(run->buffering->hold, buffers));
    double seconds = run->teb->latency + run->teb->jitter;
    uint64_t waiting = (uint64_t)ceil(HOLD_MARGIN * seconds * run->fibre->shape->rate);
    if (waiting <= buffers / 2)
        return buffers;
    uint64_t hold = clamp_u64(min_u64(waiting + buffers, affordable), buffers, MOST_HELD);
    if (hold < waiting && run->fibre->shape->paced)
        log_line("this latency needs %" PRIu64 " events to wait and there is room for %" PRIu64
                 ", so there will be dead time",
                 waiting, hold);
    return (uint32_t)hold - (hold > buffers && fibre_keeps_step(run->fibre->shape, hold));
}

static uint32_t choose_batch(const struct pipeline_run *run, const struct sizing *sizing, uint64_t affordable)
{
    uint64_t room = min_u64(sizing->buffers, sizing->hold);
    return (uint32_t)clamp_u64(run->buffering->batch ? run->buffering->batch : min_u64(affordable, room / 2),
                               1, min_u64(BATCH_MAX_EVENTS, room));
}

static uint64_t choose_buffer_bytes(const struct pipeline_run *run)
{
    const struct fibre_shape *shape = run->fibre->shape;
    if (run->device->kind == BACKEND_CUDA)
        return min_u64(GPU_BUFFER_BYTES, run->device->free_memory / 5);
    /* An emulator in lockstep that makes each frame as it goes sets the pace, so there is no burst to absorb,
     * and a deep ring would only take more memory the longer the run is. */
    bool unhurried = !shape->paced && !shape->fixed_pool &&
                     (link_crosses_card(run->link->kind) || run_is_fed(run)) && !run->link->card.paths[0] &&
                     run->teb->latency + run->teb->jitter == 0;
    return unhurried ? UNHURRIED_BUFFER_BYTES : CPU_BUFFER_BYTES;
}

enum status sizing_choose(const struct pipeline_run *run, struct sizing *sizing, struct error *error)
{
    const struct fibre_shape *shape = run->fibre->shape;
    bool gpu = run->device->kind == BACKEND_CUDA, resident = link_rows[run->link->kind].resident;
    uint64_t memory = run->device->free_memory;
    uint64_t event_bytes = run->constants->panels * ingest_buffer_bytes(run->detector, shape);
    uint64_t buffers = choose_buffer_bytes(run) / event_bytes;
    uint32_t most;
    TRY(ingest_most_buffers(run, &most, error));
    sizing->buffers = (uint32_t)(run->buffering->buffers ? run->buffering->buffers
                                                         : clamp_u64(buffers, FEWEST_BUFFERS, most));
    if (resident && !run_is_fed(run))
        TRY(fit_pool(run->buffering, shape, &sizing->buffers, error));
    else if (!run->buffering->buffers && fibre_keeps_step(shape, sizing->buffers))
        sizing->buffers += sizing->buffers < most ? 1 : -1;
    uint64_t peak_bytes = run_lists_peaks(run) ? sizeof(struct peak) * PEAKS_MAX * run->constants->panels : 0;
    sizing->hold =
        choose_hold(run, sizing->buffers, (gpu ? memory / 4 : CPU_HOLD_BYTES) / (event_bytes + peak_bytes));

    /* Over PCIe the output always goes back, so that a rate with the hash sink holds for a file too. */
    const struct sink *sink = sink_of(run->sink);
    sizing->fetches = gpu && !sink->writes_from_device && (!resident || sink->reads_streams);
    uint64_t passes = 1 + run_adds_raw(run) + (run->common_mode->passes != 0);
    /* A check of a batch takes some time however small that is. */
    uint64_t bytes = !gpu || (!resident && sink_rows[run->sink].checks) ? HOST_BATCH_BYTES
                     : resident
                         ? min_u64(RESIDENT_BATCH_BYTES, memory / 2 / GPU_BYTES_PER_BATCH_BYTE / passes)
                         : PCIE_BATCH_BYTES;
    sizing->intake = choose_batch(run, sizing, bytes / event_bytes);
    sizing->batch =
        choose_batch(run, sizing, min_u64(bytes, sizing->fetches ? HOST_BATCH_BYTES : bytes) / event_bytes);
    return STATUS_OK;
}
