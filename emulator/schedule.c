#include "emulator/schedule.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

#include "common/base/util.h"
#include "common/link/packets/packet.h"
#include "common/link/timing_system.h"
#include "common/reduction/sample.h"

enum {
    USUAL_EVENTS = 100,
    RATE_RUN_SECONDS = 30,
    USUAL_POOL = 256,
    STEERED_POOL = 32,
    FEWEST_SLOTS = 2,
    FIRST_SWAP = 128,
};

#define USUAL_RUN_BYTES (256 * MIB)
#define USUAL_POOL_BYTES (5 * GIB / 4)
#define FRESH_SLOT_BYTES (32 * MIB)

static uint64_t choose_triggers(const struct timing_settings *timing, bool keeps_bytes, double rate,
                                uint64_t file_frames, uint64_t event_bytes)
{
    if (timing->events)
        return timing->events;
    if (timing->duration > 0)
        return (uint64_t)ceil(timing->duration * rate - 1e-6);
    if (file_frames)
        return file_frames;
    if (timing->rate > 0 && !keeps_bytes)
        return (uint64_t)ceil(RATE_RUN_SECONDS * rate);
    return min_u64(USUAL_EVENTS, divide_up(USUAL_RUN_BYTES, event_bytes));
}

/* A power of two, so that a resident link can fill the usual counts of DMA buffers with it. */
static uint64_t usual_pool(uint64_t event_bytes)
{
    uint64_t frames = USUAL_POOL;
    while (frames > 1 && frames * event_bytes > USUAL_POOL_BYTES)
        frames /= 2;
    return frames;
}

/* Refuses faults that this run could not show. */
static enum status check_faults(const struct scenario *scenario, const struct schedule *schedule,
                                struct error *error)
{
    const struct fault_requests *requests = &scenario->faults;
    struct fault_list list;
    TRY(fault_requests_check_size(requests, schedule->panels, schedule->consumers, schedule->frames, error));
    enum status status = faults_place(requests, schedule->triggers, schedule->seed, &list, error);
    free(list.items);
    return status;
}

static enum status hold_all_frames(struct schedule *schedule, uint64_t event_bytes, struct error *error)
{
    uint64_t half_of_memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) / 2;
    uint64_t most = min_u64(half_of_memory / event_bytes, UINT32_MAX);
    if (schedule->frames > most)
        return FAIL(error, STATUS_BAD_INPUT,
                    "a paced, resident or steered run keeps its %" PRIu64
                    " frames in memory, and half of this "
                    "host's holds %" PRIu64 "; choose fewer with --pool",
                    schedule->frames, most);
    schedule->slots = (uint32_t)schedule->frames;
    return STATUS_OK;
}

