/* `emulate` and `golden`: the emulator with a consumer, and without one. */
#include <inttypes.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/stop.h"
#include "common/link/packets/endpoint.h"
#include "emulator/replay/replay.h"
#include "harness/commands/commands.h"
#include "harness/commands/named_settings.h"
#include "harness/run/emulation.h"
#include "harness/run/figures.h"

struct own {
    char to[PATH_MAX];
};

static enum status emulate(const struct options *options, const char *address, const char *golden_path,
                           struct emulator_counts *counts, struct packet_counts *packets, struct error *error)
{
    if (golden_path)
        TRY(check_output(options, golden_path, error));
    struct plan plan;
    struct emulation emulation = {0};
    TRY(plan_emulation(&options->scenario, address, golden_path, &plan, error));
    stop_catch_signals();
    enum status status =
        golden_path ? named_settings_for_golden(options, &emulation.named_settings, error) : STATUS_OK;
    if (!status)
        status = emulation_open(&emulation, &plan, address, golden_path, error);
    *packets = plan.schedule.replayed_packets;
    if (!status)
        status = emulation_run(&emulation, &plan.schedule, counts, error);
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

static enum status check_target(const struct options *options, const char *to, struct error *error)
{
    const char *path =
        endpoint_kind_of(options->scenario.link.kind, to) == ENDPOINT_CAPTURE ? strchr(to, ':') + 1 : "";
    if (*path && (!strcmp(path, options->golden) || !strcmp(path, options->json)))
        return FAIL(error, STATUS_BAD_INPUT, "%s is named for two outputs", path);
    return *path ? check_output(options, path, error) : STATUS_OK;
}

static enum status run_emulate(const struct options *options, struct error *error)
{
    struct emulator_counts counts;
    struct packet_counts packets;
    const char *to = ((const struct own *)options->own)->to;
    log_set_name("emulator");
    TRY(check_target(options, to, error));
    if (options->json[0])
        TRY(check_output(options, options->json, error));
    TRY(emulate(options, to, options->golden[0] ? options->golden : NULL, &counts, &packets, error));
    print_replayed(&packets);
    if (options->json[0])
        TRY(figures_save_emulator(&counts, &packets, options->json, error));
    printf("%" PRIu64 " events sent and %" PRIu64 " withheld in %.3f s\n", counts.sent, counts.withheld,
           seconds_of(counts.elapsed));
    return counts.withheld > counts.stalled ? STATUS_TOO_SLOW : STATUS_OK;
}

static enum status run_golden(const struct options *options, struct error *error)
{
    struct emulator_counts counts;
    struct packet_counts packets;
    TRY(emulate(options, NULL, options->out, &counts, &packets, error));
    print_replayed(&packets);
    printf("%s: %" PRIu64 " events\n", options->out, counts.sent);
    return STATUS_OK;
}

#define EMULATOR_GROUPS (OPTIONS_DETECTOR | OPTIONS_SOURCE | OPTIONS_THREADS)
#define EMULATOR_OPTIONS                                                                                     \
    TAKES("force"), TAKES("link"), TAKES("interfaces"), TAKES("address"), TAKES("packet-window"),            \
        IGNORES("plug-in"),                                                                                  \
        TAKES_AS("sink", NULL, "of the pipeline: with hash, the events cycle through a pool of frames"),     \
        TAKES_AS("error-bound", NULL, "which a planted gain-error is made to exceed (default 3)")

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
        TAKES_AS("golden", "FILE.h5", "record what is sent"), TAKES("json"), TAKES("card"),
        TAKES("send-card"), TAKES("peer-timeout"), TAKES("eal"), TAKES("emulator-eal"), EMULATOR_OPTIONS),
    .own_bytes = sizeof(struct own),
    .most_arguments = 1,
    .takes_scenario = true,
    .run = run_emulate,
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
