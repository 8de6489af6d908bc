/* `emulate` and `golden`: the emulator with a consumer, and without one. */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/stop.h"
#include "common/link/packets/endpoint.h"
#include "common/link/packets/packet.h"
#include "emulator/replay/replay.h"
#include "emulator/targets/target.h"
#include "harness/commands/commands.h"
#include "harness/commands/named_settings.h"
#include "harness/run/emulation.h"
#include "harness/run/rate.h"

struct own {
    char to[PATH_MAX], control[PATH_MAX];
};

/* `golden` may be NULL. `emulation` is zeroed, but for what its caller may set. */
static enum status emulate(const struct options *options, const struct plan *plan, struct emulation emulation,
                           const char *address, const struct output *golden, struct emulator_counts *counts,
                           struct error *error)
{
    if (golden)
        TRY(output_check_room(golden->path, "the golden data", plan_golden_bytes(plan), error));
    stop_catch_signals();
    emulation.may_use_gpu = true;
    enum status status =
        golden ? named_settings_for_golden(options, &emulation.named_settings, error) : STATUS_OK;
    if (!status)
        status = emulation_open(&emulation, plan, address, golden ? golden->draft : NULL, error);

    if (!status)
        status = emulation_run(&emulation, &plan->schedule, counts, error);
    json_t *report = status ? NULL : source_report(emulation.source);
    replay_report_print(report, stdout);
    json_decref(report);
    emulation_close(&emulation);
    return status;
}

/* Not on standard error, where a run would show it twice. */
static void print_replayed(const struct packet_counts *counts)
{
    if (counts->placed)
        printf("replayed packets: %s\n", packet_counts_summary(counts).text);
}

/* A capture is sent to its draft. */
static enum status claim_capture(const struct options *options, const struct plan *plan, char to[PATH_MAX],
                                 struct output **capture, struct error *error)
{
    const struct stream_layout layout = {.generic_pixels = packet_generic_pixels(&plan->detector)};
    const double packets =
        (double)plan->schedule.triggers * plan->schedule.panels * packets_per_panel(layout);
    if (endpoint_kind_of(options->scenario.link.kind, to) != ENDPOINT_CAPTURE)
        return STATUS_OK;
    char *path = strchr(to, ':') + 1;
    TRY(options_claim(options, path, &output_capture, capture, error));
    TRY(output_check_room(path, "the capture", packets * PACKET_WIRE_BYTES, error));
    return text_format(path, PATH_MAX - (size_t)(path - to), error, "%s", (*capture)->draft);
}

static enum status open_steering(const struct options *options, const struct own *own, struct plan *plan,
                                 struct steering **steering, struct error *error)
{
    const struct link_settings *link = &options->scenario.link;
    if (endpoint_kind_of(link->kind, own->to) == ENDPOINT_CAPTURE)
        return FAIL(error, STATUS_BAD_INPUT,
                    "--control needs a target that keeps time, and a capture does not");
    TRY(plan_steering(&options->scenario, plan, error));
    return steering_open(own->control, target_way(link, own->to), steering, error);
}

static enum status play_detector(const struct options *options, struct emulation *emulation,
                                 struct error *error)
{
    struct own own = *(const struct own *)options->own;
    struct output *capture = NULL, *golden, *json;
    struct emulator_counts counts;
    struct plan plan;
    TRY(plan_emulation(&options->scenario, own.to, options->golden[0], &plan, error));
    if (options_given(options, "control"))
        TRY(open_steering(options, &own, &plan, &emulation->steering, error));
    TRY(claim_capture(options, &plan, own.to, &capture, error));
    TRY(options_claim(options, options->golden, capture ? &output_golden : &output_golden_record, &golden,
                      error));
    TRY(options_claim(options, options->json, &output_emulator_counts, &json, error));
    TRY(emulate(options, &plan, *emulation, own.to, golden, &counts, error));
    TRY(output_keep(capture, error));
    TRY(output_keep(golden, error));
    print_replayed(&plan.schedule.replayed_packets);
    if (json)
        TRY(figures_save_emulator(&counts, &plan.schedule.replayed_packets, json->draft, error));
    TRY(output_keep(json, error));
    monitor_end_line(emulation->monitor);
    printf("%" PRIu64 " events sent and %" PRIu64 " withheld in %.3f s\n", counts.sent, counts.withheld,
           seconds_of(counts.elapsed));
    if (counts.withheld > counts.stalled + counts.orphaned)
        return STATUS_TOO_SLOW;
    /* A capture keeps no time, and a run judges its own rate, with the files' way to the disk. */
    if (capture || process_has_our_parent() || emulation->steering)
        return STATUS_OK;
    return rate_judge_sending(&plan, &counts, error);
}

