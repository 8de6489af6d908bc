#include "harness/run/rate.h"

#include <math.h>

#include "common/link/fibre.h"
#include "firmware-models/registers.h"

#define PACE_TOLERANCE 0.005
/* No burst that buffers are meant to absorb takes this long to work off. */
#define MOST_SECONDS_BEHIND 1.0

struct rate rate_measure(const struct plan *plan, const struct run_figures *figures)
{
    const struct emulator_figures *emulator = &figures->emulator;
    const struct schedule *schedule = &plan->schedule;
    const struct teb_settings *teb = &plan->scenario.teb;
    double event_gb = (double)(schedule->panels * detector_pixels(&plan->detector) * sizeof(uint16_t)) / 1e9;
    double seconds =
        fmax(emulator->seconds, figures->pipeline.finished_at - emulator->started_at - teb->latency);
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
    double unstalled = seconds - emulator->stalled / schedule->rate;
    rate.seconds_behind = unstalled - (double)schedule->triggers / schedule->rate - teb->jitter;
    rate.sustained = rate.unplanned_withheld == 0 && rate.seconds_behind <= PACE_TOLERANCE * unstalled;
    return rate;
}

static void find_cause(const struct plan *plan, const struct run_figures *figures, struct error *cause)
{
    const struct card_settings *card = &plan->scenario.link.card;
    double needed = plan->schedule.rate * fibre_event_bytes(&plan->detector) / 1e9;
    double carried = card_type_of(card->kind)->bytes_per_ns;
    double delay_ms = figures->emulator.worst_delay_ms, held_ms = figures->pipeline.longest_round_ms;
    double bearable_ms = 1e3 * figures->emulator.pause_depth / plan->schedule.rate / 2;
    if (!card->paths[0] && needed > carried)
        error_format(cause, "a panel needs %.2f GB/s and the %s carries %.1f, which implies %.1f%%", needed,
                     card_name(card), carried, 100 * (1 - carried / needed));
    else if (delay_ms > bearable_ms)
        error_format(cause, "the host is busy: the emulator itself was up to %.0f ms late", delay_ms);
    else if (held_ms > bearable_ms)
        error_format(cause, "the host is busy or too slow: drp-gpu was held up for up to %.0f ms at a time",
                     held_ms);
    else
        error_format(cause, "the pipeline did not keep up");
}

void rate_judge(const struct rate *rate, const struct plan *plan, const struct run_figures *figures,
                struct verdict *verdict)
{
    struct error cause;
    find_cause(plan, figures, &cause);
    if (rate->unplanned_withheld > 0)
        verdict_add_failure(verdict, FAILURE_SLOW, "dead time of %.3g%% (%.0f triggers withheld): %s",
                            100 * rate->dead_time, rate->unplanned_withheld, cause.message);
    else if (rate->seconds_behind > MOST_SECONDS_BEHIND)
        verdict_add_failure(
            verdict, FAILURE_SLOW,
            "the pipeline ended %.1f s behind the triggers, which a longer run would show as dead time",
            rate->seconds_behind);
}
