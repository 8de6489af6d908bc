/* The public calls on a card: a readout of one, and a record of who has each buffer. */
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "harness/library/call.h"
#include "pipeline/ingest/readout.h"

#define LINK_CHECK_NS (20 * NS_PER_MS)
#define FIRST_SETTINGS_SIZE SIZE_THROUGH(struct beamrig_settings, line_bytes)
#define FIRST_INFO_SIZE SIZE_THROUGH(struct beamrig_info, route)
#define FIRST_FRAME_SIZE SIZE_THROUGH(struct beamrig_frame, env)

enum {
    USUAL_CONNECT_MS = 60000,
    MOST_SCANNED = 64, /* on a GPU, one look costs as much for many buffers as for one */
};

enum phase {
    OPENED,
    ALLOCATED,
    STARTED,
    BROKEN, /* half allocated or half started */
};

struct beamrig_card {
    struct device device;
    struct fibre fibre; /* of a model */
    struct readout *readout;
    struct device_queue *queue;
    struct beamrig_info info;
    enum phase phase;
    bool ended;
    atomic_bool aborted;
    uint64_t next_link_check;

    bool posted[CARD_MAX_BUFFERS]; /* until its frame is handed over */
    uint32_t next_buffer;
    struct frame_head
        *heads; /* of the last scan; those from `handed` to `found` are still to be handed over */
    uint32_t handed, found;
};

static uint64_t deadline_after(uint32_t timeout_ms)
{
    return clock_now() + (timeout_ms == BEAMRIG_FOREVER ? UINT64_MAX / 2 : timeout_ms * NS_PER_MS);
}

static enum status enter(const struct beamrig_card *card, enum phase first, enum phase last,
                         struct error *error)
{
    static const char *const states[] = {"has no buffers yet", "has its buffers, and has not been started",
                                         "has been started", "has failed, and can only be closed"};
    if (!card)
        return FAIL(error, STATUS_BAD_INPUT, "the card is NULL");
    if (card->phase < first || card->phase > last)
        return FAIL(error, STATUS_BAD_INPUT, "a call out of order: the card %s", states[card->phase]);
    return card->device.ops->enter(&card->device, error);
}

/* Not by device_open(), which logs, and sets up CUDA as our own programs want it. */
static enum status open_device(struct device *device, const struct beamrig_settings *settings,
                               struct error *error)
{
    bool absent;
    if (settings->memory == BEAMRIG_HOST_MEMORY) {
        *device = (struct device){.ops = &cpu_device_ops, .kind = BACKEND_CPU};
        return STATUS_OK;
    }
    if (settings->memory != BEAMRIG_GPU_MEMORY)
        return FAIL(error, STATUS_BAD_INPUT, "memory is %u, neither the host's nor a GPU's",
                    settings->memory);
    device->ordinal = (int)min_u64(settings->gpu, INT_MAX);
    return cuda_device_open(device, ALONE_ON_HOST, &absent, error);
}

static enum status find_emulator(struct beamrig_card *card, const struct beamrig_settings *settings,
                                 struct readout_settings *readout, struct error *error)
{
    size_t model = CARD_C1100;
    if (settings->model)
        TRY(name_find(settings->model, card_names, "model", &model, error));
    TRY(fibre_check_address(settings->source, error));
    TRY(fibre_connect_by(&card->fibre, settings->source,
                         deadline_after(settings->timeout_ms ? settings->timeout_ms : USUAL_CONNECT_MS),
                         error));
    const struct fibre_shape *shape = card->fibre.shape;
    if (settings->panel >= shape->panels)
        return FAIL(error, STATUS_BAD_INPUT, "panel %u: the emulator sends panels 0 to %u", settings->panel,
                    shape->panels - 1);
    if (settings->line_bytes && settings->line_bytes != shape->framing.line_bytes)
        return FAIL(error, STATUS_BAD_INPUT, "line_bytes is %u, and the emulator's is %u",
                    settings->line_bytes, shape->framing.line_bytes);
    card->info = (struct beamrig_info){.frame_bytes = fibre_payload_limit(shape),
                                       .rows = shape->rows,
                                       .cols = shape->cols,
                                       .line_bytes = shape->framing.line_bytes};
    readout->fibre = &card->fibre;
    readout->model = (enum card_kind)model;
    readout->first_panel = settings->panel;
    return STATUS_OK;
}

