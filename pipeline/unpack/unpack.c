#include "pipeline/unpack/unpack.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/log.h"
#include "common/base/util.h"
#include "common/xtc2/format.h"

_Static_assert((uint64_t)BATCHER_MOST_PIECE_PIXELS *SOURCE_WORD_STEP <= 1u << SOURCE_PLACE_BITS &&
                   BATCHER_MOST_PIECES <= 1u << (32 - SOURCE_PLACE_BITS),
               "a source fits 32 bits");

static uint32_t place_of(enum packing packing, uint32_t sample)
{
    if (packing == PACKING_WORDS)
        return sample * SOURCE_WORD_STEP;
    uint32_t lane = sample / UHR12_LANE_SAMPLES % UHR12_LANES, bit = sample % UHR12_LANE_SAMPLES * UHR12_BITS;
    uint32_t byte = sample / UHR12_GROUP_SAMPLES * UHR12_GROUP_BYTES + bit / 8 * UHR12_LANES + lane;
    return 2 * byte + bit % 8 / 4;
}

/* Replaces the sources by the descriptions of runs, if all pixels lie in such. */
static bool find_runs(uint32_t *sources, uint32_t pixels)
{
    const uint32_t place_mask = (1u << SOURCE_PLACE_BITS) - 1;
    for (const uint32_t *run = sources; run < sources + pixels; run += RUN_PIXELS) {
        const uint32_t step = run[1] < run[0] ? -(uint32_t)SOURCE_WORD_STEP : SOURCE_WORD_STEP;
        for (uint32_t i = 1; i < RUN_PIXELS; i++)
            if (run[i] != run[0] + i * step)
                return false;
        if (min_u64(run[0], run[RUN_PIXELS - 1]) % (RUN_PIXELS / 2 * SOURCE_WORD_STEP))
            return false;
    }
    for (size_t i = 0; i < pixels / RUN_PIXELS; i++) {
        const uint32_t first = sources[i * RUN_PIXELS], last = sources[(i + 1) * RUN_PIXELS - 1];
        sources[i] = first >> SOURCE_PLACE_BITS << RUN_TILE_SHIFT |
                     ((last < first ? last : first) & place_mask) / 2 | (last < first ? RUN_BACKWARDS : 0);
    }
    memset(sources + pixels / RUN_PIXELS, 0, (pixels - pixels / RUN_PIXELS) * sizeof *sources);
    return true;
}

static enum status upload_sources(struct unpack_job *job, const struct pipeline_run *run,
                                  struct frame_tiles *in_place, struct error *error)
{
    const uint32_t tile_pixels = job->pixels / job->layout.pieces;
    const size_t padded = round_up(job->pixels, CHUNK_VALUES);
    uint32_t *sources = calloc(2 * padded, sizeof *sources);
    if (!sources)
        return FAIL_NO_MEMORY(error);
    uint32_t *order = sources + padded;
    tiling_stored_order(run->detector, order);
    for (uint32_t i = 0; i < job->pixels; i++)
        sources[order[i]] = i / tile_pixels << SOURCE_PLACE_BITS | place_of(job->packing, i % tile_pixels);
    enum status status;
    if (in_place && job->packing == PACKING_WORDS && job->pixels % RUN_PIXELS == 0 &&
        find_runs(sources, job->pixels)) {
        *in_place = (struct frame_tiles){.starts = job->tile_starts, .count = job->layout.pieces};
        status = device_upload(run->device, sources, padded / RUN_PIXELS * sizeof *sources,
                               (void *)&in_place->runs, error);
    } else {
        status = device_upload(run->device, sources, padded * sizeof *sources, (void *)&job->sources, error);
    }
    free(sources);
    return status;
}

enum status unpack_describe(struct unpack_job *job, const struct pipeline_run *run,
                            const struct ingest *ingest, struct frame_tiles *in_place, struct error *error)
{
    *job = (struct unpack_job){
        .layout = batcher_layout_of(run->detector),
        .packing = run->detector->tiling.packing,
        .ring = ingest->ring,
        .most_bytes = ingest->checker.event_bytes,
        .zeros_start = ingest_zeros_start(run->fibre->shape),
        .pixels = (uint32_t)detector_pixels(run->detector),
    };
    const size_t starts = (size_t)job->ring.buffers * job->ring.cards * job->layout.pieces;
    TRY(device_acquire(run->device, RESOURCE_MEMORY, starts * sizeof *job->tile_starts, &job->tile_starts,
                       error));
    return upload_sources(job, run, in_place, error);
}

enum status unpack_allocate(struct unpack_job *job, struct device *device, uint32_t positions,
                            struct error *error)
{
    return device_acquire(device, RESOURCE_HOST_MEMORY, (size_t)positions * job->ring.cards, &job->verdicts,
                          error);
}

enum status unpack_launch(struct unpack_job *job, struct device *device, struct device_queue *queue,
                          uint64_t first, uint32_t count, struct error *error)
{
    job->first_buffer = (uint32_t)(first % job->ring.buffers);
    job->first_place = (uint32_t)(first % job->places);
    job->frames = count * job->ring.cards;
    return DEVICE_CHOOSE(device, cpu_unpack, cuda_unpack)(device, queue, job, error);
}

void unpack_judge(const struct unpack_job *job, uint32_t index, struct arrival *arrival,
                  struct ingest_counters *counters)
{
    const bool is_event = timing_service(&arrival->timing) == TRANSITION_L1_ACCEPT;
    const uint8_t *verdicts = job->verdicts + (size_t)index * job->ring.cards;
    /* A bad transfer has been counted, and says more about the cause. */
    if (arrival->discarded || arrival->damage & (DAMAGE_TRUNCATED | DAMAGE_CORRUPTED | DAMAGE_MISSING_DATA))
        return;
    for (uint32_t card = 0; card < job->ring.cards; card++) {
        if (verdicts[card] == BATCHER_WHOLE || (verdicts[card] != BATCHER_MALFORMED && !is_event))
            continue;
        if (!counters->framing_errors++)
            log_line("the first framing error: at pulse %" PRIu64 ", card %u has a batch that %s",
                     timing_pulse_id(&arrival->timing), card,
                     verdicts[card] == BATCHER_MALFORMED ? "is malformed" : "lacks a whole tile or packet");
        arrival->damage |= verdicts[card] == BATCHER_MALFORMED ? DAMAGE_CORRUPTED : DAMAGE_MISSING_DATA;
        arrival->has_pixels &= verdicts[card] == BATCHER_PARTIAL;
    }
}
