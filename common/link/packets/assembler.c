#include "common/link/packets/assembler.h"

#include <stdlib.h>

#include "common/base/util.h"
#include "common/link/packets/flow.h"

enum {
    REMEMBERED = 1024,       /* frames, open and closed, for which late can be told from repeated */
    FARTHEST_JUMP = 1 << 20, /* in frame numbers: minutes at the detector's highest rate */
    NO_MODULE = -1,
    CACHE_LINE = 64,
    PREFETCH_BYTES = 2048,
};

struct frame_record {
    uint64_t number;
    uint64_t bunch_id;
    uint32_t placed;
};

struct assembler {
    struct assembler_settings settings;
    uint32_t frame_packets;
    bool begun;
    uint64_t first, oldest, end; /* frame numbers: the open ones that have packets are below `end` */
    struct packet_counts counts;
    int32_t modules[STREAMS_MAX];
    uint16_t
        rows[STREAMS_MAX]; /* that the packets of each half state, in the order in which they are placed */
    struct frame_record frames[REMEMBERED];
    uint8_t seen[]; /* (REMEMBERED, frame_packets) bits */
};

enum status assembler_create(const struct assembler_settings *settings, struct assembler **created,
                             struct error *error)
{
    uint32_t frame_packets = settings->layout.panels * packets_per_panel(settings->layout);
    struct assembler *assembler = *created =
        calloc(1, sizeof *assembler + REMEMBERED * divide_up(frame_packets, 8));
    if (!assembler)
        return FAIL_NO_MEMORY(error);
    assembler->settings = *settings;
    assembler->frame_packets = frame_packets;
    assembler->first = assembler->oldest = assembler->end = settings->first_frame;
    assembler->begun = settings->knows_first;
    for (size_t i = 0; i < STREAMS_MAX; i++)
        assembler->modules[i] = NO_MODULE;
    return STATUS_OK;
}

void assembler_destroy(struct assembler *assembler)
{
    free(assembler);
}

static uint8_t *seen_of(struct assembler *assembler, uint64_t number)
{
    return assembler->seen + number % REMEMBERED * divide_up(assembler->frame_packets, 8);
}

static struct frame_record *record_of(struct assembler *assembler, uint64_t number)
{
    struct frame_record *record = &assembler->frames[number % REMEMBERED];
    if (record->number != number) {
        *record = (struct frame_record){.number = number};
        memset(seen_of(assembler, number), 0, divide_up(assembler->frame_packets, 8));
    }
    return record;
}

static uint64_t end_of_run(const struct assembler *assembler)
{
    return assembler->settings.frames ? assembler->first + assembler->settings.frames : UINT64_MAX;
}

/* Until a frame has been closed, an earlier one may still turn out to be the first. */
static void find_first(struct assembler *assembler, uint64_t number)
{
    if (!assembler->begun)
        assembler->first = assembler->oldest = assembler->end = number;
    assembler->begun = true;
    if (assembler->settings.knows_first || assembler->oldest > assembler->first ||
        number >= assembler->first || assembler->end - number > assembler->settings.window)
        return;
    assembler->first = assembler->oldest = number;
    assembler->end = min_u64(assembler->end, end_of_run(assembler));
}

static const char *flaw_of(struct assembler *assembler, const struct packet *packet,
                           struct packet_header *header)
{
    const char *flaw = packet_flaw(packet, assembler->settings.layout);
    if (flaw)
        return flaw;
    if (packet->stream >= layout_streams(assembler->settings.layout))
        return "its port is no panel's";
    memcpy(header, packet->payload, sizeof *header);
    if (assembler->begun && header->frame > assembler->oldest + FARTHEST_JUMP)
        return "its frame number is far ahead of the others";
    int32_t *module = &assembler->modules[packet->stream];
    if (*module == NO_MODULE)
        *module = header->module;
    return *module == header->module ? NULL : "its module ID is not that of the port's first packet";
}

/* Returns whether it is new. */
static bool mark_seen(struct assembler *assembler, uint64_t number, uint32_t place)
{
    record_of(assembler, number);
    uint8_t *byte = seen_of(assembler, number) + place / 8, bit = (uint8_t)(1u << place % 8);
    bool fresh = !(*byte & bit);
    *byte |= bit;
    assembler->counts.repeated += !fresh;
    return fresh;
}

static void count_straggler(struct assembler *assembler, uint64_t number, uint32_t place)
{
    if (number < assembler->first || assembler->oldest + assembler->settings.window - number > REMEMBERED) {
        assembler->counts.late++;
    } else if (mark_seen(assembler, number, place)) {
        assembler->counts.late++;
        assembler->counts.lost--;
    }
}

/* For a memcpy of this fixed size the compiler takes a string instruction, which is slow from the odd place
 * that pixels have in a packet. A prefetch past the pool's end does no harm. */
