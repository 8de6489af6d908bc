/* One queue of a DPDK port, through the plug-in. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/log.h"
#include "common/base/util.h"
#include "common/link/packets/carrier.h"
#include "common/link/packets/dpdk_plug_in.h"

#define NOTICE_NS (3 * NS_PER_SECOND)
#define LINGER_NS NS_PER_SECOND

enum {
    MOST_ARGUMENTS = 256,
    ROOM_PACKETS = 512, /* half of the receive queue */
    POLLS_BEFORE_NAP = 256,
};

/* The EAL is the process's, starts once, and keeps pointers into its arguments. */
static const struct dpdk_plug_in *dpdk;
static bool eal_started;
static char eal_words[sizeof((struct endpoint *)0)->eal];

enum status carrier_load_dpdk(struct error *error)
{
    char path[PATH_MAX];
    TRY(path_installed(path, "lib/beamrig-dpdk.so", error));
    if (!path_exists(path))
        return FAIL(error, STATUS_HOST, "cannot load DPDK: this build has none");
    /* DPDK's drivers look for its symbols globally. */
    void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    dpdk = library ? dlsym(library, "beamrig_dpdk") : NULL;
    return dpdk ? STATUS_OK : FAIL(error, STATUS_HOST, "cannot load DPDK: %s", dlerror());
}

static enum status start_eal(const struct endpoint *endpoint, struct error *error)
{
    char *arguments[MOST_ARGUMENTS + 1] = {"beamrig"}, *rest;
    TRY(carrier_load_dpdk(error));
    int count = 1;
    memcpy(eal_words, endpoint->eal, sizeof eal_words);
    for (char *word = strtok_r(eal_words, " \t\r\n", &rest); word; word = strtok_r(NULL, " \t\r\n", &rest)) {
        if (count == MOST_ARGUMENTS)
            return FAIL(error, STATUS_BAD_INPUT, "--eal has more than %d words", MOST_ARGUMENTS - 1);
        arguments[count++] = word;
    }
    /* The threads that this one starts later must not all be tied to the EAL's core. */
    cpu_set_t cores;
    pthread_getaffinity_np(pthread_self(), sizeof cores, &cores);
    enum status status = dpdk->start(count, arguments, error);
    pthread_setaffinity_np(pthread_self(), sizeof cores, &cores);
    eal_started = !status;
    return status;
}

static enum status open_port(struct carrier *carrier, struct error *error)
{
    struct dpdk_port *port = NULL;
    if (!eal_started)
        TRY(start_eal(&carrier->endpoint, error));
    enum status status = dpdk->open(carrier->endpoint.dpdk_port, &port, error);
    carrier->state = port;
    carrier->room = ROOM_PACKETS;
    if (status)
        error_prefix(error, "%s", carrier->endpoint.name);
    return status;
}

static enum status enter(struct carrier *carrier, struct error *error)
{
    if (dpdk->enter(carrier->state, carrier->endpoint.pins, error)) {
        error_prefix(error, "%s", carrier->endpoint.name);
        return STATUS_HOST;
    }
    for (uint64_t notice = clock_now() + NOTICE_NS;
         carrier->endpoint.direction == SENDING && !dpdk->is_up(carrier->state);) {
        TRY(carrier_may_wait(carrier, error));
        if (clock_now() > notice) {
            log_line("waiting for the link of %s to come up", carrier->endpoint.name);
            notice = UINT64_MAX;
        }
        clock_sleep_until(clock_now() + NS_PER_MS);
    }
    return STATUS_OK;
}

static enum status await_room(struct carrier *carrier, uint64_t polls, struct error *error)
{
    if (polls < POLLS_BEFORE_NAP)
        return STATUS_OK;
    clock_nap();
    if (!dpdk->is_up(carrier->state))
        return FAIL(error, STATUS_HOST, "%s: the link went down", carrier->endpoint.name);
    return carrier_may_wait(carrier, error);
}

static enum status send_burst(struct carrier *carrier, const struct burst *burst, struct error *error)
{
    uint8_t *frames[PACKET_BURST];
    for (uint64_t polls = 0; !dpdk->reserve(carrier->state, frames, burst->count); polls++)
        TRY(await_room(carrier, polls, error));
    for (uint32_t i = 0; i < burst->count; i++)
        packet_wrap(frames[i], burst, i, &carrier->addresses[burst->stream], &carrier->endpoint.mac);
    for (uint64_t polls = 0; dpdk->transmit(carrier->state); polls++)
        TRY(await_room(carrier, polls, error));
    return STATUS_OK;
}

/* Closing a port loses what its queue still holds, and few drivers say when that is empty. */
static enum status flush(struct carrier *carrier, struct error *error)
{
    for (uint64_t end = clock_now() + LINGER_NS; clock_now() < end && dpdk->is_up(carrier->state);) {
        TRY(carrier_may_wait(carrier, error));
        clock_sleep_until(clock_now() + NS_PER_MS);
    }
    return STATUS_OK;
}

static enum status receive(struct carrier *carrier, struct packet packets[PACKET_BURST], size_t *count,
                           struct error *error)
{
    const uint8_t *frames[PACKET_BURST];
    uint32_t sizes[PACKET_BURST];
    (void)error;
    *count = 0;
    for (uint32_t polls = 0; polls < POLLS_BEFORE_NAP && !*count; polls++)
        *count = dpdk->receive(carrier->state, frames, sizes);
    if (!*count)
        clock_nap();
    for (size_t i = 0; i < *count; i++) {
        struct sockaddr_in to = {0};
        packets[i] = packet_unwrap(ETHERNET_HEADER, frames[i], sizes[i], &to);
        packets[i].stream = (uint16_t)(ntohs(to.sin_port) - ntohs(carrier->addresses[0].sin_port));
    }
    return STATUS_OK;
}

static bool count_drops(struct carrier *carrier, uint64_t *drops)
{
    return dpdk->count_drops(carrier->state, drops);
}

static void close_port(struct carrier *carrier)
{
    dpdk->close(carrier->state);
}

const struct carrier_ops carrier_dpdk = {.open = open_port,
                                         .enter = enter,
                                         .send = send_burst,
                                         .flush = flush,
                                         .receive = receive,
                                         .count_drops = count_drops,
                                         .close = close_port};
