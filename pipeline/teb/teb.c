#include "pipeline/teb/teb.h"

#include "common/base/clock.h"
#include "common/base/util.h"
#include "common/xtc2/format.h"

enum {
    MOST_CONTRIBUTIONS = MESSAGE_MAX_BYTES / sizeof(struct contribution),
    MOST_DECISIONS = MESSAGE_MAX_BYTES / sizeof(struct decision),
};

enum status teb_open(struct teb *teb, const struct ranks *ranks, const struct teb_settings *model,
                     uint64_t threshold, struct error *error)
{
    struct builder_settings settings = {ranks->count, threshold, (uint64_t)(model->latency * NS_PER_SECOND),
                                        (uint64_t)(model->jitter * NS_PER_SECOND),
                                        (uint64_t)(model->timeout * NS_PER_SECOND)};
    *teb = (struct teb){.ranks = ranks,
                        .longest_wait = 2 * settings.timeout + settings.latency + settings.jitter};
    if (!fifo_open(&teb->decisions, sizeof(struct decision)))
        return FAIL_NO_MEMORY(error);
    return ranks->rank ? STATUS_OK : builder_open(&teb->builder, &settings, error);
}

void teb_close(struct teb *teb)
{
    builder_close(&teb->builder);
    fifo_close(&teb->decisions);
}

static enum status add_all(struct teb *teb, uint32_t from, const struct contribution *contributions,
                           size_t count, uint64_t now, struct error *error)
{
    for (size_t i = 0; i < count; i++)
        TRY(builder_add(&teb->builder, from, contributions[i], now, error));
    return STATUS_OK;
}

enum status teb_contribute(struct teb *teb, const struct contribution *contributions, size_t count,
                           uint64_t now, struct error *error)
{
    if (!teb->ranks->rank)
        return add_all(teb, 0, contributions, count, now, error);
    for (size_t first = 0; first < count; first += MOST_CONTRIBUTIONS)
        TRY(teb->ranks->send(0, contributions + first,
                             min_u64(count - first, MOST_CONTRIBUTIONS) * sizeof *contributions, error));
    return STATUS_OK;
}

static enum status collect(struct teb *teb, uint64_t now, struct error *error)
{
    struct contribution contributions[MOST_CONTRIBUTIONS];
    for (size_t bytes = teb->ranks->count > 1; bytes;) {
        uint32_t from = 0;
        TRY(teb->ranks->receive(contributions, &bytes, &from, error));
        TRY(add_all(teb, from, contributions, bytes / sizeof *contributions, now, error));
    }
    return STATUS_OK;
}

/* Rank 0 makes the next decisions and sends them; the others receive them. */
static enum status next_decisions(struct teb *teb, uint64_t now, struct decision decisions[MOST_DECISIONS],
                                  size_t *count, struct error *error)
{
    if (teb->ranks->rank) {
        uint32_t from;
        TRY(teb->ranks->receive(decisions, count, &from, error));
        *count /= sizeof *decisions;
        return STATUS_OK;
    }
    *count = builder_take(&teb->builder, now, decisions, MOST_DECISIONS);
    for (uint32_t rank = 1; *count && rank < teb->ranks->count; rank++)
        TRY(teb->ranks->send(rank, decisions, *count * sizeof *decisions, error));
    return STATUS_OK;
}

enum status teb_poll(struct teb *teb, uint64_t now, struct error *error)
{
    struct decision decisions[MOST_DECISIONS];
    if (!teb->ranks->rank)
        TRY(collect(teb, now, error));
    for (size_t count = 1; count && fifo_room(&teb->decisions) >= MOST_DECISIONS;) {
        TRY(next_decisions(teb, now, decisions, &count, error));
        for (size_t i = 0; i < count; i++)
            fifo_push(&teb->decisions, &decisions[i]);
    }
    return STATUS_OK;
}

bool teb_decide(struct teb *teb, uint64_t pulse_id, uint64_t since, uint64_t now, struct decision *decision)
{
    const struct decision *next;
    while ((next = fifo_front(&teb->decisions)) && next->pulse_id < pulse_id)
        fifo_pop(&teb->decisions); /* of an event that this rank never had, or gave up on */
    if (next && next->pulse_id == pulse_id) {
        *decision = *next;
        fifo_pop(&teb->decisions);
        return true;
    }
    *decision =
        (struct decision){pulse_id, .keep = true, .damage = DAMAGE_DROPPED_CONTRIBUTION | DAMAGE_TIMED_OUT};
    return next || now - since > teb->longest_wait;
}
