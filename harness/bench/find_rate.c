#include <math.h>

#include "common/detector/timing.h"
#include "harness/bench/bench.h"
#include "harness/bench/trial.h"

#define USUAL_SECONDS 2.0
#define PRECISION 0.01

enum {
    MOST_TRIALS = 14
};

static enum status try_rate(struct trials *trials, const struct scenario *scenario, double rate, json_t *log,
                            bool *held, double *reached, struct error *error)
{
    struct scenario paced = *scenario;
    struct trial trial;
    paced.timing.rate = rate;
    paced.timing.events =
        (uint64_t)ceil(rate * (scenario->timing.duration > 0 ? scenario->timing.duration : USUAL_SECONDS));
    enum status status = trial_run(trials, &paced, &trial, error);
    double withheld = trial.figures.emulator.withheld;
    figures_free(&trial.figures);
    if (status && status != STATUS_TOO_SLOW)
        return status;

    *reached = trial.rate.events_per_second;
    *held = !status && trial.rate.sustained;
    printf("  %9.0f Hz  %s (%.0f withheld, %.0f Hz moved)\n", rate, *held ? "holds" : "fails", withheld,
           *reached);
    fflush(stdout);
    json_array_append_new(log, json_pack("{sf sb sI sf}", "rate_hz", rate, "holds", *held, "withheld",
                                         (json_int_t)withheld, "moved_hz", *reached));
    return STATUS_OK;
}

enum status bench_find_rate(struct trials *trials, const struct scenario *scenario, json_t *report,
                            struct error *error)
{
    json_t *log = json_array();
    json_object_update_new(report, json_pack("{ss ss ss so}", "card", card_name(&scenario->link.card), "link",
                                             link_rows[scenario->link.kind].name, "codec",
                                             codec_names[scenario->reduce.codec], "trials", log));
    printf("\nSearching with card %s, link %s and codec %s\n", card_name(&scenario->link.card),
           link_rows[scenario->link.kind].name, codec_names[scenario->reduce.codec]);

    double holds = 0, fails = TIMING_HIGHEST_RATE_HZ, rate = fails;
    for (int trial = 0; trial < MOST_TRIALS && holds < fails * (1 - PRECISION); trial++) {
        bool held;
        double reached;
        TRY(try_rate(trials, scenario, rate, log, &held, &reached, error));
        *(held ? &holds : &fails) = rate;
        /* What an overloaded run moved is a good guess, so look close to it before halving. */
        rate = holds == 0 ? reached * (1 - 2 * PRECISION)
                          : fmin((holds + fails) / 2, holds * (1 + 4 * PRECISION));
    }
    if (holds == 0)
        return FAIL(error, STATUS_TOO_SLOW, "no rate held, down to %.0f Hz", fails);
    double gb_s = holds * (double)trials->event_bytes / 1e9;
    json_object_update_new(report, json_pack("{sf sf}", "highest_rate_hz", holds, "raw_gb_s", gb_s));
    printf("Highest rate with no dead time: %.0f Hz, %.2f GB/s raw%s\n", holds, gb_s,
           holds == fails ? " (the emulator's limit)" : "");
    return STATUS_OK;
}
