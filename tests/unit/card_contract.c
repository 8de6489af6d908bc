/* What every readout promises. The arguments are the back end, and a looped-back card with its route; without
 * a card it is the model. */
#include <stdio.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/util.h"
#include "common/cli/option_table.h"
#include "firmware-models/real/real_card.h"
#include "pipeline/ingest/readout.h"
#include "tests/unit/check.h"

#define PATIENCE_NS (20 * NS_PER_SECOND)
#define QUIET_NS (30 * NS_PER_MS)

enum {
    BUFFERS = 4,
    LIMIT = 1000,
    CUT = 1024, /* the next whole word of either bus */
    LONGEST = 2 * LIMIT,
    SLOTS = 64,
    HEADER = sizeof(struct timing_header),
};

static struct options options;
static struct error error;
static struct device device;
static struct fibre fibre;
static struct real_card far_end;
static struct readout_settings settings;
static struct readout *readout;
static uint32_t frames_sent;

static void fill(uint8_t *payload, uint32_t frame)
{
    for (uint32_t i = 0; i < LONGEST; i++)
        payload[i] = (uint8_t)(frame * 37 + i * 11 + i / 251);
}

static uint32_t send(uint32_t bytes)
{
    uint8_t payload[LONGEST];
    uint32_t frame = frames_sent++;
    fill(payload, frame);
    if (options.scenario.link.card.paths[0]) {
        struct datadev_write record = {payload, far_end.device.destination, DATADEV_START_OF_FRAME,
                                       .bytes = bytes};
        CHECK(write(far_end.device.descriptor, &record, sizeof record) == bytes);
        return frame;
    }
    struct fibre_descriptor descriptor = {.slot = frame % SLOTS, .pixel_bytes = bytes - HEADER};
    memcpy(&descriptor.header, payload, HEADER);
    memcpy(fibre_pixels(&fibre, descriptor.slot, 0), payload + HEADER, bytes - HEADER);
    fibre_publish(&fibre, &descriptor);
    return frame;
}

static struct dma_header doorbell(uint32_t buffer, uint64_t longest_wait)
{
    struct dma_header header = {0};
    enum status status = STATUS_OK;
    for (uint64_t end = clock_now() + longest_wait; !status && !header.bytes && clock_now() < end;
         clock_nap()) {
        status = readout_poll(readout, &(bool){false}, &error);
        status = status ? status
                        : device_copy(&device, NULL, &header, ring_buffer(&readout->ring, buffer, 0),
                                      sizeof header, &error);
    }
    CHECK(!status);
    return header;
}

static bool holds(uint32_t buffer, uint32_t frame, uint32_t bytes, uint32_t status)
{
    uint8_t expected[LONGEST], found[LONGEST];
    struct dma_header header = doorbell(buffer, PATIENCE_NS);
    fill(expected, frame);
    CHECK(!device_copy(&device, NULL, found, ring_buffer(&readout->ring, buffer, 0) + readout->ring.bus_width,
                       LONGEST, &error));
    return header.bytes == bytes && header.status == status && !memcmp(found, expected, bytes) && !found[CUT];
}

static void give_back(uint32_t first, uint32_t count)
{
    CHECK(!readout_clear(readout, NULL, first, count, &error) && !device.ops->finish(NULL, &error));
    CHECK(!readout_free(readout, first, count, &error));
}

static void fills_its_buffers_in_rotation(void)
{
    static const uint32_t sizes[BUFFERS] = {HEADER, HEADER + 1, 513, LIMIT};
    for (uint32_t round = 0; round < 3; round++) {
        uint32_t first = frames_sent;
        for (uint32_t i = 0; i < BUFFERS; i++)
            send(sizes[(i + round) % BUFFERS]);
        for (uint32_t i = 0; i < BUFFERS; i++)
            CHECK(holds(i, first + i, sizes[(i + round) % BUFFERS], DMA_START_OF_FRAME));
        give_back(0, BUFFERS);
    }
}

static void waits_for_the_next_buffer_and_loses_nothing(void)
{
    uint32_t first = frames_sent;
    for (uint32_t i = 0; i < 2 * BUFFERS; i++)
        send(100);
    CHECK(holds(BUFFERS - 1, first + BUFFERS - 1, 100, DMA_START_OF_FRAME));
    give_back(1, BUFFERS - 1);
    CHECK(!doorbell(1, QUIET_NS).bytes && holds(0, first, 100, DMA_START_OF_FRAME));
    give_back(0, 1);
    for (uint32_t i = 0; i < BUFFERS; i++)
        CHECK(holds(i, first + BUFFERS + i, 100, DMA_START_OF_FRAME));
    give_back(0, BUFFERS);
}

