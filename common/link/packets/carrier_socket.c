/* The kernel's UDP: one socket to send, and one for each stream to receive. */
#include <errno.h>
#include <ifaddrs.h>
#include <linux/sock_diag.h>
#include <net/if.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/base/util.h"
#include "common/link/packets/carrier.h"

enum {
    /* What the kernel charges a socket for one datagram, at most, with the third more that it may owe. */
    CHARGED_BYTES = 24 * KIB,
    MOST_UNDER_WAY = 512, /* the kernel's queue before the sockets holds 1000 */
};

struct sockets {
    uint32_t count, next;
    struct pollfd watches[STREAMS_MAX];
    struct mmsghdr messages[PACKET_BURST];
    struct iovec parts[PACKET_BURST];
    uint8_t payloads[PACKET_BURST][PACKET_BYTES];
};

static enum status system_failure(const struct carrier *carrier, const char *what, struct error *error)
{
    return FAIL(error, STATUS_HOST, "%s: cannot %s: %s", carrier->endpoint.name, what, strerror(errno));
}

static enum status check_mtu(const struct carrier *carrier, int mtu, struct error *error)
{
    return mtu >= PACKET_MTU ? STATUS_OK
                             : FAIL(error, STATUS_HOST, PACKET_MTU_REFUSAL, carrier->endpoint.name, mtu);
}

static enum status add_socket(struct carrier *carrier, int *descriptor, struct error *error)
{
    struct sockets *sockets = carrier->state;
    *descriptor = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (*descriptor < 0)
        return system_failure(carrier, "open a socket", error);
    sockets->watches[sockets->count++] = (struct pollfd){*descriptor, POLLIN, 0};
    return STATUS_OK;
}

static enum status open_sending(struct carrier *carrier, struct error *error)
{
    int descriptor, probe, mtu;
    TRY(add_socket(carrier, &descriptor, error));
    if (setsockopt(descriptor, IPPROTO_IP, IP_MTU_DISCOVER, &(int){IP_PMTUDISC_DO}, sizeof(int)))
        return system_failure(carrier, "forbid fragments", error);
    /* Connecting sends nothing. The sender itself stays unconnected: a detector does not know who listens. */
    TRY(add_socket(carrier, &probe, error));
    if (connect(probe, (const struct sockaddr *)&carrier->addresses[0], sizeof carrier->addresses[0]) ||
        getsockopt(probe, IPPROTO_IP, IP_MTU, &mtu, &(socklen_t){sizeof mtu}))
        return system_failure(carrier, "find a route", error);
    return check_mtu(carrier, mtu, error);
}

static enum status check_own_mtu(struct carrier *carrier, int descriptor, struct error *error)
{
    struct ifaddrs *interfaces;
    struct ifreq request = {0};
    if (getifaddrs(&interfaces))
        return system_failure(carrier, "list the interfaces", error);
    for (const struct ifaddrs *at = interfaces; at; at = at->ifa_next)
        if (at->ifa_addr && at->ifa_addr->sa_family == AF_INET &&
            ((const struct sockaddr_in *)at->ifa_addr)->sin_addr.s_addr ==
                carrier->addresses[0].sin_addr.s_addr)
            snprintf(request.ifr_name, sizeof request.ifr_name, "%s", at->ifa_name);
    freeifaddrs(interfaces);
    if (!request.ifr_name[0])
        return STATUS_OK; /* as for 0.0.0.0 */
    if (ioctl(descriptor, SIOCGIFMTU, &request))
        return system_failure(carrier, "read the MTU", error);
    return check_mtu(carrier, request.ifr_mtu, error);
}

