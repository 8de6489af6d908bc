#include "pipeline/gate.h"

#include "common/base/clock.h"
#include "common/base/util.h"
#include "common/xtc2/format.h"

static const struct trigger *const triggers[] = {
    [TRIGGER_PEAKS] = &trigger_peaks, [TRIGGER_CNN] = &trigger_cnn};

static bool unpacks(const struct gate *gate)
{
    return gate->run->detector->framing.line_bytes;
}

/* Common mode needs images, and `raw` is faster with them. */
static bool may_read_tiles(const struct gate *gate)
{
    return gate->places == gate->sizing.buffers && !gate->run->common_mode->passes &&
           !codec_facts(gate->run->reduce->codec)->keeps_tiles;
}

static void point_at_buffers(struct gate *gate)
{
    const struct buffer_ring *ring = &gate->ingest.ring;
    gate->frames.input = unpacks(gate) ? ring->memory + ring->bus_width : ingest_pixels(&gate->ingest);
    gate->frames.input_stride = ring->stride;
}

/* Otherwise frames are decided as they come. */
static bool has_scorings(const struct gate *gate)
{
    return unpacks(gate) || run_uses_teb(gate->run);
}

static enum status open_scoring(struct gate *gate, struct scoring *scoring, const struct unpack_job *unpack,
                                struct error *error)
{
    const struct pipeline_run *run = gate->run;
    struct device *device = run->device;
    uint32_t events = gate->sizing.intake;
    /* Parsing alone is a short kernel, which must not wait behind whole batches of encoding. */
    const bool only_parses = gate->frames.tiles.runs && !gate->trigger;
    TRY(device_acquire(device, only_parses ? RESOURCE_URGENT_QUEUE : RESOURCE_QUEUE, 0, &scoring->queue,
                       error));
    TRY(device_acquire(device, RESOURCE_MARK, 0, &scoring->moved, error));
    TRY(device_acquire(device, RESOURCE_MARK, 0, &scoring->scored, error));
    scoring->unpack = *unpack;
    if (unpacks(gate))
        TRY(unpack_allocate(&scoring->unpack, device, events, error));
    if (!gate->trigger)
        return STATUS_OK;
    if (run->common_mode->passes)
        TRY(common_mode_open(device, run->common_mode, run->detector, run->constants, events,
                             &scoring->common_mode, error));
    TRY(device_acquire(device, RESOURCE_HOST_MEMORY, sizeof(uint32_t) * events * gate->frames.panels,
                       &scoring->scores, error));
    return gate->trigger->open(device, run->trigger, &gate->frames, events, &scoring->trigger_state, error);
}

enum status gate_open(struct gate *gate, const struct pipeline_run *run, const struct sizing *sizing,
                      struct error *error)
{
    struct frames *frames = &gate->frames;
    *gate = (struct gate){
        .run = run,
        .sizing = *sizing,
        .trigger = triggers[run->trigger->kind],
        .frames = frames_of_shape(run->constants->panels, run->detector->rows, run->detector->cols),
        .places = (uint32_t)max_u64(sizing->buffers, sizing->hold),
    };
    TRY(ingest_open(&gate->ingest, run, sizing->buffers, sizing->intake, error));
    TRY(calibration_upload(&frames->calibration, run->device, run->detector, run->constants, error));
    struct unpack_job unpack = {0};
    if (unpacks(gate))
        TRY(unpack_describe(&unpack, run, &gate->ingest, may_read_tiles(gate) ? &frames->tiles : NULL,
                            error));
    if (gate->places > sizing->buffers || (unpacks(gate) && !frames->tiles.runs)) {
        frames->input_stride = sizeof(uint16_t) * CHUNK_VALUES * frames->chunks;
        TRY(device_acquire(run->device, RESOURCE_MEMORY, frames->input_stride * frames->panels * gate->places,
                           &gate->long_ring, error));
        frames->input = gate->long_ring;
    } else {
        point_at_buffers(gate);
    }
    unpack.images = gate->long_ring;
    unpack.image_stride = frames->input_stride;
    unpack.places = gate->places;
    gate->arrivals = calloc(gate->places, sizeof *gate->arrivals);
    if (!gate->arrivals)
        return FAIL_NO_MEMORY(error);
    if (run_lists_peaks(run))
        TRY(peak_store_open(run->device, (size_t)gate->places * frames->panels, &gate->peaks, error));
    for (size_t i = 0; has_scorings(gate) && i < BATCH_SLOTS; i++)
        TRY(open_scoring(gate, &gate->scorings[i], &unpack, error));
    if (!run_uses_teb(run))
        return STATUS_OK;
    return teb_open(&gate->teb, run->ranks, run->teb, gate->trigger ? run->trigger->threshold : 0, error);
}