enum status schedule_make(const struct scenario *scenario, const struct detector *detector,
                          const struct source_extent *extent, struct schedule *schedule, struct error *error)
{
    const struct timing_settings *timing = &scenario->timing;
    const bool keeps_bytes = sink_rows[scenario->sink].keeps_bytes;
    if (extent->frames && timing->pool > extent->frames)
        return FAIL(error, STATUS_BAD_INPUT, "--pool %" PRIu64 ": %s has only %" PRIu64 " frames",
                    timing->pool, scenario->source.replay.path, extent->frames);
    if (scenario->ranks > extent->panels)
        return FAIL(error, STATUS_BAD_INPUT, "--ranks %" PRIu64 " needs at least as many panels, not %u",
                    scenario->ranks, extent->panels);
    if (link_has_packets(scenario->link.kind))
        TRY(packet_check_link(detector, scenario->link.packets.interfaces, scenario->ranks, error));

    uint64_t event_bytes = extent->panels * detector_pixels(detector) * sizeof(uint16_t);
    bool paced = timing->rate > 0, resident = link_rows[scenario->link.kind].resident;
    *schedule = (struct schedule){
        .runs = (uint32_t)timing->runs,
        .steps = (uint32_t)timing->steps,
        .prescale = timing->prescale,
        .panels = extent->panels,
        .consumers = (uint32_t)scenario->ranks,
        .rate = paced ? timing->rate : TIMING_RATE_35KHZ,
        .peer_timeout = scenario->link.peer_timeout,
        .pulse_offset = timing->pulse_offset,
        .readout_group = (uint32_t)timing->readout_group,
        .counter_offset = (uint32_t)timing->counter_offset,
        .seed = scenario->source.scene.seed,
        .paced = paced,
        .numbers_frames = sink_rows[scenario->sink].checks,
        .has_faults = scenario->faults.count,
        /* Each would take a DMA buffer, and so move the frames against the buffers that hold them. */
        .slow_updates = !resident,
        .replayed_packets = extent->packets,
    };
    schedule->triggers =
        max_u64(1, choose_triggers(timing, keeps_bytes, schedule->rate, extent->frames, event_bytes));
    if (schedule->triggers < timing->runs * timing->steps)
        return FAIL(error, STATUS_BAD_INPUT,
                    "--runs %u and --steps %u need an event for each step, and there are %" PRIu64
                    " in all; give more with --events",
                    schedule->runs, schedule->steps, schedule->triggers);
    schedule->chunk_events = timing_chunk_events(timing->chunk_events, keeps_bytes, event_bytes);

    /* A batcher's framing is made on the host, so such a detector keeps to a pool. */
    schedule->is_fed = schedule->numbers_frames && resident && !extent->frames && !timing->pool &&
                       !detector->framing.line_bytes;
    bool fast = !schedule->is_fed && (paced || resident || (!keeps_bytes && !schedule->numbers_frames));
    uint64_t frames = extent->frames ? extent->frames : fast ? usual_pool(event_bytes) : schedule->triggers;
    schedule->frames = min_u64(timing->pool ? timing->pool : frames, schedule->triggers);
    TRY(check_faults(scenario, schedule, error));

    if (schedule->is_fed) {
        schedule->slots = 1;
        return STATUS_OK;
    }
    bool cycles = schedule->frames < schedule->triggers && schedule->frames <= USUAL_POOL_BYTES / event_bytes;
    if (!paced && !resident && !cycles) {
        schedule->slots = (uint32_t)min_u64(
            schedule->frames, clamp_u64(FRESH_SLOT_BYTES / event_bytes, FEWEST_SLOTS, USUAL_POOL));
        return STATUS_OK;
    }
    /* A ramp's reader must know each event's frame without being told. */
    const bool is_ramp = !scenario->source.replay.path[0] && scenario->source.scene.kind == SCENE_RAMP;
    schedule->swaps_frames = is_ramp ? resident || !keeps_bytes : fast || !keeps_bytes;
    return hold_all_frames(schedule, event_bytes, error);
}

enum status schedule_steer(const struct scenario *scenario, const struct detector *detector,
                           const struct source_extent *extent, struct schedule *schedule, struct error *error)
{
    const struct timing_settings *timing = &scenario->timing;
    const uint64_t event_bytes = extent->panels * detector_pixels(detector) * sizeof(uint16_t);
    if (timing->runs * timing->steps > 1 || scenario->faults.count)
        return FAIL(error, STATUS_BAD_INPUT,
                    "--control takes no --runs, --steps or --fault: give those with 'beamrig control'");
    schedule->is_steered = schedule->has_faults = true;
    schedule->swaps_frames = schedule->is_fed = false;
    if (!timing->events && timing->duration == 0)
        schedule->triggers = 0;
    schedule->frames = timing->pool     ? timing->pool
                       : extent->frames ? extent->frames
                                        : min_u64(STEERED_POOL, usual_pool(event_bytes));
    return hold_all_frames(schedule, event_bytes, error);
}

uint64_t schedule_frames_made(const struct schedule *schedule)
{
    return schedule->is_fed || schedule->slots == schedule->frames ? schedule->slots : schedule->triggers;
}

uint64_t schedule_step_triggers(const struct schedule *schedule, uint32_t run, uint32_t step)
{
    const uint64_t steps = (uint64_t)schedule->runs * schedule->steps;
    return schedule->triggers / steps + ((uint64_t)run * schedule->steps + step < schedule->triggers % steps);
}

/* The pairs are those of the hash sink's sample, so they are compared also where nothing else is. Every other
 * stretch is enough, since each swap costs a resident link four copies of a frame. */
uint64_t schedule_frame(const struct schedule *schedule, uint64_t event)
{
    const struct stretch stretch = sample_stretch_of(event);
    const bool swaps = schedule->swaps_frames && stretch.first >= max_u64(FIRST_SWAP, schedule->frames) &&
                       stretch.first & stretch.length &&
                       sample_pick(stretch, schedule->seed) / 2 == event / 2;
    return (event ^ swaps) % schedule->frames;
}
