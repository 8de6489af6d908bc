/* Capture files: pcap is written, and pcap or pcapng is read. */
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <pcap/pcap.h>
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/util.h"
#include "common/detector/timing.h"
#include "common/link/packets/carrier.h"
#include "common/link/packets/counts.h"

#define SECONDS_TO_1990 631152000

enum {
    SNAPSHOT_BYTES = 65535,
    FILE_BUFFER_BYTES = 256 * KIB,
    FARTHEST_BEFORE = 512, /* frames by which the first may come after another */
    FARTHEST_AHEAD = 1 << 20,
};

static const struct link_type {
    int code;
    struct layer2_header header;
} link_types[] = {
    {DLT_EN10MB, {14, 12}}, {DLT_LINUX_SLL, {16, 14}}, {DLT_LINUX_SLL2, {20, 0}},
    {DLT_RAW, {0, 0}},      {DLT_IPV4, {0, 0}},
};

struct capture {
    pcap_t *pcap;
    pcap_dumper_t *dumper;
    struct layer2_header header;
    uint64_t packets; /* read so far */
    uint32_t streams;
    char buffer[FILE_BUFFER_BYTES];
};

bool path_is_capture(const char *path)
{
    static const uint32_t magics[] = {0xA1B2C3D4, 0xA1B23C4D, 0x0A0D0D0A};
    uint32_t magic = 0;
    FILE *file = path_refuse_pipe(path, &(struct error){""}) ? NULL : fopen(path, "rbe");
    if (!file)
        return false;
    bool read = fread(&magic, sizeof magic, 1, file);
    fclose(file);
    for (size_t i = 0; read && i < COUNT_OF(magics); i++)
        if (magic == magics[i] || magic == __builtin_bswap32(magics[i]))
            return true;
    return !fnmatch("*.pcap", path, FNM_CASEFOLD) || !fnmatch("*.pcapng", path, FNM_CASEFOLD);
}

/* Through stdio, since libpcap takes "-" for a standard stream. */
static enum status open_file(struct carrier *carrier, FILE **file, struct error *error)
{
    struct capture *capture = carrier->state;
    const char *path = carrier->endpoint.name;
    bool writes = carrier->endpoint.direction == SENDING;
    TRY(writes ? file_create(path, file, error) : path_refuse_pipe(path, error));
    if (!writes && !(*file = fopen(path, "rbe")))
        return FAIL(error, STATUS_BAD_INPUT, "cannot open %s: %s", path, strerror(errno));
    setvbuf(*file, capture->buffer, _IOFBF, sizeof capture->buffer);
    return STATUS_OK;
}

static enum status open_writing(struct carrier *carrier, struct error *error)
{
    struct capture *capture = carrier->state;
    FILE *file;
    if (!(capture->pcap = pcap_open_dead(DLT_EN10MB, SNAPSHOT_BYTES)))
        return FAIL_NO_MEMORY(error);
    TRY(open_file(carrier, &file, error));
    if (!(capture->dumper = pcap_dump_fopen(capture->pcap, file)))
        return FAIL(error, STATUS_HOST, "%s: %s", carrier->endpoint.name, pcap_geterr(capture->pcap));
    return STATUS_OK;
}

enum status carrier_rewind(struct carrier *carrier, struct error *error)
{
    struct capture *capture = carrier->state;
    char cause[PCAP_ERRBUF_SIZE];
    FILE *file;
    if (capture->pcap)
        pcap_close(capture->pcap);
    capture->pcap = NULL;
    capture->packets = 0;
    carrier->ended = false;
    TRY(open_file(carrier, &file, error));
    if (!(capture->pcap = pcap_fopen_offline(file, cause))) {
        fclose(file);
        return FAIL(error, STATUS_BAD_INPUT, "%s is neither pcap nor pcapng: %s", carrier->endpoint.name,
                    cause);
    }
    int code = pcap_datalink(capture->pcap);
    for (size_t i = 0; i < COUNT_OF(link_types); i++) {
        capture->header = link_types[i].header;
        if (link_types[i].code == code)
            return STATUS_OK;
    }
    return FAIL(error, STATUS_BAD_INPUT, "%s: its link type is %s, not Ethernet, Linux cooked or raw IP",
                carrier->endpoint.name, pcap_datalink_val_to_description_or_dlt(code));
}

