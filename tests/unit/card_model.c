/* The handshake on both cards, with a stepped clock. */
#include <string.h>

#include "firmware-models/model/card_model.h"
#include "tests/unit/check.h"

enum {
    BUFFERS = 4,
    FIRST_ADDRESS = 0x10000,
    STRIDE = 0x100000,
    PANEL_FRAME = 387104,
    LIMIT = 387136,
};

static struct card_model model;
static struct card_dma dma;
static struct error error;

static uint32_t value_of(uint32_t offset)
{
    uint32_t value = 0xDEAD;
    CHECK(!model.card.read(&model.card, offset, &value, &error));
    return value;
}

static enum status set(uint32_t offset, uint32_t value)
{
    return model.card.write(&model.card, offset, value, &error);
}

static bool refuses(uint32_t offset, uint32_t value, const char *name)
{
    return set(offset, value) && strstr(error.message, name);
}

static void arm_with_limit(enum card_kind kind, uint32_t limit)
{
    card_model_reset(&model, card_type_of(kind));
    CHECK(!card_arm(&model.card, &(struct card_buffers){FIRST_ADDRESS, STRIDE, BUFFERS, limit}, &error));
}

static void arm(enum card_kind kind)
{
    arm_with_limit(kind, LIMIT);
}

static bool receives(uint32_t bytes)
{
    return card_model_receive(&model, &(struct card_frame){.bytes = bytes}, &dma);
}

static void identifies_itself(enum card_kind kind, uint32_t hardware_type, uint32_t width)
{
    card_model_reset(&model, card_type_of(kind));
    CHECK(!card_probe(&model.card, &error) && model.card.bus_width == width);
    CHECK(value_of(0x20424) == hardware_type && value_of(0x20428) == 1);
    CHECK(value_of(0x28000) == 1024 && value_of(0x28004) == width << 16 && value_of(0x28030) == 5);
    CHECK(value_of(0x28038) == 0 && value_of(0x28044) == 0 && value_of(0x28060) == 1);
    CHECK(!set(REG_PAYLOAD_LIMIT, 0) && value_of(REG_PAYLOAD_LIMIT) == 1);
    CHECK(!set(REG_BUS_SETTINGS, UINT32_MAX) && value_of(REG_BUS_SETTINGS) == (width << 16 | 0x0F0F));
}

static void waits_for_the_next_buffer_even_if_others_are_free(enum card_kind kind)
{
    arm(kind);
    for (uint64_t i = 0; i < BUFFERS; i++) {
        CHECK(receives(100) && dma.address == FIRST_ADDRESS + i * STRIDE);
        CHECK(dma.header.status == 0x02000000 && dma.header.bytes == 100);
    }
    CHECK(!card_free_buffer(&model.card, 1, &error));
    CHECK(!receives(100) && value_of(REG_FRAMES_RECEIVED) == BUFFERS && value_of(REG_WRITE_ERRORS) == 0);
    CHECK(!card_free_buffer(&model.card, 0, &error));
    CHECK(receives(100) && dma.buffer == 0);
    CHECK(receives(100) && dma.buffer == 1);
    CHECK(!receives(100));
}

static void cuts_a_frame_over_the_limit(enum card_kind kind)
{
    arm(kind);
    CHECK(receives(LIMIT) && dma.header.status == 0x02000000);
    CHECK(receives(LIMIT + 1) && dma.header.status == 0x02000004 && dma.header.bytes == LIMIT);
    CHECK(value_of(0x28018) == 1 && value_of(0x28024) == 4);
    CHECK(receives(8) && dma.buffer == 2); /* the rest took no buffer */
    CHECK(value_of(REG_FEWEST_FREE) == 0 && !set(REG_CLEAR_COUNTERS, 1));
    CHECK(value_of(0x28010) == 0 && value_of(0x28018) == 0 && value_of(REG_FEWEST_FREE) == 1);
}

static void keeps_whole_words(enum card_kind kind, uint32_t limit, uint32_t sent, uint32_t kept)
{
    const uint32_t status = kept < sent ? 0x02000004 : 0x02000000;
    arm_with_limit(kind, limit);
    CHECK(receives(sent) && dma.header.bytes == kept && dma.header.status == status);
    CHECK(receives(512));
    card_model_continue(&model, sent - 512, &dma);
    CHECK(dma.header.bytes == kept && dma.header.status == status);
    CHECK(value_of(REG_WRITE_ERRORS) == (kept < sent ? 2 : 0));
}

static void discards_with_writing_off_and_keeps_the_free_bits(enum card_kind kind)
{
    arm(kind);
    CHECK(receives(100) && receives(100) && !card_free_buffer(&model.card, 0, &error));
    CHECK(value_of(0x28044) && !set(REG_CONTROL, BUFFERS - 1) && !value_of(0x28044));
    CHECK(receives(100) && dma.address == FIRST_ADDRESS && dma.header.bytes == 0);
    CHECK(value_of(REG_FRAMES_RECEIVED) == 3);
    CHECK(!set(REG_CONTROL, (BUFFERS - 1) | CONTROL_WRITE_ENABLE));
    CHECK(receives(100) && dma.buffer == 0);
    CHECK(!receives(100)); /* buffer 1 is still taken */
    CHECK(!card_disarm(&model.card, BUFFERS, &error) && receives(100) && dma.address == 0);
}

