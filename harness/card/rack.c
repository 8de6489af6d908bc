#include "harness/card/rack.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/base/util.h"

#define LEAST_BUFFER_BYTES (2 * MIB)
#define OVERSIZE_BYTES (4 * KIB) /* by which a planted frame may pass the limit */
#define CHORES_NS (10 * NS_PER_MS)
#define FEED_NAP_NS (NS_PER_MS / 5)

const char *const driver_names[] = {"pre-release", "released", "7.4", "no-gpu", NULL};

/* A card's name ends with its index, or with the bus that the user gives it. */
struct endings {
    uint32_t count;
    char of_card[DETECTOR_MAX_PANELS][4];
};

static enum status add_bus(const char *word, struct endings *endings, struct error *error)
{
    const char *digits = strrchr(word, '_') ? strrchr(word, '_') + 1 : word;
    if (!*digits || strlen(digits) > 2 || digits[strspn(digits, "0123456789abcdefABCDEF")] ||
        endings->count == DETECTOR_MAX_PANELS)
        return FAIL(error, STATUS_BAD_INPUT, "--buses: '%s' is no bus of two hexadecimal digits, as a1",
                    word);
    char *ending = endings->of_card[endings->count++];
    snprintf(ending, sizeof *endings->of_card, "%02x", (uint8_t)strtoul(digits, NULL, 16));
    for (uint32_t i = 0; i + 1 < endings->count; i++)
        if (!strcmp(ending, endings->of_card[i]))
            return FAIL(error, STATUS_BAD_INPUT, "--buses has %s twice", ending);
    return STATUS_OK;
}

static enum status name_cards(const char *buses, uint32_t needed, struct endings *endings,
                              struct error *error)
{
    char words[PATH_MAX], *rest;
    TRY(text_format(words, sizeof words, error, "%s", buses));
    for (const char *word = strtok_r(words, ", ", &rest); word; word = strtok_r(NULL, ", ", &rest))
        TRY(add_bus(word, endings, error));
    for (; !buses[0] && endings->count < needed; endings->count++)
        snprintf(endings->of_card[endings->count], sizeof *endings->of_card, "%u", (uint8_t)endings->count);
    if (endings->count < needed)
        return FAIL(error, STATUS_BAD_INPUT, "the panels need %u cards, and --buses names %u", needed,
                    endings->count);
    return STATUS_OK;
}

static enum status choose_lanes(const struct exec_card *card, struct served_settings *settings,
                                struct error *error)
{
    const uint32_t lanes = card_type_of(settings->kind)->lanes;
    if (card->channel[0] && datadev_parse_destination(card->channel, &settings->destination, error)) {
        error_prefix(error, "--channel");
        return STATUS_BAD_INPUT;
    }
    const uint32_t last = settings->destination / DATADEV_CHANNELS + settings->panels - 1;
    if (last >= lanes)
        return FAIL(error, STATUS_BAD_INPUT,
                    "--channel and --lanes reach lane %u, and the %s has lanes 0 to %u", last,
                    card_names[settings->kind], lanes - 1);
    return STATUS_OK;
}

enum status rack_create(struct rack *rack, const struct scenario *scenario, const struct exec_card *card,
                        const struct fibre_shape *shape, uint32_t frames_received, struct error *error)
{
    const uint32_t version = (uint32_t)card->core_version,
                   lanes = (uint32_t)clamp_u64(card->lanes, 1, shape->panels);
    const uint32_t frame_bytes = fibre_payload_limit(shape);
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
        .frame_bytes = frame_bytes + OVERSIZE_BYTES,
        .panels = lanes,
    };
    struct endings endings = {0};
    TRY(choose_lanes(card, &settings, error));
    TRY(name_cards(card->buses, (uint32_t)divide_up(shape->panels, lanes), &endings, error));
    rack->feed = (struct served_feed){.fibre = &rack->fibre, .cards = rack->cards};
    for (uint32_t unplaced = shape->panels; rack->card_count < endings.count; unplaced -= settings.panels) {
        const char *ending = endings.of_card[rack->card_count];
        struct served_card *next = &rack->cards[rack->card_count++];
        settings.panels = (uint32_t)min_u64(lanes, unplaced);
        TRY(served_card_create(next, &settings, error));
        /* Paths in /proc reach the cards also from behind a launcher that closes descriptors. */
        text_append(rack->names, sizeof rack->names, "%s%s=/proc/%d/fd/%d", rack->names[0] ? "," : "", ending,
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
    for (uint32_t i = 0; i < rack->card_count; i++) {
        if (!served_card_try_lock(&rack->cards[i]))
            continue;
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
    for (uint32_t i = 0; i < rack->card_count; i++)
        served_card_close(&rack->cards[i]);
}
