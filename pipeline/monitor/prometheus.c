#include "pipeline/monitor/prometheus.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/ticker.h"
#include "common/base/util.h"

enum {
    DAMAGE_BITS = 16
};

struct counts {
    uint64_t time;
    uint64_t arrivals, events, withheld, buffers, buffers_in_use;
    struct ingest_counters ingest;
    uint64_t written, vetoed, damaged, damage_bits[DAMAGE_BITS], recorded_bytes, last_transition;
};

struct prometheus {
    const struct pipeline_run *run;
    char path[PATH_MAX];
    char *labels;
    json_t *packets;

    struct ticker ticker;
    struct counts before; /* at the last tick */
    bool is_failing;
    pthread_mutex_t lock; /* of the counts */
    struct counts counts;
};

static void print_damage_types(const struct prometheus_page *page, const uint64_t bits[DAMAGE_BITS])
{
    uint64_t count = 0, sum = 0;
    prometheus_print_head(page, "DRP_DamageType", "histogram", "Numbers of the damage bits that were set");
    for (unsigned bit = 0; bit < DAMAGE_BITS; bit++) {
        count += bits[bit];
        sum += bits[bit] * bit;
        fprintf(page->text, "DRP_DamageType_bucket{%s,le=\"%u\"} %" PRIu64 "\n", page->labels, bit, count);
    }
    fprintf(page->text, "DRP_DamageType_bucket{%s,le=\"+Inf\"} %" PRIu64 "\n", page->labels, count);
    fprintf(page->text, "DRP_DamageType_sum{%s} %" PRIu64 "\n", page->labels, sum);
    fprintf(page->text, "DRP_DamageType_count{%s} %" PRIu64 "\n", page->labels, count);
}

/* With SLAC's types too, although some of its gauges only ever rise. */
static void print_slac_names(const struct prometheus_page *page, const struct counts *now,
                             const struct counts *before)
{
    double seconds = seconds_of(now->time - before->time);
    prometheus_print_count(page, "DRP_evtCtr", "counter", "Events and transitions read", now->arrivals);
    prometheus_print_ratio(page, "drp_event_rate", "Events and transitions a second",
                           (double)(now->arrivals - before->arrivals), seconds);
    prometheus_print_ratio(page, "drp_pgp_byte_rate", "Bytes a second from the cards",
                           (double)(now->ingest.bytes - before->ingest.bytes), seconds);
    prometheus_print_count(page, "drp_dma_in_use", "gauge", "DMA buffers of a card that the pipeline holds",
                           now->buffers_in_use);
    prometheus_print_count(page, "drp_dma_in_use_max", "gauge", "DMA buffers of a card", now->buffers);
    prometheus_print_count(page, "drp_num_dma_errors", "gauge", "Frames with a bad status or size",
                           now->ingest.dma_errors);
    prometheus_print_count(page, "drp_num_th_error", "gauge", "Frames with a bad timing header",
                           now->ingest.header_errors);
    prometheus_print_count(page, "drp_num_pgp_jump", "gauge", "Jumps of the event counter",
                           now->ingest.counter_jumps);
    prometheus_print_count(page, "DRP_Damage", "gauge", "Events and transitions recorded with damage",
                           now->damaged);
    print_damage_types(page, now->damage_bits);
    prometheus_print_count(page, "DRP_RecordSize", "counter", "Bytes of recorded events",
                           now->recorded_bytes);
    prometheus_print_count(page, "DRP_transitionId", "gauge", "Service of the last datagram recorded",
                           now->last_transition);
}

static void print_dead_time(const struct prometheus_page *page, const struct counts *now,
                            const struct counts *before)
{
    uint64_t withheld = now->withheld - before->withheld;
    prometheus_print_ratio(page, "drp_deadtime", "Share of the triggers that were withheld", (double)withheld,
                           (double)(withheld + now->events - before->events));
    prometheus_print_count(page, "beamrig_triggers_withheld_total", "counter", "Triggers lost to dead time",
                           now->withheld);
}

static void print_own_names(const struct prometheus_page *page, const struct counts *now)
{
    prometheus_print_count(page, "beamrig_events_total", "counter", "Events read", now->events);
    prometheus_print_count(page, "beamrig_events_written_total", "counter", "Events recorded with pixels",
                           now->written);
    prometheus_print_count(page, "beamrig_events_vetoed_total", "counter", "Events that the trigger refused",
                           now->vetoed);
    prometheus_print_count(page, "beamrig_duplicates_total", "counter", "Events that came twice",
                           now->ingest.duplicates);
    prometheus_print_count(page, "beamrig_out_of_order_total", "counter", "Events whose pulse ID went back",
                           now->ingest.out_of_order);
    prometheus_print_count(page, "beamrig_framing_errors_total", "counter", "Malformed batches",
                           now->ingest.framing_errors);
    prometheus_print_count(page, "beamrig_updated_timestamp_seconds", "gauge", "When this was written",
                           (uint64_t)time(NULL));
}

static void print_packets(const struct prometheus_page *page, const json_t *packets)
{
    static const char *const fates[] = {"placed", "lost", "late", "dropped_by_host", "repeated", "foreign"};
    prometheus_print_head(page, "beamrig_packets_total", "counter", "Packets, by what became of them");
    for (size_t i = 0; i < COUNT_OF(fates); i++)
        if (json_is_integer(json_object_get(packets, fates[i])))
            fprintf(page->text, "beamrig_packets_total{%s,fate=\"%s\"} %lld\n", page->labels, fates[i],
                    json_integer_value(json_object_get(packets, fates[i])));
}

