#include "pipeline/ingest/realigner.h"

#include <stdlib.h>

#include "common/base/util.h"

enum phase {
    PHASE_IDLE,
    PHASE_SCANNING,
    PHASE_COPYING,
};

struct card_place {
    uint64_t next;  /* of the card's frames: the first that has not been given back */
    uint64_t rung;  /* the first whose doorbell the last scan did not see */
    uint32_t taken; /* from there on, by this batch */

    /* These frames follow each other in both rings, and their copy has not been queued yet. */
    uint32_t from, to, run;
};

struct realigner {
    struct readout *readout;
    struct device *device;
    struct buffer_ring ring;
    struct device_queue *queue;
    struct device_mark *done;

    enum phase phase;
    uint64_t position; /* of the batch, in the second ring */
    uint32_t most, scanned, count;
    struct frame_head *heads; /* (card, most) */
    struct frame_head *row;   /* one event's, by card */
    struct arrival *arrivals;
    struct card_place cards[];
};

enum status realigner_open(struct readout *readout, uint64_t position, uint32_t most,
                           struct realigner **opened, struct error *error)
{
    const struct buffer_ring *ring = &readout->ring;
    struct device *device = readout->settings.device;
    struct realigner *realigner = *opened =
        calloc(1, sizeof *realigner + ring->cards * sizeof *realigner->cards);
    if (!realigner)
        return FAIL_NO_MEMORY(error);
    *realigner = (struct realigner){readout, device, *ring, .position = position, .most = most};
    realigner->row = calloc(ring->cards, sizeof *realigner->row);
    realigner->arrivals = calloc(most, sizeof *realigner->arrivals);
    if (!realigner->row || !realigner->arrivals)
        return FAIL_NO_MEMORY(error);
    for (uint32_t card = 0; card < ring->cards; card++)
        realigner->cards[card].next = realigner->cards[card].rung = position;
    TRY(device_acquire(device, RESOURCE_MEMORY, ring->stride * ring->buffers * ring->cards,
                       &realigner->ring.memory, error));
    TRY(device_acquire(device, RESOURCE_HOST_MEMORY, sizeof(struct frame_head) * most * ring->cards,
                       &realigner->heads, error));
    TRY(device_acquire(device, RESOURCE_URGENT_QUEUE, 0, &realigner->queue, error));
    return device_acquire(device, RESOURCE_MARK, 0, &realigner->done, error);
}

void realigner_free(struct realigner *realigner)
{
    if (!realigner)
        return;
    free(realigner->row);
    free(realigner->arrivals);
    free(realigner);
}

const struct buffer_ring *realigner_ring(const struct realigner *realigner)
{
    return &realigner->ring;
}

/* One card's buffers make a ring of their own, on which the doorbells' calls work as they are. */
static struct buffer_ring ring_of_card(const struct realigner *realigner, uint32_t card)
{
    struct buffer_ring ring = realigner->readout->ring;
    ring.memory = ring_buffer(&ring, 0, card);
    ring.stride *= ring.cards;
    ring.cards = 1;
    ring.free_lists = ring.free_lists ? ring.free_lists + card : NULL;
    return ring;
}

static enum status scan(struct realigner *realigner, uint32_t room, struct error *error)
{
    realigner->scanned = (uint32_t)min_u64(room, realigner->most);
    for (uint32_t card = 0; card < realigner->ring.cards; card++) {
        const struct buffer_ring ring = ring_of_card(realigner, card);
        TRY(realigner->readout->doorbells->scan(
            realigner->queue, &ring, (uint32_t)(realigner->cards[card].next % ring.buffers),
            realigner->scanned, realigner->heads + (size_t)card * realigner->most, error));
    }
    realigner->phase = PHASE_SCANNING;
    return realigner->device->ops->set_mark(realigner->queue, realigner->done, error);
}

/* Where a header may trail its doorbell, a frame counts only once two scans have seen it. */
static void hide_new_frames(struct realigner *realigner, uint32_t card)
{
    struct card_place *place = &realigner->cards[card];
    struct frame_head *heads = realigner->heads + (size_t)card * realigner->most;
    const uint64_t seen_earlier = place->rung - place->next;
    uint32_t seen = 0;
    while (seen < realigner->scanned && heads[seen].dma.bytes)
        seen++;
    place->rung = place->next + seen;
    if (seen_earlier < seen)
        heads[seen_earlier].dma.bytes = 0;
}

/* Fills the row with each card's next head, and returns the earliest. Until all cards have one, it cannot be
 * told which that is. */
