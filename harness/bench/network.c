/* Packets a second of one Jungfrau module, from a sending thread to one that assembles the frames. */
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <xxhash.h>

#include "common/base/clock.h"
#include "common/base/statistics.h"
#include "common/base/util.h"
#include "common/io/json_file.h"
#include "common/link/packets/receiver.h"
#include "common/link/timing_system.h"
#include "emulator/targets/sender.h"
#include "harness/bench/bench.h"

enum {
    USUAL_FRAMES = 4096,
    STRETCHES = 8, /* of which the first is not timed */
    DISTINCT_FRAMES = 7,
    COMPARED_EVERY = 31, /* frames, so that comparing costs little beside placing */
};

struct exchange {
    struct sender sender;
    struct receiver receiver;
    struct packet_flow flow;
    uint64_t frames;
    uint8_t *sources, *pool;
    double rates[STRETCHES];
    atomic_bool receiver_done, sender_failed;
    enum status sender_status;
    struct error sender_error;
};

static const uint8_t *source_of(const struct exchange *exchange, uint64_t frame)
{
    return exchange->sources + frame % DISTINCT_FRAMES * MODULE_BYTES;
}

static enum status check_receiver(void *context, struct error *error)
{
    const struct exchange *exchange = context;
    return exchange->receiver_done ? FAIL(error, STATUS_HOST, "the receiver has ended") : STATUS_OK;
}

static void *send_frames(void *context)
{
    struct exchange *exchange = context;
    enum status status = sender_start(&exchange->sender, &exchange->flow, true, &exchange->sender_error);
    for (uint64_t frame = 0; !status && frame < exchange->frames; frame++)
        status = sender_send(&exchange->sender, TIMING_FIRST_TRIGGER_PULSE * (frame + 1),
                             source_of(exchange, frame), &exchange->sender_error);
    exchange->sender_status = status;
    exchange->sender_failed = status != STATUS_OK;
    return NULL;
}

static enum status receive_frame(struct exchange *exchange, uint64_t number, struct error *error)
{
    struct receiver *receiver = &exchange->receiver;
    const struct packet_counts *counts = assembler_counts(receiver->assembler);
    enum reception reception = RECEPTION_OPEN;
    for (uint64_t quiet_since = clock_now(); reception == RECEPTION_OPEN;) {
        uint64_t now = clock_now(), heard = counts->heard;
        if (exchange->sender_failed) {
            *error = exchange->sender_error;
            return exchange->sender_status;
        }
        TRY(carrier_may_wait(&receiver->carrier, error));
        TRY(receiver_poll(receiver, &reception, error));
        exchange->flow.heard = counts->heard;
        quiet_since = counts->heard > heard ? now : quiet_since;
        if (seconds_of(now - quiet_since) > receiver->carrier.settings->timeout)
            break;
    }
    struct assembled_frame frame = assembler_close(receiver->assembler);
    if (!frame.whole)
        return FAIL(error, STATUS_WRONG_DATA, "frame %" PRIu64 " lacks packets", number);
    if (number % COMPARED_EVERY == 0 && memcmp(exchange->pool + (size_t)frame.slot * MODULE_BYTES,
                                               source_of(exchange, number), MODULE_BYTES) != 0)
        return FAIL(error, STATUS_WRONG_DATA, "frame %" PRIu64 " differs from what was sent", number);
    return STATUS_OK;
}

static enum status receive_frames(struct exchange *exchange, struct error *error)
{
    for (uint64_t stretch = 0, frame = 0; stretch < STRETCHES; stretch++) {
        uint64_t start = clock_now(), first = frame;
        while (frame < exchange->frames * (stretch + 1) / STRETCHES)
            TRY(receive_frame(exchange, frame++, error));
        exchange->rates[stretch] = (double)(frame - first) * MODULE_PACKETS / seconds_of(clock_now() - start);
    }
    return STATUS_OK;
}

static enum status open_links(struct exchange *exchange, const struct scenario *scenario, struct error *error)
{
    struct carrier *out = &exchange->sender.carrier, *in = &exchange->receiver.carrier;
    if (link_rows[scenario->link.kind].endpoint == ENDPOINT_DPDK) {
        TRY(endpoint_dpdk_pair(&scenario->link.packets, &out->endpoint, &in->endpoint, error));
    } else {
        TRY(endpoint_parse(&scenario->link, "fibre:bench", SENDING, &out->endpoint, error));
        TRY(endpoint_parse(&scenario->link, "fibre:bench", RECEIVING, &in->endpoint, error));
    }
    out->may_wait = check_receiver;
    out->context = exchange;
    TRY(carrier_open(in, &scenario->link.packets, 1, error));
    TRY(carrier_open(out, &scenario->link.packets, 1, error));
    carrier_describe(in, &exchange->flow);
    return carrier_enter(in, error);
}

