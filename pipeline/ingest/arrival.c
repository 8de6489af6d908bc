#include "pipeline/ingest/arrival.h"

#include <string.h>

#include "common/xtc2/format.h"

/* Two triggers at the lowest rate. */
#define MOST_LATE_PULSES (20 * TIMING_BASE_RATE_HZ)
#define MOST_LOST_FRAMES (1u << 20) /* in a row, by one card */

static unsigned transfer_damage(const struct dma_header *dma, uint32_t least_bytes, uint32_t most_bytes)
{
    if (dma->status & DMA_OVERFLOW || dma->bytes > most_bytes)
        return DAMAGE_TRUNCATED;
    if (dma->status & ~DMA_START_OF_FRAME)
        return DAMAGE_CORRUPTED;
    return dma->bytes < least_bytes ? DAMAGE_MISSING_DATA : 0;
}

static void note(struct arrival_checker *checker, const char *counter, const struct timing_header *timing,
                 uint32_t skipped)
{
    struct incidents *incidents = checker->incidents;
    if (incidents && incidents->count < INCIDENTS_MAX)
        incidents->items[incidents->count++] =
            (struct incident){counter, timing_pulse_id(timing), timing_pulse_id(&checker->last), skipped};
}

/* psana builds events from files that are in order, so a late event is left out. After a longer step
 * back it is rather the last pulse ID that was wrong, and the run goes on from the new one. */
static void check_order(struct arrival_checker *checker, struct arrival *arrival)
{
    uint64_t pulse_id = timing_pulse_id(&arrival->timing), last = timing_pulse_id(&checker->last);
    if (pulse_id > last)
        return;
    ++*(pulse_id == last ? &checker->counters.duplicates : &checker->counters.out_of_order);
    note(checker, pulse_id == last ? "duplicates" : "out_of_order", &arrival->timing, 0);
    arrival->damage |= DAMAGE_OUT_OF_ORDER;
    arrival->discarded = timing_service(&arrival->timing) == TRANSITION_L1_ACCEPT &&
                         (double)(last - pulse_id) <= MOST_LATE_PULSES;
    arrival->has_pixels &= !arrival->discarded;
}

/* As in SLAC's DAQ, whatever precedes Configure is drained. ClearReadout and Reset are the firmware's affair.
 */
static bool is_drained(const struct arrival_checker *checker, const struct arrival *arrival)
{
    enum transition service = timing_service(&arrival->timing);
    if (checker->has_ended || (service < TRANSITION_CONFIGURE && !arrival->damage))
        return true;
    return !checker->is_configured && service != TRANSITION_CONFIGURE;
}

static void follow_transition(struct arrival_checker *checker, enum transition service)
{
    checker->runs += service == TRANSITION_BEGIN_RUN;
    checker->is_configured = service != TRANSITION_UNCONFIGURE;
    checker->has_ended = service == TRANSITION_UNCONFIGURE && checker->runs >= checker->least_runs;
}

/* One card alone can have the error bit. */
static bool are_alike(struct timing_header a, struct timing_header b)
{
    a.pulse_and_control &= ~TIMING_ERROR;
    b.pulse_and_control &= ~TIMING_ERROR;
    return !memcmp(&a, &b, sizeof a);
}

bool arrival_follows(const struct timing_header *later, const struct timing_header *earlier)
{
    const enum transition service = timing_service(later);
    const uint32_t counted = (later->counter - earlier->counter) & TIMING_COUNTER_MASK;
    return timing_pulse_id(later) > timing_pulse_id(earlier) && later->timestamp > earlier->timestamp &&
           ((counted && counted <= MOST_LOST_FRAMES) || service == TRANSITION_CONFIGURE ||
            service == TRANSITION_BEGIN_RUN);
}

struct arrival arrival_check(struct arrival_checker *checker, const struct frame_head *heads)
{
    struct ingest_counters *counters = &checker->counters;
    struct timing_header timing = heads[0].timing;
    enum transition service = timing_service(&timing);
    uint32_t most_bytes =
        service == TRANSITION_L1_ACCEPT || checker->line_bytes ? checker->event_bytes : sizeof timing;
    uint32_t least_bytes = checker->line_bytes ? BATCHER_SHORTEST_LINE + sizeof timing : most_bytes;
    const struct ingest_counters before = *counters;
    unsigned damage = 0;
    for (uint32_t card = 0; card < checker->cards; card++) {
        unsigned transfer = transfer_damage(&heads[card].dma, least_bytes, most_bytes);
        bool unlike = !are_alike(heads[card].timing, timing);
        counters->bytes += heads[card].dma.bytes;
        counters->dma_errors += transfer != 0;
        counters->header_errors += unlike || timing_error_bit(&heads[card].timing);
        damage |= transfer | (unlike ? DAMAGE_OUT_OF_SYNCH : 0);
    }
    struct arrival arrival = {timing, (uint16_t)damage, service == TRANSITION_L1_ACCEPT && !damage,
                              .keep = true};
    if (is_drained(checker, &arrival)) {
        *counters = before;
        return (struct arrival){timing, arrival.damage, .discarded = true};
    }
    if (counters->header_errors != before.header_errors)
        note(checker, "header_errors", &timing, 0);
    if (service != TRANSITION_CONFIGURE)
        check_order(checker, &arrival);
    if (arrival.discarded)
        return arrival;

    /* Dead time leaves gaps in the pulse IDs; only a gap in the counter is a loss. */
    uint32_t counter =
        (service == TRANSITION_BEGIN_RUN ? checker->counter_offset : checker->last.counter) + 1;
    uint32_t skipped = (timing.counter - counter) & TIMING_COUNTER_MASK;
    if (service != TRANSITION_CONFIGURE && skipped) {
        counters->counter_jumps++;
        note(checker, "counter_jumps", &timing, skipped);
    }
    checker->last = timing;
    follow_transition(checker, service);
    checker->events += service == TRANSITION_L1_ACCEPT;
    return arrival;
}
