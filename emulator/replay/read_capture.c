/* Reads a capture of a detector's packets. Event i is the frame whose number is i after the first. */
#include <inttypes.h>
#include <stdlib.h>

#include "common/base/util.h"
#include "common/link/packets/receiver.h"
#include "emulator/replay/reader.h"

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

static enum status close_next_frame(struct capture_replay *replay, struct error *error)
{
    struct receiver *receiver = &replay->receiver;
    enum reception reception = RECEPTION_OPEN;
    while (reception == RECEPTION_OPEN && !receiver->carrier.ended)
        TRY(receiver_poll(receiver, &reception, error));
    replay->last = assembler_close(receiver->assembler);
    replay->closed++;
    return STATUS_OK;
}

static bool is_cut_off(const struct carrier *carrier, uint64_t event)
{
    return carrier->first_frame + event < carrier->first_whole ||
           carrier->first_frame + event >= carrier->end_whole;
}

/* What the first frames lack was sent before the capture began, and is not lost. */
static void forget_frames(struct packet_counts *counts)
{
    counts->placed = counts->lost = counts->late = 0;
    counts->whole_frames = counts->partial_frames = counts->absent_frames = 0;
}

/* Reads the file through, to count the packets of the frames that are wanted. */
static enum status open_capture(void *state, const struct replay_request *request,
                                struct replay_contents *contents, struct error *error)
{
    const struct replay_input *input = &request->input;
    struct capture_replay *replay = state;
    struct carrier *carrier = &replay->receiver.carrier;
    TRY(request_check_no_part(request, error));
    TRY(endpoint_of_capture(input->packets, input->place, RECEIVING, &carrier->endpoint, error));
    carrier->may_be_cut = true;
    carrier->layout.generic_pixels = packet_generic_pixels(request->detector);
    TRY(packet_check_link(request->detector, input->packets->interfaces, 1, error));
    TRY(carrier_open(carrier, input->packets, 0, error));
    if (carrier->cut_packet)
        error_format(&contents->cut, "%s ends inside packet %" PRIu64, input->place, carrier->cut_packet);
    if (carrier->first_whole >= carrier->end_whole)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s: no frame lies wholly between the first packet and the last of every port",
                    input->place);
    const uint64_t leading = carrier->first_whole - carrier->first_frame;
    const uint64_t whole =
        min_u64(carrier->end_whole - carrier->first_whole, input->frames ? input->frames : UINT64_MAX);
    replay->settings =
        (struct assembler_settings){.slots = (uint32_t)input->packets->window, .frames = leading + whole};
    TRY(start(replay, error));
    while (replay->closed < leading + whole) {
        TRY(close_next_frame(replay, error));
        if (replay->closed <= leading)
            forget_frames(assembler_counts(replay->receiver.assembler));
        if (assembler_counts(replay->receiver.assembler)->absent_frames > MOST_ABSENT_FRAMES)
            return FAIL(error, STATUS_BAD_INPUT,
                        "%s: more than %d frames are absent before frame number %" PRIu64
                        "; replay its parts one by one",
                        input->place, MOST_ABSENT_FRAMES, carrier->first_frame + replay->closed);
    }
    /* Repeated and foreign packets may follow the last frame. */
    for (enum reception reception; !carrier->ended;)
        TRY(receiver_poll(&replay->receiver, &reception, error));
    contents->units = UNITS_RAW;
    contents->needs_counting = true;
    contents->packets = receiver_counts(&replay->receiver);
    if (!contents->packets.placed)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s: no packet belongs to its first frames; the first foreign one %s", input->place,
                    contents->packets.first_foreign);
    return contents_of_shape(NUMBER_WORD,
                             SHAPE(carrier->end_frame - carrier->first_frame, carrier->layout.panels,
                                   request->detector->rows, request->detector->cols),
                             contents, error);
}

/* An incomplete frame is zeros. Going back reads the file from its start. */
static enum status read_capture(void *state, uint64_t index, struct replay_frame *frame, struct error *error)
{
    struct capture_replay *replay = state;
    struct assembler_settings *settings = &replay->settings;
    const struct carrier *carrier = &replay->receiver.carrier;
    size_t slot_bytes = (size_t)carrier->layout.panels * layout_panel_bytes(carrier->layout);
    frame->absence = is_cut_off(carrier, index) ? ABSENCE_CUT_OFF : ABSENCE_NONE;
    if (frame->absence || !frame->values)
        return STATUS_OK;
    if (!settings->pool || index + 1 < replay->closed) {
        if (!settings->pool && !(settings->pool = malloc(settings->slots * slot_bytes)))
            return FAIL_NO_MEMORY(error);
        TRY(start(replay, error));
    }
    while (replay->closed <= index)
        TRY(close_next_frame(replay, error));
    frame->incomplete = !replay->last.whole;
    if (frame->incomplete)
        memset(frame->values, 0, slot_bytes);
    else
        memcpy(frame->values, settings->pool + replay->last.slot * slot_bytes, slot_bytes);
    return STATUS_OK;
}

static void close_capture(void *state)
{
    struct capture_replay *replay = state;
    receiver_close(&replay->receiver);
    free(replay->settings.pool);
}

const struct reader reader_capture = {.name = "capture",
                                      .state_bytes = sizeof(struct capture_replay),
                                      .claims = path_is_capture,
                                      .open = open_capture,
                                      .read = read_capture,
                                      .close = close_capture};