static enum status open_card(struct beamrig_card *card, const struct beamrig_settings *theirs,
                             struct error *error)
{
    struct beamrig_settings settings = {0};
    TRY(call_read_struct(&settings, sizeof settings, FIRST_SETTINGS_SIZE, theirs, "settings", error));
    const uint32_t line = card->info.line_bytes = settings.line_bytes;
    if (!settings.source || (settings.source[0] != '/' && !fibre_is_address(settings.source)))
        return FAIL(error, STATUS_BAD_INPUT, "source '%s' is neither /dev/datadev_N nor fibre:NAME",
                    settings.source ? settings.source : "");
    if (line && line != 8 && line != 16 && line != 32 && line != 64)
        return FAIL(error, STATUS_BAD_INPUT, "line_bytes is %u, not 0, 8, 16, 32 or 64", line);
    TRY(open_device(&card->device, &settings, error));

    struct readout_settings readout = {.device = &card->device, .cards = 1};
    if (fibre_is_address(settings.source))
        TRY(find_emulator(card, &settings, &readout, error));
    else
        readout.paths = settings.source;
    TRY(readout_open(&readout, &card->readout, error));
    if (!readout.fibre)
        card->readout->ring.line_bytes = card->readout->ring.lead_bytes = line;
    card->info.most_buffers = card->readout->most_buffers;
    card->info.route = card->readout->route;
    TRY(device_acquire(&card->device, RESOURCE_HOST_MEMORY, MOST_SCANNED * sizeof *card->heads, &card->heads,
                       error));
    return device_acquire(&card->device, RESOURCE_URGENT_QUEUE, 0, &card->queue, error);
}

enum beamrig_status beamrig_open(const struct beamrig_settings *settings, struct beamrig_card **card)
{
    struct error error;
    if (!card)
        return call_end_with(BEAMRIG_BAD_INPUT, "the place for the card is NULL");
    if (!(*card = calloc(1, sizeof **card)))
        return call_end(FAIL_NO_MEMORY(&error), &error);
    (*card)->fibre = FIBRE_CLOSED;
    enum status status = open_card(*card, settings, &error);
    if (status) {
        beamrig_close(*card);
        *card = NULL;
    }
    return call_end(status, &error);
}

void beamrig_close(struct beamrig_card *card)
{
    struct error unused;
    if (!card)
        return;
    if (card->device.ops)
        card->device.ops->enter(&card->device, &unused);
    readout_close(card->readout);
    device_close(&card->device);
    fibre_close(&card->fibre);
    free(card);
}

enum beamrig_status beamrig_get_info(struct beamrig_card *card, struct beamrig_info *info)
{
    struct error error;
    if (!card)
        return call_end_with(BEAMRIG_BAD_INPUT, "the card is NULL");
    enum status status = call_check_struct(info, FIRST_INFO_SIZE, "info", &error);
    if (!status)
        call_write_struct(info, &card->info, sizeof card->info);
    return call_end(status, &error);
}

static uint32_t head_bytes(const struct beamrig_card *card)
{
    return card->info.line_bytes + (uint32_t)sizeof(struct timing_header);
}

static enum status allocate(struct beamrig_card *card, uint32_t count, uint32_t frame_bytes,
                            struct error *error)
{
    TRY(enter(card, OPENED, OPENED, error));
    frame_bytes = frame_bytes ? frame_bytes : card->info.frame_bytes;
    if (frame_bytes < head_bytes(card) || frame_bytes > GIB)
        return FAIL(error, STATUS_BAD_INPUT, "frame_bytes is %u, outside %u to 1 GiB%s", frame_bytes,
                    head_bytes(card), frame_bytes ? "" : "; a real card does not know its detector");
    enum status status =
        readout_allocate(card->readout, count, readout_stride(frame_bytes), frame_bytes, error);
    card->phase = !status ? ALLOCATED : card->readout->ring.memory ? BROKEN : OPENED;
    return status;
}

