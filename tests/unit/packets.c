/* The packet parser on damaged bytes, and the assembler's books under seeded disorder. */
#include <stdlib.h>
#include <xxhash.h>

#include "common/base/util.h"
#include "common/link/packets/assembler.h"
#include "tests/unit/check.h"

enum {
    FRAMES = 1500, /* more than the assembler remembers */
    WINDOW = 3,
    HEADER_BYTES = PACKET_WIRE_BYTES - PACKET_PIXEL_BYTES,
};

static const struct packet_header usual = {.detector_type = PACKET_JUNGFRAU, .version = PACKET_VERSION};

static void the_parser_stays_within_its_bytes(void)
{
    static uint8_t pixels[PACKET_PIXEL_BYTES], wire[PACKET_WIRE_BYTES];
    struct sockaddr_in to = {AF_INET, htons(50003), {htonl(INADDR_LOOPBACK)}, {0}}, found = {0};
    packet_wrap(wire, &(struct burst){0, 1, usual, pixels}, 0, &to, &(struct ether_addr){0});
    struct packet packet = packet_unwrap(ETHERNET_HEADER, wire, sizeof wire, &found);
    CHECK(!packet_flaw(&packet, (struct stream_layout){.interfaces = INTERFACES_ONE}) &&
          packet.payload == wire + 42 && found.sin_port == to.sin_port);

    size_t accepted = 0, outside = 0;
    for (size_t size = 0; size < sizeof wire; size++)
        accepted += !packet_unwrap(ETHERNET_HEADER, wire, size, &found).flaw;
    for (size_t at = 0; at < HEADER_BYTES; at++) {
        for (unsigned value = 0; value <= UINT8_MAX; value++) {
            wire[at]++;
            packet = packet_unwrap(ETHERNET_HEADER, wire, sizeof wire, &found);
            outside += !packet.flaw && packet.payload + packet.bytes > wire + sizeof wire;
        }
    }
    CHECK(accepted == 0 && outside == 0);
}

static void offer(struct assembler *assembler, uint64_t frame, uint32_t number)
{
    static uint8_t payload[PACKET_BYTES];
    struct packet_header header = usual;
    header.frame = frame;
    header.number = number;
    memcpy(payload, &header, sizeof header);
    while (!assembler_add(assembler, &(struct packet){payload, .bytes = sizeof payload}))
        assembler_close(assembler);
    while (assembler_has_whole(assembler))
        assembler_close(assembler);
}

/* One packet of each frame is lost, repeated, held back past the window, or held back within it. */
static void every_packet_is_accounted_for(void)
{
    enum fate {
        LOST,
        REPEATED,
        LATE,
        DELAYED,
        FATES
    };
    static uint32_t victims[FRAMES], fates[FRAMES];
    uint64_t tally[FATES] = {0};
    struct assembler *assembler;
    struct error error;
    struct assembler_settings settings = {{INTERFACES_ONE, .panels = 1}, WINDOW, WINDOW, .frames = FRAMES};
    if (assembler_create(&settings, &assembler, &error))
        abort();
    for (uint64_t frame = 0; frame <= FRAMES + WINDOW; frame++) {
        for (uint32_t number = 0; number < MODULE_PACKETS; number++) {
            if (frame < FRAMES && !number) {
                uint64_t draw = XXH3_64bits(&frame, sizeof frame);
                victims[frame] = (uint32_t)(draw % MODULE_PACKETS);
                tally[fates[frame] = (uint32_t)(draw >> 32) % FATES]++;
            }
            if (frame >= FRAMES || number != victims[frame] || fates[frame] == REPEATED)
                offer(assembler, frame, number);
        }
        for (uint64_t age = WINDOW - 1; age <= min_u64(WINDOW, frame); age++) {
            uint64_t old = frame - age;
            if (old < FRAMES &&
                (age < WINDOW ? fates[old] == DELAYED : fates[old] == LATE || fates[old] == REPEATED))
                offer(assembler, old, victims[old]);
        }
    }
    const struct packet_counts *counts = assembler_counts(assembler);
    CHECK(counts->lost == tally[LOST] && counts->late == tally[LATE] && counts->repeated == tally[REPEATED]);
    CHECK(counts->whole_frames == tally[REPEATED] + tally[DELAYED] && packet_counts_frames(counts) == FRAMES);
    CHECK(counts->placed + counts->lost + counts->late == (uint64_t)FRAMES * MODULE_PACKETS &&
          !counts->foreign);
    assembler_destroy(assembler);
}

int main(void)
{
    the_parser_stays_within_its_bytes();
    every_packet_is_accounted_for();
    return checks_status();
}
