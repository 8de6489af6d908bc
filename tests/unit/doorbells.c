/* Ingest against the card model, with frames and mistakes that the emulator never makes. The argument is the
 * back end. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/xtc2/format.h"
#include "pipeline/ingest/ingest.h"
#include "tests/unit/check.h"

enum {
    PANELS = 2,
    BUFFERS = 2,
    PIXEL_BYTES = 2 * 3 * 5,
};

static struct fibre fibre;
static struct ingest ingest;
static struct error error;

static void send(enum transition service, uint64_t pulse_id, uint32_t counter, uint32_t pixel_bytes)
{
    fibre_publish(&fibre, &(struct fibre_descriptor){timing_header_make(service, pulse_id, counter),
                                                     .pixel_bytes = pixel_bytes});
}

static enum status take(struct arrival *arrival)
{
    uint32_t count = 0;
    for (uint64_t end = clock_now() + 20 * NS_PER_SECOND; !count && clock_now() < end;) {
        bool busy = false;
        TRY(readout_poll(ingest.readout, &busy, &error));
        TRY(ingest_take(&ingest, 1, arrival, &count, &error));
    }
    return count ? STATUS_OK : STATUS_TOO_SLOW;
}

static bool holds_the_frame(uint64_t position, uint32_t card)
{
    uint8_t pixels[PIXEL_BYTES];
    size_t offset = (position % BUFFERS * PANELS + card) * ingest.ring.stride;
    CHECK(!device_copy(ingest.device, NULL, pixels, ingest_pixels(&ingest) + offset, sizeof pixels, &error));
    return !memcmp(pixels, fibre_pixels(&fibre, 0, card), sizeof pixels);
}

static unsigned damage_of(enum transition service, uint64_t pulse_id, uint32_t counter, uint32_t pixel_bytes)
{
    struct arrival arrival = {0};
    send(service, pulse_id, counter, pixel_bytes);
    CHECK(!take(&arrival) && timing_pulse_id(&arrival.timing) == pulse_id);
    CHECK(arrival.has_pixels ==
          (service == TRANSITION_L1_ACCEPT && pixel_bytes == PIXEL_BYTES && !arrival.discarded));
    CHECK(!arrival.has_pixels ||
          (holds_the_frame(ingest.given_back, 0) && holds_the_frame(ingest.given_back, 1)));
    CHECK(!ingest_clear_doorbells(&ingest, NULL, ingest.given_back, 1, &error));
    CHECK(!ingest.device->ops->finish(NULL, &error) && !ingest_give_back(&ingest, 1, &error));
    /* A buffer that the card never fills again must not pass for the same frame of the pool. */
    CHECK(!holds_the_frame(ingest.given_back - 1, 0) && !holds_the_frame(ingest.given_back - 1, 1));
    return arrival.damage;
}

static void judges_each_frame(void)
{
    const struct ingest_counters *counters = &ingest.checker.counters;
    CHECK(damage_of(TRANSITION_CONFIGURE, 1, TIMING_COUNTER_MASK - 1, 0) == 0);
    CHECK(damage_of(TRANSITION_L1_ACCEPT, 26, TIMING_COUNTER_MASK, PIXEL_BYTES) == 0);
    CHECK(damage_of(TRANSITION_L1_ACCEPT, 260, 0, PIXEL_BYTES) == 0); /* dead time, and the counter wraps */
    CHECK(counters->counter_jumps == 0 && counters->dma_errors == 0);
    CHECK(damage_of(TRANSITION_L1_ACCEPT, 286, 2, PIXEL_BYTES) == 0 && counters->counter_jumps == 1);
    CHECK(damage_of(TRANSITION_L1_ACCEPT, 312, 3, PIXEL_BYTES - 2) == DAMAGE_MISSING_DATA);
    CHECK(damage_of(TRANSITION_L1_ACCEPT, 338, 4, PIXEL_BYTES + 2) == DAMAGE_TRUNCATED);
    CHECK(damage_of(TRANSITION_L1_ACCEPT, 338, 4, PIXEL_BYTES) == DAMAGE_OUT_OF_ORDER);
    CHECK(damage_of(TRANSITION_L1_ACCEPT, 337, 3, PIXEL_BYTES) == DAMAGE_OUT_OF_ORDER);
    CHECK(counters->duplicates == 1 && counters->counter_jumps == 1);
    CHECK(counters->dma_errors == 2 * (uint64_t)PANELS && counters->out_of_order == 1 &&
          counters->header_errors == 0);

    struct frame_head heads[PANELS] = {{{0, 32}, timing_header_make(TRANSITION_DISABLE, 400, 6), 0},
                                       {{0, 32}, timing_header_make(TRANSITION_DISABLE, 401, 6), 0}};
    CHECK(arrival_check(&ingest.checker, heads).damage == DAMAGE_OUT_OF_SYNCH &&
          counters->header_errors == 1);
}

