#include "emulator/targets/capture_replay.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/util.h"
#include "common/link/packets/receiver.h"

enum {
    MOST_ABSENT_FRAMES = 1024 /* each becomes an event, with golden data */
};

struct capture_replay {
    struct receiver receiver;
    struct assembler_settings settings;
    struct assembled_frame last;
    uint64_t closed;
};

static enum status start(struct capture_replay *replay, struct error *error)
{
    replay->closed = 0;
    TRY(carrier_rewind(&replay->receiver.carrier, error));
    return receiver_start(&replay->receiver, replay->settings, error);
}

/* *found is false at the end of the file. */
static enum status next_frame(struct capture_replay *replay, bool *found, struct error *error)
{
    struct receiver *receiver = &replay->receiver;
    enum reception reception = RECEPTION_OPEN;
    while (reception == RECEPTION_OPEN && !receiver->carrier.ended)
        TRY(receiver_poll(receiver, &reception, error));
    *found = reception != RECEPTION_OPEN || assembler_has_any(receiver->assembler);
    if (*found) {
        replay->last = assembler_close(receiver->assembler);
        replay->closed++;
    }
    return STATUS_OK;
}

enum status capture_replay_open(const struct replay_input *input, const struct detector *detector,
                                struct capture_replay **opened, uint64_t *panels,
                                struct packet_counts *counts, struct error *error)
{
    struct capture_replay *replay = *opened = calloc(1, sizeof *replay);
    if (!replay)
        return FAIL_NO_MEMORY(error);
    struct carrier *carrier = &replay->receiver.carrier;
    TRY(endpoint_of_capture(input->packets, input->place, RECEIVING, &carrier->endpoint, error));
    TRY(carrier_open(carrier, input->packets, 0, error));
    TRY(packet_check_shape(detector, error));
    replay->settings =
        (struct assembler_settings){.slots = (uint32_t)input->packets->window, .frames = input->frames};
    TRY(start(replay, error));
    for (bool found = true; found;) {
        TRY(next_frame(replay, &found, error));
        if (assembler_counts(replay->receiver.assembler)->absent_frames > MOST_ABSENT_FRAMES)
            return FAIL(error, STATUS_BAD_INPUT,
                        "%s: more than %d frames are absent before frame number %" PRIu64
                        "; replay its parts one by one",
                        input->place, MOST_ABSENT_FRAMES, carrier->first_frame + replay->closed);
    }
    *panels = carrier->layout.panels;
    *counts = receiver_counts(&replay->receiver);
    if (!counts->placed)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s: no packet belongs to its first frames; the first foreign one %s", input->place,
                    counts->first_foreign);
    return STATUS_OK;
}

enum status capture_replay_read(struct capture_replay *replay, uint64_t frame, uint64_t panels,
                                uint16_t *words, bool *incomplete, struct error *error)
{
    struct assembler_settings *settings = &replay->settings;
    const struct carrier *carrier = &replay->receiver.carrier;
    size_t slot_bytes = (size_t)carrier->layout.panels * MODULE_BYTES;
    if (!settings->pool || frame + 1 < replay->closed) {
        if (!settings->pool && !(settings->pool = malloc(settings->slots * slot_bytes)))
            return FAIL_NO_MEMORY(error);
        TRY(start(replay, error));
    }
    for (bool found; replay->closed <= frame;) {
        TRY(next_frame(replay, &found, error));
        if (!found)
            return FAIL(error, STATUS_BAD_INPUT, "%s has become shorter since it was opened",
                        carrier->endpoint.name);
    }
    *incomplete = !replay->last.whole;
    if (*incomplete)
        memset(words, 0, panels * MODULE_BYTES);
    else
        memcpy(words, settings->pool + replay->last.slot * slot_bytes, panels * MODULE_BYTES);
    return STATUS_OK;
}

void capture_replay_close(struct capture_replay *replay)
{
    if (!replay)
        return;
    receiver_close(&replay->receiver);
    free(replay->settings.pool);
    free(replay);
}
