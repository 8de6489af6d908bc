/* Captures of Jungfrau's packets. */
#include "common/link/packets/carrier.h"
#include "emulator/replay/reader.h"
#include "emulator/targets/capture_replay.h"

struct capture {
    struct capture_replay *replay;
    uint64_t panels;
};

static enum status open_capture(void *state, const struct replay_request *request,
                                struct replay_contents *contents, struct error *error)
{
    struct capture *capture = state;
    const struct detector *detector = request->detector;
    TRY(request_check_no_part(request, error));
    TRY(capture_replay_open(&request->input, detector, &capture->replay, &capture->panels, &contents->packets,
                            error));
    contents->units = UNITS_RAW;
    return contents_of_shape(
        NUMBER_WORD,
        SHAPE(packet_counts_frames(&contents->packets), capture->panels, detector->rows, detector->cols),
        contents, error);
}

static enum status read_capture(void *state, uint64_t index, struct replay_frame *frame, struct error *error)
{
    struct capture *capture = state;
    return capture_replay_read(capture->replay, index, capture->panels, frame->values, &frame->incomplete,
                               error);
}

static void close_capture(void *state)
{
    capture_replay_close(((struct capture *)state)->replay);
}

const struct reader reader_capture = {.name = "capture",
                                      .state_bytes = sizeof(struct capture),
                                      .claims = path_is_capture,
                                      .open = open_capture,
                                      .read = read_capture,
                                      .close = close_capture};
