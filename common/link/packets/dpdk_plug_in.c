/* Built alone into lib/beamrig-dpdk.so: the only code that is linked with DPDK. */
#include "common/link/packets/dpdk_plug_in.h"

#include <pthread.h>
#include <rte_eal.h>
#include <rte_ethdev.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    DESCRIPTORS = 1024,
    BUFFERS = 2047,
    CACHED_BUFFERS = 64,
    FRAME_ROOM = 9216,
    /* Puts the pixels, which follow 90 bytes of headers, on a cache line. */
    SEND_OFFSET = 2 * RTE_CACHE_LINE_SIZE - (PACKET_WIRE_BYTES - PACKET_PIXEL_BYTES),
};

#define REFUSE(error, status, ...) (snprintf((error)->message, sizeof(error)->message, __VA_ARGS__), (status))

struct dpdk_port {
    uint16_t id;
    bool started, is_memif;
    struct rte_mempool *pool;
    struct rte_mbuf *held[PACKET_BURST];
    uint16_t first_held, end_held;
};

static rte_cpuset_t main_cores;

static enum status start(int count, char **arguments, struct error *error)
{
    if (rte_eal_init(count, arguments) < 0)
        return REFUSE(error, rte_errno == EINVAL ? STATUS_BAD_INPUT : STATUS_HOST,
                      "DPDK's EAL did not start: %s", rte_strerror(rte_errno));
    rte_thread_get_affinity(&main_cores);
    return STATUS_OK;
}

static enum status find_port(const char *name, uint16_t *id, struct error *error)
{
    char *end;
    unsigned long number = strtoul(name, &end, 10);
    *id = (uint16_t)number;
    if (*end ? !rte_eth_dev_get_port_by_name(name, id) : number == *id && rte_eth_dev_is_valid_port(*id))
        return STATUS_OK;
    return REFUSE(error, STATUS_BAD_INPUT, "DPDK has no port %s; its EAL arguments give it %u", name,
                  rte_eth_dev_count_avail());
}

static enum status check(int result, const char *what, struct error *error)
{
    return result >= 0 ? STATUS_OK : REFUSE(error, STATUS_HOST, "cannot %s: %s", what, rte_strerror(-result));
}

static enum status configure(struct dpdk_port *port, struct error *error)
{
    struct rte_eth_dev_info info;
    struct rte_eth_conf settings = {.rxmode.mtu = PACKET_MTU};
    TRY(check(rte_eth_dev_info_get(port->id, &info), "ask about the port", error));
    int mtu =
        RTE_MIN((int64_t)info.max_mtu, (int64_t)info.max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN);
    /* memif claims the standard MTU, and carries whatever it is given. */
    port->is_memif = !strcmp(info.driver_name, "net_memif");
    if (port->is_memif)
        settings.rxmode.mtu = 0;
    else if (mtu < PACKET_MTU)
        return REFUSE(error, STATUS_HOST, PACKET_MTU_REFUSAL, info.driver_name, mtu);
    return check(rte_eth_dev_configure(port->id, 1, 1, &settings), "configure the port", error);
}

static enum status open_port(const char *name, struct dpdk_port **opened, struct error *error)
{
    char pool_name[RTE_MEMPOOL_NAMESIZE];
    uint16_t receiving = DESCRIPTORS, sending = DESCRIPTORS / 2;
    struct dpdk_port *port = *opened = calloc(1, sizeof *port);
    if (!port)
        return REFUSE(error, STATUS_HOST, "out of memory");
    TRY(find_port(name, &port->id, error));
    TRY(configure(port, error));
    int node = rte_eth_dev_socket_id(port->id);
    snprintf(pool_name, sizeof pool_name, "beamrig-%u", port->id);
    port->pool = rte_pktmbuf_pool_create(pool_name, BUFFERS, CACHED_BUFFERS, 0,
                                         RTE_PKTMBUF_HEADROOM + FRAME_ROOM, node);
    TRY(check(port->pool ? 0 : -rte_errno, "make 20 MB of packet buffers", error));
    TRY(check(rte_eth_dev_adjust_nb_rx_tx_desc(port->id, &receiving, &sending), "size the queues", error));
    TRY(check(rte_eth_rx_queue_setup(port->id, 0, receiving, (unsigned)node, NULL, port->pool),
              "set up receiving", error));
    return check(rte_eth_tx_queue_setup(port->id, 0, sending, (unsigned)node, NULL), "set up sending", error);
}

