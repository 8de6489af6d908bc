#include <stddef.h>

#include "harness/card/card.h"
#include "harness/commands/commands.h"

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
        TAKES_AS("golden", "FILE.h5", "record what the emulator sends"), TAKES("loopback"), TAKES("driver"),
        TAKES("peer-fault"), TAKES("core-version"), TAKES("stream-to-gpu"), TAKES("host-buffer-bytes"),
        TAKES("force")),
    .most_arguments = 1,
    .takes_scenario = true,
    .takes_program = true,
    .run = card_exec,
};

static const struct command regs = {
    .name = "card regs",
    .usage = "[NAME[,NAME...]] [options]",
    .summary = "Show a card's registers by name, or trace their changes",
    .example = "beamrig card regs FramesReceived,Control --card /dev/datadev_0 --trace 10s",
    .options = COMMAND_OPTIONS(TAKES("card"), TAKES("trace")),
    .most_arguments = 1,
    .run = card_regs,
};

const struct command command_card = {
    .name = "card",
    .usage = "exec|regs ...",
    .summary = "Serve /dev/datadev_N to a program from the model (exec), or show a card's registers (regs)",
    .parts = (const struct command *const[]){&exec, &regs, NULL},
};
