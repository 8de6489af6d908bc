#include "harness/run/rate.h"

#include <math.h>
#include <stdlib.h>

#include "common/link/fibre.h"
#include "emulator/emulator.h"
#include "firmware-models/registers.h"

#define PACE_TOLERANCE 0.005
/* The last event's way to the disk takes some time at any rate. A run may end this late for it, though never
 * by more than a share of its own length: a run too short to outweigh that has not shown its rate. */
#define LATENCY_SECONDS 0.1
#define MOST_SHARE_BEHIND 0.1
/* No burst that buffers are meant to absorb takes this long to work off. */
#define MOST_SECONDS_BEHIND 1.0

/* A later event ends the wait for a decision or a packet, so only faults at the run's end wait it out. */
static double planted_wait(const struct plan *plan)
{
    const struct scenario *scenario = &plan->scenario;
    const uint64_t events = plan->schedule.triggers;
    struct fault_list list = {0};
    double for_decision = 0, for_packets = 0;
    uint64_t unanswered_from = events, lost_from = UINT64_MAX;
    faults_place(&scenario->faults, events, scenario->source.scene.seed, &list, &(struct error){""});
    for (size_t i = list.count; i--;) {
        const struct fault *fault = &list.items[i];
        unsigned signs = fault_rows[fault->kind].signs;
        if (fault->event + 1 == unanswered_from && signs & (DAMAGE_TIMED_OUT | SIGN_MISSING)) {
            unanswered_from = fault->event;
            for_decision = signs & DAMAGE_TIMED_OUT ? 2 * scenario->teb.timeout : for_decision;
        }
        if (fault->kind == FAULT_PACKET_LOSS && fault->event + scenario->link.packets.window >= events) {
            for_packets += fault->event + 1 == lost_from ? 0 : scenario->link.packets.timeout;
            lost_from = fault->event;
        }
    }
    free(list.items);
    return for_decision + for_packets;
}

struct rate rate_measure(const struct plan *plan, const struct run_figures *figures)
{
    const struct emulator_figures *emulator = &figures->emulator;
    const struct schedule *schedule = &plan->schedule;
    const struct teb_settings *teb = &plan->scenario.teb;
    double event_gb = (double)(schedule->panels * detector_pixels(&plan->detector) * sizeof(uint16_t)) / 1e9;
    double seconds =
        fmax(emulator->seconds, figures->pipeline.finished_at - emulator->started_at - teb->latency) -
        emulator->held_seconds;
    struct rate rate = {
        .seconds = seconds,
        .events_per_second = emulator->sent / seconds,
        .raw_gb_s = emulator->sent / seconds * event_gb,
        .steady_gb_s = figures->pipeline.events_per_second.median * event_gb,
        .dead_time = emulator->withheld / ((double)schedule->triggers + emulator->stalled),
        .unplanned_withheld = emulator->withheld - emulator->stalled,
    };
    if (!schedule->paced)
        return rate;
    const struct pipeline_figures *pipeline = &figures->pipeline;
    if (sink_rows[plan->scenario.sink].keeps_bytes && pipeline->events && pipeline->storage_seconds > 0) {
        rate.storage_gb_s = (double)pipeline->event_bytes / pipeline->storage_seconds / 1e9;
        rate.storage_needed_gb_s =
            (double)pipeline->event_bytes / (double)pipeline->events * schedule->rate / 1e9;
    }
    double due = (double)schedule->triggers / schedule->rate;
    rate.seconds_behind =
        seconds - due - emulator->stalled / schedule->rate - teb->jitter - planted_wait(plan);
    rate.seconds_allowed =
        fmin(fmin(MOST_SHARE_BEHIND * due, MOST_SECONDS_BEHIND), fmax(LATENCY_SECONDS, PACE_TOLERANCE * due));
    rate.sustained = rate.unplanned_withheld == 0 &&
                     rate.seconds_behind <= fmin(PACE_TOLERANCE * due, rate.seconds_allowed);
    return rate;
}