static enum status enter(struct dpdk_port *port, bool pins, struct error *error)
{
    /* For a cache of buffers of its own. Without a free lcore ID it goes without. */
    if (rte_lcore_id() == LCORE_ID_ANY)
        rte_thread_register();
    if (pins)
        pthread_setaffinity_np(pthread_self(), sizeof main_cores, &main_cores);
    TRY(check(rte_eth_dev_start(port->id), "start the port", error));
    port->started = true;
    /* A device that cannot do this has no address filter. */
    int result = rte_eth_promiscuous_enable(port->id);
    return check(result == -ENOTSUP ? 0 : result, "turn the address filter off", error);
}

static bool is_up(struct dpdk_port *port)
{
    struct rte_eth_link link;
    return !rte_eth_link_get_nowait(port->id, &link) && link.link_status == RTE_ETH_LINK_UP;
}

static void let_go(struct dpdk_port *port)
{
    rte_pktmbuf_free_bulk(port->held + port->first_held, port->end_held - port->first_held);
    port->first_held = port->end_held = 0;
}

static bool reserve(struct dpdk_port *port, uint8_t *frames[PACKET_BURST], uint32_t count)
{
    let_go(port);
    if (rte_pktmbuf_alloc_bulk(port->pool, port->held, count))
        return false;
    port->end_held = (uint16_t)count;
    for (uint32_t i = 0; i < count; i++) {
        port->held[i]->data_off += SEND_OFFSET;
        frames[i] = (uint8_t *)rte_pktmbuf_append(port->held[i], PACKET_WIRE_BYTES);
    }
    return true;
}

static uint32_t transmit(struct dpdk_port *port)
{
    port->first_held +=
        rte_eth_tx_burst(port->id, 0, port->held + port->first_held, port->end_held - port->first_held);
    return port->end_held - port->first_held;
}

static uint32_t receive(struct dpdk_port *port, const uint8_t *frames[PACKET_BURST],
                        uint32_t sizes[PACKET_BURST])
{
    let_go(port);
    port->end_held = rte_eth_rx_burst(port->id, 0, port->held, PACKET_BURST);
    for (uint32_t i = 0; i < port->end_held; i++) {
        /* One that memif has passed in pieces is joined; if it is too large for that, it is foreign. */
        rte_pktmbuf_linearize(port->held[i]);
        frames[i] = rte_pktmbuf_mtod(port->held[i], const uint8_t *);
        sizes[i] = rte_pktmbuf_data_len(port->held[i]);
    }
    return port->end_held;
}

static bool count_drops(struct dpdk_port *port, uint64_t *drops)
{
    struct rte_eth_stats stats;
    if (rte_eth_stats_get(port->id, &stats))
        return false;
    *drops = stats.imissed;
    return true;
}

static void close_port(struct dpdk_port *port)
{
    let_go(port);
    /* memif is left to the end of the process: stopping it while DPDK's own thread sees the peer go corrupts
     * the heap. */
    if (!port->is_memif) {
        if (port->started) {
            rte_eth_dev_stop(port->id);
            rte_eth_dev_close(port->id);
        }
        rte_mempool_free(port->pool);
    }
    free(port);
}

const struct dpdk_plug_in beamrig_dpdk = {start,    open_port, enter,       is_up,     reserve,
                                          transmit, receive,   count_drops, close_port};