static enum status open_receiving(struct carrier *carrier, struct error *error)
{
    struct sockets *sockets = carrier->state;
    int descriptor = -1, bytes = 0;
    for (uint32_t i = 0; i < layout_streams(carrier->layout); i++) {
        struct sockaddr_in *address = &carrier->addresses[i];
        TRY(add_socket(carrier, &descriptor, error));
        /* The kernel doubles it, and gives no more than twice net.core.rmem_max. */
        bytes = (int)(carrier->settings->socket_buffer / 2);
        if (setsockopt(descriptor, SOL_SOCKET, SO_RCVBUF, &bytes, sizeof bytes) ||
            getsockopt(descriptor, SOL_SOCKET, SO_RCVBUF, &bytes, &(socklen_t){sizeof bytes}))
            return system_failure(carrier, "size the receive buffer", error);
        if (bind(descriptor, (const struct sockaddr *)address, sizeof *address) ||
            getsockname(descriptor, (struct sockaddr *)address, &(socklen_t){sizeof *address}))
            return FAIL(error, STATUS_HOST, "%s: cannot listen on port %u: %s", carrier->endpoint.name,
                        ntohs(address->sin_port), strerror(errno));
    }
    carrier->room = (uint32_t)clamp_u64((uint64_t)bytes / CHARGED_BYTES, 1, MOST_UNDER_WAY);
    for (size_t i = 0; i < PACKET_BURST; i++) {
        sockets->parts[i] = (struct iovec){sockets->payloads[i], PACKET_BYTES};
        sockets->messages[i].msg_hdr = (struct msghdr){.msg_iov = &sockets->parts[i], .msg_iovlen = 1};
    }
    return check_own_mtu(carrier, descriptor, error);
}

static enum status open_sockets(struct carrier *carrier, struct error *error)
{
    if (!(carrier->state = calloc(1, sizeof(struct sockets))))
        return FAIL_NO_MEMORY(error);
    return carrier->endpoint.direction == SENDING ? open_sending(carrier, error)
                                                  : open_receiving(carrier, error);
}

static enum status send_burst(struct carrier *carrier, const struct burst *burst, struct error *error)
{
    struct sockets *sockets = carrier->state;
    struct packet_header headers[PACKET_BURST];
    struct iovec parts[PACKET_BURST][2];
    struct mmsghdr messages[PACKET_BURST];
    for (uint32_t i = 0; i < burst->count; i++) {
        headers[i] = burst_header(burst, i);
        parts[i][0] = (struct iovec){&headers[i], sizeof headers[i]};
        parts[i][1] =
            (struct iovec){(void *)(burst->pixels + (size_t)i * PACKET_PIXEL_BYTES), PACKET_PIXEL_BYTES};
        messages[i].msg_hdr = (struct msghdr){&carrier->addresses[burst->stream],
                                              sizeof carrier->addresses[0], parts[i], .msg_iovlen = 2};
    }
    for (uint32_t done = 0; done < burst->count;) {
        int sent = sendmmsg(sockets->watches[0].fd, messages + done, burst->count - done, 0);
        if (sent < 0)
            return system_failure(carrier, "send", error);
        done += (uint32_t)sent;
    }
    return STATUS_OK;
}

/* The sockets take turns, so that their streams stay within a burst, and a frame, of each other. */
static enum status receive(struct carrier *carrier, struct packet packets[PACKET_BURST], size_t *count,
                           struct error *error)
{
    struct sockets *sockets = carrier->state;
    const uint32_t most = (uint32_t)min_u64(
        PACKET_BURST, sockets->count > 1 ? packets_per_stream(carrier->layout) : PACKET_BURST);
    *count = 0;
    for (uint32_t tries = 0; tries < sockets->count && !*count; tries++) {
        uint32_t stream = sockets->next;
        sockets->next = (stream + 1) % sockets->count;
        int got =
            recvmmsg(sockets->watches[stream].fd, sockets->messages, most, MSG_DONTWAIT | MSG_TRUNC, NULL);
        if (got < 0 && errno != EAGAIN)
            return system_failure(carrier, "receive", error);
        for (int i = 0; i < got; i++)
            packets[(*count)++] =
                (struct packet){sockets->payloads[i], sockets->messages[i].msg_len, .stream = stream};
    }
    if (!*count)
        poll(sockets->watches, sockets->count, 1);
    return STATUS_OK;
}

static bool count_drops(struct carrier *carrier, uint64_t *drops)
{
    const struct sockets *sockets = carrier->state;
    *drops = 0;
    for (uint32_t i = 0; i < sockets->count; i++) {
        uint32_t figures[SK_MEMINFO_VARS];
        if (getsockopt(sockets->watches[i].fd, SOL_SOCKET, SO_MEMINFO, figures, &(socklen_t){sizeof figures}))
            return false;
        *drops += figures[SK_MEMINFO_DROPS];
    }
    return true;
}

static void close_sockets(struct carrier *carrier)
{
    struct sockets *sockets = carrier->state;
    while (sockets->count)
        close(sockets->watches[--sockets->count].fd);
    free(sockets);
}

const struct carrier_ops carrier_socket = {.open = open_sockets,
                                           .send = send_burst,
                                           .receive = receive,
                                           .count_drops = count_drops,
                                           .close = close_sockets};
