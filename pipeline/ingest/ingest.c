#include "pipeline/ingest/ingest.h"

#include <inttypes.h>

#include "common/base/log.h"
#include "common/base/util.h"
#include "pipeline/chunk.h"

uint32_t ingest_zeros_start(const struct fibre_shape *shape)
{
    return (uint32_t)round_up(fibre_payload_limit(shape), CARD_WIDEST_BUS) + CARD_WIDEST_BUS;
}

uint64_t ingest_buffer_bytes(const struct detector *detector, const struct fibre_shape *shape)
{
    if (shape->framing.line_bytes) {
        const struct batcher_layout layout = batcher_layout_of(detector);
        return readout_stride((uint64_t)ingest_zeros_start(shape) +
                              (layout.pieces > 1 ? layout.piece_bytes : 0));
    }
    /* Kernels read whole chunks. */
    return readout_stride(
        fibre_payload_bytes(shape, round_up(fibre_panel_bytes(shape), CHUNK_VALUES * sizeof(uint16_t))));
}

static enum status open_readout(const struct pipeline_run *run, struct readout **readout, struct error *error)
{
    *readout = NULL;
    const struct readout_settings settings = {
        .device = run->device,
        .paths = run->link->card.paths,
        .first_panel = run->first_panel,
        .cards = run->constants->panels,
        .fibre = run->fibre,
        .route = run->link->card.route,
        .model = run->link->card.kind,
        .resident = link_rows[run->link->kind].resident && !run_is_fed(run),
        .feed = run_is_fed(run) ? run->feed : NULL,
    };
    return readout_open(&settings, readout, error);
}

enum status ingest_most_buffers(const struct pipeline_run *run, uint32_t *most, struct error *error)
{
    struct readout *readout;
    enum status status = open_readout(run, &readout, error);
    *most = status ? 0 : readout->most_buffers;
    readout_close(readout);
    return status;
}

enum status ingest_open(struct ingest *ingest, const struct pipeline_run *run, uint32_t buffers,
                        uint32_t batch, struct error *error)
{
    const struct fibre_shape *shape = run->fibre->shape;
    struct device *device = run->device;
    *ingest = (struct ingest){
        .device = device,
        .checker = {run->constants->panels, fibre_payload_limit(shape),
                    .line_bytes = shape->framing.line_bytes, .counter_offset = shape->counter_offset},
        .most = batch,
    };
    /* An emulator's Unconfigure is its last word. A real DAQ may change its mind and configure again. */
    if (run->link->card.paths[0] && !run->from[0])
        ingest->checker.least_runs = 1;
    TRY(device_acquire(device, RESOURCE_HOST_MEMORY,
                       sizeof(struct frame_head) * batch * run->constants->panels, &ingest->heads, error));
    TRY(device_acquire(device, RESOURCE_URGENT_QUEUE, 0, &ingest->queue, error));
    TRY(device_acquire(device, RESOURCE_MARK, 0, &ingest->scanned, error));
    TRY(open_readout(run, &ingest->readout, error));
    TRY(readout_allocate(ingest->readout, buffers, ingest_buffer_bytes(run->detector, shape),
                         ingest->checker.event_bytes, error));
    if (!ingest->readout->settings.resident)
        ingest->readout->ring.spoil_bytes = (uint32_t)fibre_panel_bytes(shape);
    ingest->ring = ingest->readout->ring;
    return readout_arm(ingest->readout, error);
}

void ingest_close(struct ingest *ingest)
{
    realigner_free(ingest->realigner);
    ingest->realigner = NULL;
    readout_close(ingest->readout);
    ingest->readout = NULL;
}

static enum status start_scan(struct ingest *ingest, uint32_t room, struct error *error)
{
    /* A buffer that is still held has its old doorbell. */
    uint64_t unheld = ingest->ring.buffers - (ingest->taken - ingest->given_back);
    ingest->scanning = (uint32_t)min_u64(min_u64(ingest->most, room), unheld);
    if (!ingest->scanning)
        return STATUS_OK;
    ingest->bytes_fetched += sizeof(struct frame_head) * ingest->scanning * ingest->ring.cards;
    TRY(ingest->readout->doorbells->scan(ingest->queue, &ingest->ring,
                                         (uint32_t)(ingest->taken % ingest->ring.buffers), ingest->scanning,
                                         ingest->heads, error));
    return ingest->device->ops->set_mark(ingest->queue, ingest->scanned, error);
}

static bool all_rang(const struct frame_head *heads, uint32_t cards)
{
    for (uint32_t card = 0; card < cards; card++)
        if (!heads[card].dma.bytes)
            return false;
    return true;
}

