#include "common/link/packets/endpoint.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <netdb.h>
#include <netinet/ether.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "common/link/fibre.h"
#include "common/link/packets/packet.h"

#define USUAL_EAL "--no-huge -m 128 --no-pci --no-shconf --no-telemetry --log-level=*:error"
#define UDP_SCHEME "udp://"
#define CAPTURE_SCHEME "pcap:"
#define DPDK_SCHEME "dpdk:"

static const char *const memif_ports[] = {[SENDING] = "net_memif_out", [RECEIVING] = "net_memif_in"};

static const char *after(const char *text, const char *scheme)
{
    return strncasecmp(text, scheme, strlen(scheme)) ? NULL : text + strlen(scheme);
}

/* HOST:PORT, of which either may be left out. */
static enum status parse_address(const char *text, struct endpoint *endpoint, struct error *error)
{
    char host[NI_MAXHOST];
    const char *colon = strchrnul(text, ':');
    uint64_t port;
    if (*colon && parse_count(colon + 1, 1, UINT16_MAX, &port, error)) {
        error_prefix(error, "'%s' is not HOST:PORT with an IPv4 host", text);
        return STATUS_BAD_INPUT;
    }
    if (*colon)
        endpoint->address.sin_port = htons((uint16_t)port);
    endpoint->names_port |= *colon;
    TRY(text_format(host, sizeof host, error, "%.*s", (int)(colon - text), text));
    if (!*host)
        return STATUS_OK;
    struct addrinfo wanted = {.ai_family = AF_INET, .ai_socktype = SOCK_DGRAM}, *found;
    int result = getaddrinfo(host, NULL, &wanted, &found);
    if (result)
        return FAIL(error, STATUS_BAD_INPUT, "host '%s': %s", host, gai_strerror(result));
    endpoint->address.sin_addr = ((const struct sockaddr_in *)found->ai_addr)->sin_addr;
    freeaddrinfo(found);
    return STATUS_OK;
}

static bool names_device(const char *eal)
{
    static const char *const flags[] = {"--vdev", "--allow", "-a"};
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        for (const char *at = eal; (at = strstr(at, flags[i])); at++)
            if (at == eal || isspace((unsigned char)at[-1]))
                return true;
    return false;
}

static enum status add_words(struct endpoint *endpoint, const char *words, struct error *error)
{
    size_t used = strlen(endpoint->eal);
    return text_format(endpoint->eal + used, sizeof endpoint->eal - used, error, "%s ", words);
}

static enum status begin_eal(struct endpoint *endpoint, const char *own, struct error *error)
{
    char usual[sizeof USUAL_EAL + 32];
    /* Any core that this process may use; by itself the EAL wants all of the host's below 128. */
    snprintf(usual, sizeof usual, USUAL_EAL " --lcores 0@%d", sched_getcpu());
    endpoint->pins = *own;
    return add_words(endpoint, *own ? own : usual, error);
}

/* The two ends of a `key` meet on an abstract socket. */
static enum status add_memif(struct endpoint *endpoint, enum direction end, const char *key,
                             struct error *error)
{
    char words[160];
    snprintf(words, sizeof words, "--vdev %s,role=%s,socket=/beamrig-%u-%llx,bsize=16384,rsize=8",
             memif_ports[end], end == SENDING ? "client" : "server", (unsigned)getuid(),
             (unsigned long long)XXH3_64bits(key, strlen(key)));
    return add_words(endpoint, words, error);
}

static enum status name_dpdk_port(struct endpoint *endpoint, const char *port, struct error *error)
{
    endpoint->dpdk_port = port;
    return text_format(endpoint->name, sizeof endpoint->name, error, DPDK_SCHEME "%s", port);
}

/* The two ends of a fibre are joined by memif, unless the user names devices. */
static enum status settle_dpdk(const struct packet_settings *packets, const char *place,
                               struct endpoint *endpoint, struct error *error)
{
    const char *own =
        endpoint->direction == SENDING && packets->emulator_eal[0] ? packets->emulator_eal : packets->eal;
    const char *port = after(place, DPDK_SCHEME);
    bool joined = endpoint->has_fibre && !names_device(packets->eal);
    if (endpoint->has_fibre && joined == names_device(packets->emulator_eal))
        return FAIL(
            error, STATUS_BAD_INPUT,
            "--eal and --emulator-eal must each name the device at their end of the link, or neither");
    if (!endpoint->has_fibre && !*own)
        return FAIL(error, STATUS_BAD_INPUT,
                    "DPDK needs a device; name it in --eal, as in --eal '--no-huge -m 256 --no-pci --vdev "
                    "net_null0'");
    /* Our own DPDK receiver takes any address. A host's network stack drops all but its own, without a word.
     */
    if (endpoint->direction == SENDING && !endpoint->has_fibre && !packets->mac[0] &&
        ntohl(endpoint->address.sin_addr.s_addr) >> IN_CLASSA_NSHIFT != IN_LOOPBACKNET)
        return FAIL(error, STATUS_BAD_INPUT, "DPDK does not ask for the MAC address of %s; give it as --mac",
                    packets->address);
    TRY(begin_eal(endpoint, own, error));
    if (joined)
        TRY(add_memif(endpoint, endpoint->direction, place, error));
    return name_dpdk_port(endpoint,
                          joined          ? memif_ports[endpoint->direction]
                          : port && *port ? port
                                          : "0",
                          error);
}

