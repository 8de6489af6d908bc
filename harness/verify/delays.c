/* Damage that a slow or busy host leaves in the files. It fails a run, but is no wrong data. */
#include "common/io/json_file.h"
#include "harness/verify/verifier.h"

static double packet_count(const struct verifier *verifier, const char *key)
{
    return json_number_at(json_object_get(verifier->request->pipeline, "packets"), key);
}

unsigned delays_explain(const struct verifier *verifier, uint64_t event, unsigned damage)
{
    if (!verifier->request->pipeline || event == NO_EVENT)
        return 0;
    unsigned possible =
        DAMAGE_OF_TIME_OUT | (packet_count(verifier, "dropped_by_host") > 0 ? DAMAGE_MISSING_DATA : 0);
    return damage & possible & ~faults_expect(verifier->verdict, event);
}

void delays_judge(struct verifier *verifier)
{
    struct verdict *verdict = verifier->verdict;
    const struct delays *delays = &verifier->delays;
    double incomplete = packet_count(verifier, "partial_frames") + packet_count(verifier, "absent_frames");
    if ((double)delays->dropped > incomplete)
        verdict_add_failure(verdict, "%" PRIu64 " events have no pixels, but only %.0f frames lacked packets",
                            delays->dropped, incomplete);
    verdict->slow_failures += (delays->dropped > 0) + (delays->timed_out > 0);
    if (delays->dropped)
        verdict_add_failure(
            verdict, "the host is busy or too slow: %" PRIu64 " events have no pixels for lack of packets",
            delays->dropped);
    if (delays->timed_out)
        verdict_add_failure(verdict,
                            "the host is busy or too slow: %" PRIu64 " events waited for a decision beyond "
                            "--teb-timeout, and drp-gpu was held up for up to %.0f ms at a time",
                            delays->timed_out,
                            json_number_at(verifier->request->pipeline, "longest_round_ms"));
}