static enum status run_exchange(struct exchange *exchange, const struct scenario *scenario,
                                struct error *error)
{
    exchange->frames = scenario->timing.events ? scenario->timing.events : USUAL_FRAMES;
    if (exchange->frames < STRETCHES)
        return FAIL(error, STATUS_BAD_INPUT, "too few events to measure a rate; raise --events");
    exchange->sources =
        aligned_alloc(4 * KIB, (DISTINCT_FRAMES + scenario->link.packets.window) * MODULE_BYTES);
    if (!exchange->sources)
        return FAIL_NO_MEMORY(error);
    exchange->pool = exchange->sources + (size_t)DISTINCT_FRAMES * MODULE_BYTES;
    for (uint64_t at = 0; at < (uint64_t)DISTINCT_FRAMES * MODULE_BYTES; at += sizeof at)
        store_u64(exchange->sources + at, XXH3_64bits_withSeed(&at, sizeof at, scenario->source.scene.seed));
    TRY(open_links(exchange, scenario, error));
    struct assembler_settings settings = {.slots = (uint32_t)scenario->link.packets.window,
                                          .pool = exchange->pool,
                                          .knows_first = true,
                                          .first_frame = 1};
    TRY(receiver_start(&exchange->receiver, settings, error));

    pthread_t thread;
    int result = pthread_create(&thread, NULL, send_frames, exchange);
    if (result)
        return FAIL(error, STATUS_HOST, "cannot start a thread: %s", strerror(result));
    enum status status = receive_frames(exchange, error);
    exchange->receiver_done = true;
    pthread_join(thread, NULL);
    return status;
}

static void add_figures(struct exchange *exchange, json_t *figures)
{
    struct spread rates = spread_of(exchange->rates + 1, STRETCHES - 1);
    const char *device = exchange->receiver.carrier.endpoint.name;
    double gb_s = rates.median * PACKET_PIXEL_BYTES / 1e9,
           spread = (rates.highest - rates.lowest) / rates.median;
    json_object_update_new(figures,
                           json_pack("{ss sI sf sf sf sf sf}", "device", device, "packets",
                                     (json_int_t)assembler_counts(exchange->receiver.assembler)->placed,
                                     "packets_per_second", rates.median, "lowest", rates.lowest, "highest",
                                     rates.highest, "spread", spread, "raw_gb_s", gb_s));
    printf("%9.0f %5.1f%% %8.2f %8.0f  %s\n", rates.median, 100 * spread, gb_s, rates.median / MODULE_PACKETS,
           device);
}

static enum status run_case(const struct scenario *scenario, json_t *figures, struct error *error)
{
    struct exchange exchange = {0};
    enum status status = run_exchange(&exchange, scenario, error);
    json_object_set_new(figures, "verified", json_boolean(!status));
    if (!status || status == STATUS_WRONG_DATA)
        printf("%-17s", link_rows[scenario->link.kind].name);
    if (!status)
        add_figures(&exchange, figures);
    if (status == STATUS_WRONG_DATA) {
        json_object_set_new(figures, "failure", json_string(error->message));
        printf("WRONG OUTPUT: %s\n", error->message);
    }
    carrier_close(&exchange.sender.carrier);
    receiver_close(&exchange.receiver);
    free(exchange.sources);
    return status;
}

enum status bench_network(const struct scenario *scenario, const struct choice *choice, json_t *report,
                          struct error *error)
{
    struct scenario own = *scenario;
    bool all_right = true;
    json_t *cases = json_array();
    json_object_set_new(report, "network", cases);
    printf("\n%-17s%9s %6s %8s %8s  %s\n", "Jungfrau packets", "packets/s", "spread", "raw GB/s", "frames/s",
           "over");
    for (enum link_kind link = 0; link < LINK_COUNT; link++) {
        own.link.kind = link;
        if (!choice->packet_links[link])
            continue;
        json_t *figures = json_pack("{ss}", "name", link_rows[link].name);
        json_array_append_new(cases, figures);
        if (link_rows[link].endpoint == ENDPOINT_DPDK && !choice->named_links[link] &&
            carrier_load_dpdk(error)) {
            json_object_set_new(figures, "not_measured", json_string(error->message));
            printf("%-17snot measured: %s\n", link_rows[link].name, error->message);
            continue;
        }
        enum status status = run_case(&own, figures, error);
        if (status && status != STATUS_WRONG_DATA)
            return status;
        all_right &= !status;
    }
    return all_right ? STATUS_OK : FAIL(error, STATUS_WRONG_DATA, "a case's output was wrong");
}