enum beamrig_status beamrig_allocate(struct beamrig_card *card, uint32_t count, uint32_t frame_bytes)
{
    struct error error;
    return call_end(allocate(card, count, frame_bytes, &error), &error);
}

static enum status post_one(struct beamrig_card *card, uint32_t buffer, struct error *error)
{
    if (buffer >= card->readout->ring.buffers)
        return FAIL(error, STATUS_BAD_INPUT, "buffer %u: the card has 0 to %u", buffer,
                    card->readout->ring.buffers - 1);
    if (card->posted[buffer])
        return FAIL(error, STATUS_BAD_INPUT, "buffer %u is with the card already", buffer);
    /* Arming frees them all. */
    if (card->phase == STARTED) {
        TRY(readout_clear(card->readout, card->queue, buffer, 1, error));
        TRY(card->device.ops->finish(card->queue, error));
        TRY(readout_free(card->readout, buffer, 1, error));
    }
    card->posted[buffer] = true;
    return STATUS_OK;
}

static enum status post(struct beamrig_card *card, uint32_t buffer, struct error *error)
{
    TRY(enter(card, ALLOCATED, STARTED, error));
    if (buffer != BEAMRIG_ALL_BUFFERS)
        return post_one(card, buffer, error);
    for (buffer = 0; buffer < card->readout->ring.buffers; buffer++)
        if (!card->posted[buffer])
            TRY(post_one(card, buffer, error));
    return STATUS_OK;
}

enum beamrig_status beamrig_post(struct beamrig_card *card, uint32_t buffer)
{
    struct error error;
    return call_end(post(card, buffer, &error), &error);
}

enum beamrig_status beamrig_give_back(struct beamrig_card *card, const struct beamrig_frame *frame)
{
    struct error error;
    enum status status = enter(card, STARTED, STARTED, &error);
    if (!status)
        status = call_check_struct(frame, FIRST_FRAME_SIZE, "frame", &error);
    if (status)
        return call_end(status, &error);
    const struct buffer_ring *ring = &card->readout->ring;
    if (frame->buffer >= ring->buffers ||
        frame->data != ring_buffer(ring, frame->buffer, 0) + ring->bus_width)
        return call_end_with(BEAMRIG_BAD_INPUT, "the frame does not come from this card");
    return call_end(post_one(card, frame->buffer, &error), &error);
}

static enum status start(struct beamrig_card *card, struct error *error)
{
    TRY(enter(card, ALLOCATED, ALLOCATED, error));
    for (uint32_t buffer = 0; buffer < card->readout->ring.buffers; buffer++)
        if (!card->posted[buffer])
            return FAIL(error, STATUS_BAD_INPUT, "buffer %u has not been posted", buffer);
    card->phase = BROKEN;
    TRY(readout_arm(card->readout, error));
    readout_start(card->readout);
    card->phase = STARTED;
    return STATUS_OK;
}

enum beamrig_status beamrig_start(struct beamrig_card *card)
{
    struct error error;
    return call_end(start(card, &error), &error);
}

static enum status scan(struct beamrig_card *card, uint32_t count, struct error *error)
{
    struct readout *readout = card->readout;
    card->handed = card->found = 0;
    if (!count)
        return STATUS_OK;
    TRY(readout->doorbells->scan(card->queue, &readout->ring, card->next_buffer, count, card->heads, error));
    TRY(card->device.ops->finish(card->queue, error));
    while (card->found < count && card->heads[card->found].dma.bytes)
        card->found++;
    return STATUS_OK;
}

/* A buffer that the caller holds still has its old doorbell, so the scan stops before it. */
static enum status look(struct beamrig_card *card, struct error *error)
{
    struct readout *readout = card->readout;
    const uint32_t buffers = readout->ring.buffers;
    uint32_t count = 0;
    bool busy = false;
    TRY(readout_poll(readout, &busy, error));
    if (card->handed < card->found)
        return STATUS_OK;
    while (count < min_u64(MOST_SCANNED, buffers) && card->posted[(card->next_buffer + count) % buffers])
        count++;
    TRY(scan(card, count, error));
    if (readout->needs_second_scan)
        TRY(scan(card, card->found, error));
    if (card->found || clock_now() < card->next_link_check)
        return STATUS_OK;
    card->next_link_check = clock_now() + LINK_CHECK_NS;
    return readout_check(readout, error);
}