static enum status read_packet(struct carrier *carrier, struct packet *packet, struct sockaddr_in *to,
                               struct error *error)
{
    struct capture *capture = carrier->state;
    struct pcap_pkthdr *record;
    const uint8_t *bytes;
    TRY(carrier_may_wait(carrier, error));
    int result = pcap_next_ex(capture->pcap, &record, &bytes);
    capture->packets++;
    if (result == PCAP_ERROR && carrier->may_be_cut && feof(pcap_file(capture->pcap)))
        carrier->cut_packet = capture->packets;
    carrier->ended = result == PCAP_ERROR_BREAK || carrier->cut_packet == capture->packets;
    if (carrier->ended)
        return STATUS_OK;
    if (result != 1)
        return FAIL(error, STATUS_BAD_INPUT, "%s, packet %" PRIu64 ": %s", carrier->endpoint.name,
                    capture->packets, pcap_geterr(capture->pcap));
    *packet = packet_unwrap(capture->header, bytes, record->caplen, to);
    return STATUS_OK;
}

static int compare_addresses(const void *first, const void *second)
{
    const struct sockaddr_in *a = first, *b = second;
    uint64_t left = (uint64_t)ntohs(a->sin_port) << 32 | ntohl(a->sin_addr.s_addr);
    uint64_t right = (uint64_t)ntohs(b->sin_port) << 32 | ntohl(b->sin_addr.s_addr);
    return (left > right) - (left < right);
}

/* STREAMS_MAX for an address that is no stream's. */
static uint32_t stream_at(const struct carrier *carrier, const struct sockaddr_in *to)
{
    const struct capture *capture = carrier->state;
    const struct sockaddr_in *found =
        bsearch(to, carrier->addresses, capture->streams, sizeof *to, compare_addresses);
    return found ? (uint32_t)(found - carrier->addresses) : STREAMS_MAX;
}

/* These are the frames that lie wholly between one stream's earliest packet and its latest. */
struct reach {
    struct sockaddr_in to;
    uint64_t first_whole, end_whole;
};

struct survey {
    struct reach reaches[STREAMS_MAX]; /* in the order of the carrier's addresses */
    struct packet_counts counts;
    uint64_t first_seen;
    uint32_t highest_number;
};

static void extend_reach(struct carrier *carrier, struct reach *reach, const struct packet_header *header)
{
    const uint32_t last = packets_per_stream(carrier->layout) - 1;
    /* Such a number is damaged, and the assembler takes its packet for a foreign or a late one. */
    if (header->frame < carrier->first_frame || header->frame > carrier->end_frame + FARTHEST_AHEAD)
        return;
    reach->first_whole = min_u64(reach->first_whole, header->frame + (header->number > 0));
    reach->end_whole = max_u64(reach->end_whole, header->frame + (header->number == last));
    carrier->end_frame = max_u64(carrier->end_frame, header->frame + 1);
}

/* The streams are the addresses that the detector's packets go to, in the order of their ports. */
static enum status survey_packet(struct carrier *carrier, struct survey *survey, const struct packet *packet,
                                 const struct sockaddr_in *to, struct error *error)
{
    struct capture *capture = carrier->state;
    struct packet_header header;
    const char *flaw = packet_flaw(packet, carrier->layout);
    if (!flaw && carrier->endpoint.names_port &&
        ntohs(to->sin_port) < ntohs(carrier->endpoint.address.sin_port))
        flaw = "its port is below that of --address";
    if (flaw) {
        packet_counts_add_foreign(&survey->counts, packet->bytes, flaw);
        return STATUS_OK;
    }
    memcpy(&header, packet->payload, sizeof header);
    if (!survey->counts.heard++)
        carrier->first_frame = carrier->end_frame = survey->first_seen = header.frame;
    if (header.frame + FARTHEST_BEFORE >= survey->first_seen)
        carrier->first_frame = min_u64(carrier->first_frame, header.frame);
    survey->highest_number = (uint32_t)max_u64(survey->highest_number, header.number);
    if (stream_at(carrier, to) == STREAMS_MAX) {
        if (capture->streams == DETECTOR_MAX_PANELS * streams_per_module(carrier->layout.interfaces))
            return FAIL(error, STATUS_BAD_INPUT, "%s: packets go to more ports than %d panels have",
                        carrier->endpoint.name, DETECTOR_MAX_PANELS);
        survey->reaches[capture->streams] = (struct reach){*to, UINT64_MAX, 0};
        carrier->addresses[capture->streams++] = *to;
        qsort(carrier->addresses, capture->streams, sizeof *to, compare_addresses);
        qsort(survey->reaches, capture->streams, sizeof *survey->reaches, compare_addresses);
    }
    extend_reach(carrier, &survey->reaches[stream_at(carrier, to)], &header);
    return STATUS_OK;
}