static void cuts_a_frame_over_the_limit(void)
{
    CHECK(holds(0, send(LONGEST), CUT, DMA_START_OF_FRAME | DMA_OVERFLOW));
    CHECK(holds(1, send(40), 40, DMA_START_OF_FRAME)); /* the rest took no buffer */
}

static void has_one_reader(void)
{
    struct readout *second;
    CHECK(readout_open(&settings, &second, &error) == STATUS_HOST && strstr(error.message, "another reader"));
    readout_close(second);
}

static uint32_t value_of(uint32_t offset)
{
    uint32_t value = 0xDEAD;
    CHECK(!far_end.card.read(&far_end.card, offset, &value, &error));
    return value;
}

static bool has_addresses(void)
{
    const struct core_layout *layout = &far_end.card.layout;
    uint32_t bits = 0;
    for (uint32_t i = 0; layout->version && i < 2 * BUFFERS; i++)
        bits |= value_of(layout->write_address + layout->address_stride * (i / 2) + 4 * (i % 2));
    return bits;
}

static bool is_writing(void)
{
    return far_end.card.layout.version && value_of(REG_CONTROL) & far_end.card.layout.write_enable;
}

static enum status keep_the_contract(void)
{
    uint64_t stride = readout_stride(LONGEST);
    if (!options.scenario.link.card.paths[0])
        TRY(fibre_accept(&fibre, 0, &error)); /* starts the ring again */
    TRY(readout_open(&settings, &readout, &error));
    CHECK(readout_allocate(readout, 0, stride, LIMIT, &error) &&
          strstr(error.message, "0 buffers: MaxBuffers"));
    CHECK(readout_allocate(readout, 1025, stride, LIMIT, &error) &&
          strstr(error.message, "1025 buffers: MaxBuffers"));
    TRY(readout_allocate(readout, BUFFERS, stride, LIMIT, &error));
    TRY(readout_arm(readout, &error));
    readout_start(readout);
    puts(readout->route);
    CHECK((uintptr_t)ring_buffer(&readout->ring, BUFFERS - 1, 0) % CARD_BUFFER_GRANULE == 0);
    fills_its_buffers_in_rotation();
    waits_for_the_next_buffer_and_loses_nothing();
    cuts_a_frame_over_the_limit();
    TRY(readout_check(readout, &error));
    if (options.scenario.link.card.paths[0]) {
        bool direct = !strncmp(readout->route, "GPUDirect", strlen("GPUDirect"));
        has_one_reader();
        CHECK(is_writing() == direct && has_addresses() == direct && readout->needs_second_scan == direct);
    }
    return STATUS_OK;
}

static enum status set_up(int argc, char **argv)
{
    static const char *const names[] = {"backend", "card", "route"};
    options_set_defaults(&options);
    options.scenario.device.backend = BACKEND_CPU;
    for (int i = 1; i < argc && i <= (int)COUNT_OF(names); i++)
        TRY(option_set(&options, option_named(names[i - 1]), argv[i], &error));
    struct workers *workers;
    TRY(workers_create(1, &workers, &error));
    TRY(device_open(&device, &options.scenario.device, workers, ALONE_ON_HOST, &error));
    settings = (struct readout_settings){&device, options.scenario.link.card.paths, .cards = 1,
                                         .route = options.scenario.link.card.route,
                                         .model = options.scenario.link.card.kind};
    if (options.scenario.link.card.paths[0]) {
        TRY(real_card_open(&far_end, options.scenario.link.card.paths, 0, &error));
        return card_probe(&far_end.card, &error);
    }
    settings.fibre = &fibre;
    return fibre_create(&fibre, NULL, &(struct fibre_shape){1, 1, LONGEST / 2, .slots = SLOTS}, &error);
}

int main(int argc, char **argv)
{
    enum status status = set_up(argc, argv);
    /* The second time finds the card as the first has left it: in the middle of a rotation. */
    for (int time = 0; !status && time < 2; time++) {
        status = keep_the_contract();
        readout_close(readout);
        CHECK(!is_writing() && !has_addresses());
        device_close(&device);
    }
    if (status)
        puts(error.message);
    return status ? (int)status : checks_status();
}
