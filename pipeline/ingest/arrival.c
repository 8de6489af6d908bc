#include "pipeline/ingest/arrival.h"

#include <string.h>

#include "common/xtc2/format.h"

static unsigned transfer_damage(const struct dma_header *dma, uint32_t least_bytes, uint32_t most_bytes)
{
    if (dma->status & DMA_OVERFLOW || dma->bytes > most_bytes)
        return DAMAGE_TRUNCATED;
    if (dma->status & ~DMA_START_OF_FRAME)
        return DAMAGE_CORRUPTED;
    return dma->bytes < least_bytes ? DAMAGE_MISSING_DATA : 0;
}

struct arrival arrival_check(struct arrival_checker *checker, const struct frame_head *heads)
{
    struct ingest_counters *counters = &checker->counters;
    struct timing_header timing = heads[0].timing;
    enum transition service = timing_service(&timing);
    uint32_t most_bytes =
        service == TRANSITION_L1_ACCEPT || checker->line_bytes ? checker->event_bytes : sizeof timing;
    uint32_t least_bytes = checker->line_bytes ? checker->line_bytes + sizeof timing : most_bytes;
    unsigned damage = 0;
    for (uint32_t card = 0; card < checker->cards; card++) {
        unsigned transfer = transfer_damage(&heads[card].dma, least_bytes, most_bytes);
        bool unlike = memcmp(&heads[card].timing, &timing, sizeof timing) != 0;
        counters->bytes += heads[card].dma.bytes;
        counters->dma_errors += transfer != 0;
        counters->header_errors += unlike || timing_error_bit(&heads[card].timing);
        damage |= transfer | (unlike ? DAMAGE_OUT_OF_SYNCH : 0);
    }
    bool has_pixels = service == TRANSITION_L1_ACCEPT && !damage;

    /* Dead time leaves gaps in the pulse IDs; only a gap in the counter is a loss. */
    uint32_t counter = service == TRANSITION_BEGIN_RUN ? 1 : checker->last.counter + 1;
    if (service != TRANSITION_CONFIGURE) {
        counters->counter_jumps += ((timing.counter ^ counter) & TIMING_COUNTER_MASK) != 0;
        if (timing_pulse_id(&timing) <= timing_pulse_id(&checker->last)) {
            counters->out_of_order++;
            damage |= DAMAGE_OUT_OF_ORDER;
        }
    }
    checker->last = timing;
    checker->events += service == TRANSITION_L1_ACCEPT;
    return (struct arrival){timing, (uint16_t)damage, has_pixels, .keep = true};
}
