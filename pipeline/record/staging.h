/* A staging puts a file's bytes together in two buffers on the device. While one is filled, a thread has
 * cuFile write the other, always in whole blocks. */
#pragma once

#include "common/device/device.h"
#include "pipeline/record/cufile.h"

struct staging;

/* The staging starts attached to the empty file `descriptor`. The caller closes it, after failure too. */
enum status staging_open(struct device *device, int descriptor, struct staging **staging,
                         struct error *error);
/* Gives the ns that cuFile's writes have taken. Call it after a flush. */
uint64_t staging_busy_time(const struct staging *staging);

void staging_close(struct staging *staging);

const struct cufile *staging_cufile(const struct staging *staging);

/* Goes on with another empty file. */
enum status staging_attach(struct staging *staging, int descriptor, struct error *error);

/* Waits for the write under way, and drops the rest. */
void staging_detach(struct staging *staging);

enum status staging_add_host(struct staging *staging, const void *bytes, size_t size, struct error *error);

/* The bytes must stay as they are until staging_collect() or staging_flush(). */
enum status staging_add_device(struct staging *staging, const void *bytes, size_t size, struct error *error);
enum status staging_collect(struct staging *staging, struct error *error);

/* On return the file holds exactly what has been added. */
enum status staging_flush(struct staging *staging, struct error *error);
