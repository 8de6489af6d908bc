#include "harness/bench/trial.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/files.h"
#include "firmware-models/registers.h"

#define INPUT_BYTES 1000000000

uint64_t trials_usual_pool(uint64_t event_bytes)
{
    uint64_t pool = 1;
    while (pool < CARD_MAX_BUFFERS && pool * event_bytes < INPUT_BYTES)
        pool *= 2;
    return pool;
}

enum status trials_make_folder(char folder[PATH_MAX], struct error *error)
{
    const char *temporary = getenv("TMPDIR");
    TRY(path_join(folder, temporary ? temporary : "/tmp", "beamrig-bench-XXXXXX", error));
    if (!mkdtemp(folder))
        return FAIL(error, STATUS_HOST, "cannot create %s: %s", folder, strerror(errno));
    return STATUS_OK;
}

enum status trials_open(struct trials *trials, const struct scenario *scenario, struct error *error)
{
    char folder[PATH_MAX];
    TRY(trials_make_folder(folder, error));
    memcpy(trials->folder, folder, sizeof folder);
    snprintf(trials->address, sizeof trials->address, "fibre:%.40s", strrchr(folder, '/') + 1);
    TRY(path_join(trials->golden, folder, "pool.h5", error));

    /* As for a resident link, all frames stay in memory. */
    struct scenario pooled = *scenario;
    pooled.link.kind = LINK_RESIDENT;
    pooled.timing.events = UINT32_MAX;
    pooled.timing.golden_frames = UINT64_MAX; /* or each trial would draw them again */
    TRY(plan_emulation(&pooled, trials->address, true, &trials->plan, error));
    struct plan of_pool = trials->plan;
    of_pool.schedule.triggers = 0;
    TRY(output_check_room(folder, "the golden data", plan_golden_bytes(&of_pool), error));
    trials->emulation.may_use_gpu = true;
    TRY(emulation_open(&trials->emulation, &trials->plan, trials->address, trials->golden, error));
    trials->event_bytes =
        trials->plan.schedule.panels * detector_pixels(&trials->plan.detector) * sizeof(uint16_t);
    return STATUS_OK;
}

void trials_close(struct trials *trials)
{
    struct error unused;
    emulation_close(&trials->emulation);
    if (trials->folder[0])
        path_remove(trials->folder, &unused);
    memset(trials, 0, sizeof *trials);
}

enum status trial_run(struct trials *trials, const struct scenario *scenario, struct trial *trial,
                      struct error *error)
{
    struct scenario settings = *scenario;
    struct plan plan = {0};
    struct run run;
    settings.sink = SINK_HASH;
    settings.timing.duration = 0;
    settings.timing.chunk_events = 0;
    run_init(&run, &plan, (struct run_place){trials->folder, {0}, NULL, ""});
    run.emulation = &trials->emulation;

    run.result.inputs = json_array(); /* Nobody reads a trial's provenance, so its inputs are not hashed. */
    enum status status = plan_vary_run(&trials->plan, &settings, &plan, error);
    status = status ? status : run_perform(&run, error);
    status = status ? status : verdict_status(&run.result.verdict, error);
    *trial = (struct trial){run.result.figures, run.result.rate, run.result.verdict.ratio};
    json_incref(trial->figures.pipeline.file);
    if (run.folder.output)
        run_folder_undo(&run.folder, &(struct error){""});
    run_free(&run);
    plan_free(&plan);
    return status;
}
