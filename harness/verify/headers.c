/* What the datagram headers must say: order, time, env and damage. */
#include "common/base/clock.h"
#include "common/base/util.h"
#include "harness/verify/verifier.h"

#define AFTER(name) (1u << TRANSITION_##name)
#define WHILE_ENABLED (AFTER(ENABLE) | AFTER(L1_ACCEPT) | AFTER(SLOW_UPDATE))

/* The timing system's own flags, which vary in SLAC's files. */
#define ENV_FREE_BITS 0x00FF0000u
#define ENV_ERROR_BIT 0x80000000u

static const unsigned may_follow[TRANSITION_IDS] = {
    [TRANSITION_BEGIN_RUN] = AFTER(CONFIGURE),
    [TRANSITION_BEGIN_STEP] = AFTER(BEGIN_RUN) | AFTER(END_STEP),
    [TRANSITION_ENABLE] = AFTER(BEGIN_STEP) | AFTER(DISABLE),
    [TRANSITION_L1_ACCEPT] = WHILE_ENABLED,
    [TRANSITION_SLOW_UPDATE] = WHILE_ENABLED,
    [TRANSITION_DISABLE] = WHILE_ENABLED,
    [TRANSITION_END_STEP] = AFTER(DISABLE),
    [TRANSITION_END_RUN] = AFTER(END_STEP),
    [TRANSITION_UNCONFIGURE] = AFTER(END_RUN),
};

/* Only someone who steers the emulator makes a step or a run with nothing in it. */
static const unsigned may_end_empty[TRANSITION_IDS] = {
    [TRANSITION_END_STEP] = AFTER(BEGIN_STEP),
    [TRANSITION_END_RUN] = AFTER(BEGIN_RUN),
};

#define FAIL_DATAGRAM(verifier, check, index, datagram, format, ...)                                         \
    verifier_fail(verifier, check, index, "%s, byte %" PRIu64 ": %s " format, (datagram)->file,              \
                  (datagram)->offset, transition_name((datagram)->transition), __VA_ARGS__)

static void check_sequence(struct verifier *verifier, const struct xtc2_event *event, uint64_t index)
{
    const struct xtc2_datagram *first = event->first;
    const uint64_t *failures = &verifier->verdict->failure_counts[FAILURE_DATA], before = *failures;
    if (!verifier->begun && event->transition != TRANSITION_CONFIGURE)
        FAIL_DATAGRAM(verifier, "order", index, first, "comes before %s",
                      transition_name(TRANSITION_CONFIGURE));
    const unsigned allowed = may_follow[event->transition] |
                             (verifier_is_steered(verifier) ? may_end_empty[event->transition] : 0);
    if (verifier->begun && !(allowed >> verifier->last_transition & 1))
        FAIL_DATAGRAM(verifier, "order", index, first, "follows %s",
                      transition_name(verifier->last_transition));
    if (event->timestamp <= verifier->last_timestamp)
        FAIL_DATAGRAM(verifier, "time", index, first,
                      "has time " XTC2_TIME_FORMAT ", which is not after " XTC2_TIME_FORMAT,
                      XTC2_TIME(event->timestamp), XTC2_TIME(verifier->last_timestamp));
    if ((event->timestamp & UINT32_MAX) >= NS_PER_SECOND)
        FAIL_DATAGRAM(verifier, "time", index, first, "has %u nanoseconds in its timestamp",
                      (unsigned)(event->timestamp & UINT32_MAX));
    verifier->out_of_sequence = *failures > before;
    verifier->begun = true;
    verifier->last_transition = event->transition;
    verifier->last_timestamp = event->timestamp;
}

struct short_text damage_text(unsigned damage)
{
    static const char *const names[] = {"Truncated",           "OutOfOrder",  "OutOfSynch", "Corrupted",
                                        "DroppedContribution", "MissingData", "TimedOut"};
    struct short_text list = {""};
    int used = 0;
    for (size_t bit = 0; bit < COUNT_OF(names); bit++)
        if (damage >> bit & 1)
            used += sprintf(list.text + used, "%s%s", used ? ", " : "", names[bit]);
    return list;
}

static void check_damage(struct verifier *verifier, const struct xtc2_datagram *part, uint64_t index)
{
    struct short_text names = damage_text(part->damage);
    unsigned delayed = delays_explain(verifier, index, part->damage);
    verifier->delays.damage |= delayed;
    faults_see(verifier->verdict, index, part->damage & ~delayed);
    if ((part->damage & ~delayed) != (uint16_t)faults_expect(verifier->verdict, index))
        FAIL_DATAGRAM(verifier, "damage", index, part, "has damage 0x%x%s%s", part->damage,
                      names.text[0] ? ", " : "", names.text);
}

static uint64_t nanoseconds_of(uint64_t timestamp)
{
    return (timestamp >> 32) * NS_PER_SECOND + (timestamp & UINT32_MAX);
}

bool headers_check(struct verifier *verifier, const struct xtc2_event *event, const struct sent_event *sent)
{
    uint64_t index = sent->index;
    if (event->timestamp > verifier->last_timestamp &&
        nanoseconds_of(event->timestamp) - nanoseconds_of(verifier->last_timestamp) >=
            verifier->verdict->planted.stall_ns)
        faults_see(verifier->verdict, index, faults_expect(verifier->verdict, index) & SIGN_DEAD_TIME);
    if (event->transition == TRANSITION_DISABLE && verifier->last_transition == TRANSITION_L1_ACCEPT &&
        nanoseconds_of(event->timestamp) - nanoseconds_of(verifier->last_timestamp) < timing_nanoseconds(2)) {
        const uint64_t last = verifier->search.next - 1;
        faults_see(verifier->verdict, last, faults_expect(verifier->verdict, last) & SIGN_TIGHT_DISABLE);
    }
    check_sequence(verifier, event, index);
    const unsigned group = verifier->info.plan ? verifier->info.plan->readout_group : 0;
    uint32_t env = (uint32_t)event->transition << XTC2_TRANSITION_SHIFT | 1u << group;
    if (faults_expect(verifier->verdict, index) & SIGN_ERROR_BIT)
        env |= ENV_ERROR_BIT;
    if (event->first->header.env & env & ENV_ERROR_BIT)
        faults_see(verifier->verdict, index, SIGN_ERROR_BIT);
    bool damaged = false;
    verifier->delays.damage = 0;
    for (size_t i = 0; i < event->stream_count; i++) {
        const struct xtc2_datagram *part = event->parts[i];
        if (!part) {
            FAIL_DATAGRAM(verifier, "streams", index, event->first, "is not in the stream of %s",
                          xtc2_run_stream_name(verifier->run, i));
            continue;
        }
        if ((part->header.env & ~ENV_FREE_BITS) != env)
            FAIL_DATAGRAM(verifier, "env", index, part, "has env 0x%08x, not 0x%08x", part->header.env, env);
        if (index != NO_EVENT && sent->prescaled != !!(part->header.env & TIMING_KEEP_RAW))
            FAIL_DATAGRAM(verifier, "prescale", index, part, "%s",
                          sent->prescaled ? "is prescaled, but lacks bit 22 of env"
                                          : "is not prescaled, but has bit 22 of env");
        check_damage(verifier, part, index);
        damaged |= part->damage != 0;
    }
    verifier->delays.dropped += (verifier->delays.damage & DAMAGE_MISSING_DATA) != 0;
    verifier->delays.timed_out += (verifier->delays.damage & DAMAGE_OF_TIME_OUT) != 0;
    verifier->verdict->ledger.damaged += damaged && index != NO_EVENT;
    return damaged;
}
