#include "common/base/log.h"
#include "common/base/text.h"
#include "common/xtc2/stream.h"
#include "harness/commands/commands.h"
#include "harness/xtc/inspect.h"

static enum status run_xtc(const struct options *options, struct error *error)
{
    static const char *const actions[] = {"dump", "stat", NULL};
    size_t action;
    struct xtc2_reader *reader;
    char configure_from[NAME_MAX + 1];
    TRY(name_find(options->arguments[0], actions, "action", &action, error));
    TRY(xtc2_open_with_configure(options->arguments[1], &reader, configure_from, error));
    enum status status = (action == 0 ? xtc_dump : xtc_stat)(reader, configure_from, error);
    /* No failure, since a run may still be going on. */
    struct error cut;
    if (!status && xtc2_reader_check_end(reader, &cut))
        log_line("%s", cut.message);
    xtc2_reader_close(reader);
    return status;
}

const struct command command_xtc = {
    .name = "xtc",
    .usage = "dump|stat FILE",
    .summary = "List any XTC2 file, or sum it up as JSON",
    .example = "beamrig xtc stat out/xtc/beamrig-r0001-s000-c000.xtc2",
    .least_arguments = 2,
    .most_arguments = 2,
    .run = run_xtc,
};
