#include "firmware-models/served/feed.h"

#include "common/base/util.h"

static uint32_t panels_per_card(const struct served_feed *feed)
{
    return feed->cards->state->settings.panels;
}

static bool all_have_listeners(const struct served_feed *feed)
{
    bool all = true;
    for (uint32_t i = 0; all && i * panels_per_card(feed) < feed->fibre->shape->panels; i++) {
        if (!served_card_try_lock(&feed->cards[i]))
            return false;
        served_reap_handles(&feed->cards[i]);
        all = served_has_listener(&feed->cards[i]);
        served_card_unlock(&feed->cards[i]);
    }
    return all;
}

static bool is_stalled(struct served_feed *feed, const struct fibre_descriptor *descriptor)
{
    if (descriptor->planted.stall_ms && !feed->stalled_until)
        feed->stalled_until = clock_now() + descriptor->planted.stall_ms * NS_PER_MS;
    return feed->stalled_until && clock_now() < feed->stalled_until;
}

static bool pass_on(const struct served_feed *feed, const struct fibre_descriptor *descriptor)
{
    struct served_card *card = &feed->cards[feed->panel / panels_per_card(feed)];
    struct served_state *state = card->state;
    const uint32_t room = state->settings.frame_bytes;
    if (!served_card_try_lock(card))
        return false;
    bool has_room = state->free_fibre.count;
    if (has_room) {
        uint32_t index = served_pop(card, &state->free_fibre);
        size_t bytes =
            fibre_payload(feed->fibre, descriptor, feed->panel, 0, served_buffer(card, index), room);
        state->buffers[index] = (struct served_buffer){
            .destination =
                state->settings.destination + feed->panel % panels_per_card(feed) * DATADEV_CHANNELS,
            .flags = DATADEV_START_OF_FRAME,
            .bytes = (uint32_t)min_u64(bytes, room),
            .error = descriptor->planted.bus_error ? DMA_SLAVE_ERROR : 0,
            .pulse_id = timing_pulse_id(&descriptor->header),
        };
        served_push(card, &state->inbound, index);
    }
    served_card_unlock(card);
    return has_room;
}

bool served_feed_poll(struct served_feed *feed)
{
    struct fibre *fibre = feed->fibre;
    const struct fibre_shape *shape = fibre->shape;
    if (!feed->has_begun && (feed->has_begun = all_have_listeners(feed)))
        fibre_start(fibre, card_pause_depth(&feed->cards->state->model.type,
                                            fibre_payload_bytes(shape, fibre_panel_bytes(shape))));
    if (feed->position == fibre_published(fibre))
        return false;
    /* The reader for which the emulator was told to begin may have left long before Configure. */
    if (shape->is_steered && !feed->position && !feed->panel && !all_have_listeners(feed))
        return false;
    const struct fibre_descriptor *descriptor = fibre_peek(fibre, feed->position);
    if (is_stalled(feed, descriptor))
        return false;
    for (struct fibre_descriptor own; feed->panel < shape->panels; feed->panel++)
        if (fibre_describe_panel(shape, descriptor, feed->panel, &own) && !pass_on(feed, &own))
            return false;
    if (timing_service(&descriptor->header) == TRANSITION_UNCONFIGURE)
        fibre_finish(fibre);
    feed->panel = 0;
    feed->stalled_until = 0;
    fibre_release(fibre, ++feed->position);
    return true;
}
