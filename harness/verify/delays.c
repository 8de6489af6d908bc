/* A slow or busy host drops packets and lets decisions time out. That fails a run, but is no wrong data. */
#include "harness/verify/verifier.h"

unsigned delays_explain(const struct verifier *verifier, uint64_t event, unsigned damage)
{
    const struct run_figures *figures = verifier->request->figures;
    if (!figures || event == NO_EVENT)
        return 0;
    unsigned possible =
        DAMAGE_OF_TIME_OUT | (figures->pipeline.packets.dropped_by_host ? DAMAGE_MISSING_DATA : 0);
    return damage & possible & ~faults_expect(verifier->verdict, event);
}

static void judge_packets(const struct packet_counts *packets, const char *place, uint64_t planted,
                          struct verdict *verdict)
{
    struct error cause;
    enum status status = packet_counts_check(packets, planted, &cause);
    if (!status)
        return;
    error_prefix(&cause, "%s", place);
    verdict_add_error(verdict, status, &cause);
}

void delays_judge_packets(struct verifier *verifier)
{
    const struct verify_request *request = verifier->request;
    struct verdict *verdict = verifier->verdict;
    if (!request->figures)
        return;
    const struct packet_counts *packets = &request->figures->pipeline.packets;
    uint64_t planted = 0;
    for (size_t i = 0; i < verdict->planted.list.count; i++)
        planted += verdict->planted.list.items[i].kind == FAULT_PACKET_LOSS;
    judge_packets(&request->figures->emulator.packets, request->capture, 0, verdict);
    if (packets->lost != planted || packets->late || packets->dropped_by_host)
        judge_packets(packets, request->link, planted, verdict);
    if (packets->lost < planted)
        verdict_add_failure(verdict, FAILURE_DATA,
                            "%" PRIu64 " packets were left out, but %" PRIu64 " counted as lost", planted,
                            packets->lost);
}

void delays_judge(struct verifier *verifier)
{
    struct verdict *verdict = verifier->verdict;
    const struct delays *delays = &verifier->delays;
    if (!verifier->request->figures)
        return;
    const struct pipeline_figures *pipeline = &verifier->request->figures->pipeline;
    uint64_t incomplete = pipeline->packets.partial_frames + pipeline->packets.absent_frames;
    if (delays->dropped > incomplete)
        verdict_add_failure(verdict, FAILURE_DATA,
                            "%" PRIu64 " events have no pixels, but only %" PRIu64 " frames lacked packets",
                            delays->dropped, incomplete);
    if (delays->dropped)
        verdict_add_failure(verdict, FAILURE_SLOW,
                            "the host is busy or too slow: %" PRIu64
                            " events have no pixels for lack of packets",
                            delays->dropped);
    if (delays->timed_out)
        verdict_add_failure(verdict, FAILURE_SLOW,
                            "the host is busy or too slow: %" PRIu64 " events waited for a decision beyond "
                            "--teb-timeout, and drp-gpu was held up for up to %.0f ms at a time",
                            delays->timed_out, pipeline->longest_round_ms);
}
