#include "pipeline/plan.h"

#include "common/base/util.h"
#include "common/reduction/plug_in.h"
#include "common/xtc2/datagram.h"
#include "pipeline/record/stream_share.h"
#include "pipeline/trigger/trigger.h"

enum {
    HEADS_PART = 32 /* Heads and peak lists add less than one such part to a large event. */
};

/* A rank's share of an event is one datagram, and no reader of ours takes a larger one. */
static enum status check_event_size(const struct scenario *scenario, const struct detector *detector,
                                    struct error *error)
{
    const struct codec_facts *codec = codec_facts(scenario->reduce.codec);
    const uint64_t per_pixel = (codec->holds_words ? sizeof(uint16_t) : sizeof(float)) +
                               (scenario->timing.prescale && !codec->keeps_tiles ? sizeof(uint16_t) : 0);
    const uint64_t bytes =
        divide_up(scenario->detector.panels, scenario->ranks) * detector_pixels(detector) * per_pixel;
    if (bytes + bytes / HEADS_PART <= XTC2_MAX_DATAGRAM)
        return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT,
                "an event of codec %s may take %.0f MiB and its heads, and a datagram holds %d MiB; divide "
                "the panels with --ranks",
                codec_names[scenario->reduce.codec], (double)bytes / MIB, XTC2_MAX_DATAGRAM >> 20);
}

enum status pipeline_check(const struct scenario *scenario, const struct detector *detector,
                           struct error *error)
{
    const struct card_settings *card = &scenario->link.card;
    const struct reduce_settings *reduce = &scenario->reduce;
    if (!card->paths[0] && (card->route || card->send_paths[0]))
        return FAIL(error, STATUS_BAD_INPUT,
                    "--route and --send-card are for a real card: give --card /dev/datadev_N");
    if (card->paths[0] && !link_crosses_card(scenario->link.kind))
        return FAIL(error, STATUS_BAD_INPUT, "--link %s is for the card models; %s takes --link pcie",
                    link_rows[scenario->link.kind].name, card->paths);
    if (reduce->stage && !codec_facts(reduce->codec)->follows_stage)
        return FAIL(
            error, STATUS_BAD_INPUT,
            "stage %s changes calibrated values, so codec %s cannot follow it; --stage none leaves it out",
            stage_names[reduce->stage], codec_names[reduce->codec]);
    if (scenario->streams > 1 && !sink_rows[scenario->sink].has_streams)
        return FAIL(error, STATUS_BAD_INPUT, "--sink %s writes one stream, so --streams needs --sink file",
                    sink_rows[scenario->sink].name);
    TRY(stream_count_check(scenario->streams, scenario->ranks, error));
    TRY(plug_in_check_settings("codec", reduce->codec_settings, error));
    TRY(plug_in_check_settings("stage", reduce->stage_settings, error));
    TRY(detector_check_frame(scenario->detector.panels, detector->rows, detector->cols, STATUS_BAD_INPUT,
                             error));
    TRY(check_event_size(scenario, detector, error));
    return scenario->trigger.kind == TRIGGER_CNN ? network_check_shape(detector->rows, detector->cols, error)
                                                 : STATUS_OK;
}

struct pipeline_run pipeline_run_of(const struct scenario *scenario)
{
    return (struct pipeline_run){
        .link = &scenario->link,
        .timing = &scenario->timing,
        .common_mode = &scenario->detector.common_mode,
        .teb = &scenario->teb,
        .reduce = &scenario->reduce,
        .buffering = &scenario->buffering,
        .sink = scenario->sink,
        .seed = scenario->source.scene.seed,
        .first_run = XTC2_RUN,
        .asked_panels = (uint32_t)scenario->detector.panels,
        .asked_streams = (uint32_t)scenario->streams,
        .planted_signs = fault_requests_signs(&scenario->faults),
        .from = "",
    };
}