static enum status run_emulate(const struct options *options, struct error *error)
{
    struct emulation emulation = {0};
    /* In a run, the line is drp-gpu's. */
    const enum status_line line = process_has_our_parent() ? STATUS_LINE_NONE
                                  : isatty(STDERR_FILENO)  ? STATUS_LINE_IN_PLACE
                                                           : STATUS_LINE_LOGGED;
    log_set_name("emulator");
    enum status status = monitor_open(options->prometheus, line, &emulation.monitor, error);
    status = status ? status : play_detector(options, &emulation, error);
    monitor_close(emulation.monitor, status);
    steering_close(emulation.steering, status, error);
    return status;
}

static void on_refusal(const struct options *options, enum status status)
{
    monitor_refuse(options->prometheus, status);
}

static enum status run_golden(const struct options *options, struct error *error)
{
    struct emulator_counts counts;
    struct output *golden;
    struct plan plan;
    TRY(plan_emulation(&options->scenario, NULL, true, &plan, error));
    TRY(options_claim(options, options->out, &output_golden, &golden, error));
    TRY(emulate(options, &plan, (struct emulation){0}, NULL, golden, &counts, error));
    TRY(output_keep(golden, error));
    print_replayed(&plan.schedule.replayed_packets);
    printf("%s: %" PRIu64 " events", options->out, counts.sent);
    if (plan_stored_frames(&plan) < plan.schedule.frames)
        printf("; %" PRIu64 " of the %" PRIu64 " frames are stored, and --golden-frames all stores the rest",
               plan_stored_frames(&plan), plan.schedule.frames);
    puts("");
    return STATUS_OK;
}

#define EMULATOR_GROUPS (OPTIONS_DETECTOR | OPTIONS_SOURCE | OPTIONS_THREADS)
#define EMULATOR_OPTIONS                                                                                     \
    TAKES("force"), TAKES("link"), TAKES("interfaces"), TAKES("address"), TAKES("mac"),                      \
        TAKES("packet-window"), IGNORES("plug-in"),                                                          \
        TAKES_AS("backend", NULL,                                                                            \
                 "cpu keeps a GPU from drawing the frames, which it does where that is faster"),             \
        TAKES("gpu"),                                                                                        \
        TAKES_AS("sink", NULL,                                                                               \
                 "of the pipeline: which decides whether the events cycle through a pool of frames"),        \
        TAKES_AS("error-bound", NULL, "which verify demands, and a planted gain-error exceeds (default 3)")

const struct command command_emulate = {
    .name = "emulate",
    .usage = "[SCENARIO.yaml] --to TARGET [options]",
    .summary = "Play the detector alone; --golden records what it sends",
    .example = "beamrig emulate --events 500 --to fibre:det --golden golden.h5",
    .groups = EMULATOR_GROUPS,
    .ignored_groups = OPTIONS_SCENARIO,
    .options = COMMAND_OPTIONS(
        OWN("to", struct own, to, TEXT, .required = true, .value_name = "TARGET",
            .help = "fibre:NAME, udp://HOST:PORT, pcap:FILE, dpdk:PORT or /dev/datadev_N"),
        TAKES_AS("golden", "FILE.h5", "record what is sent, and any flags of run's reduction, for verify"),
        TAKES_CONTROL(struct own), TAKES("json"), TAKES("card"), TAKES("send-card"), TAKES("peer-timeout"),
        TAKES("eal"), TAKES("emulator-eal"), EMULATOR_OPTIONS),
    .own_bytes = sizeof(struct own),
    .most_arguments = 1,
    .takes_scenario = true,
    .run = run_emulate,
    .on_refusal = on_refusal,
};

const struct command command_golden = {
    .name = "golden",
    .usage = "[SCENARIO.yaml] --out FILE.h5 [options]",
    .summary = "Write the golden data of a run without dead time",
    .example = "beamrig golden --detector jungfrau --events 20 --out golden.h5",
    .groups = EMULATOR_GROUPS,
    .ignored_groups = OPTIONS_SCENARIO,
    .options =
        COMMAND_OPTIONS(NEEDS("out", "FILE.h5", "the golden data"), IGNORES("ranks"), EMULATOR_OPTIONS),
    .most_arguments = 1,
    .takes_scenario = true,
    .run = run_golden,
};
