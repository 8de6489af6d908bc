#include "harness/run/plan.h"

#include "common/base/util.h"
#include "common/link/packets/endpoint.h"
#include "common/link/packets/packet.h"
#include "common/xtc2/check_record.h"
#include "common/xtc2/format.h"
#include "emulator/targets/target.h"
#include "harness/crystfel/crystfel.h"
#include "harness/daq/description.h"
#include "harness/daq/zeromq.h"
#include "harness/verify/verify.h"
#include "pipeline/plan.h"
#include "pipeline/sizing.h"

#define MOST_STORED_BYTES 1e9 /* of frames, beyond which golden.h5 holds a recipe */
#define FIRST_FRAMES_BYTES 64e6

enum {
    MOST_FIRST_FRAMES = 16
};

enum status plan_emulation(const struct scenario *scenario, const char *address, bool writes_golden,
                           struct plan *plan, struct error *error)
{
    struct scenario *settled = &plan->scenario;
    *plan = (struct plan){.scenario = *scenario};
    TRY(source_inspect(settled, writes_golden, &plan->detector, &plan->extent, error));
    plan->framing = plan->detector.framing;
    if (address && endpoint_kind_of(settled->link.kind, address) != ENDPOINT_NONE)
        packet_drop_framing(&plan->detector);
    TRY(schedule_make(settled, &plan->detector, &plan->extent, &plan->schedule, error));
    if (settled->source.replay.is_code && settled->timing.golden_frames &&
        settled->timing.golden_frames < plan->schedule.frames)
        return FAIL(
            error, STATUS_BAD_INPUT,
            "--frames-from needs --golden-frames all, since the verifier runs no code to get a frame again");
    if (plan->schedule.is_fed && address && (!fibre_is_address(address) || settled->link.card.paths[0]))
        return FAIL(error, STATUS_BAD_INPUT,
                    "with --sink check and --link resident the emulator has no frames to send to %s",
                    address);
    if (plan->schedule.is_fed && settled->timing.golden_frames > 1)
        return FAIL(error, STATUS_BAD_INPUT,
                    "with --sink check and --link resident, drp-gpu draws the frames, so --golden-frames "
                    "needs a --pool");
    settled->detector.panels = plan->schedule.panels;
    settled->timing.events = plan->schedule.triggers;
    settled->timing.duration = 0;
    if (address && endpoint_kind_of(settled->link.kind, address) != ENDPOINT_NONE &&
        !fibre_is_address(address) && settled->timing.runs * settled->timing.steps > 1)
        return FAIL(error, STATUS_BAD_INPUT, "--runs and --steps need transitions, and %s carries none",
                    address);
    return address ? target_check(&settled->link, address, plan->schedule.panels, &settled->faults, error)
                   : STATUS_OK;
}

enum status plan_steering(const struct scenario *scenario, struct plan *plan, struct error *error)
{
    plan->scenario.timing.events = scenario->timing.events; /* which limits a replay's frames */
    return schedule_steer(scenario, &plan->detector, &plan->extent, &plan->schedule, error);
}

/* Without this, a run that was meant for a network would pass over the card model alone. */
static enum status check_packet_settings(const struct scenario *scenario, struct error *error)
{
    const struct packet_settings *packets = &scenario->link.packets;
    if (link_rows[scenario->link.kind].endpoint != ENDPOINT_DPDK &&
        (packets->eal[0] || packets->emulator_eal[0] || packets->mac[0]))
        return FAIL(error, STATUS_BAD_INPUT, "--mac, --eal and --emulator-eal need --link dpdk");
    if (!link_has_packets(scenario->link.kind) && !scenario->source.replay.path[0] &&
        (packets->address[0] || packets->interfaces_are_named))
        return FAIL(error, STATUS_BAD_INPUT,
                    "--address and --interfaces need --link udp or dpdk, or a capture");
    return STATUS_OK;
}

static enum status check_constants(struct plan *plan, struct error *error)
{
    struct constants constants = {0};
    enum status status =
        source_load_constants(&plan->scenario, &plan->detector, &plan->extent, &constants, error);
    if (constants.pedestals)
        plan->constants_notes = constants_notes(&constants, &plan->detector);
    constants_free(&constants);
    return status;
}

static enum status plan_pipeline(struct plan *plan, struct error *error)
{
    struct scenario *settled = &plan->scenario;
    TRY(reduce_settle(&settled->reduce, plan->extent.photon_kev, error));
    TRY(pipeline_check(settled, &plan->detector, error));
    if (sink_rows[settled->sink].checks)
        TRY(verify_check_sink_allows(settled, settled->ranks > 1, error));
    if (link_rows[settled->link.kind].resident)
        TRY(sizing_check_pool(&settled->buffering, plan->schedule.slots, error));
    TRY(trigger_settings_load(&settled->trigger, &plan->trigger, error));
    settled->trigger.threshold = plan->trigger.threshold;
    return STATUS_OK;
}

static enum status plan_crystfel(struct plan *plan, struct error *error)
{
    const struct scenario *scenario = &plan->scenario;
    const struct source_settings *source = &scenario->source;
    if (scenario->crystfel.wanted && !sink_rows[scenario->sink].keeps_bytes)
        return FAIL(error, STATUS_BAD_INPUT, "--crystfel needs the frames, and --sink %s keeps none",
                    sink_rows[scenario->sink].name);
    if (scenario->crystfel.wanted)
        TRY(source_locate(scenario, &plan->detector, &plan->layout, error));
    return crystfel_check(&scenario->crystfel, source->replay.path[0] ? NULL : &source->scene, plan->layout,
                          error);
}

