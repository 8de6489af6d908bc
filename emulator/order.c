#include "emulator/order.h"

#include <stdlib.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "common/cli/option_table.h"

static const struct verb {
    const char *name;
    enum order_kind kind;
    enum transition transition;
    const char *needs; /* after it */
} verbs[] = {
    {"configure", ORDER_TRANSITION, .transition = TRANSITION_CONFIGURE},
    {"beginrun", ORDER_TRANSITION, .transition = TRANSITION_BEGIN_RUN},
    {"beginstep", ORDER_TRANSITION, .transition = TRANSITION_BEGIN_STEP},
    {"enable", ORDER_TRANSITION, .transition = TRANSITION_ENABLE},
    {"slowupdate", ORDER_TRANSITION, .transition = TRANSITION_SLOW_UPDATE},
    {"disable", ORDER_TRANSITION, .transition = TRANSITION_DISABLE},
    {"endstep", ORDER_TRANSITION, .transition = TRANSITION_END_STEP},
    {"endrun", ORDER_TRANSITION, .transition = TRANSITION_END_RUN},
    {"unconfigure", ORDER_TRANSITION, .transition = TRANSITION_UNCONFIGURE},
    {"reset", ORDER_TRANSITION, .transition = TRANSITION_RESET},
    {"rate", ORDER_RATE, .needs = "a rate, as 120Hz or lockstep"},
    {"fault", ORDER_FAULT, .needs = "a kind of fault, as drop"},
    {"status", .kind = ORDER_STATUS},
    {"quit", .kind = ORDER_QUIT},
};

/* BeginRun, begin-run and begin_run are one verb. */
static enum status find_verb(const char *word, size_t length, const struct verb **verb, struct error *error)
{
    const char *names[COUNT_OF(verbs) + 1] = {0};
    struct short_text plain = {""};
    size_t index;
    for (size_t i = 0; i < COUNT_OF(verbs); i++)
        names[i] = verbs[i].name;
    for (size_t i = 0; i < length; i++)
        if (!strchr("-_", word[i]))
            text_append(plain.text, sizeof plain.text, "%c", word[i]);
    TRY(name_find(plain.text, names, "verb", &index, error));
    *verb = &verbs[index];
    return STATUS_OK;
}

static enum status parse_rate(const char *text, double *rate, struct error *error)
{
    struct option_entry entry = *option_named("rate");
    entry.offset = 0;
    return option_parse(rate, &entry, text, error);
}

enum status order_parse(const char *words, struct order *order, struct error *error)
{
    const struct verb *verb;
    const size_t length = strcspn(words, " ");
    const char *rest = words + length + strspn(words + length, " ");
    TRY(find_verb(words, length, &verb, error));
    *order = (struct order){verb->kind, .transition = verb->transition};
    if (!*rest)
        return verb->needs ? FAIL(error, STATUS_BAD_INPUT, "%s needs %s", verb->name, verb->needs)
                           : STATUS_OK;
    if (verb->kind == ORDER_RATE)
        return parse_rate(rest, &order->rate, error);
    if (verb->kind == ORDER_FAULT)
        return fault_request_parse_kind(rest, &order->fault, error);
    if (verb->transition == TRANSITION_ENABLE)
        return parse_count(rest, 1, (uint64_t)option_named("events")->high, &order->triggers, error);
    return FAIL(error, STATUS_BAD_INPUT, "%s takes nothing after it, and has '%s'", verb->name, rest);
}
