#include "harness/bench/ceilings.h"

#include "common/base/clock.h"
#include "common/base/statistics.h"
#include "common/base/util.h"

#define PROBE_BYTES (512 * MIB) /* several times any cache */
#define PIECE_BYTES (64 * MIB)
#define PCIE_BYTES GIB

enum {
    RUNS = 7
};

struct flow {
    uint8_t *to;
    const uint8_t *from;
    double share; /* of the first flow's bytes */
};

enum status ceiling_probe_open(struct ceiling_probe *probe, struct device *device, struct error *error)
{
    *probe = (struct ceiling_probe){.device = device};
    TRY(device_acquire(device, RESOURCE_MARK, 0, &probe->mark, error));
    for (size_t i = 0; i < 2; i++) {
        TRY(device_acquire(device, RESOURCE_QUEUE, 0, &probe->queues[i], error));
        TRY(device_acquire(device, RESOURCE_MEMORY, PROBE_BYTES, &probe->memory[i], error));
        if (device->kind == BACKEND_CUDA)
            TRY(device_acquire(device, RESOURCE_HOST_MEMORY, PROBE_BYTES, &probe->host[i], error));
    }
    /* Pages that were never written all read as one cached page. */
    if (device->kind == BACKEND_CPU)
        memset(probe->memory[0], 1, PROBE_BYTES);
    return STATUS_OK;
}

/* The rate of the first flow. The second, if any, follows it piece by piece, as a pipeline's output does. The
 * first run only warms up. */
static enum status time_flows(struct ceiling_probe *probe, const struct flow flows[2], uint64_t piece,
                              uint64_t bytes, double *gb_s, struct error *error)
{
    const struct device *device = probe->device;
    double samples[1 + RUNS];
    for (size_t run = 0; run < COUNT_OF(samples); run++) {
        uint64_t start = clock_now(), back = (uint64_t)(flows[1].share * (double)piece);
        for (uint64_t done = 0; done < bytes; done += piece) {
            uint64_t at = done % PROBE_BYTES;
            TRY(device->ops->set_mark(probe->queues[0], probe->mark, error));
            TRY(device->ops->await_mark(probe->queues[1], probe->mark, error));
            TRY(device_copy(device, probe->queues[0], flows[0].to + at, flows[0].from + at, piece, error));
            at = min_u64(at, PROBE_BYTES - back);
            if (back)
                TRY(device_copy(device, probe->queues[1], flows[1].to + at, flows[1].from + at, back, error));
        }
        TRY(device->ops->finish(NULL, error));
        samples[run] = (double)bytes / (double)(clock_now() - start);
    }
    *gb_s = spread_of(samples + 1, RUNS).median;
    return STATUS_OK;
}

enum status ceiling_of_memory(struct ceiling_probe *probe, double *gb_s, struct error *error)
{
    const struct flow flows[2] = {{probe->memory[1], probe->memory[0], 1}};
    TRY(time_flows(probe, flows, PROBE_BYTES, PROBE_BYTES * (probe->device->kind == BACKEND_CUDA ? 32 : 1),
                   gb_s, error));
    *gb_s *= 2;
    return STATUS_OK;
}

enum status ceiling_to_device(struct ceiling_probe *probe, double back, double *gb_s, struct error *error)
{
    const struct flow flows[] = {{probe->memory[0], probe->host[0], 1},
                                 {probe->host[1], probe->memory[1], back}};
    return time_flows(probe, flows, PIECE_BYTES, PCIE_BYTES, gb_s, error);
}

enum status ceiling_from_device(struct ceiling_probe *probe, double *gb_s, struct error *error)
{
    const struct flow flows[2] = {{probe->host[1], probe->memory[1], 1}};
    return time_flows(probe, flows, PIECE_BYTES, PCIE_BYTES, gb_s, error);
}
