/* Timing headers as the firmware lays them out, and trigger times that do not drift. */
#include "emulator/sequence.h"
#include "common/base/util.h"
#include "tests/unit/check.h"

static void climb(struct sequence *sequence, enum run_state state, struct timing_header *headers)
{
    for (unsigned from = sequence->state; from < state; from++)
        *headers++ = sequence_transition(sequence, state_rows[from + 1].enter);
    for (unsigned from = STATE_RUNNING; from > state; from--)
        if (from == sequence->state)
            *headers++ = sequence_transition(sequence, state_rows[from].leave);
}

static void headers_have_the_firmwares_bytes(void)
{
    struct schedule schedule = {
        .rate = TIMING_RATE_35KHZ, .chunk_events = 2, .prescale = 2, .slow_updates = true};
    struct sequence sequence;
    struct timing_header headers[TIMING_MOST_HEADERS] = {0};
    const uint8_t *bytes = (const uint8_t *)headers;

    sequence_begin(&sequence, &schedule);
    climb(&sequence, STATE_RUNNING, headers);
    CHECK(bytes[7] == 2 && bytes[32 + 7] == 4 && bytes[64 + 7] == 6 && bytes[96 + 7] == 8);
    CHECK(load_u32(bytes + 16) == 0x02000001 && load_u32(bytes + 32 + 20) == 1);

    CHECK(sequence_event(&sequence, headers) == 1 && bytes[7] == 12 && load_u32(bytes + 20) == 4);
    CHECK(load_u32(bytes + 12) == 1767225600 - 631152000 && load_u32(bytes + 8) == 28000);
    CHECK((load_u32(bytes + 16) & 0x83C1FFFF) == 0x83410001 && load_u64(bytes + 24) == 0);
    uint64_t first = timing_pulse_id(headers);

    sequence.trigger += 2; /* These are withheld. */
    CHECK(sequence_event(&sequence, headers) == 1 && timing_pulse_id(headers) == first + 78);
    CHECK(headers->counter == 5 && !(headers->env & 1 << 22) && sequence_owes_pause(&sequence));

    sequence.trigger = 35715;
    CHECK(sequence_event(&sequence, headers) == 2 && bytes[7] == 10 && headers[1].counter == 7);

    sequence.timing.counter = TIMING_COUNTER_MASK;
    climb(&sequence, STATE_UNCONFIGURED, headers);
    CHECK(headers[0].counter == 0 && bytes[96 + 7] == 3);
}

/* SLAC's event builder gathers windows of 64 pulse IDs. */
static void transitions_have_windows_of_their_own(double rate, uint64_t pulse_offset)
{
    struct schedule schedule = {.rate = rate, .chunk_events = UINT64_MAX, .pulse_offset = pulse_offset};
    struct sequence sequence;
    struct timing_header headers[2 * STATES + TIMING_MOST_HEADERS] = {0};
    uint64_t last = 0;
    sequence_begin(&sequence, &schedule);
    for (unsigned round = 0; round < 40; round++) {
        const enum run_state from = sequence.state, lowest = round ? STATE_CONFIGURED + round % 3 : from;
        const size_t count = from - lowest + STATE_RUNNING - lowest + 1;
        climb(&sequence, lowest, headers);
        climb(&sequence, STATE_RUNNING, headers + from - lowest);
        sequence_event(&sequence, headers + count - 1);
        for (size_t i = 0; i < count; last = timing_pulse_id(&headers[i++]))
            CHECK(timing_pulse_id(&headers[i]) / 64 > last / 64);
    }
    sequence.is_tight = true;
    climb(&sequence, STATE_PAUSED, headers);
    CHECK(timing_pulse_id(headers) == last + 1);
}

static void triggers_keep_time(void)
{
    CHECK(sequence_trigger_time(&(struct schedule){.rate = TIMING_RATE_35KHZ}, 100000000000) ==
          2800000000000000);
    uint64_t day = sequence_trigger_time(&(struct schedule){.rate = 120}, UINT64_C(120) * 86400);
    CHECK(day > 86400000000000 - 1077 && day < 86400000000000 + 1077); /* within a pulse */
}

int main(void)
{
    headers_have_the_firmwares_bytes();
    transitions_have_windows_of_their_own(TIMING_RATE_35KHZ, 0);
    transitions_have_windows_of_their_own(TIMING_HIGHEST_RATE_HZ, 63);
    transitions_have_windows_of_their_own(120, 7);
    triggers_keep_time();
    return checks_status();
}