/* This counts the frames that the last scan lets us hand over. */
static uint32_t count_sound(struct ingest *ingest)
{
    const uint32_t cards = ingest->ring.cards;
    const uint64_t seen_earlier = ingest->rung - ingest->taken;
    uint32_t seen = 0;
    while (seen < ingest->scanning && all_rang(ingest->heads + (size_t)seen * cards, cards))
        seen++;
    ingest->rung = ingest->taken + seen;
    return ingest->readout->needs_second_scan ? (uint32_t)min_u64(seen, seen_earlier) : seen;
}

/* Frames before Configure are passed over, unless they show that no Configure could ever be recognised. */
static enum status check_drained(struct ingest *ingest, const struct arrival *arrival, struct error *error)
{
    enum transition service = timing_service(&arrival->timing);
    if (arrival->damage & DAMAGE_OUT_OF_SYNCH)
        return FAIL(
            error, STATUS_WRONG_DATA,
            "before Configure the cards deliver different frames: start drp-gpu between two runs, and "
            "give it the cards of one readout group");
    if (arrival->damage && service != TRANSITION_L1_ACCEPT)
        return FAIL(error, STATUS_WRONG_DATA,
                    "a frame before Configure is neither an event nor a whole transition (service %u): the "
                    "detector has another framing",
                    service);
    if (!ingest->has_drained)
        log_line("passing over %s and all else that comes before Configure", transition_name(service));
    ingest->has_drained = true;
    return STATUS_OK;
}

static bool are_in_step(const struct frame_head *heads, uint32_t cards)
{
    for (uint32_t card = 1; card < cards; card++)
        if (arrival_follows(&heads[card].timing, &heads->timing) ||
            arrival_follows(&heads->timing, &heads[card].timing))
            return false;
    return true;
}

static enum status take_realigned(struct ingest *ingest, uint32_t room, struct arrival *arrivals,
                                  uint32_t *count, struct error *error)
{
    const uint64_t held = ingest->taken - ingest->given_back;
    if (!ingest->realigner && held)
        return STATUS_OK;
    if (!ingest->realigner) {
        log_line("a card has lost or repeated a frame after pulse %" PRIu64
                 ", so from here on each frame is copied once more, to keep the cards in step",
                 timing_pulse_id(&ingest->checker.last));
        TRY(realigner_open(ingest->readout, ingest->taken, ingest->most, &ingest->realigner, error));
        ingest->ring = *realigner_ring(ingest->realigner);
    }
    TRY(realigner_take(ingest->realigner, &ingest->checker,
                       (uint32_t)min_u64(room, ingest->ring.buffers - held), arrivals, count, error));
    ingest->taken += *count;
    return STATUS_OK;
}

enum status ingest_take(struct ingest *ingest, uint32_t room, struct arrival *arrivals, uint32_t *count,
                        struct error *error)
{
    bool scanned = false;
    *count = 0;
    if (ingest->is_out_of_step)
        return take_realigned(ingest, room, arrivals, count, error);
    if (!ingest->scanning)
        TRY(start_scan(ingest, room, error));
    if (ingest->scanning)
        TRY(ingest->device->ops->test_mark(ingest->scanned, &scanned, error));
    if (!scanned)
        return STATUS_OK;

    const struct frame_head *heads = ingest->heads;
    struct arrival_checker *checker = &ingest->checker;
    for (const uint32_t sound = count_sound(ingest); *count < sound; heads += ingest->ring.cards) {
        ingest->is_out_of_step = checker->is_configured && !are_in_step(heads, ingest->ring.cards);
        if (ingest->is_out_of_step)
            break;
        struct arrival *arrival = &arrivals[(*count)++];
        *arrival = arrival_check(checker, heads);
        if (arrival->discarded && !checker->is_configured && !checker->has_ended)
            TRY(check_drained(ingest, arrival, error));
    }
    ingest->scanning = 0;
    ingest->taken += *count;
    return STATUS_OK;
}

enum status ingest_clear_doorbells(struct ingest *ingest, struct device_queue *queue, uint64_t first,
                                   uint32_t count, struct error *error)
{
    if (ingest->realigner)
        return STATUS_OK;
    return readout_clear(ingest->readout, queue, (uint32_t)(first % ingest->ring.buffers), count, error);
}

enum status ingest_give_back(struct ingest *ingest, uint32_t count, struct error *error)
{
    uint32_t first = (uint32_t)(ingest->given_back % ingest->ring.buffers);
    ingest->given_back += count;
    return ingest->realigner ? STATUS_OK : readout_free(ingest->readout, first, count, error);
}
