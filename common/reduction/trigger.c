#include "common/reduction/trigger.h"

#include <stdlib.h>

#include "common/base/files.h"
#include "common/reduction/cnn_weights.h"

#define BUILT_IN_WEIGHTS "share/beamrig/weights/sfx.cnn"

enum {
    PEAKS_DEFAULT_THRESHOLD = 5
};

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

enum status trigger_settings_load(const struct options *options, struct trigger_settings *settings,
                                  struct error *error)
{
    *settings = (struct trigger_settings){
        .kind = options->trigger,
        .peaks = {.snr = (float)options->peak_snr, .noise_floor = (float)options->peak_noise_floor}};
    if (options->trigger == TRIGGER_CNN)
        TRY(load_weights(options->weights, settings, error));
    else if (options->weights[0])
        return FAIL(error, STATUS_BAD_INPUT, "--weights needs --trigger cnn");
    if (options->trigger == TRIGGER_PEAKS)
        settings->threshold = PEAKS_DEFAULT_THRESHOLD;
    if (options->threshold && options->trigger == TRIGGER_NONE)
        return FAIL(error, STATUS_BAD_INPUT, "--threshold needs --trigger peaks or cnn");
    if (options->threshold)
        settings->threshold = (uint32_t)options->threshold;
    return STATUS_OK;
}

void trigger_settings_free(struct trigger_settings *settings)
{
    free(settings->weights);
    settings->weights = NULL;
    settings->weights_bytes = 0;
}
