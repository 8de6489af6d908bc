#include <inttypes.h>

#include "common/base/util.h"
#include "harness/card/card.h"
#include "harness/commands/commands.h"
#include "harness/commands/named_settings.h"

static const char *const peer_fault_names[] = {"none", "pin", "map", NULL};

struct regs_own {
    double trace;
};

static enum status check_options(const struct options *options, struct error *error)
{
    const struct exec_card *card = options->own;
    const char *of_source = options->golden[0]       ? "golden"
                            : card->control[0]       ? "control"
                            : options->prometheus[0] ? "prometheus"
                                                     : options_first_given(options, OPTIONS_SOURCE);
    if (options_given(options, "control") && !card->control[0])
        return FAIL(error, STATUS_BAD_INPUT, "--control needs a name");
    uint64_t most = core_layout_of((uint32_t)card->core_version).most_buffers;
    if (options->scenario.link.card.paths[0])
        return FAIL(error, STATUS_BAD_INPUT,
                    "--card names the model to serve here: c1100, c1100-tdet or kcu1500");
    if (card->loopback && options->from[0])
        return FAIL(error, STATUS_BAD_INPUT, "give either --loopback or --from, not both");
    if (of_source && (card->loopback || options->from[0]))
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s is for card exec's own emulator, which does not run with --%s", of_source,
                    card->loopback ? "loopback" : "from");
    TRY(fault_requests_check_way(&options->scenario.faults, BY_CARD_MODEL, error));
    if (options->scenario.ranks > 1)
        return FAIL(error, STATUS_BAD_INPUT,
                    "--ranks is for the program; the emulator feeds the cards alone");
    if (options->scenario.buffering.buffers > most)
        return FAIL(error, STATUS_BAD_INPUT,
                    "--buffers %" PRIu64 ": core version %" PRIu64 " has at most %" PRIu64,
                    options->scenario.buffering.buffers, card->core_version, most);
    if (card->host_buffer_bytes % (4 * KIB))
        return FAIL(error, STATUS_BAD_INPUT, "--host-buffer-bytes must be a multiple of 4096");
    return STATUS_OK;
}

static enum status serve(const struct options *options, struct monitor *monitor, struct error *error)
{
    struct output *golden;
    TRY(check_options(options, error));
    TRY(options_claim(options, options->golden, &output_golden_record, &golden, error));
    struct exec_request request = {&options->scenario, options->own,      options->from, golden,
                                   options->program,   .monitor = monitor};
    enum status status =
        options->golden[0] ? named_settings_for_golden(options, &request.named_settings, error) : STATUS_OK;
    if (!status)
        status = card_exec(&request, error);
    json_decref(request.named_settings);
    return status;
}

/* The terminal is the program's, so the status line is only logged, and only where someone steers. */
static enum status run_exec(const struct options *options, struct error *error)
{
    struct monitor *monitor = NULL;
    enum status status = monitor_open(
        options->prometheus, options_given(options, "control") ? STATUS_LINE_LOGGED : STATUS_LINE_NONE,
        &monitor, error);
    status = status ? status : serve(options, monitor, error);
    monitor_close(monitor, status);
    return status;
}

static void on_refusal(const struct options *options, enum status status)
{
    monitor_refuse(options->prometheus, status);
}

static enum status run_regs(const struct options *options, struct error *error)
{
    const struct card_settings *card = &options->scenario.link.card;
    const struct regs_own *own = options->own;
    return card_regs(&(struct regs_request){card, options_given(options, "card") && !card->paths[0],
                                            options->arguments[0], own->trace},
                     error);
}

static const struct command exec = {
    .name = "card exec",
    .usage = "[SCENARIO.yaml] [options] -- PROGRAM [ARGS]",
    .summary = "Run a program with /dev/datadev_N served by the card model, and fed by the emulator",
    .example = "beamrig card exec --events 10 -- pgpread -d /dev/datadev_0 -v",
    .groups = OPTIONS_DETECTOR | OPTIONS_SOURCE | OPTIONS_THREADS,
    .options = COMMAND_OPTIONS(
        TAKES_AS("card", "", "the model to serve (default c1100)"),
        TAKES_AS("from", "fibre:NAME", "an emulator that runs already, in place of one of its own"),
        TAKES_AS("buffers", "N", "most GPU buffers that the core takes (default: all that its version can)"),
        TAKES_AS("golden", "FILE.h5", "record what the emulator sends"), TAKES("force"),
        TAKES_AS("peer-timeout", NULL, "how long to wait for the emulator of --from (default 10min)"),
        TAKES_CONTROL(struct exec_card), IGNORES("ranks"), IGNORES("plug-in"),
        OWN("loopback", struct exec_card, loopback, FLAG,
            .help = "the card receives what it sends, and no emulator runs"),
        OWN("driver", struct exec_card, driver, CHOICE, .fallback = "pre-release", CHOICES(driver_names),
            .help = "which datadev driver to be; SLAC runs the first, and the second is 7.5"),
        OWN("peer-fault", struct exec_card, peer_fault, CHOICE, .fallback = "none", CHOICES(peer_fault_names),
            .help = "the driver cannot pin GPU buffers, or cannot map them for the card"),
        OWN("core-version", struct exec_card, core_version, COUNT, .fallback = "5", .value_name = "N",
            .help = "of GpuAsyncCore; 0 is firmware without one", .high = 255),
        OWN("stream-to-gpu", struct exec_card, stream_to_gpu, FLAG, .help = "RouteToGpu is 1 after reset"),
        OWN("buses", struct exec_card, buses, TEXT, .value_name = "BUS,...",
            .help = "name the cards by these buses, as /dev/datadev_a1, and not by index"),
        OWN("channel", struct exec_card, channel, TEXT, .value_name = "LANE.VC",
            .help = "on which a card's first panel comes (default 0.0)"),
        OWN("lanes", struct exec_card, lanes, COUNT, .fallback = "1", .value_name = "N",
            .help = "panels on each card, on consecutive lanes", .low = 1, .high = 8),
        OWN("host-buffer-bytes", struct exec_card, host_buffer_bytes, COUNT, .value_name = "N",
            .help = "the driver's cfgSize (default 2 MiB, or what a frame needs)", .low = 4096,
            .high = 1 << 28)),
    .own_bytes = sizeof(struct exec_card),
    .most_arguments = 1,
    .takes_scenario = true,
    .takes_program = true,
    .run = run_exec,
    .on_refusal = on_refusal,
};

static const struct command regs = {
    .name = "card regs",
    .usage = "[NAME[,NAME...]] [options]",
    .summary = "Show a card's registers by name, or trace their changes",
    .example = "beamrig card regs FramesReceived,Control --card /dev/datadev_0 --trace 10s",
    .options = COMMAND_OPTIONS(TAKES("card"),
                               OWN("trace", struct regs_own, trace, TIME, .value_name = "TIME",
                                   .help = "go on printing changes for this long", .low = 1e-3, .high = 1e9)),
    .own_bytes = sizeof(struct regs_own),
    .most_arguments = 1,
    .run = run_regs,
};

const struct command command_card = {
    .name = "card",
    .usage = "exec|regs ...",
    .summary = "Serve /dev/datadev_N to a program from the model (exec), or show a card's registers (regs)",
    .parts = (const struct command *const[]){&exec, &regs, NULL},
};
