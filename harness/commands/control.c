#include <stdio.h>

#include "common/base/text.h"
#include "emulator/control_socket.h"
#include "emulator/order.h"
#include "harness/commands/commands.h"

static enum status run_control(const struct options *options, struct error *error)
{
    const char *const *arguments = options->arguments;
    char words[CONTROL_WORDS_SIZE];
    struct order order;
    TRY(text_format(words, sizeof words, error, "%s %s%s%s", arguments[1],
                    options->argument_count > 2 ? arguments[2] : "", options->argument_count > 3 ? " " : "",
                    options->argument_count > 3 ? arguments[3] : ""));
    TRY(order_parse(words, &order, error)); /* so that a slip shows also where no emulator runs */
    TRY(control_call(arguments[0], words, options->scenario.link.peer_timeout, error));
    puts(error->message);
    error->message[0] = '\0';
    return STATUS_OK;
}

const struct command command_control = {
    .name = "control",
    .usage = "NAME TRANSITION|enable [N]|rate RATE|fault KIND[:PANEL]|status|quit [options]",
    .summary =
        "Steer an emulator that runs with --control NAME: configure, beginrun, beginstep, enable, and back",
    .example = "beamrig control det enable 100",
    .options =
        COMMAND_OPTIONS(TAKES_AS("peer-timeout", NULL, "how long to wait for the answer (default 10min)")),
    .least_arguments = 2,
    .most_arguments = 4,
    .run = run_control,
};
