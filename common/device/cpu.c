#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "common/device/device.h"

static bool is_allocation(enum resource kind)
{
    return kind == RESOURCE_MEMORY || kind == RESOURCE_HOST_MEMORY;
}

static enum status enter(const struct device *device, struct error *error)
{
    (void)device, (void)error;
    return STATUS_OK;
}

/* Mapped pages are aligned, zero, and cost nothing until a stream grows into them. */
static enum status acquire(enum resource kind, size_t bytes, void **handle, struct error *error)
{
    if (!is_allocation(kind))
        return STATUS_OK;
    *handle = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (*handle == MAP_FAILED)
        return FAIL(error, STATUS_HOST, "cannot allocate %zu bytes: %s", bytes, strerror(errno));
    return STATUS_OK;
}

static void release(enum resource kind, size_t bytes, void *handle)
{
    if (is_allocation(kind))
        munmap(handle, bytes);
}

static enum status copy(struct device_queue *queue, const struct device_copy *copy, struct error *error)
{
    (void)queue, (void)error;
    for (size_t row = 0; row < copy->rows; row++)
        memcpy((char *)copy->to + row * copy->to_stride, (const char *)copy->from + row * copy->from_stride,
               copy->width);
    return STATUS_OK;
}

static enum status pass_mark(struct device_queue *queue, struct device_mark *mark, struct error *error)
{
    (void)queue, (void)mark, (void)error;
    return STATUS_OK;
}

static enum status test_mark(struct device_mark *mark, bool *reached, struct error *error)
{
    (void)mark, (void)error;
    *reached = true;
    return STATUS_OK;
}

static enum status finish(struct device_queue *queue, struct error *error)
{
    (void)queue, (void)error;
    return STATUS_OK;
}

static size_t list_kernels(struct kernel_usage usages[KERNELS_MAX])
{
    (void)usages;
    return 0;
}

const struct device_ops cpu_device_ops = {enter,     acquire,   release, copy,        pass_mark,
                                          pass_mark, test_mark, finish,  list_kernels};