static const struct doorbell_ops *sound_doorbells;

/* As a GPU may, the scan that first sees a card's doorbell still reads the header before. */
static enum status scan_unordered(struct device_queue *queue, const struct buffer_ring *ring, uint32_t first,
                                  uint32_t count, struct frame_head *heads, struct error *cause)
{
    static bool has_seen;
    TRY(sound_doorbells->scan(queue, ring, first, count, heads, cause));
    TRY(ingest.device->ops->finish(queue, cause));
    if (heads[0].dma.bytes && heads[1].dma.bytes && !has_seen) {
        heads[0].timing = heads[1].timing = ingest.checker.last;
        has_seen = true;
    }
    return STATUS_OK;
}

static void takes_a_head_only_from_a_later_scan_than_its_doorbell(void)
{
    sound_doorbells = ingest.readout->doorbells;
    struct doorbell_ops unordered = *sound_doorbells;
    unordered.scan = scan_unordered;
    ingest.readout->doorbells = &unordered;
    ingest.readout->needs_second_scan = true;
    CHECK(damage_of(TRANSITION_L1_ACCEPT, 450, 7, PIXEL_BYTES) == 0);
    ingest.readout->doorbells = sound_doorbells;
}

static void complains_of_a_free_before_the_doorbell_is_zeroed(void)
{
    struct arrival arrival;
    enum status status = STATUS_OK;
    for (uint32_t i = 0; i < 2 * BUFFERS; i++)
        send(TRANSITION_L1_ACCEPT, 500 + i, 7 + i, PIXEL_BYTES);
    CHECK(!take(&arrival) && !ingest_give_back(&ingest, 1, &error));
    for (uint64_t end = clock_now() + 20 * NS_PER_SECOND; !status && clock_now() < end;)
        status = readout_poll(ingest.readout, &(bool){false}, &error);
    CHECK(status == STATUS_WRONG_DATA && strstr(error.message, "FreeList[1]") &&
          strstr(error.message, "doorbell"));
}

int main(int argc, char **argv)
{
    static struct link_settings link;
    struct workers *workers = NULL;
    struct device device = {0};
    struct pipeline_run run = {&link, .constants = &(struct constants){.panels = PANELS}, .device = &device,
                               .fibre = &fibre};
    const struct device_settings backend = {.backend = argc > 1 && !strcmp(argv[1], "cuda") ? BACKEND_CUDA
                                                                                            : BACKEND_CPU};
    if (fibre_create(&fibre, NULL, &(struct fibre_shape){PANELS, 3, 5, .slots = 1}, &error) ||
        workers_create(1, &workers, &error) ||
        device_open(&device, &backend, workers, ALONE_ON_HOST, &error) ||
        ingest_open(&ingest, &run, BUFFERS, 1, &error)) {
        puts(error.message);
        return 1;
    }
    judges_each_frame();
    takes_a_head_only_from_a_later_scan_than_its_doorbell();
    complains_of_a_free_before_the_doorbell_is_zeroed();
    ingest_close(&ingest);
    device_close(&device);
    fibre_close(&fibre);
    workers_destroy(workers);
    return checks_status();
}
