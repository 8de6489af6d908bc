#include "harness/run/replayed.h"

#include "common/detector/constants_write.h"
#include "emulator/replay/replay.h"
#include "harness/run/emulation.h"

static enum status save_masked(const struct options *options, struct emulation *emulation, uint32_t panels,
                               const char *path, struct error *error)
{
    hid_t file;
    TRY(emulation_open_source(emulation, options, panels, error));
    TRY(hdf5_create(path, &file, error));
    enum status status = constants_write(file, "", &emulation->constants, error);
    if (!status)
        status = hdf5_flush(file, error);
    hdf5_close(file);
    return status;
}

enum status replayed_save_constants(const struct options *options, const char *path, struct error *error)
{
    struct emulation emulation = {0};
    struct replay replay = {0};
    if (!options->replay[0])
        return STATUS_OK;
    TRY(detector_load(options->detector, &emulation.detector, error));
    enum status status = replay_open(options, &emulation.detector, 1, &replay, error);
    replay_close(&replay);
    if (!status && replay.units != UNITS_RAW)
        status = save_masked(options, &emulation, options->panels ? options->panels : replay.slab.panels,
                             path, error);
    emulation_close(&emulation);
    return status;
}

enum status replayed_load_report(const struct options *options, const char *golden_path, json_t **report,
                                 struct error *error)
{
    char text[4 * PATH_MAX];
    hid_t file;
    if (!options->replay[0])
        return STATUS_OK;
    TRY(hdf5_open(golden_path, &file, error));
    enum status status = attribute_read_text(file, GOLDEN_REPLAY_REPORT, text, sizeof text, error);
    hdf5_close(file);
    if (!status && !(*report = json_loads(text, 0, NULL)))
        status = FAIL(error, STATUS_BAD_INPUT, "%s: attribute '%s' is not JSON", golden_path,
                      GOLDEN_REPLAY_REPORT);
    return status;
}
