#include "emulator/schedule.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

#include "common/base/util.h"
#include "common/link/packets/packet.h"
#include "common/link/timing_system.h"

enum {
    USUAL_EVENTS = 100,
    RATE_RUN_SECONDS = 30,
    USUAL_POOL = 256,
    FEWEST_SLOTS = 2,
};

#define USUAL_RUN_BYTES (256 * MIB)
#define USUAL_POOL_BYTES (5 * GIB / 4)
#define FRESH_SLOT_BYTES (32 * MIB)

static uint64_t choose_triggers(const struct options *options, double rate, uint64_t file_frames,
                                uint64_t event_bytes)
{
    if (options->events)
        return options->events;
    if (options->duration > 0)
        return (uint64_t)ceil(options->duration * rate - 1e-6);
    if (file_frames)
        return file_frames;
    if (options->rate > 0 && options->sink == SINK_HASH)
        return (uint64_t)ceil(RATE_RUN_SECONDS * rate);
    return min_u64(USUAL_EVENTS, divide_up(USUAL_RUN_BYTES, event_bytes));
}

/* A power of two, so that it divides the usual counts of DMA buffers. */
static uint64_t usual_pool(uint64_t event_bytes)
{
    uint64_t frames = USUAL_POOL;
    while (frames > 1 && frames * event_bytes > USUAL_POOL_BYTES)
        frames /= 2;
    return frames;
}

/* Refuses faults that this run could not show. */
static enum status check_faults(const struct options *options, const struct run_plan *plan,
                                struct error *error)
{
    const struct fault_requests *requests = &options->faults;
    struct fault_list list;
    if (plan->panels < 2)
        TRY(fault_requests_check(requests, ~FAULT_BIT(SWAP_PANELS), "needs --panels 2 or more", error));
    if (plan->frames < 2)
        TRY(fault_requests_check(requests, ~FAULT_BIT(STALE_BUFFER), "needs two distinct frames or more",
                                 error));
    enum status status = faults_place(requests, plan->triggers, options->seed, &list, error);
    free(list.items);
    return status;
}

enum status plan_run(const struct options *options, const struct detector *detector, struct run_plan *plan,
                     struct error *error)
{
    struct source_extent extent;
    TRY(source_inspect(options, detector, &extent, error));
    if (extent.frames && options->pool > extent.frames)
        return FAIL(error, STATUS_BAD_INPUT, "--pool %" PRIu64 ": %s has only %" PRIu64 " frames",
                    options->pool, options->replay, extent.frames);
    if (options->ranks > extent.panels)
        return FAIL(error, STATUS_BAD_INPUT, "--ranks %" PRIu64 " needs at least as many panels, not %u",
                    options->ranks, extent.panels);
    if (link_has_packets(options->link))
        TRY(packet_check_link(detector, options->ranks, error));

    uint64_t event_bytes = extent.panels * detector_pixels(detector) * sizeof(uint16_t);
    bool paced = options->rate > 0, resident = options->link == LINK_RESIDENT;
    *plan = (struct run_plan){
        .prescale = options->prescale,
        .panels = extent.panels,
        .consumers = (uint32_t)options->ranks,
        .rate = paced ? options->rate : TIMING_RATE_35KHZ,
        .peer_timeout = options->peer_timeout,
        .pulse_offset = options->pulse_offset,
        .counter_offset = (uint32_t)options->counter_offset,
        .paced = paced,
        /* Each would take a DMA buffer, and so move the frames against the buffers that hold them. */
        .slow_updates = !resident,
        .replayed_packets = extent.packets,
    };
    plan->triggers = max_u64(1, choose_triggers(options, plan->rate, extent.frames, event_bytes));
    uint64_t chunk_events =
        options->sink == SINK_HASH ? plan->triggers : TIMING_USUAL_CHUNK_BYTES / event_bytes;
    plan->chunk_events = options->chunk_events ? options->chunk_events : chunk_events;

    bool fast = paced || resident || options->sink == SINK_HASH;
    uint64_t frames = extent.frames ? extent.frames : fast ? usual_pool(event_bytes) : plan->triggers;
    plan->frames = min_u64(options->pool ? options->pool : frames, plan->triggers);
    TRY(check_faults(options, plan, error));

    bool cycles = plan->frames < plan->triggers && plan->frames <= USUAL_POOL_BYTES / event_bytes;
    if (!paced && !resident && !cycles) {
        plan->slots = (uint32_t)min_u64(plan->frames,
                                        clamp_u64(FRESH_SLOT_BYTES / event_bytes, FEWEST_SLOTS, USUAL_POOL));
        return STATUS_OK;
    }
    uint64_t half_of_memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) / 2;
    uint64_t most = min_u64(half_of_memory / event_bytes, UINT32_MAX);
    if (plan->frames > most)
        return FAIL(error, STATUS_BAD_INPUT,
                    "a paced or resident run keeps its %" PRIu64 " frames in memory, and half of this host's "
                    "holds %" PRIu64 "; choose fewer with --pool",
                    plan->frames, most);
    plan->slots = (uint32_t)plan->frames;
    return STATUS_OK;
}