VECTORISED static void copy_pixels(uint8_t *restrict to, const uint8_t *restrict from)
{
    for (size_t at = 0; at < PACKET_PIXEL_BYTES; at += CACHE_LINE) {
        __builtin_prefetch(to + at + PREFETCH_BYTES, 1, 2);
        memcpy(to + at, from + at, CACHE_LINE);
    }
}

static void place_pixels(struct assembler *assembler, const struct packet *packet,
                         const struct packet_header *header, uint32_t place)
{
    const struct assembler_settings *settings = &assembler->settings;
    struct frame_record *record = record_of(assembler, header->frame);
    if (!record->placed++)
        record->bunch_id = header->bunch_id;
    if (!settings->pool)
        return;
    const struct stream_layout layout = settings->layout;
    const uint32_t bytes = packet_pixel_bytes(layout, header->number);
    uint8_t *to = settings->pool +
                  header->frame % settings->slots * layout.panels * layout_panel_bytes(layout) +
                  packet_offset(layout, place);
    if (bytes == PACKET_PIXEL_BYTES)
        copy_pixels(to, packet->payload + sizeof *header);
    else
        memcpy(to, packet->payload + sizeof *header, bytes);
}

bool assembler_add(struct assembler *assembler, const struct packet *packet)
{
    struct packet_header header;
    const char *flaw = flaw_of(assembler, packet, &header);
    if (flaw) {
        packet_counts_add_foreign(&assembler->counts, packet->bytes, flaw);
        return true;
    }
    find_first(assembler, header.frame);
    uint64_t last = end_of_run(assembler);
    if (header.frame >= assembler->oldest + assembler->settings.window && assembler->oldest < last)
        return false;
    uint32_t place = packet_place(assembler->settings.layout, packet->stream, header.number);
    assembler->rows[packet_row(assembler->settings.layout.interfaces, packet->stream)] = header.row;
    assembler->counts.heard++;
    assembler->end = clamp_u64(header.frame + 1, assembler->end, last);
    if (header.frame < assembler->oldest)
        count_straggler(assembler, header.frame, place);
    else if (header.frame < last && mark_seen(assembler, header.frame, place))
        place_pixels(assembler, packet, &header, place);
    return true;
}

bool assembler_has_any(const struct assembler *assembler)
{
    return assembler->oldest < assembler->end;
}

bool assembler_has_whole(const struct assembler *assembler)
{
    const struct frame_record *record = &assembler->frames[assembler->oldest % REMEMBERED];
    return assembler_has_any(assembler) && record->number == assembler->oldest &&
           record->placed == assembler->frame_packets;
}

/* The order of the ports is only a guess at that of the halves. Once both have sent, their rows tell. */
static void order_halves(const struct assembler *assembler, uint64_t number)
{
    const struct assembler_settings *settings = &assembler->settings;
    if (!settings->pool || settings->ignores_rows || settings->layout.interfaces == INTERFACES_ONE)
        return;
    for (size_t panel = 0; panel < settings->layout.panels; panel++) {
        if (assembler->rows[2 * panel] != assembler->rows[2 * panel + 1] + 1)
            continue;
        uint8_t *first =
            settings->pool + (number % settings->slots * settings->layout.panels + panel) * MODULE_BYTES;
        for (uint8_t *at = first, kept[PACKET_PIXEL_BYTES]; at < first + MODULE_BYTES / 2;
             at += sizeof kept) {
            memcpy(kept, at, sizeof kept);
            memcpy(at, at + MODULE_BYTES / 2, sizeof kept);
            memcpy(at + MODULE_BYTES / 2, kept, sizeof kept);
        }
    }
}

struct assembled_frame assembler_close(struct assembler *assembler)
{
    const struct frame_record *record = record_of(assembler, assembler->oldest++);
    struct packet_counts *counts = &assembler->counts;
    uint32_t missing = assembler->frame_packets - record->placed;
    if (!missing)
        order_halves(assembler, record->number);
    counts->placed += record->placed;
    counts->lost += missing;
    counts->whole_frames += !missing;
    counts->partial_frames += missing && record->placed;
    counts->absent_frames += !record->placed;
    return (struct assembled_frame){record->bunch_id, (uint32_t)(record->number % assembler->settings.slots),
                                    !missing};
}

void assembler_write_off(struct assembler *assembler)
{
    uint64_t absent = assembler->settings.frames ? end_of_run(assembler) - assembler->oldest : 0;
    assembler->counts.absent_frames += absent;
    assembler->counts.lost += absent * assembler->frame_packets;
    assembler->oldest += absent;
}

struct packet_counts *assembler_counts(struct assembler *assembler)
{
    return &assembler->counts;
}