void gate_close(struct gate *gate)
{
    teb_close(&gate->teb);
    free(gate->arrivals);
    ingest_close(&gate->ingest);
}

static enum status copy_to_long_ring(struct gate *gate, const struct scoring *scoring, struct error *error)
{
    const struct buffer_ring *ring = &gate->ingest.ring;
    const uint64_t stride = gate->frames.input_stride, end = scoring->first + scoring->count;
    for (uint64_t position = scoring->first, events; position < end; position += events) {
        uint64_t from = position % ring->buffers, to = position % gate->places;
        events = min_u64(end - position, min_u64(ring->buffers - from, gate->places - to));
        struct device_copy copy = {gate->long_ring + to * ring->cards * stride,
                                   ingest_pixels(&gate->ingest) + from * ring->cards * ring->stride,
                                   stride,
                                   events * ring->cards,
                                   stride,
                                   ring->stride};
        TRY(gate->run->device->ops->copy(scoring->queue, &copy, error));
    }
    return STATUS_OK;
}

static enum status begin_scoring(struct gate *gate, uint64_t first, uint32_t count, struct error *error)
{
    const struct device_ops *ops = gate->run->device->ops;
    struct scoring *scoring = &gate->scorings[gate->scorings_begun++ % BATCH_SLOTS];
    scoring->first = first;
    scoring->count = count;
    scoring->unpack.ring = gate->ingest.ring;
    if (unpacks(gate))
        TRY(unpack_launch(&scoring->unpack, gate->run->device, scoring->queue, first, count, error));
    else if (gate->long_ring)
        TRY(copy_to_long_ring(gate, scoring, error));
    if (gate->long_ring)
        TRY(ingest_clear_doorbells(&gate->ingest, scoring->queue, first, count, error));
    TRY(ops->set_mark(scoring->queue, scoring->moved, error));

    struct frames words = gate->frames, corrected;
    for (uint64_t position = first; gate->trigger && position < first + count; position++)
        if (gate_arrival(gate, position)->has_pixels)
            gate_select(gate, position, &words);
    if (words.events && scoring->common_mode)
        TRY(common_mode_apply(scoring->common_mode, scoring->queue, &words, &corrected, error));
    const struct peak_places places = gate_peak_places(gate, &words);
    if (words.events && gate->trigger)
        TRY(gate->trigger->score(scoring->trigger_state, scoring->queue,
                                 scoring->common_mode ? &corrected : &words, &places, scoring->scores,
                                 error));
    return ops->set_mark(scoring->queue, scoring->scored, error);
}

static enum status admit(struct gate *gate, bool *busy, struct error *error)
{
    struct arrival arrivals[BATCH_MAX_EVENTS];
    uint32_t count, room = gate->sizing.hold - (uint32_t)(gate->admitted - gate->released);
    if (gate->unconfigured || gate->scorings_begun - gate->scorings_done == BATCH_SLOTS)
        return STATUS_OK;
    TRY(ingest_take(&gate->ingest, room, arrivals, &count, error));
    if (!count)
        return STATUS_OK;
    if (!gate->long_ring)
        point_at_buffers(gate); /* which move once the cards are out of step */
    uint64_t first = gate->admitted, now = clock_now();
    for (struct arrival *arrival = arrivals; arrival < arrivals + count; arrival++) {
        arrival->seen_at = now;
        *gate_arrival(gate, gate->admitted++) = *arrival;
    }
    gate->unconfigured = gate->ingest.checker.has_ended;
    *busy = true;
    if (has_scorings(gate))
        return begin_scoring(gate, first, count, error);
    gate->contributed = gate->decided = gate->admitted;
    return STATUS_OK;
}

