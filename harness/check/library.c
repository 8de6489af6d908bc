/* This is the entry of lib/beamrig-check.so (common/link/check.h). */
#include <stdlib.h>

#include "common/base/log.h"
#include "common/base/version.h"
#include "common/xtc2/parser.h"
#include "harness/check/check.h"
#include "harness/verify/verify.h"

static enum status open_frames(struct asked_frames *asked, const struct check_setup *setup,
                               struct error *error)
{
    struct source_extent extent;
    TRY(scenario_load(setup->scenario_path, &asked->scenario, error));
    TRY(verify_check_sink_allows(&asked->scenario, setup->panels != setup->all_panels, error));
    TRY(source_inspect(&asked->scenario, false, &asked->detector, &extent, error));
    if (extent.panels != setup->all_panels)
        return FAIL(error, STATUS_BAD_INPUT,
                    "--sink check makes the frames again from %s, which has %u panels; the emulator sends %u",
                    setup->scenario_path, extent.panels, setup->all_panels);
    TRY(workers_create(setup->threads, &asked->workers, error));
    return source_open(&asked->scenario, &asked->detector, extent.panels, asked->workers, &asked->constants,
                       &asked->source, error);
}

/* The streams are decoded as any reader would, and the verifier holds Configure to what was asked for. */
static enum status read_configure(struct check *check, struct error *error)
{
    const struct check_setup *setup = &check->setup;
    const struct detector *detector = &check->asked.detector;
    struct recording *recording = &check->recording;
    struct xtc2_parser parser = {0};
    struct xtc2_datagram datagram = {
        .file = "drp-gpu", .size = setup->configure_bytes, .bytes = setup->configure};
    const struct xtc2_event event = {.first = &datagram, .stream_count = 1, .parts = {&datagram}};
    enum status status = xtc2_parse(&parser, &datagram, error);
    if (!status)
        status = recording_describe(recording, &event, &(struct unstated){.first_panel = setup->first_panel},
                                    error);
    xtc2_parser_free(&parser);
    TRY(status);
    if (recording->rows != detector->rows || recording->cols != detector->cols)
        return FAIL(error, STATUS_BAD_INPUT,
                    "--sink check makes the frames again from %s, whose panels are %u x %u, not %u x %u",
                    setup->scenario_path, detector->rows, detector->cols, recording->rows, recording->cols);
    if (recording->panels != setup->first_panel + setup->panels)
        return FAIL(error, STATUS_WRONG_DATA, "Configure declares panels up to %u, not up to %u",
                    recording->panels - 1, setup->first_panel + setup->panels - 1);
    return STATUS_OK;
}

static enum status open_check(const struct check_setup *setup, struct check **opened, struct error *error)
{
    struct check *check = *opened = calloc(1, sizeof *check);
    if (!check)
        return FAIL_NO_MEMORY(error);
    check->setup = *setup;
    log_set_name(setup->log_name);
    plug_in_guard_share(setup->plug_in_watch);
    TRY(plug_ins_adopt(error));
    TRY(open_frames(&check->asked, setup, error));
    TRY(read_configure(check, error));
    TRY(workers_create(setup->threads, &check->workers, error));
    const struct device_settings same = {.backend = setup->backend, .gpu = (uint64_t)setup->ordinal};
    TRY(device_open(&check->device, &same, check->workers, ALONE_ON_HOST, error));
    TRY(judge_open(check, error));
    TRY(gates_open(check, error));
    return originals_open(check, error);
}

static void close_check(struct check *check)
{
    originals_close(check->originals);
    gates_close(check->gates);
    judge_close(check->judge);
    staged_close(check->staged);
    device_close(&check->device);
    workers_destroy(check->workers);
    recording_free(&check->recording);
    source_close(check->asked.source);
    constants_free(&check->asked.constants);
    workers_destroy(check->asked.workers);
    free(check);
}

static const char *describe(const struct check *check)
{
    if (check->device.kind == BACKEND_CPU)
        return "decoded on the host";
    if (!checker_has_kernels(&check->recording.layouts[check->setup.first_panel]))
        return "decoded on the host, as the codec has no GPU decoder";
    return check->staged ? "decoded on the GPU, with the stage's reference on the host"
                         : "decoded on the GPU";
}

static struct frame_feed feed(struct check *check)
{
    return originals_feed(check->originals);
}

static json_t *finish(struct check *check, uint64_t file_bytes)
{
    originals_stop(check->originals);
    return check->gates ? gates_finish(check, file_bytes) : NULL;
}

static const char *commit(void)
{
    return beamrig_commit;
}

const struct check_library beamrig_check_library = {commit,       open_check, describe,   feed,
                                                    judge_events, finish,     close_check};
