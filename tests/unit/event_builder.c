/* The trigger event builder, with a stepped clock. */
#include "common/xtc2/format.h"
#include "pipeline/teb/builder.h"
#include "tests/unit/check.h"

enum {
    THRESHOLD = 10,
    LATENCY = 100,
    TIMEOUT = 5000,
    MOST = 1000,
};

static struct event_builder builder;
static struct decision decisions[MOST];
static struct error error;

static void open_with(uint32_t contributors, uint64_t jitter)
{
    builder_close(&builder);
    CHECK(!builder_open(
        &builder, &(struct builder_settings){contributors, THRESHOLD, LATENCY, jitter, TIMEOUT}, &error));
}

static void add(uint32_t contributor, uint64_t pulse_id, uint64_t score, uint64_t now)
{
    CHECK(!builder_add(&builder, contributor, (struct contribution){pulse_id, score}, now, &error));
}

static size_t due(uint64_t now)
{
    return builder_take(&builder, now, decisions, MOST);
}

static void decides_on_the_sum_after_the_latency(void)
{
    open_with(2, 0);
    add(1, 26, 6, 0), add(1, 52, 6, 0);
    CHECK(due(500) == 0);
    add(0, 26, 4, 1000), add(0, 52, 3, 1000);
    CHECK(due(1000) == 0 && due(1000 + LATENCY - 1) == 0 && due(1000 + LATENCY) == 2);
    CHECK(decisions[0].pulse_id == 26 && decisions[0].score == 10 && decisions[0].keep &&
          !decisions[0].damage);
    CHECK(decisions[1].pulse_id == 52 && decisions[1].score == 9 && !decisions[1].keep &&
          !decisions[1].damage);
}

static void a_skipped_contribution_is_damage_at_once(void)
{
    open_with(2, 0);
    add(0, 26, 0, 0), add(0, 52, 0, 0), add(1, 52, 0, 0);
    CHECK(due(0) == 0 && due(LATENCY) == 2);
    CHECK(decisions[0].pulse_id == 26 && decisions[0].keep &&
          decisions[0].damage == DAMAGE_DROPPED_CONTRIBUTION);
    CHECK(!decisions[1].keep && !decisions[1].damage);
}

static void a_silent_contributor_times_out_and_may_come_back(void)
{
    open_with(2, 0);
    add(0, 26, 0, 0);
    CHECK(due(TIMEOUT - 1) == 0 && due(TIMEOUT) == 0 && due(TIMEOUT + LATENCY - 1) == 0 &&
          due(TIMEOUT + LATENCY) == 1);
    CHECK(decisions[0].keep && decisions[0].damage == DAMAGE_DROPPED_CONTRIBUTION);
    add(1, 26, 50, 9000), add(1, 52, 1, 9000), add(0, 52, 1, 9000);
    CHECK(due(9000) == 0 && due(9000 + LATENCY) == 1);
    CHECK(decisions[0].pulse_id == 52 && decisions[0].score == 2 && !decisions[0].damage);
}

static void jitter_delays_but_never_reorders(void)
{
    enum {
        JITTER = 50,
        SPACING = 10
    };
    uint64_t next = 1, shortest = UINT64_MAX, longest = 0;
    open_with(1, JITTER);
    for (uint64_t now = SPACING; now < (uint64_t)SPACING * MOST; now++) {
        if (now % SPACING == 0)
            add(0, now / SPACING, 0, now);
        for (size_t i = 0, count = due(now); i < count; i++, next++) {
            uint64_t delay = now - SPACING * next;
            CHECK(decisions[i].pulse_id == next);
            shortest = delay < shortest ? delay : shortest;
            longest = delay > longest ? delay : longest;
        }
    }
    CHECK(next > MOST - 20 && shortest >= LATENCY && shortest < LATENCY + JITTER / 2 &&
          longest == LATENCY + JITTER);
}

int main(void)
{
    decides_on_the_sum_after_the_latency();
    a_skipped_contribution_is_damage_at_once();
    a_silent_contributor_times_out_and_may_come_back();
    jitter_delays_but_never_reorders();
    builder_close(&builder);
    return checks_status();
}