static enum status settle_socket(const char *place, struct endpoint *endpoint, struct error *error)
{
    char host[INET_ADDRSTRLEN];
    if (after(place, UDP_SCHEME))
        TRY(parse_address(after(place, UDP_SCHEME), endpoint, error));
    inet_ntop(AF_INET, &endpoint->address.sin_addr, host, sizeof host);
    if (endpoint->names_port || !endpoint->has_fibre)
        return text_format(endpoint->name, sizeof endpoint->name, error, UDP_SCHEME "%s:%u", host,
                           ntohs(endpoint->address.sin_port));
    /* So that runs side by side do not meet. */
    endpoint->address.sin_port = 0;
    return text_format(endpoint->name, sizeof endpoint->name, error, UDP_SCHEME "%s", host);
}

static enum status begin(const struct packet_settings *packets, enum endpoint_kind kind,
                         enum direction direction, struct endpoint *endpoint, struct error *error)
{
    *endpoint = (struct endpoint){
        kind, direction, .address = {AF_INET, htons(PACKET_FIRST_PORT), {htonl(INADDR_LOOPBACK)}, {0}},
        .mac = {{2, 0, 0, 0, 0, 2}}};
    const char *mac = packets->mac;
    if (*mac && (strlen(mac) != strlen("02:00:00:00:00:02") || !ether_aton_r(mac, &endpoint->mac)))
        return FAIL(error, STATUS_BAD_INPUT,
                    "--mac: '%s' is not six pairs of hexadecimal digits, as 3c:fd:fe:a1:b2:c3", mac);
    return parse_address(packets->address, endpoint, error);
}

enum endpoint_kind endpoint_kind_of(enum link_kind link, const char *place)
{
    if (!*place || fibre_is_address(place))
        return link_rows[link].endpoint;
    return after(place, UDP_SCHEME)       ? ENDPOINT_SOCKET
           : after(place, CAPTURE_SCHEME) ? ENDPOINT_CAPTURE
           : after(place, DPDK_SCHEME)    ? ENDPOINT_DPDK
                                          : ENDPOINT_NONE;
}

enum status endpoint_of_capture(const struct packet_settings *packets, const char *path,
                                enum direction direction, struct endpoint *endpoint, struct error *error)
{
    if (!*path)
        return FAIL(error, STATUS_BAD_INPUT, "pcap:FILE lacks the file's name");
    TRY(begin(packets, ENDPOINT_CAPTURE, direction, endpoint, error));
    return text_format(endpoint->name, sizeof endpoint->name, error, "%s", path);
}

enum status endpoint_parse(const struct link_settings *link, const char *place, enum direction direction,
                           struct endpoint *endpoint, struct error *error)
{
    const struct packet_settings *packets = &link->packets;
    const struct link_row *row = &link_rows[link->kind];
    enum endpoint_kind kind = endpoint_kind_of(link->kind, place), linked = row->endpoint;
    if (row->resident || (linked && kind != linked && kind != ENDPOINT_CAPTURE))
        return FAIL(error, STATUS_BAD_INPUT, "%s does not go with --link %s", place, row->name);
    if (kind == ENDPOINT_CAPTURE)
        return endpoint_of_capture(packets, after(place, CAPTURE_SCHEME), direction, endpoint, error);
    TRY(begin(packets, kind, direction, endpoint, error));
    endpoint->has_fibre = fibre_is_address(place);
    if (endpoint->has_fibre)
        TRY(fibre_check_address(place, error));
    return kind == ENDPOINT_DPDK ? settle_dpdk(packets, place, endpoint, error)
                                 : settle_socket(place, endpoint, error);
}

enum status endpoint_dpdk_pair(const struct packet_settings *packets, struct endpoint *sending,
                               struct endpoint *receiving, struct error *error)
{
    char key[48];
    bool joined = !names_device(packets->eal);
    snprintf(key, sizeof key, "%d-%llx", (int)getpid(), (unsigned long long)clock_now());
    TRY(begin(packets, ENDPOINT_DPDK, RECEIVING, receiving, error));
    TRY(begin_eal(receiving, packets->eal, error));
    if (joined) {
        /* The socket listens only if its first port is the server. */
        TRY(add_memif(receiving, RECEIVING, key, error));
        TRY(add_memif(receiving, SENDING, key, error));
    }
    receiving->pins = false;
    *sending = *receiving;
    sending->direction = SENDING;
    TRY(name_dpdk_port(sending, joined ? memif_ports[SENDING] : "0", error));
    return name_dpdk_port(receiving, joined ? memif_ports[RECEIVING] : "1", error);
}
