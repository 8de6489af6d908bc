/* The device is the thin layer between the stages and the hardware that they run on. It owns all that it
 * hands out, until it is closed. On the CPU, queued work is done at once. */
#pragma once

#include <stddef.h>

#include "common/base/error.h"
#include "common/base/workers.h"
#include "common/reduction/settings.h"

struct device_queue; /* work in order */
struct device_mark;  /* a point in a queue */

enum resource {
    RESOURCE_MEMORY,      /* on the device, zeroed */
    RESOURCE_HOST_MEMORY, /* that copies and kernels can reach */
    RESOURCE_SHARED,      /* the caller's own host memory, made as reachable */
    RESOURCE_QUEUE,
    RESOURCE_URGENT_QUEUE, /* overtakes the others */
    RESOURCE_MARK,
};

/* A copy moves `rows` pieces of `width` bytes, between any two kinds of memory. */
struct device_copy {
    void *to;
    const void *from;
    size_t width, rows;
    size_t to_stride, from_stride;
};

enum {
    KERNELS_MAX = 64
};

struct kernel_usage {
    const char *name;
    unsigned registers, spill_bytes; /* of a thread */
    unsigned shared_bytes;
    double occupancy;
};

struct device;

struct device_ops {
    /* This makes the device the calling thread's own. */
    enum status (*enter)(const struct device *device, struct error *error);
    enum status (*acquire)(enum resource kind, size_t bytes, void **handle, struct error *error);
    void (*release)(enum resource kind, size_t bytes, void *handle);
    enum status (*copy)(struct device_queue *queue, const struct device_copy *copy, struct error *error);
    enum status (*set_mark)(struct device_queue *queue, struct device_mark *mark, struct error *error);
    enum status (*await_mark)(struct device_queue *queue, struct device_mark *mark, struct error *error);
    enum status (*test_mark)(struct device_mark *mark, bool *reached, struct error *error);
    /* This waits for one queue, or for all if it is NULL. */
    enum status (*finish)(struct device_queue *queue, struct error *error);
    /* This lists the kernels that the process has launched. */
    size_t (*list_kernels)(struct kernel_usage usages[KERNELS_MAX]);
};

struct device {
    const struct device_ops *ops;
    enum backend_kind kind; /* never BACKEND_AUTO */
    char name[256];
    int ordinal;
    uint64_t free_memory;    /* this rank's share, when opened; 0 on the CPU */
    struct workers *workers; /* the CPU's */
    struct holding *holdings;
    bool has_started_cuda; /* No other was opened on a GPU before it. */
};

/* A process has this place among the ranks of its host. */
struct host_place {
    uint32_t rank, ranks;
};

#define ALONE_ON_HOST ((struct host_place){0, 1})

/* BACKEND_AUTO says so when it takes the CPU. The ranks of a host take the GPUs in turn from --gpu on, and
 * share one's memory where there are too few. The caller closes the device, also after a failure. */
enum status device_open(struct device *device, const struct device_settings *settings,
                        struct workers *workers, struct host_place place, struct error *error);
void device_close(struct device *device);

/* `handle` points to a pointer of the resource's type; for RESOURCE_SHARED it holds the memory already. */
enum status device_acquire(struct device *device, enum resource kind, size_t bytes, void *handle,
                           struct error *error);

/* This copies one piece. A NULL queue means now: the copy is over on return. */
enum status device_copy(const struct device *device, struct device_queue *queue, void *to, const void *from,
                        size_t bytes, struct error *error);

/* Work finishes in order: piece *count is counted if it is below `limit` and has reached its mark. */
enum status device_advance(const struct device *device, uint64_t *count, uint64_t limit,
                           struct device_mark *mark, bool *passed, struct error *error);

/* *handle gets new device memory with a copy of `from`. */
enum status device_upload(struct device *device, const void *from, size_t bytes, void *handle,
                          struct error *error);

extern const struct device_ops cpu_device_ops;

/* *absent says that there is no GPU at all, rather than a wrong or broken one. */
enum status cuda_device_open(struct device *device, struct host_place place, bool *absent,
                             struct error *error);

/* Frees all that the process holds on the GPU. */
void cuda_device_reset(void);

/* This picks a stage's side. A build without CUDA never names the second. */
#if BEAMRIG_CUDA
#define DEVICE_CHOOSE(device, cpu, cuda) ((device)->kind == BACKEND_CUDA ? (cuda) : (cpu))
#else
#define DEVICE_CHOOSE(device, cpu, cuda) ((void)(device), (cpu))
#endif