/* `outcome` is NULL while the run goes on. */
static enum status replace_file(const struct prometheus *prometheus, const struct counts *now,
                                const struct counts *before, const enum status *outcome, struct error *error)
{
    struct prometheus_page page;
    TRY(prometheus_page_begin(&page, prometheus->path, prometheus->labels, error));
    print_slac_names(&page, now, before);
    /* Only an emulator's fibre tells of triggers that were never sent. */
    if (fibre_is_address(prometheus->run->from))
        print_dead_time(&page, now, before);
    print_own_names(&page, now);
    prometheus_print_count(&page, "beamrig_pipeline_running", "gauge", "1 until drp-gpu ends", !outcome);
    if (outcome)
        prometheus_print_count(&page, "beamrig_pipeline_exit_status", "gauge", "Of drp-gpu; not the verdict",
                               *outcome);
    if (outcome && prometheus->packets)
        print_packets(&page, prometheus->packets);
    return prometheus_page_finish(&page, error);
}

static void refresh(void *context)
{
    struct prometheus *prometheus = context;
    struct error error;
    pthread_mutex_lock(&prometheus->lock);
    const struct counts now = prometheus->counts;
    pthread_mutex_unlock(&prometheus->lock);
    bool failed =
        replace_file(prometheus, &now, prometheus->before.time ? &prometheus->before : &now, NULL, &error);
    if (failed && !prometheus->is_failing)
        log_line("%s; the run goes on", error.message);
    prometheus->is_failing = failed;
    prometheus->before = now;
}

static enum status make_labels(struct prometheus *prometheus, const char *given, struct error *error)
{
    const struct pipeline_run *run = prometheus->run;
    size_t size;
    FILE *text = open_memstream(&prometheus->labels, &size);
    if (!text)
        return FAIL_NO_MEMORY(error);
    prometheus_print_alias(text, given);
    fputc(',', text);
    prometheus_print_label(text, "detname", run->detector->name);
    fputc(',', text);
    prometheus_print_label(text, "codec", codec_names[run->reduce->codec]);
    fprintf(text, ",rank=\"%u\"", run->ranks->rank);
    return fclose(text) ? FAIL_NO_MEMORY(error) : STATUS_OK;
}

static enum status write_first(struct prometheus *prometheus, const char *given, struct error *error)
{
    TRY(prometheus_path(given, prometheus->run->ranks->rank, prometheus->path, error));
    TRY(make_labels(prometheus, given, error));
    return replace_file(prometheus, &prometheus->counts, &prometheus->counts, NULL, error);
}

enum status prometheus_open(const struct pipeline_run *run, const char *given, struct prometheus **opened,
                            struct error *error)
{
    if (!given[0])
        return STATUS_OK;
    struct prometheus *prometheus = *opened = calloc(1, sizeof *prometheus);
    if (!prometheus)
        return FAIL_NO_MEMORY(error);
    prometheus->run = run;
    pthread_mutex_init(&prometheus->lock, NULL);
    if (write_first(prometheus, given, error)) {
        error_prefix(error, "--prometheus");
        return STATUS_BAD_INPUT;
    }
    return ticker_start(&prometheus->ticker, refresh, prometheus, error);
}

void prometheus_note_ingest(struct prometheus *prometheus, const struct ingest *ingest)
{
    if (!prometheus)
        return;
    struct counts *counts = &prometheus->counts;
    pthread_mutex_lock(&prometheus->lock);
    counts->time = clock_now();
    counts->arrivals = ingest->taken;
    counts->events = ingest->checker.events;
    counts->withheld = fibre_withheld(prometheus->run->fibre);
    counts->buffers = ingest->ring.buffers;
    counts->buffers_in_use = ingest->taken - ingest->given_back;
    counts->ingest = ingest->checker.counters;
    pthread_mutex_unlock(&prometheus->lock);
}

void prometheus_note_batch(struct prometheus *prometheus, const struct arrival *arrivals, uint32_t count,
                           uint64_t bytes)
{
    if (!prometheus)
        return;
    struct counts *counts = &prometheus->counts;
    pthread_mutex_lock(&prometheus->lock);
    for (const struct arrival *arrival = arrivals; arrival < arrivals + count; arrival++) {
        if (arrival->discarded)
            continue;
        counts->last_transition = timing_service(&arrival->timing);
        counts->written += arrival_is_written(arrival);
        counts->vetoed += arrival->has_pixels && !arrival_is_written(arrival);
        counts->damaged += arrival->damage != 0;
        for (unsigned bit = 0; arrival->damage >> bit; bit++)
            counts->damage_bits[bit] += arrival->damage >> bit & 1;
    }
    counts->recorded_bytes = bytes;
    pthread_mutex_unlock(&prometheus->lock);
}

void prometheus_note_packets(struct prometheus *prometheus, json_t *packets)
{
    if (prometheus)
        prometheus->packets = json_incref(packets);
}

void prometheus_close(struct prometheus *prometheus, enum status outcome)
{
    if (!prometheus)
        return;
    struct error error;
    /* The file stays, so its rates go back to 0. */
    if (ticker_stop(&prometheus->ticker) &&
        replace_file(prometheus, &prometheus->counts, &prometheus->counts, &outcome, &error))
        log_line("%s", error.message);
    pthread_mutex_destroy(&prometheus->lock);
    json_decref(prometheus->packets);
    free(prometheus->labels);
    free(prometheus);
}
