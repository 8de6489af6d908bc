/* The emulator keeps time over a second of small frames, on a virtual clock whose sleeps always overrun. This
 * file's clock takes the place of common/base/clock.c. */
#include <math.h>
#include <pthread.h>

#include "common/base/clock.h"
#include "common/base/util.h"
#include "tests/unit/small_run.h"

enum {
    READING_NS = 200,
    MOST_OVERRUN_NS = 120000, /* more than four periods at 35 kHz */
    PAUSE_DEPTH = 64,
};

static _Thread_local uint64_t virtual_now = NS_PER_SECOND;
static uint64_t sleeps;

static struct consumer {
    struct fibre fibre;
    char address[64];
    pthread_t thread;
    bool is_connecting;
    double rate;
    uint64_t events, last_at, early;
} consumer;

uint64_t clock_now(void)
{
    return virtual_now += READING_NS;
}

uint64_t clock_process_time(void)
{
    return 0;
}

void clock_sleep_until(uint64_t deadline)
{
    virtual_now = max_u64(virtual_now, deadline) + ++sleeps * 7919 % MOST_OVERRUN_NS;
}

/* The emulator naps where it waits for the consumer, which then takes everything at once. */
void clock_nap(void)
{
    if (consumer.is_connecting)
        pthread_join(consumer.thread, NULL);
    consumer.is_connecting = false;
    fibre_start(&consumer.fibre, PAUSE_DEPTH);
    fibre_release(&consumer.fibre, fibre_published(&consumer.fibre));
}

static void *connect_consumer(void *unused)
{
    struct error error;
    MUST(fibre_connect(&consumer.fibre, consumer.address, 0, &error));
    return unused;
}

static enum status note_event(void *context, const struct event_truth *event, struct error *error)
{
    const struct emulator_counts *counts = context;
    (void)event, (void)error;
    consumer.last_at = virtual_now;
    double due = (double)consumer.events++ / consumer.rate - 1 / TIMING_BASE_RATE_HZ;
    consumer.early += seconds_of(virtual_now - counts->started_at) < due;
    clock_nap();
    return STATUS_OK;
}

static void a_second_ends_on_time(const char *rate)
{
    static struct options options;
    static struct plan plan;
    static struct emulation emulation;
    struct emulator_counts counts;
    struct error error;
    struct emulator *emulator;
    small_options(&options, "rate", rate, "duration", "1s", "pool", "2", NULL);
    consumer = (struct consumer){.rate = options.scenario.timing.rate, .is_connecting = true};
    new_address(consumer.address, sizeof consumer.address);
    memset(&emulation, 0, sizeof emulation);
    MUST(plan_emulation(&options.scenario, NULL, false, &plan, &error));
    MUST(emulation_open(&emulation, &plan, NULL, NULL, &error));
    MUST(emulator_open(&plan.scenario.link, consumer.address, &plan.schedule, &plan.detector,
                       emulation.source, &emulation.planter,
                       &(struct observer){.event = note_event, .context = &counts}, &emulator, &error));
    pthread_create(&consumer.thread, NULL, connect_consumer, NULL);
    MUST(script_play(emulator, &plan.schedule, NULL, &counts, &error));

    double seconds = seconds_of(consumer.last_at - counts.started_at) + 1 / options.scenario.timing.rate;
    printf("%s: %.6f s\n", rate, seconds);
    CHECK(consumer.events == (uint64_t)ceil(options.scenario.timing.rate) && !counts.withheld);
    CHECK(fabs(seconds - 1) < 0.001);
    CHECK(!consumer.early);
    fibre_close(&consumer.fibre);
    emulator_close(emulator);
    emulation_close(&emulation);
}

int main(void)
{
    static const char *const rates[] = {"120Hz", "1234.5Hz", "33kHz", "35kHz", "50kHz", "71kHz", "200kHz"};
    enter_scratch_folder();
    for (size_t i = 0; i < COUNT_OF(rates); i++)
        a_second_ends_on_time(rates[i]);
    return checks_status();
}