static void gives_no_credit_for_a_second_free(enum card_kind kind)
{
    arm(kind);
    CHECK(refuses(0x2A000, 1, "FreeList[0] (0x2A000)"));
    for (int i = 0; i < BUFFERS; i++)
        CHECK(receives(100));
    CHECK(!receives(100));
}

static void names_the_register_that_is_misused(enum card_kind kind)
{
    const uint32_t on = (BUFFERS - 1) | CONTROL_WRITE_ENABLE;
    arm(kind);
    CHECK(refuses(REG_FREE_LIST + 4 * BUFFERS, 1, "FreeList[4]"));
    CHECK(refuses(REG_CORE_VERSION, 6, "CoreVersion") && value_of(REG_CORE_VERSION) == 5);
    CHECK(refuses(0x2800C, 0, "0x2800C: bus decode error"));
    CHECK(refuses(REG_CONTROL, on - 1, "Control"));
    CHECK(refuses(REG_WRITE_ADDRESS + 8 * 2, 0x40, "WriteAddress[2]"));

    card_model_reset(&model, card_type_of(kind));
    CHECK(!set(REG_ROUTE_TO_GPU, 1) && refuses(REG_CONTROL, on, "PayloadLimit"));
    CHECK(!set(REG_CONTROL, 0) && !set(REG_PAYLOAD_LIMIT, 100) &&
          refuses(REG_CONTROL, on, "WriteAddress[0]"));
    CHECK(!set(REG_CONTROL, 0) && !set(REG_WRITE_ADDRESS, 0x1008) &&
          refuses(REG_CONTROL, CONTROL_WRITE_ENABLE, "bus width"));
    CHECK(!set(REG_CONTROL, 0) && !set(REG_WRITE_ADDRESS, 0x1000) &&
          refuses(REG_CONTROL, CONTROL_WRITE_ENABLE, "FreeList[0]"));
    CHECK(!set(REG_CONTROL, 0) && !set(REG_ROUTE_TO_GPU, 0) && refuses(REG_CONTROL, on, "RouteToGpu"));
    CHECK(card_arm(&model.card, &(struct card_buffers){.count = 1025}, &error) &&
          strstr(error.message, "MaxBuffers"));
}

/* However seldom it is polled, a card with waiting frames and free buffers moves its bandwidth. */
static void keeps_its_bandwidth(enum card_kind kind, uint32_t frames_in_ten_ms, uint32_t pause_depth)
{
    arm(kind);
    uint32_t moved = 0;
    const struct card_frame frame = {PANEL_FRAME, true, 0};
    for (model.now = 0; model.now <= 10000000; model.now += 50000)
        for (; card_model_receive(&model, &frame, &dma); moved++)
            CHECK(!card_free_buffer(&model.card, dma.buffer, &error));
    CHECK(moved == frames_in_ten_ms);
    CHECK(card_pause_depth(&model.type, PANEL_FRAME) == pause_depth);
}

static void gains_nothing_from_time_spent_waiting(void)
{
    const struct card_frame frame = {PANEL_FRAME, true, 0};
    arm(CARD_C1100);
    model.now = 1000000;
    for (int i = 0; i < BUFFERS; i++)
        CHECK(card_model_receive(&model, &frame, &dma));
    CHECK(!card_free_buffer(&model.card, 0, &error));
    model.now += 27000;
    CHECK(!card_model_receive(&model, &frame, &dma));
    model.now += 1000;
    CHECK(card_model_receive(&model, &frame, &dma));
    CHECK(card_pause_depth(&model.type, (1 << 20) + 32) == 1024); /* a Jungfrau frame takes two slots */
}

int main(void)
{
    identifies_itself(CARD_KCU1500, 0x0D, 32);
    identifies_itself(CARD_C1100, 0x10, 64);
    for (enum card_kind kind = CARD_C1100; kind <= CARD_KCU1500; kind++) {
        waits_for_the_next_buffer_even_if_others_are_free(kind);
        cuts_a_frame_over_the_limit(kind);
        discards_with_writing_off_and_keeps_the_free_bits(kind);
        gives_no_credit_for_a_second_free(kind);
        names_the_register_that_is_misused(kind);
    }
    keeps_its_bandwidth(CARD_KCU1500, 185, 512);
    keeps_its_bandwidth(CARD_C1100, 358, 2048);
    keeps_its_bandwidth(CARD_C1100_TDET, 330, 2048);
    /* A simulation of the firmware's VHDL gave these four. */
    keeps_whole_words(CARD_C1100, 1056, 1056, 1024);
    keeps_whole_words(CARD_KCU1500, 1056, 1056, 1056);
    keeps_whole_words(CARD_KCU1500, 1000, 1000, 992);
    keeps_whole_words(CARD_C1100, 1088, 1056, 1056);
    gains_nothing_from_time_spent_waiting();
    return checks_status();
}
