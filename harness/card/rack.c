#include "harness/card/rack.h"

#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/base/util.h"

#define LEAST_BUFFER_BYTES (2 * MIB)
#define CHORES_NS (10 * NS_PER_MS)
#define FEED_NAP_NS (NS_PER_MS / 5)

enum status rack_create(struct rack *rack, const struct scenario *scenario, const struct exec_card *card,
                        const struct fibre_shape *shape, uint32_t frames_received, struct error *error)
{
    uint32_t version = (uint32_t)card->core_version, frame_bytes = fibre_payload_limit(shape);
    struct served_settings settings = {
        .kind = scenario->link.card.kind,
        .firmware = {version,
                     scenario->buffering.buffers ? (uint32_t)scenario->buffering.buffers
                                                 : core_layout_of(version).most_buffers,
                     card->stream_to_gpu},
        .frames_received = frames_received,
        .driver = card->driver,
        .peer_fault = card->peer_fault,
        .loopback = card->loopback,
        .buffer_bytes = (uint32_t)(card->host_buffer_bytes ? card->host_buffer_bytes
                                                           : round_up(frame_bytes, LEAST_BUFFER_BYTES)),
    };
    if (!card->loopback && frame_bytes > settings.buffer_bytes)
        return FAIL(error, STATUS_BAD_INPUT, "--host-buffer-bytes %u: a frame has up to %u bytes",
                    settings.buffer_bytes, frame_bytes);
    rack->feed = (struct served_feed){.fibre = &rack->fibre, .cards = rack->cards};
    while (rack->panels < shape->panels) {
        struct served_card *next = &rack->cards[rack->panels++];
        TRY(served_card_create(next, &settings, error));
        /* Paths in /proc reach the cards also from behind a launcher that closes descriptors. */
        text_append(rack->names, sizeof rack->names, "%s/proc/%d/fd/%d", rack->names[0] ? "," : "",
                    (int)getpid(), next->file);
    }
    return STATUS_OK;
}

static bool is_fed(const struct rack *rack)
{
    return rack->fibre.shape && !fibre_has_finished(&rack->fibre);
}

void rack_serve(struct rack *rack)
{
    for (uint32_t i = 0; i < rack->panels; i++) {
        served_card_lock(&rack->cards[i]);
        served_reap_handles(&rack->cards[i]);
        served_card_unlock(&rack->cards[i]);
    }
    for (uint64_t next = clock_now() + CHORES_NS; clock_now() < next;) {
        bool feeds = is_fed(rack);
        if (!feeds || !served_feed_poll(&rack->feed))
            clock_sleep_until(feeds && rack->feed.has_begun ? clock_now() + FEED_NAP_NS : next);
    }
}

bool rack_unplug(struct rack *rack)
{
    bool was_left = is_fed(rack);
    fibre_close(&rack->fibre);
    return was_left;
}

void rack_close(struct rack *rack)
{
    for (uint32_t i = 0; i < rack->panels; i++)
        served_card_close(&rack->cards[i]);
}
