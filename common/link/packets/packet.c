#include "common/link/packets/packet.h"

#include <netinet/ip.h>
#include <netinet/udp.h>

#include "common/base/util.h"

_Static_assert(sizeof(struct packet_header) == 48, "the detector's header is 48 bytes");

enum {
    SOURCE_PORT = 32410,
    ETHERTYPE_SERVICE_VLAN = 0x88A8,
    VLAN_TAG_BYTES = 4,
};

enum status packet_check_link(const struct detector *detector, enum interfaces_kind interfaces,
                              uint64_t ranks, struct error *error)
{
    if (ranks > 1)
        return FAIL(error, STATUS_BAD_INPUT, "packets go to one drp-gpu, not to %u ranks", (unsigned)ranks);
    if (interfaces != INTERFACES_ONE && packet_generic_pixels(detector))
        return FAIL(error, STATUS_BAD_INPUT,
                    "--interfaces %s is for Jungfrau's panels of %d x %d, and %s has %u x %u",
                    interfaces_names[interfaces], MODULE_ROWS, MODULE_COLS, detector->name, detector->rows,
                    detector->cols);
    return STATUS_OK;
}

static const char *detector_flaw(const struct packet_header *header, struct stream_layout layout)
{
    if (!layout.generic_pixels)
        return header->detector_type == PACKET_JUNGFRAU ? NULL : "its detector type is not 3";
    if (header->detector_type == PACKET_JUNGFRAU)
        return "it is a Jungfrau's, which needs --detector jungfrau";
    if (header->detector_type != PACKET_GENERIC)
        return "its detector type is not 0";
    return header->daq_info == layout.generic_pixels ? NULL : "its panel has another size than --detector's";
}

const char *packet_flaw(const struct packet *packet, struct stream_layout layout)
{
    struct packet_header header;
    if (packet->flaw)
        return packet->flaw;
    if (packet->bytes != PACKET_BYTES)
        return "its payload is not 8240 bytes";
    memcpy(&header, packet->payload, sizeof header);
    const char *flaw = detector_flaw(&header, layout);
    if (flaw)
        return flaw;
    if (header.version != PACKET_VERSION)
        return "its header version is not 2";
    if (header.frame > INT64_MAX)
        return "its frame number is beyond 63 bits";
    return header.number < packets_per_stream(layout) ? NULL : "its packet number is past the last";
}

/* Adds up whole words for the Internet checksum, which is the same in either byte order. */
static uint64_t copy_and_sum(uint8_t *restrict to, const void *restrict from, size_t bytes)
{
    /* The upper halves are added apart, so that nothing is widened and no carry is lost. */
    uint32_t all = 0, upper = 0;
    for (size_t at = 0; at < bytes; at += sizeof(uint32_t)) {
        uint32_t word = load_u32((const uint8_t *)from + at);
        store_u32(to + at, word);
        all += word;
        upper += word >> 16;
    }
    return (uint64_t)(all - (upper << 16)) + upper;
}

static uint16_t checksum_of(uint64_t sum)
{
    while (sum >> 16)
        sum = (sum & 0xFFFF) + (sum >> 16);
    return (uint16_t)~sum;
}

VECTORISED void packet_wrap(uint8_t *wire, const struct burst *burst, uint32_t index,
                            const struct sockaddr_in *to, const struct ether_addr *mac)
{
    /* The source is a locally administered address. */
    const struct ether_header ethernet = {{0}, {2, 0, 0, 0, 0, 1}, htons(ETHERTYPE_IP)};
    const struct iphdr ip = {.ihl = sizeof ip / 4,
                             .version = IPVERSION,
                             .tot_len = htons(PACKET_MTU),
                             .frag_off = htons(IP_DF),
                             .ttl = IPDEFTTL,
                             .protocol = IPPROTO_UDP,
                             .saddr = to->sin_addr.s_addr ^ htonl(3), /* a neighbour: .2 for .1 */
                             .daddr = to->sin_addr.s_addr};
    const struct udphdr udp = {
        .source = htons(SOURCE_PORT), .dest = to->sin_port, .len = htons(sizeof udp + PACKET_BYTES)};
    const struct packet_header header = burst_header(burst, index);
    uint8_t *ip_at = wire + sizeof ethernet, *udp_at = ip_at + sizeof ip, *payload = udp_at + sizeof udp;

    memcpy(wire, &ethernet, sizeof ethernet);
    memcpy(wire, mac, sizeof *mac);
    store_u16(ip_at + offsetof(struct iphdr, check), checksum_of(copy_and_sum(ip_at, &ip, sizeof ip)));
    uint64_t sum = (uint64_t)ip.saddr + ip.daddr + htons(IPPROTO_UDP) + udp.len;
    sum += copy_and_sum(udp_at, &udp, sizeof udp) + copy_and_sum(payload, &header, sizeof header);
    sum += copy_and_sum(payload + sizeof header, burst->pixels + (size_t)index * PACKET_PIXEL_BYTES,
                        PACKET_PIXEL_BYTES);
    uint16_t checksum = checksum_of(sum);
    store_u16(udp_at + offsetof(struct udphdr, check), checksum ? checksum : 0xFFFF); /* 0 means "none" */
}

struct packet packet_unwrap(struct layer2_header header, const uint8_t *bytes, size_t size,
                            struct sockaddr_in *to)
{
    struct iphdr ip;
    struct udphdr udp;
    struct packet packet = {.bytes = (uint32_t)size, .flaw = "it is not UDP over IPv4"};
    if (size < header.bytes)
        return packet;
    uint16_t ether_type = header.bytes ? ntohs(load_u16(bytes + header.type_offset)) : ETHERTYPE_IP;
    bytes += header.bytes;
    size -= header.bytes;
    for (; (ether_type == ETHERTYPE_VLAN || ether_type == ETHERTYPE_SERVICE_VLAN) && size >= VLAN_TAG_BYTES;
         bytes += VLAN_TAG_BYTES, size -= VLAN_TAG_BYTES)
        ether_type = ntohs(load_u16(bytes + 2));
    if (ether_type != ETHERTYPE_IP || size < sizeof ip)
        return packet;
    memcpy(&ip, bytes, sizeof ip);
    size_t ip_bytes = 4 * (size_t)ip.ihl;
    if (ip.version != IPVERSION || ip.protocol != IPPROTO_UDP || ip_bytes < sizeof ip)
        return packet;
    packet.flaw = "it is an IP fragment, so an MTU is below 8268";
    if (ntohs(ip.frag_off) & (IP_MF | IP_OFFMASK))
        return packet;
    packet.flaw = "it is cut short, as by a capture's snapshot length";
    if (size < ip_bytes + sizeof udp || size < ntohs(ip.tot_len))
        return packet;
    memcpy(&udp, bytes + ip_bytes, sizeof udp);
    packet.flaw = "its IP and UDP lengths disagree";
    if (ntohs(udp.len) < sizeof udp || ip_bytes + ntohs(udp.len) != ntohs(ip.tot_len))
        return packet;
    *to = (struct sockaddr_in){AF_INET, udp.dest, {ip.daddr}, {0}};
    return (struct packet){bytes + ip_bytes + sizeof udp, .bytes = (uint32_t)(ntohs(udp.len) - sizeof udp)};
}