static struct beamrig_frame describe(const struct beamrig_card *card, const struct frame_head *head)
{
    const struct readout *readout = card->readout;
    uint8_t *data = ring_buffer(&readout->ring, card->next_buffer, 0) + readout->ring.bus_width;
    struct beamrig_frame frame = {.buffer = card->next_buffer,
                                  .data = data,
                                  .bytes = (uint32_t)min_u64(head->dma.bytes, readout->frame_bytes)};
    const uint32_t before_body = (uint32_t)(head->lead_bytes + sizeof head->timing);
    const bool has_header = frame.bytes >= before_body;
    if (head->dma.status & DMA_OVERFLOW || head->dma.bytes > frame.bytes)
        frame.flags |= BEAMRIG_FRAME_TRUNCATED;
    if (head->dma.status & ~(DMA_OVERFLOW | DMA_START_OF_FRAME) || !has_header ||
        timing_error_bit(&head->timing))
        frame.flags |= BEAMRIG_FRAME_CORRUPTED;
    if (!has_header)
        return frame;
    frame.body_bytes = frame.bytes - before_body;
    frame.body = frame.body_bytes ? data + before_body : NULL;
    frame.service = timing_service(&head->timing);
    frame.pulse_id = timing_pulse_id(&head->timing);
    frame.timestamp = head->timing.timestamp;
    frame.counter = head->timing.counter & TIMING_COUNTER_MASK;
    frame.env = head->timing.env;
    return frame;
}

/* A model's emulator waits to hear that its run has arrived. */
static enum status end_run(struct beamrig_card *card, struct error *error)
{
    for (bool busy = false; !readout_is_idle(card->readout);)
        TRY(readout_poll(card->readout, &busy, error));
    readout_finish(card->readout);
    card->ended = true;
    return STATUS_OK;
}

static enum status hand_over(struct beamrig_card *card, struct beamrig_frame *theirs, struct error *error)
{
    const struct beamrig_frame frame = describe(card, &card->heads[card->handed]);
    if (card->fibre.shape && frame.service == BEAMRIG_UNCONFIGURE)
        TRY(end_run(card, error));
    call_write_struct(theirs, &frame, sizeof frame);
    card->handed++;
    card->posted[frame.buffer] = false;
    card->next_buffer = (frame.buffer + 1) % card->readout->ring.buffers;
    return STATUS_OK;
}

static enum status give_up(const struct beamrig_card *card, uint32_t timeout_ms, struct error *error)
{
    if (card->posted[card->next_buffer])
        return FAIL(error, STATUS_TOO_SLOW, "no frame in %u ms", timeout_ms);
    return FAIL(error, timeout_ms == BEAMRIG_FOREVER ? STATUS_BAD_INPUT : STATUS_TOO_SLOW,
                "no frame can come until buffer %u is given back", card->next_buffer);
}

enum beamrig_status beamrig_wait(struct beamrig_card *card, uint32_t timeout_ms, struct beamrig_frame *frame)
{
    struct error error;
    const uint64_t deadline = deadline_after(timeout_ms);
    enum status status = enter(card, STARTED, STARTED, &error);
    if (!status)
        status = call_check_struct(frame, FIRST_FRAME_SIZE, "frame", &error);
    while (!status) {
        if (atomic_load(&card->aborted))
            return call_end_with(BEAMRIG_ABORTED, "the card was aborted");
        if (card->ended)
            return call_end_with(BEAMRIG_ENDED, "the emulator's run has ended");
        if ((status = look(card, &error)))
            break;
        if (card->handed < card->found)
            return call_end(hand_over(card, frame, &error), &error);
        if (clock_now() >= deadline || (timeout_ms == BEAMRIG_FOREVER && !card->posted[card->next_buffer]))
            status = give_up(card, timeout_ms, &error);
        else
            clock_nap();
    }
    return call_end(status, &error);
}

void beamrig_abort(struct beamrig_card *card)
{
    if (card)
        atomic_store(&card->aborted, true);
}
