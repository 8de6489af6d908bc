#include "common/device/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/log.h"

struct holding {
    struct holding *earlier;
    enum resource kind;
    size_t bytes;
    void *handle;
};

#if !BEAMRIG_CUDA
enum status cuda_device_open(struct device *device, struct host_place place, bool *absent,
                             struct error *error)
{
    (void)device, (void)place;
    *absent = true;
    return FAIL(error, STATUS_HOST, "no CUDA device: this build has no CUDA back end");
}
#endif

/* Queues that share a connection wait for each other, but each connection adds some 20 ms to CUDA's start.
 * The variable is taken back, since a child process has its own needs. */
static enum status open_gpu(struct device *device, const struct device_settings *settings,
                            struct host_place place, bool *absent, struct error *error)
{
    static const char connections[] = "CUDA_DEVICE_MAX_CONNECTIONS";
    const bool is_given = getenv(connections);
    setenv(connections, settings->has_many_queues ? "16" : "4", 0);
    /* Loading a kernel at its first launch would stall the first events of a paced run. */
    setenv("CUDA_MODULE_LOADING", "EAGER", 0);
    const enum status status = cuda_device_open(device, place, absent, error);
    if (!is_given)
        unsetenv(connections);
    return status;
}

enum status device_open(struct device *device, const struct device_settings *settings,
                        struct workers *workers, struct host_place place, struct error *error)
{
    *device = (struct device){.ordinal = (int)settings->gpu, .workers = workers};
    if (settings->backend != BACKEND_CPU) {
        bool absent = false;
        enum status status = open_gpu(device, settings, place, &absent, error);
        if (!absent || settings->backend == BACKEND_CUDA || settings->gpu)
            return status;
        log_line("using the cpu back end (%s)", error->message);
    }
    device->ops = &cpu_device_ops;
    device->kind = BACKEND_CPU;
    unsigned threads = workers_count(workers);
    snprintf(device->name, sizeof device->name, "%u thread%s", threads, threads == 1 ? "" : "s");
    return STATUS_OK;
}

void device_close(struct device *device)
{
    struct error unused;
    if (device->holdings)
        device->ops->finish(NULL, &unused);
    while (device->holdings) {
        struct holding *holding = device->holdings;
        device->holdings = holding->earlier;
        device->ops->release(holding->kind, holding->bytes, holding->handle);
        free(holding);
    }
}

enum status device_acquire(struct device *device, enum resource kind, size_t bytes, void *handle,
                           struct error *error)
{
    struct holding *holding = malloc(sizeof *holding);
    if (!holding)
        return FAIL_NO_MEMORY(error);
    *holding = (struct holding){device->holdings, kind, bytes, NULL};
    if (kind == RESOURCE_SHARED)
        memcpy(&holding->handle, handle, sizeof(void *));
    enum status status = device->ops->acquire(kind, bytes, &holding->handle, error);
    if (status) {
        free(holding);
        return status;
    }
    device->holdings = holding;
    memcpy(handle, &holding->handle, sizeof(void *));
    return STATUS_OK;
}

enum status device_copy(const struct device *device, struct device_queue *queue, void *to, const void *from,
                        size_t bytes, struct error *error)
{
    TRY(device->ops->copy(queue, &(struct device_copy){to, from, bytes, .rows = 1}, error));
    return queue ? STATUS_OK : device->ops->finish(NULL, error);
}

enum status device_advance(const struct device *device, uint64_t *count, uint64_t limit,
                           struct device_mark *mark, bool *passed, struct error *error)
{
    *passed = false;
    if (*count < limit)
        TRY(device->ops->test_mark(mark, passed, error));
    *count += *passed;
    return STATUS_OK;
}

enum status device_upload(struct device *device, const void *from, size_t bytes, void *handle,
                          struct error *error)
{
    void *memory;
    TRY(device_acquire(device, RESOURCE_MEMORY, bytes, &memory, error));
    memcpy(handle, &memory, sizeof memory);
    return device_copy(device, NULL, memory, from, bytes, error);
}
