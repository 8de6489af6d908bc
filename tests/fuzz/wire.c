/* What comes from a detector: batches and packets. */
#include "common/detector/batcher.h"
#include "common/link/packets/assembler.h"
#include "tests/fuzz/targets.h"

enum {
    /* For speed: one packet may rightly close a million frames. */
    MOST_CLOSED = 2500,
    MOST_OFFERED = 600,
};

/* The layout, and then the batch. */
void fuzz_batcher(struct input input)
{
    struct batcher_layout layout = {.has_packets = input_u8(&input) % 2};
    layout.first_stream = input_u8(&input);
    layout.pieces = 1 + input_u8(&input) % (layout.has_packets ? BATCHER_MOST_PIECES : DETECTOR_MAX_TILES);
    layout.piece_bytes = input_u16(&input);
    uint32_t *starts = exact_memory(layout.pieces * sizeof *starts);
    uint8_t *batch = memcpy(exact_memory(input.size), input.bytes, input.size);
    const bool is_sound = batcher_parse(&layout, batch, (uint32_t)input.size, starts) != BATCHER_MALFORMED;
    for (uint32_t piece = 0; is_sound && piece < layout.pieces; piece++) {
        if (starts[piece] == BATCHER_ABSENT)
            continue;
        REQUIRE(starts[piece] > sizeof(struct timing_header) && starts[piece] % BATCHER_SHORTEST_LINE == 0 &&
                starts[piece] + layout.piece_bytes < input.size);
        for (uint32_t other = 0; other < piece; other++)
            REQUIRE(starts[other] == BATCHER_ABSENT || starts[other] + layout.piece_bytes < starts[piece] ||
                    starts[piece] + layout.piece_bytes < starts[other]);
    }
    free(batch);
    free(starts);
}

static bool close_frame(struct assembler *assembler, const struct assembler_settings *settings)
{
    bool whole = assembler_has_whole(assembler);
    struct assembled_frame frame = assembler_close(assembler);
    REQUIRE(frame.whole == whole && frame.slot < settings->slots);
    return packet_counts_frames(assembler_counts(assembler)) < MOST_CLOSED;
}

static bool offer(struct assembler *assembler, const struct assembler_settings *settings,
                  const struct packet *packet)
{
    while (!assembler_add(assembler, packet))
        if (!close_frame(assembler, settings))
            return false;
    while (assembler_has_whole(assembler))
        close_frame(assembler, settings);
    return true;
}

/* A record is a link type, how many packets follow with the next numbers, the length on the wire, and the
 * counted bytes with which that starts. */
static bool offer_record(struct assembler *assembler, const struct assembler_settings *settings,
                         struct input *input, uint64_t *offered)
{
    static const struct layer2_header links[] = {{14, 12}, {0, 0}, {16, 14}, {20, 0}};
    struct layer2_header link = links[input_u8(input) % COUNT_OF(links)];
    uint32_t followers = input_u8(input), size = input_u16(input), given = input_u8(input);
    uint8_t *wire = memset(exact_memory(size), 0, size);
    for (uint32_t i = 0; i < min_u64(given, size); i++)
        wire[i] = (uint8_t)input_u8(input);
    struct sockaddr_in to = {0};
    struct packet packet = packet_unwrap(link, wire, size, &to);
    REQUIRE(packet.flaw || (packet.payload > wire && packet.payload + packet.bytes <= wire + size));
    packet.stream = (uint32_t)ntohs(to.sin_port) - PACKET_FIRST_PORT;
    bool going = true;
    for (uint32_t i = 0; going && i <= followers; i++) {
        *offered += going = *offered < MOST_OFFERED && offer(assembler, settings, &packet);
        if (!packet.flaw && packet.bytes >= sizeof(struct packet_header))
            wire[packet.payload - wire + offsetof(struct packet_header, number)]++;
    }
    free(wire);
    return going;
}

static struct assembler_settings take_settings(struct input *input)
{
    static uint8_t *pools[3][5]; /* by panels and slots; kept, since they are slow to allocate */
    struct assembler_settings settings = {0};
    settings.layout.interfaces = input_u8(input) % 3;
    settings.layout.panels = 1 + input_u8(input) % 2;
    settings.window = 1 + input_u8(input) % 3;
    settings.slots = settings.window + input_u8(input) % 2;
    settings.first_frame = input_u8(input);
    settings.knows_first = settings.first_frame;
    settings.frames = input_u8(input);
    uint8_t **pool = &pools[settings.layout.panels][settings.slots];
    if (!*pool)
        *pool = exact_memory((size_t)settings.slots * settings.layout.panels * MODULE_BYTES);
    settings.pool = input_u8(input) % 16 ? NULL : *pool;
    return settings;
}

/* The assembler's settings, and then records. */
void fuzz_packets(struct input input)
{
    const struct assembler_settings settings = take_settings(&input);
    struct assembler *assembler;
    uint64_t offered = 0;
    REQUIRE(!assembler_create(&settings, &assembler, &(struct error){""}));
    while (input.size && offer_record(assembler, &settings, &input, &offered)) {
    }
    while (assembler_has_any(assembler))
        close_frame(assembler, &settings);
    assembler_write_off(assembler);

    const struct packet_counts *counts = assembler_counts(assembler);
    uint64_t frames = packet_counts_frames(counts), due = frames * settings.layout.panels * MODULE_PACKETS;
    REQUIRE(!settings.frames || frames == settings.frames);
    REQUIRE(counts->heard + counts->foreign == offered);
    REQUIRE(counts->placed + counts->late + counts->repeated <= counts->heard);
    REQUIRE(counts->lost <= due && counts->placed + counts->lost <= due &&
            counts->placed + counts->lost + counts->late >= due);
    assembler_destroy(assembler);
}
