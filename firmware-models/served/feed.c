#include "firmware-models/served/feed.h"

static bool all_have_listeners(const struct served_feed *feed)
{
    bool all = true;
    for (uint32_t i = 0; all && i < feed->fibre->shape->panels; i++) {
        served_card_lock(&feed->cards[i]);
        all = served_has_listener(&feed->cards[i]);
        served_card_unlock(&feed->cards[i]);
    }
    return all;
}

static bool pass_on(const struct served_feed *feed, const struct fibre_descriptor *descriptor)
{
    struct served_card *card = &feed->cards[feed->panel];
    struct served_state *state = card->state;
    served_card_lock(card);
    bool has_room = state->free_fibre.count;
    if (has_room) {
        uint32_t index = served_pop(card, &state->free_fibre);
        state->buffers[index].flags = DATADEV_START_OF_FRAME;
        state->buffers[index].bytes = (uint32_t)fibre_payload(
            feed->fibre, descriptor, feed->panel, served_buffer(card, index), state->settings.buffer_bytes);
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
    const struct fibre_descriptor *descriptor = fibre_peek(fibre, feed->position);
    for (; feed->panel < shape->panels; feed->panel++)
        if (!pass_on(feed, descriptor))
            return false;
    if (timing_service(&descriptor->header) == TRANSITION_UNCONFIGURE)
        fibre_finish(fibre);
    feed->panel = 0;
    fibre_release(fibre, ++feed->position);
    return true;
}
