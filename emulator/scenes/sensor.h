/* The sensor reads a shot out: charge, read noise, common mode, bad pixels, range switching and the ADC. */
#pragma once

#include "common/device/device.h"
#include "emulator/scenes/pixel.h"

/* This is the CPU's. `stage` and `workers` must outlive it. */
struct sensor;

enum status sensor_create(const struct stage *stage, struct workers *workers, struct sensor **sensor,
                          struct error *error);
void sensor_destroy(struct sensor *sensor);

/* Draws one shot. It leaves the caller to blank disabled tiles, and to move `next_frame` on. */
void sensor_expose(struct sensor *sensor, const struct shot *shot, const struct exposure *exposure);

/* The GPU reads up to this far past the end of the stage's images, and of the grains. */
enum {
    SENSOR_SPARE_PIXELS = 128
};

/* *warps gets how many of the stage's rows the calling thread's GPU can draw side by side. */
enum status sensor_prepare_cuda(const struct stage *stage, unsigned *warps, struct error *error);

/* Queues `count` shots. They, and all that the arguments point to, lie on the GPU. */
enum status sensor_expose_cuda(struct device_queue *queue, const struct stage *stage, unsigned warps,
                               const struct shot *shots, uint32_t count, const struct exposure *exposure,
                               struct error *error);
