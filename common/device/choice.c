#include "common/device/choice.h"

#include <stdio.h>

/* A thread draws, or decodes and compares, about this many pixels in the time that CUDA takes to start. */
#define PIXELS_WORTH_STARTING 0x1p26

bool device_is_worth_starting(double pixels, struct workers *workers)
{
    return pixels >= PIXELS_WORTH_STARTING * workers_count(workers);
}

enum status device_choose(struct device *device, const struct device_wish *wish, struct short_text *place,
                          struct error *error)
{
    const enum backend_kind backend = wish->settings.backend;
    const char *reason = backend == BACKEND_CPU ? "" : wish->hindrance;
    struct error cause;
    *device = (struct device){0};
    if (!reason && backend == BACKEND_AUTO && !device_is_worth_starting(wish->pixels, wish->workers))
        reason = "so few pixels are not worth starting a GPU";
    if (!reason) {
        const struct device_settings gpu = {.backend = BACKEND_CUDA, .gpu = wish->settings.gpu};
        const enum status status = device_open(device, &gpu, wish->workers, ALONE_ON_HOST, &cause);
        if (!status) {
            snprintf(place->text, sizeof place->text, "on %.200s", device->name);
            return STATUS_OK;
        }
        if (backend == BACKEND_CUDA || status == STATUS_BAD_INPUT)
            return FAIL(error, status, "%s", cause.message);
        reason = cause.message;
    }
    snprintf(place->text, sizeof place->text, *reason ? "on the CPU (%.200s)" : "on the CPU%s", reason);
    return device_open(device, &(struct device_settings){.backend = BACKEND_CPU}, wish->workers,
                       ALONE_ON_HOST, error);
}

void device_leave(struct device *device)
{
    device_close(device);
#if BEAMRIG_CUDA
    if (device->has_started_cuda)
        cuda_device_reset();
#endif
    device->has_started_cuda = false;
}
