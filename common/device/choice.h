/* The commands that read finished files get the same results on either back end, so they take a GPU only
 * where it pays, and say which they took. */
#pragma once

#include "common/base/text.h"
#include "common/device/device.h"

struct device_wish {
    struct device_settings settings;
    double pixels; /* that are to be decoded, or work that costs as much */
    struct workers *workers;
    const char *hindrance; /* why only the CPU will do; or NULL */
};

/* Says whether these workers would take longer over so many pixels than a GPU takes to start. */
bool device_is_worth_starting(double pixels, struct workers *workers);

/* Only BACKEND_CUDA fails for want of a GPU. `place` completes "it ran", as in "on NVIDIA H100" or "on the
 * CPU (why)". The caller ends with device_leave(), after a failure too. */
enum status device_choose(struct device *device, const struct device_wish *wish, struct short_text *place,
                          struct error *error);

/* Closes the device. If it was the process's first on a GPU, this also gives the GPU back, so that the next
 * run's pipeline finds it free. */
void device_leave(struct device *device);
