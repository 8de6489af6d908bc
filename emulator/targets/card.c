/* Sends each panel's frames out through a real card. With a fibre too, its consumer reads them from its own
 * cards. */
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/stop.h"
#include "common/base/util.h"
#include "common/link/datadev.h"
#include "emulator/targets/target.h"

#define LONGEST_STALL_NS (30 * NS_PER_SECOND)

struct sender {
    const struct fibre *fibre;
    uint32_t count;
    struct datadev cards[];
};

static bool claims(const struct link_settings *settings, const char *address)
{
    return datadev_is_address(address) || (fibre_is_address(address) && settings->card.paths[0]);
}

static enum status open_cards(const struct target_request *request, void **state, struct error *error)
{
    const struct fibre_shape *shape = request->fibre->shape;
    struct sender *sender = *state = calloc(1, sizeof *sender + shape->panels * sizeof(struct datadev));
    if (!sender)
        return FAIL_NO_MEMORY(error);
    const struct link_settings *settings = request->settings;
    const char *cards = datadev_is_address(request->address) ? request->address
                        : settings->card.send_paths[0]       ? settings->card.send_paths
                                                             : settings->card.paths;
    sender->fibre = request->fibre;
    sender->count = shape->panels;
    for (uint32_t i = 0; i < sender->count; i++) {
        TRY(datadev_open(&sender->cards[i], cards, i, error));
        TRY(datadev_map_buffers(&sender->cards[i], error));
    }
    return STATUS_OK;
}

static enum status take_buffer(const struct datadev *card, uint32_t *index, struct error *error)
{
    int taken;
    for (uint64_t start = clock_now(); (taken = ioctl(card->descriptor, DATADEV_TAKE_TX, 0)) < 0;
         clock_nap()) {
        TRY(stop_check(error));
        if (clock_now() - start > LONGEST_STALL_NS)
            return FAIL(
                error, STATUS_HOST,
                "%s has sent nothing for %.0f s: its link is down, or the far end has stopped reading",
                card->path, seconds_of(LONGEST_STALL_NS));
    }
    *index = (uint32_t)taken;
    return STATUS_OK;
}

/* A frame that is longer than the driver's buffers goes in several. */
static enum status send_frame(const struct sender *sender, const struct fibre_descriptor *all, uint32_t panel,
                              struct error *error)
{
    const struct datadev *card = &sender->cards[panel];
    struct fibre_descriptor own;
    if (!fibre_describe_panel(sender->fibre->shape, all, panel, &own))
        return STATUS_OK;
    for (size_t sent = 0, whole = 1; sent < whole; sent += card->buffer_bytes) {
        struct datadev_write piece = {.destination = card->destination};
        TRY(take_buffer(card, &piece.index, error));
        whole = fibre_payload(sender->fibre, &own, panel, sent, datadev_buffer(card, piece.index),
                              card->buffer_bytes);
        piece.bytes = (uint32_t)min_u64(whole - sent, card->buffer_bytes);
        piece.flags =
            (sent ? 0 : DATADEV_START_OF_FRAME) | (sent + piece.bytes < whole ? DATADEV_CONTINUES : 0);
        if (write(card->descriptor, &piece, sizeof piece) < 0)
            return datadev_failure(card, "sending on this lane", error);
    }
    return STATUS_OK;
}

static enum status send_frames(void *state, const struct fibre_descriptor *descriptor, struct error *error)
{
    const struct sender *sender = state;
    for (uint32_t panel = 0; panel < sender->count; panel++)
        TRY(send_frame(sender, descriptor, panel, error));
    return STATUS_OK;
}

static void close_cards(void *state)
{
    struct sender *sender = state;
    for (uint32_t i = 0; i < sender->count; i++)
        datadev_close(&sender->cards[i]);
    free(sender);
}

const struct target card_target = {
    .claims = claims, .open = open_cards, .send = send_frames, .close = close_cards, .way = BY_DRIVER};