static enum status judge_survey(struct carrier *carrier, const struct survey *survey, struct error *error)
{
    const struct capture *capture = carrier->state;
    const char *name = carrier->endpoint.name;
    enum interfaces_kind interfaces = carrier->layout.interfaces;
    if (!survey->counts.heard && !survey->counts.foreign)
        return FAIL(error, STATUS_BAD_INPUT, "%s holds no packets", name);
    if (!survey->counts.heard)
        return FAIL(error, STATUS_BAD_INPUT, "%s: all %" PRIu64 " packets are foreign, not %s; the first %s",
                    name, survey->counts.foreign,
                    carrier->layout.generic_pixels ? "this detector's" : "Jungfrau's",
                    survey->counts.first_foreign);
    if (capture->streams % streams_per_module(interfaces))
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s: --interfaces %s needs two ports for each panel, and the capture has %u", name,
                    interfaces_names[interfaces], capture->streams);
    if (!carrier->settings->interfaces_are_named && !carrier->layout.generic_pixels &&
        capture->streams % 2 == 0 && survey->highest_number == MODULE_PACKETS / 2 - 1)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s: its packet numbers end at 63, as with two interfaces; give --interfaces 2", name);
    carrier->first_whole = carrier->first_frame;
    carrier->end_whole = carrier->end_frame;
    for (uint32_t i = 0; i < capture->streams; i++) {
        carrier->first_whole = max_u64(carrier->first_whole, survey->reaches[i].first_whole);
        carrier->end_whole = min_u64(carrier->end_whole, survey->reaches[i].end_whole);
    }
    carrier->layout.panels = capture->streams / streams_per_module(interfaces);
    return STATUS_OK;
}

static enum status open_reading(struct carrier *carrier, struct error *error)
{
    struct survey survey = {0};
    struct packet packet;
    struct sockaddr_in to = {0};
    TRY(carrier_rewind(carrier, error));
    TRY(read_packet(carrier, &packet, &to, error));
    while (!carrier->ended) {
        TRY(survey_packet(carrier, &survey, &packet, &to, error));
        TRY(read_packet(carrier, &packet, &to, error));
    }
    TRY(judge_survey(carrier, &survey, error));
    return carrier_rewind(carrier, error);
}

static enum status open_capture(struct carrier *carrier, struct error *error)
{
    if (!(carrier->state = calloc(1, sizeof(struct capture))))
        return FAIL_NO_MEMORY(error);
    return carrier->endpoint.direction == SENDING ? open_writing(carrier, error)
                                                  : open_reading(carrier, error);
}

static enum status check_written(struct carrier *carrier, struct error *error)
{
    const struct capture *capture = carrier->state;
    if (ferror(pcap_dump_file(capture->dumper)))
        return FAIL(error, STATUS_HOST, "cannot write %s: %s", carrier->endpoint.name, strerror(errno));
    return STATUS_OK;
}

/* Packets get their event's time, so that the same seed gives the same file. */
static enum status send_burst(struct carrier *carrier, const struct burst *burst, struct error *error)
{
    const struct capture *capture = carrier->state;
    uint64_t time = timing_header_make(TRANSITION_L1_ACCEPT, burst->first.bunch_id, 0).timestamp;
    struct pcap_pkthdr record = {
        {(time_t)(time >> 32) + SECONDS_TO_1990, (suseconds_t)(time & UINT32_MAX) / 1000},
        PACKET_WIRE_BYTES,
        PACKET_WIRE_BYTES};
    uint8_t wire[PACKET_WIRE_BYTES];
    for (uint32_t i = 0; i < burst->count; i++) {
        packet_wrap(wire, burst, i, &carrier->addresses[burst->stream], &carrier->endpoint.mac);
        pcap_dump((uint8_t *)capture->dumper, &record, wire);
    }
    return check_written(carrier, error);
}

static enum status flush(struct carrier *carrier, struct error *error)
{
    const struct capture *capture = carrier->state;
    pcap_dump_flush(capture->dumper);
    return check_written(carrier, error);
}

static enum status receive(struct carrier *carrier, struct packet packets[PACKET_BURST], size_t *count,
                           struct error *error)
{
    struct sockaddr_in to = {0};
    TRY(read_packet(carrier, packets, &to, error));
    packets->stream = stream_at(carrier, &to);
    *count = !carrier->ended;
    return STATUS_OK;
}

static void close_capture(struct carrier *carrier)
{
    struct capture *capture = carrier->state;
    if (capture->dumper)
        pcap_dump_close(capture->dumper);
    if (capture->pcap)
        pcap_close(capture->pcap);
    free(capture);
}

const struct carrier_ops carrier_capture = {
    .open = open_capture, .send = send_burst, .flush = flush, .receive = receive, .close = close_capture};
