/* Timing headers as the firmware lays them out, and trigger times that do not drift. */
#include "emulator/sequence.h"
#include "common/base/util.h"
#include "tests/unit/check.h"

static void headers_have_the_firmwares_bytes(void)
{
    struct schedule schedule = {
        .rate = TIMING_RATE_35KHZ, .chunk_events = 2, .prescale = 2, .slow_updates = true};
    struct sequence sequence;
    struct timing_header headers[TIMING_MOST_HEADERS];
    const uint8_t *bytes = (const uint8_t *)headers;

    CHECK(sequence_begin(&sequence, &schedule, headers) == 4);
    CHECK(bytes[7] == 2 && bytes[32 + 7] == 4 && bytes[64 + 7] == 6 && bytes[96 + 7] == 8);
    CHECK(load_u32(bytes + 16) == 0x02000001 && load_u32(bytes + 32 + 20) == 1);

    CHECK(sequence_trigger(&sequence, 0, headers) == 1 && bytes[7] == 12 && load_u32(bytes + 20) == 4);
    CHECK(load_u32(bytes + 12) == 1767225600 - 631152000 && load_u32(bytes + 8) == 28000);
    CHECK((load_u32(bytes + 16) & 0x83C1FFFF) == 0x83410001 && load_u64(bytes + 24) == 0);
    uint64_t first = timing_pulse_id(headers);

    /* Triggers 1 and 2 are withheld. */
    CHECK(sequence_trigger(&sequence, 3, headers) == 1 && timing_pulse_id(headers) == first + 78);
    CHECK(headers->counter == 5 && !(headers->env & 1 << 22));

    CHECK(sequence_trigger(&sequence, 35715, headers) == 4);
    CHECK(bytes[7] == 10 && bytes[32 + 7] == 9 && bytes[64 + 7] == 8 && bytes[96 + 7] == 12 &&
          headers[3].counter == 9);
    CHECK(headers[0].timestamp < headers[1].timestamp && headers[2].timestamp < headers[3].timestamp);

    sequence.timing.counter = TIMING_COUNTER_MASK;
    CHECK(sequence_end(&sequence, headers) == 4 && headers[0].counter == 0 && bytes[96 + 7] == 3);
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
    triggers_keep_time();
    return checks_status();
}
