#include "common/reduction/trigger.h"

#include <stdlib.h>

#include "common/base/files.h"
#include "common/reduction/cnn_weights.h"

#define BUILT_IN_WEIGHTS "share/beamrig/weights/sfx.cnn"

enum {
    PEAKS_DEFAULT_THRESHOLD = 5
};

const char *const trigger_names[] = {"none", "peaks", "cnn", NULL};

static enum status load_weights(const char *path, struct trigger_settings *settings, struct error *error)
{
    char built_in[PATH_MAX];
    if (!*path) {
        TRY(path_installed(built_in, BUILT_IN_WEIGHTS, error));
        path = built_in;
    }
    void *bytes;
    TRY(file_read(path, &bytes, &settings->weights_bytes, error));
    settings->weights = bytes;

    struct cnn_weights weights;
    if (cnn_weights_parse(settings->weights, settings->weights_bytes, &weights, error)) {
        error_prefix(error, "%s", path);
        return STATUS_BAD_INPUT;
    }
    settings->threshold = weights.threshold;
    return STATUS_OK;
}

enum status trigger_settings_load(const struct trigger_request *request, struct trigger_settings *settings,
                                  struct error *error)
{
    *settings = (struct trigger_settings){
        .kind = request->kind,
        .peaks = {.snr = (float)request->peak_snr, .noise_floor = (float)request->peak_noise_floor}};
    if (request->kind == TRIGGER_CNN)
        TRY(load_weights(request->weights, settings, error));
    else if (request->weights[0])
        return FAIL(error, STATUS_BAD_INPUT, "--weights needs --trigger cnn");
    if (request->kind == TRIGGER_PEAKS)
        settings->threshold = PEAKS_DEFAULT_THRESHOLD;
    if (request->threshold && request->kind == TRIGGER_NONE)
        return FAIL(error, STATUS_BAD_INPUT, "--threshold needs --trigger peaks or cnn");
    if (request->threshold)
        settings->threshold = (uint32_t)request->threshold;
    return STATUS_OK;
}

void trigger_settings_free(struct trigger_settings *settings)
{
    free(settings->weights);
    settings->weights = NULL;
    settings->weights_bytes = 0;
}