static const struct frame_head *find_earliest(struct realigner *realigner)
{
    const struct frame_head *earliest = NULL;
    for (uint32_t card = 0; card < realigner->ring.cards; card++) {
        const struct frame_head *head =
            realigner->heads + (size_t)card * realigner->most + realigner->cards[card].taken;
        if (!head->dma.bytes)
            return NULL;
        realigner->row[card] = *head;
        if (!earliest || arrival_follows(&earliest->timing, &head->timing))
            earliest = head;
    }
    return earliest;
}

static enum status flush_copy(struct realigner *realigner, uint32_t card, struct error *error)
{
    const struct buffer_ring *ring = &realigner->ring;
    struct card_place *place = &realigner->cards[card];
    const size_t step = ring->stride * ring->cards;
    const struct device_copy copy = {ring_buffer(ring, place->to, card),
                                     ring_buffer(&realigner->readout->ring, place->from, card),
                                     ring->bus_width + realigner->readout->frame_bytes,
                                     place->run,
                                     step,
                                     step};
    place->run = 0;
    return copy.rows ? realigner->device->ops->copy(realigner->queue, &copy, error) : STATUS_OK;
}

static enum status take_frame(struct realigner *realigner, uint32_t card, struct error *error)
{
    struct card_place *place = &realigner->cards[card];
    const uint32_t from = (uint32_t)((place->next + place->taken++) % realigner->ring.buffers);
    const uint32_t to = (uint32_t)((realigner->position + realigner->count) % realigner->ring.buffers);
    if (!place->run || from != place->from + place->run || to != place->to + place->run) {
        TRY(flush_copy(realigner, card, error));
        place->from = from;
        place->to = to;
    }
    place->run++;
    return STATUS_OK;
}

/* A card that is already past the earliest frame counts as having sent it with no bytes. That is no error of
 * its own where the frame is one that came again or too late. */
static enum status take_event(struct realigner *realigner, const struct timing_header *earliest,
                              struct arrival_checker *checker, struct error *error)
{
    const uint64_t dma_errors = checker->counters.dma_errors;
    for (uint32_t card = 0; card < realigner->ring.cards; card++) {
        if (arrival_follows(&realigner->row[card].timing, earliest))
            realigner->row[card] = (struct frame_head){.timing = *earliest};
        else
            TRY(take_frame(realigner, card, error));
    }
    struct arrival *arrival = &realigner->arrivals[realigner->count++];
    *arrival = arrival_check(checker, realigner->row);
    if (arrival->discarded)
        checker->counters.dma_errors = dma_errors;
    return STATUS_OK;
}

static enum status match(struct realigner *realigner, struct arrival_checker *checker, struct error *error)
{
    for (uint32_t card = 0; realigner->readout->needs_second_scan && card < realigner->ring.cards; card++)
        hide_new_frames(realigner, card);
    for (const struct frame_head *earliest;
         realigner->count < realigner->scanned && (earliest = find_earliest(realigner));)
        TRY(take_event(realigner, &earliest->timing, checker, error));
    for (uint32_t card = 0; card < realigner->ring.cards; card++) {
        const struct buffer_ring ring = ring_of_card(realigner, card);
        const struct card_place *place = &realigner->cards[card];
        TRY(flush_copy(realigner, card, error));
        if (place->taken)
            TRY(realigner->readout->doorbells->clear(
                realigner->queue, &ring, (uint32_t)(place->next % ring.buffers), place->taken, error));
    }
    realigner->phase = PHASE_COPYING;
    return realigner->device->ops->set_mark(realigner->queue, realigner->done, error);
}

static enum status give_back(struct realigner *realigner, struct error *error)
{
    struct readout *readout = realigner->readout;
    for (uint32_t card = 0; card < readout->ring.cards; card++)
        for (struct card_place *place = &realigner->cards[card]; place->taken; place->taken--)
            TRY(readout->ops->free(readout, card, (uint32_t)(place->next++ % readout->ring.buffers), error));
    return STATUS_OK;
}

enum status realigner_take(struct realigner *realigner, struct arrival_checker *checker, uint32_t room,
                           struct arrival *arrivals, uint32_t *count, struct error *error)
{
    const struct device_ops *ops = realigner->device->ops;
    bool is_done = false;
    if (realigner->phase == PHASE_IDLE && room)
        TRY(scan(realigner, room, error));
    if (realigner->phase != PHASE_IDLE)
        TRY(ops->test_mark(realigner->done, &is_done, error));
    if (is_done && realigner->phase == PHASE_SCANNING) {
        TRY(match(realigner, checker, error));
        TRY(ops->test_mark(realigner->done, &is_done, error));
    }
    if (!is_done)
        return STATUS_OK;
    *count = realigner->count;
    memcpy(arrivals, realigner->arrivals, *count * sizeof *arrivals);
    realigner->position += *count;
    realigner->count = 0;
    realigner->phase = PHASE_IDLE;
    return give_back(realigner, error);
}
