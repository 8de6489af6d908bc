#include "pipeline/teb/builder.h"

#include <xxhash.h>

#include "common/xtc2/format.h"

struct input {
    struct contribution contribution;
    uint64_t received;
};

struct answer {
    struct decision decision;
    uint64_t due;
};

enum status builder_open(struct event_builder *builder, const struct builder_settings *settings,
                         struct error *error)
{
    *builder = (struct event_builder){.settings = *settings};
    bool opened = fifo_open(&builder->answers, sizeof(struct answer));
    for (uint32_t i = 0; i < settings->contributors; i++)
        opened &= fifo_open(&builder->inputs[i], sizeof(struct input));
    return opened ? STATUS_OK : FAIL_NO_MEMORY(error);
}

void builder_close(struct event_builder *builder)
{
    fifo_close(&builder->answers);
    for (uint32_t i = 0; i < builder->settings.contributors; i++)
        fifo_close(&builder->inputs[i]);
}

enum status builder_add(struct event_builder *builder, uint32_t contributor, struct contribution contribution,
                        uint64_t now, struct error *error)
{
    if (contribution.pulse_id <= builder->last_closed)
        return STATUS_OK;
    if (!fifo_room(&builder->inputs[contributor]))
        return FAIL(error, STATUS_HOST, "rank %u has more events waiting than the event builder holds",
                    contributor);
    fifo_push(&builder->inputs[contributor], &(struct input){contribution, now});
    return STATUS_OK;
}

static bool close_oldest(struct event_builder *builder, uint64_t now)
{
    const struct builder_settings *settings = &builder->settings;
    struct input oldest = {{UINT64_MAX, 0}, now};
    bool all_heard = true;
    for (uint32_t i = 0; i < settings->contributors; i++) {
        const struct input *input = fifo_front(&builder->inputs[i]);
        all_heard &= input != NULL;
        if (input && input->contribution.pulse_id < oldest.contribution.pulse_id)
            oldest = *input;
    }
    if (!all_heard && now - oldest.received < settings->timeout)
        return false;

    struct decision decision = {.pulse_id = oldest.contribution.pulse_id};
    for (uint32_t i = 0; i < settings->contributors; i++) {
        const struct input *input = fifo_front(&builder->inputs[i]);
        if (input && input->contribution.pulse_id == decision.pulse_id) {
            decision.score += input->contribution.score;
            fifo_pop(&builder->inputs[i]);
        } else {
            decision.damage = DAMAGE_DROPPED_CONTRIBUTION;
        }
    }
    decision.keep = decision.damage || decision.score >= settings->threshold;
    uint64_t jitter = XXH3_64bits(&decision.pulse_id, sizeof decision.pulse_id) % (settings->jitter + 1);
    fifo_push(&builder->answers, &(struct answer){decision, now + settings->latency + jitter});
    builder->last_closed = decision.pulse_id;
    return true;
}

size_t builder_take(struct event_builder *builder, uint64_t now, struct decision *decisions, size_t most)
{
    while (fifo_room(&builder->answers) && close_oldest(builder, now)) {
    }
    size_t count = 0;
    for (const struct answer *next;
         count < most && (next = fifo_front(&builder->answers)) && next->due <= now;) {
        decisions[count++] = next->decision;
        fifo_pop(&builder->answers);
    }
    return count;
}