/* Storage that is too slow for the rate is not yet the limit while it mostly waits for the pipeline. */
static bool storage_is_limit(const struct rate *rate, const struct run_figures *figures)
{
    return rate->storage_gb_s < rate->storage_needed_gb_s &&
           figures->pipeline.storage_seconds > rate->seconds / 2;
}

static void find_cause(const struct rate *rate, const struct plan *plan, const struct run_figures *figures,
                       struct error *cause)
{
    const struct card_settings *card = &plan->scenario.link.card;
    double needed = plan->schedule.rate * fibre_event_bytes(&plan->detector) / 1e9;
    double carried = card_type_of(card->kind)->bytes_per_ns;
    double delay_ms = figures->emulator.worst_delay_ms, held_ms = figures->pipeline.longest_round_ms;
    double bearable_ms = 1e3 * figures->emulator.pause_depth / plan->schedule.rate / 2;
    if (!card->paths[0] && needed > carried)
        error_format(cause, "a panel needs %.2f GB/s and the %s carries %.4g, which implies %.1f%%", needed,
                     card_name(card), carried, 100 * (1 - carried / needed));
    else if (storage_is_limit(rate, figures))
        error_format(
            cause,
            "the storage is the limit: it took %.3g GB/s in %d stream%s, and this rate needs %.3g GB/s%s",
            rate->storage_gb_s, (int)figures->pipeline.streams, figures->pipeline.streams == 1 ? "" : "s",
            rate->storage_needed_gb_s,
            sink_rows[plan->scenario.sink].has_streams ? "; more --streams help if each file is limited"
                                                       : "");
    else if (delay_ms > bearable_ms && delay_ms >= held_ms)
        error_format(cause, "the host is busy: the emulator itself was up to %.0f ms late", delay_ms);
    else if (held_ms > bearable_ms)
        error_format(cause, "the host is busy or too slow: drp-gpu was held up for up to %.0f ms at a time",
                     held_ms);
    else
        error_format(cause, "the pipeline did not keep up%s",
                     sink_rows[plan->scenario.sink].checks ? " beside the check; --sink hash leaves that out"
                                                           : "");
}

void rate_judge(const struct rate *rate, const struct plan *plan, const struct run_figures *figures,
                struct verdict *verdict)
{
    struct error cause;
    find_cause(rate, plan, figures, &cause);
    if (rate->unplanned_withheld > 0)
        verdict_add_failure(verdict, FAILURE_SLOW, "dead time of %.3g%% (%.0f triggers withheld): %s",
                            100 * rate->dead_time, rate->unplanned_withheld, cause.message);
    else if (rate->seconds_behind > rate->seconds_allowed)
        verdict_add_failure(
            verdict, FAILURE_SLOW,
            "the pipeline ended %.3g s behind the triggers, at %.4g Hz of the %.6g asked for; %s",
            rate->seconds_behind, rate->events_per_second, plan->schedule.rate,
            storage_is_limit(rate, figures)          ? cause.message
            : rate->seconds_behind > LATENCY_SECONDS ? "a longer run would show that as dead time"
                                                     : "a longer run would tell latency from a backlog");
}

static struct rate measure_sending(const struct plan *plan, const struct emulator_counts *counts)
{
    const struct run_figures figures = {.emulator = {.sent = (double)counts->sent,
                                                     .stalled = (double)counts->stalled,
                                                     .seconds = seconds_of(counts->elapsed),
                                                     .held_seconds = seconds_of(counts->held)}};
    return rate_measure(plan, &figures);
}

double rate_seconds_late(const struct plan *plan, const struct emulator_counts *counts)
{
    const struct rate rate = measure_sending(plan, counts);
    return rate.seconds_behind - plan->scenario.teb.latency <= rate.seconds_allowed ? 0 : rate.seconds_behind;
}

enum status rate_judge_sending(const struct plan *plan, const struct emulator_counts *counts,
                               struct error *error)
{
    if (rate_seconds_late(plan, counts) == 0)
        return STATUS_OK;
    const struct rate rate = measure_sending(plan, counts);
    return FAIL(error, STATUS_TOO_SLOW,
                "it ended %.3g s behind the triggers, at %.4g Hz of the %.6g asked for", rate.seconds_behind,
                rate.events_per_second, plan->schedule.rate);
}