static bool needs_decision(const struct arrival *arrival)
{
    return timing_service(&arrival->timing) == TRANSITION_L1_ACCEPT && !arrival->discarded &&
           !(arrival->damage & DAMAGE_OUT_OF_ORDER);
}

static enum status contribute(struct gate *gate, const struct scoring *scoring, uint64_t now,
                              struct error *error)
{
    struct contribution contributions[BATCH_MAX_EVENTS];
    const uint32_t *scores = scoring->scores;
    size_t count = 0;
    for (; gate->contributed < scoring->first + scoring->count; gate->contributed++) {
        struct arrival *arrival = gate_arrival(gate, gate->contributed);
        uint64_t score = 0;
        arrival->contributed_at = now;
        for (uint32_t panel = 0; scores && arrival->has_pixels && panel < gate->frames.panels; panel++)
            score += *scores++;
        if (unpacks(gate))
            unpack_judge(&scoring->unpack, (uint32_t)(gate->contributed - scoring->first), arrival,
                         &gate->ingest.checker.counters);
        /* A frame that could not be unpacked was scored all the same. */
        if (needs_decision(arrival) && !timing_is_unanswered(&arrival->timing))
            contributions[count++] =
                (struct contribution){timing_pulse_id(&arrival->timing), arrival->has_pixels ? score : 0};
    }
    return run_uses_teb(gate->run) ? teb_contribute(&gate->teb, contributions, count, now, error) : STATUS_OK;
}

static enum status decide(struct gate *gate, bool *busy, struct error *error)
{
    const struct device *device = gate->run->device;
    uint64_t now = clock_now();
    bool passed;
    struct scoring *scoring = &gate->scorings[gate->scorings_moved % BATCH_SLOTS];
    TRY(device_advance(device, &gate->scorings_moved, gate->scorings_begun, scoring->moved, &passed, error));
    if (passed && gate->long_ring)
        TRY(ingest_give_back(&gate->ingest, scoring->count, error));
    *busy |= passed;

    scoring = &gate->scorings[gate->scorings_done % BATCH_SLOTS];
    TRY(device_advance(device, &gate->scorings_done, gate->scorings_moved, scoring->scored, &passed, error));
    if (passed)
        TRY(contribute(gate, scoring, now, error));
    *busy |= passed;

    if (!run_uses_teb(gate->run)) {
        gate->decided = gate->contributed;
        return STATUS_OK;
    }
    TRY(teb_poll(&gate->teb, now, error));
    for (; gate->decided < gate->contributed; gate->decided++) {
        struct arrival *arrival = gate_arrival(gate, gate->decided);
        struct decision decision;
        if (!needs_decision(arrival))
            continue;
        if (!teb_decide(&gate->teb, timing_pulse_id(&arrival->timing), arrival->contributed_at, now,
                        &decision))
            break;
        arrival->keep = decision.keep;
        arrival->score = decision.score;
        arrival->damage |= (uint16_t)decision.damage;
    }
    return STATUS_OK;
}

enum status gate_poll(struct gate *gate, bool *busy, struct error *error)
{
    TRY(readout_poll(gate->ingest.readout, busy, error));
    TRY(admit(gate, busy, error));
    return has_scorings(gate) ? decide(gate, busy, error) : STATUS_OK;
}

enum status gate_end_reading(struct gate *gate, struct device_queue *queue, uint64_t first, uint32_t count,
                             struct error *error)
{
    return gate->long_ring ? STATUS_OK : ingest_clear_doorbells(&gate->ingest, queue, first, count, error);
}

enum status gate_release(struct gate *gate, uint32_t count, struct error *error)
{
    gate->released += count;
    return gate->long_ring ? STATUS_OK : ingest_give_back(&gate->ingest, count, error);
}
