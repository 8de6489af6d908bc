/* Real cards as a readout: by GPUDirect, or through the driver's host buffers. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "firmware-models/real/real_card.h"
#include "pipeline/ingest/host_route.h"

struct port {
    struct real_card real;
    bool gpu_reaches_core;
    struct host_route host;
    uint64_t placed_by[DMA_ENGINE_DEPTH]; /* host.placed, after each submission under way */
};

struct cards {
    struct readout readout;
    bool direct;
    struct error why_not; /* direct */
    struct port ports[];
};

static struct cards *cards_of(struct readout *readout)
{
    return (struct cards *)readout;
}

static enum status of_card(const struct port *port, enum status status, struct error *error)
{
    if (status)
        error_prefix(error, "%s", port->real.device.path);
    return status;
}

static enum status take(struct readout *readout, struct dma_transfer *transfers, size_t capacity,
                        size_t *count, uint64_t *position, struct error *error)
{
    struct cards *cards = cards_of(readout);
    *count = 0;
    *position = readout->engine.submitted;
    for (uint32_t turn = 0; turn < readout->ring.cards; turn++) {
        uint32_t i = (uint32_t)((*position + turn) % readout->ring.cards);
        struct port *port = &cards->ports[i];
        TRY(host_route_take(&port->host, &port->real.device, i, transfers, capacity, count, error));
        port->placed_by[*position % DMA_ENGINE_DEPTH] = port->host.placed;
    }
    return STATUS_OK;
}

static enum status release(struct readout *readout, uint64_t position, struct error *error)
{
    for (uint32_t i = 0; i < readout->ring.cards; i++) {
        struct port *port = &cards_of(readout)->ports[i];
        TRY(host_route_release(&port->host, &port->real.device, port->placed_by[position % DMA_ENGINE_DEPTH],
                               error));
    }
    return STATUS_OK;
}

/* Leaves ring.free_lists NULL where the GPU may not write to the cards. */
static enum status let_gpu_free(struct readout *readout, struct error *error)
{
    uint32_t *lists[DETECTOR_MAX_PANELS];
    if (!readout->doorbells->reach || readout->settings.route == ROUTE_DIRECT_NO_ROOT)
        return STATUS_OK;
    for (uint32_t i = 0; i < readout->ring.cards; i++) {
        struct port *port = &cards_of(readout)->ports[i];
        uint32_t *page = readout->doorbells->reach(port->real.free_page, FREE_PAGE_BYTES);
        port->gpu_reaches_core = page;
        if (!page)
            return STATUS_OK;
        lists[i] = real_card_free_list(&port->real, page);
    }
    return device_upload(readout->settings.device, lists, readout->ring.cards * sizeof *lists,
                         &readout->ring.free_lists, error);
}

static enum status attach_directly(struct readout *readout, bool *refused, struct error *error)
{
    struct port *ports = cards_of(readout)->ports;
    if (readout->doorbells->admit_peers)
        TRY(readout->doorbells->admit_peers(readout->allocation, error));
    for (uint32_t i = 0; i < readout->ring.cards; i++) {
        struct card_buffers own = readout_buffers(readout, i);
        TRY(of_card(&ports[i], real_card_add_buffers(&ports[i].real, &own, refused, error), error));
    }
    TRY(let_gpu_free(readout, error));
    readout->needs_second_scan = true;
    snprintf(readout->route, sizeof readout->route, "GPUDirect, core version %u; %s",
             ports->real.card.layout.version,
             readout->ring.free_lists ? "the GPU frees the buffers"
             : readout->doorbells->reach
                 ? "the host frees the buffers, as the GPU needs CAP_SYS_ADMIN for that"
                 : "the host frees the buffers");
    return STATUS_OK;
}

static enum status attach_to_host(struct readout *readout, struct error *error)
{
    struct cards *cards = cards_of(readout);
    if (readout->settings.route == ROUTE_DIRECT || readout->settings.route == ROUTE_DIRECT_NO_ROOT)
        return FAIL(error, STATUS_HOST, "no GPUDirect: %s", cards->why_not.message);
    for (uint32_t i = 0; i < readout->ring.cards; i++) {
        struct port *port = &cards->ports[i];
        real_card_remove_buffers(&port->real);
        TRY(host_route_open(&port->host, &port->real.device, readout, error));
    }
    snprintf(readout->route, sizeof readout->route,
             "copied from the driver's host buffers, without GPUDirect (%.190s)", cards->why_not.message);
    TRY(dma_engine_open(&readout->engine, readout, error));
    readout->engine.ring.lead_bytes = 0; /* a batch's head lines are in the payload already */
    return STATUS_OK;
}

static enum status attach(struct readout *readout, struct error *error)
{
    struct cards *cards = cards_of(readout);
    if (cards->direct) {
        bool refused = false;
        enum status status = attach_directly(readout, &refused, error);
        if (!refused)
            return status;
        cards->direct = false;
        cards->why_not = *error;
    }
    return attach_to_host(readout, error);
}

