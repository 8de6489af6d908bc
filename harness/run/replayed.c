#include "harness/run/replayed.h"

#include "common/detector/constants_write.h"
#include "emulator/replay/replay.h"
#include "harness/run/emulation.h"

static enum status save_masked(const struct plan *plan, struct emulation *emulation, const char *path,
                               struct error *error)
{
    hid_t file;
    TRY(emulation_open_source(emulation, plan, error));
    TRY(hdf5_create(path, &file, error));
    enum status status = constants_write(file, "", &emulation->constants, error);
    if (!status)
        status = hdf5_flush(file, error);
    hdf5_close(file);
    return status;
}

enum status replayed_save_constants(const struct plan *plan, const char *path, struct error *error)
{
    struct emulation emulation = {0};
    const bool differ = plan->extent.adds_to_mask || plan->extent.chooses_constants;
    enum status status = differ ? save_masked(plan, &emulation, path, error) : STATUS_OK;
    emulation_close(&emulation);
    return status;
}

enum status replayed_load_report(const struct plan *plan, const char *golden_path, json_t **report,
                                 struct error *error)
{
    char text[4 * PATH_MAX];
    hid_t file;
    if (!plan->scenario.source.replay.path[0])
        return STATUS_OK;
    TRY(hdf5_open(golden_path, &file, error));
    enum status status = attribute_read_text(file, GOLDEN_REPLAY_REPORT, text, sizeof text, error);
    hdf5_close(file);
    if (!status && !(*report = json_loads(text, 0, NULL)))
        status = FAIL(error, STATUS_BAD_INPUT, "%s: attribute '%s' is not JSON", golden_path,
                      GOLDEN_REPLAY_REPORT);
    return status;
}