static enum status plan_other_pipeline(const struct scenario *asked, struct plan *plan, struct error *error)
{
    struct scenario fitted = *asked;
    struct description *description = NULL;
    const json_t *words;
    enum status status = description_load(asked->pipeline, &description, error);
    status = status ? status : description_fit_scenario(description, &fitted, error);
    status = status ? status : plan_emulation(&fitted, "fibre:run", true, plan, error);
    plan->pipeline = description;
    TRY(status);
    TRY(description_fit_detector(description, &plan->detector, &words, error));
    TRY(description_fit_faults(description, &plan->scenario, error));
    TRY(description_find_programs(description, error));
    return description->control == CONTROL_LCLS2 ? zeromq_load(error) : STATUS_OK;
}

enum status plan_run(const struct scenario *scenario, struct plan *plan, struct error *error)
{
    struct scenario *settled = &plan->scenario;
    const bool resident = link_rows[scenario->link.kind].resident;
    TRY(check_packet_settings(scenario, error));
    TRY(scenario->pipeline[0] ? plan_other_pipeline(scenario, plan, error)
                              : plan_emulation(scenario, "fibre:run", true, plan, error));
    const bool is_ramp = !settled->source.replay.path[0] && settled->source.scene.kind == SCENE_RAMP;
    TRY(scenario_choose_codec(settled, plan->extent.photon_kev, error));
    TRY(plan_pipeline(plan, error));

    TRY(plan_crystfel(plan, error));
    bool rate_run = plan->schedule.paced || !sink_rows[settled->sink].keeps_bytes || resident;
    plan->gated = settled->limits[0] != '\0';
    plan->measures = plan->gated || (!rate_run && !is_ramp) || settled->crystfel.wanted;
    if (plan->measures)
        TRY(verify_load_limits(plan->gated ? settled->limits : verify_usual_limits(&settled->source),
                               &plan->limits, error));
    return settled->detector.constants[0] || plan->extent.chooses_constants ? check_constants(plan, error)
                                                                            : STATUS_OK;
}

enum status plan_vary_reduction(const struct plan *plan, const struct reduce_settings *reduce,
                                struct plan *variant, struct error *error)
{
    *variant = *plan;
    variant->scenario.reduce = *reduce;
    TRY(reduce_settle(&variant->scenario.reduce, plan->extent.photon_kev, error));
    return pipeline_check(&variant->scenario, &variant->detector, error);
}

enum status plan_vary_run(const struct plan *plan, const struct scenario *scenario, struct plan *variant,
                          struct error *error)
{
    *variant = *plan;
    variant->scenario = *scenario;
    variant->scenario.detector = plan->scenario.detector;
    TRY(schedule_make(&variant->scenario, &plan->detector, &plan->extent, &variant->schedule, error));
    return plan_pipeline(variant, error);
}

static double frame_pixels(const struct plan *plan)
{
    return (double)plan->schedule.panels * (double)detector_pixels(&plan->detector);
}

/* A pixel has its word, its value, a scene's photons, and its input if that was digitised or corrected. */
static double stored_frame_bytes(const struct plan *plan)
{
    const bool keeps_input = plan->extent.adds_to_mask || plan->scenario.detector.common_mode.passes;
    return frame_pixels(plan) * (double)(sizeof(uint16_t) + (1 + keeps_input) * sizeof(float) +
                                         !plan->scenario.source.replay.path[0]);
}

uint64_t plan_stored_frames(const struct plan *plan)
{
    const uint64_t frames = plan->schedule.frames, asked = plan->scenario.timing.golden_frames;
    if (plan->scenario.source.replay.is_code)
        return frames;
    if (asked)
        return min_u64(asked, frames);
    if (plan->schedule.numbers_frames)
        return 1; /* The check sink stores only what is wrong, and a fed emulator draws no more. */
    if ((double)frames * stored_frame_bytes(plan) <= MOST_STORED_BYTES)
        return frames;
    return clamp_u64((uint64_t)(FIRST_FRAMES_BYTES / stored_frame_bytes(plan)), 1, MOST_FIRST_FRAMES);
}

double plan_golden_bytes(const struct plan *plan)
{
    /* A pixel has a pedestal and a gain in each range. An event has three numbers and a flag. */
    const double constant_bytes =
        (double)(2 * sizeof(float) * plan->detector.range_count) * frame_pixels(plan);
    const double event_bytes = 3 * sizeof(uint64_t) + 1;
    return constant_bytes + (double)plan_stored_frames(plan) * stored_frame_bytes(plan) +
           (double)plan->schedule.triggers * event_bytes;
}

double plan_recording_bytes(const struct plan *plan)
{
    const struct scenario *scenario = &plan->scenario;
    double event_bytes = 2 * sizeof(struct xtc2_datagram_header); /* with its smalldata */
    if (sink_rows[scenario->sink].checks)
        event_bytes += sizeof(struct check_record);
    const struct codec_facts *codec = codec_facts(scenario->reduce.codec);
    const double prescaled = scenario->timing.prescale ? 1 / (double)scenario->timing.prescale : 0;
    const double surely_kept = scenario->trigger.kind == TRIGGER_NONE ? 1 : prescaled;
    const double with_raw_words = codec->keeps_tiles ? 0 : prescaled;
    if (sink_rows[scenario->sink].keeps_bytes)
        event_bytes += frame_pixels(plan) * (surely_kept * codec->least_pixel_bytes +
                                             with_raw_words * codec_facts(PRESCALE_CODEC)->least_pixel_bytes);
    return (double)plan->schedule.triggers * event_bytes;
}

void plan_free(struct plan *plan)
{
    trigger_settings_free(&plan->trigger);
    description_free(plan->pipeline);
    free(plan->layout);
}
