/* A ceiling is what this node's memory or PCIe link can move, in GB/s. It is the median of several runs of
 * plain copies. */
#pragma once

#include "common/device/device.h"

#define CEILING_MOST_BACK 4.0 /* more than any codec gives, but for frames of a few pixels */

struct ceiling_probe {
    struct device *device;
    struct device_queue *queues[2];
    struct device_mark *mark;
    uint8_t *memory[2], *host[2];
};

/* The device keeps the probe's memory until it is closed. */
enum status ceiling_probe_open(struct ceiling_probe *probe, struct device *device, struct error *error);

/* Counts bytes read plus bytes written within the device's memory. On the CPU, one core copies. */
enum status ceiling_of_memory(struct ceiling_probe *probe, double *gb_s, struct error *error);

/* Measures copies from host to device, while `back` times as much goes the other way. */
enum status ceiling_to_device(struct ceiling_probe *probe, double back, double *gb_s, struct error *error);
enum status ceiling_from_device(struct ceiling_probe *probe, double *gb_s, struct error *error);

/* Measures writes of `bytes` in all to so many `files` in `folder` at once, with their flush. */
enum status ceiling_of_storage(const char *folder, uint32_t files, uint64_t bytes, double *gb_s,
                               struct error *error);