static enum status arm(struct readout *readout, struct error *error)
{
    struct cards *cards = cards_of(readout);
    /* A frame may have landed while the driver had writing on. */
    struct buffer_ring unfreed = readout->ring;
    unfreed.free_lists = NULL;
    TRY(readout->doorbells->clear(NULL, &unfreed, 0, unfreed.buffers, error));
    TRY(readout->settings.device->ops->finish(NULL, error));
    for (uint32_t i = 0; i < readout->ring.cards; i++) {
        struct port *port = &cards->ports[i];
        struct card_buffers own = readout_buffers(readout, i);
        if (cards->direct)
            own.first_address = 0;
        else
            TRY(of_card(port, card_route(&port->real.card, false, error), error));
        TRY(of_card(port, card_arm(cards->direct ? &port->real.card : &port->host.rotation.card, &own, error),
                    error));
    }
    return STATUS_OK;
}

static enum status poll_cards(struct readout *readout, bool *busy, struct error *error)
{
    return cards_of(readout)->direct ? STATUS_OK : dma_engine_poll(&readout->engine, busy, error);
}

static enum status free_buffer(struct readout *readout, uint32_t card, uint32_t buffer, struct error *error)
{
    struct port *port = &cards_of(readout)->ports[card];
    if (!cards_of(readout)->direct)
        return card_free_buffer(&port->host.rotation.card, buffer, error);
    if (!readout->ring.free_lists)
        __atomic_store_n(real_card_free_list(&port->real, port->real.free_page) + buffer, 1,
                         __ATOMIC_RELEASE);
    return STATUS_OK;
}

static enum status check_still_on(struct card *card, struct error *error)
{
    uint32_t control;
    TRY(card->read(card, REG_CONTROL, &control, error));
    if (control == UINT32_MAX)
        return FAIL(error, STATUS_HOST, "Control reads as all ones: the card has left the bus");
    if (!(control & card->layout.write_enable))
        return FAIL(error, STATUS_HOST,
                    "Control has writing off: another program or a reset has stopped the card");
    return STATUS_OK;
}

static enum status check(struct readout *readout, struct error *error)
{
    struct cards *cards = cards_of(readout);
    for (uint32_t i = 0; cards->direct && i < readout->ring.cards; i++)
        TRY(of_card(&cards->ports[i], check_still_on(&cards->ports[i].real.card, error), error));
    return STATUS_OK;
}

static void close_cards(struct readout *readout)
{
    struct cards *cards = cards_of(readout);
    struct error unused;
    /* Queued work may still read the driver's buffers, or write to the registers. */
    readout->settings.device->ops->finish(NULL, &unused);
    for (struct port *port = cards->ports; port < cards->ports + readout->ring.cards; port++) {
        if (port->gpu_reaches_core)
            readout->doorbells->leave(port->real.free_page);
        host_route_close(&port->host);
        real_card_close(&port->real);
    }
    dma_engine_close(&readout->engine);
    free(cards);
}

static void rule_out_direct(struct cards *cards, const char *cause)
{
    if (cards->direct)
        error_format(&cards->why_not, "%s", cause);
    cards->direct = false;
}

static enum status open_port(struct cards *cards, uint32_t index, struct error *error)
{
    struct readout *readout = &cards->readout;
    struct port *port = &cards->ports[index];
    const struct card *card = &port->real.card;
    TRY(real_card_open(&port->real, readout->settings.paths, readout->settings.first_panel + index, error));
    TRY(of_card(port, card_probe(&port->real.card, error), error));
    TRY(datadev_claim(&port->real.device, error));
    struct error unknown;
    error_format(&unknown, "CoreVersion is %u, and only 1 to %d are known", card->unknown_version,
                 CARD_CORE_VERSION);
    if (card->unknown_version)
        rule_out_direct(cards, unknown.message);
    else if (!card->layout.version)
        rule_out_direct(cards, "the firmware has no GPU path");
    else if (ioctl(port->real.device.descriptor, DATADEV_GPU_PRESENT, 0) != 1)
        rule_out_direct(cards, "the driver was built without it, or is older than the firmware");
    else if (datadev_is_listed_twice(&port->real.device, readout->settings.paths))
        rule_out_direct(cards, "panels share a card, and the GPU cannot tell its lanes apart");
    else if (card->bus_width != cards->ports->real.card.bus_width)
        rule_out_direct(cards, "the cards differ in bus width");
    return STATUS_OK;
}

enum status readout_open_cards(const struct readout_settings *settings, struct readout **readout,
                               struct error *error)
{
    static const struct readout_ops ops = {.attach = attach,
                                           .arm = arm,
                                           .poll = poll_cards,
                                           .take = take,
                                           .release = release,
                                           .free = free_buffer,
                                           .check = check,
                                           .close = close_cards};
    struct cards *cards = calloc(1, sizeof *cards + settings->cards * sizeof(struct port));
    if (!cards)
        return FAIL_NO_MEMORY(error);
    cards->readout = readout_of(&ops, settings);
    *readout = &cards->readout;
    cards->direct = true;
    /* An emulator that sends through the cards is done with each frame at once, and need not wait for us. */
    if (settings->fibre)
        fibre_release(settings->fibre, UINT64_MAX);
    if (settings->route == ROUTE_HOST)
        rule_out_direct(cards, "as asked");
    for (uint32_t i = 0; i < settings->cards; i++)
        TRY(open_port(cards, i, error));
    cards->readout.ring.bus_width =
        cards->direct ? cards->ports->real.card.bus_width : card_type_of(CARD_C1100)->bus_width;
    for (uint32_t i = 0; cards->direct && i < settings->cards; i++)
        if (cards->ports[i].real.card.max_buffers < cards->readout.most_buffers)
            cards->readout.most_buffers = cards->ports[i].real.card.max_buffers;
    return STATUS_OK;
}
