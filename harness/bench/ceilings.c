#include "harness/bench/ceilings.h"

#include "common/clock.h"
#include "common/statistics.h"
#include "common/util.h"

#define PROBE_BYTES (512 * MIB) /* several times any cache */

enum {
    RUNS = 7
};

struct flow {
    uint8_t *to;
    const uint8_t *from;
    double share; /* of PROBE_BYTES */
};

enum status ceiling_probe_open(struct ceiling_probe *probe, struct device *device, struct error *error)
{
    *probe = (struct ceiling_probe){.device = device};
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

/* The rate of `rounds` times PROBE_BYTES, with the flows running side by side. The first run only warms up.
 */
static enum status time_flows(struct ceiling_probe *probe, const struct flow *flows, size_t count,
                              unsigned rounds, double *gb_s, struct error *error)
{
    double samples[1 + RUNS];
    for (size_t run = 0; run < COUNT_OF(samples); run++) {
        uint64_t start = clock_now();
        for (size_t i = 0; i < count; i++) {
            uint64_t left = (uint64_t)(flows[i].share * rounds * PROBE_BYTES);
            for (uint64_t piece; left; left -= piece) {
                piece = min_u64(left, PROBE_BYTES);
                TRY(device_copy(probe->device, probe->queues[i], flows[i].to, flows[i].from, piece, error));
            }
        }
        TRY(probe->device->ops->finish(NULL, error));
        samples[run] = (double)(rounds * PROBE_BYTES) / (double)(clock_now() - start);
    }
    *gb_s = spread_of(samples + 1, RUNS).median;
    return STATUS_OK;
}

enum status ceiling_of_memory(struct ceiling_probe *probe, double *gb_s, struct error *error)
{
    struct flow copy = {probe->memory[1], probe->memory[0], 1};
    TRY(time_flows(probe, &copy, 1, probe->device->kind == BACKEND_CUDA ? 32 : 1, gb_s, error));
    *gb_s *= 2;
    return STATUS_OK;
}

enum status ceiling_to_device(struct ceiling_probe *probe, double back, double *gb_s, struct error *error)
{
    const struct flow flows[] = {{probe->memory[0], probe->host[0], 1},
                                 {probe->host[1], probe->memory[1], back}};
    return time_flows(probe, flows, COUNT_OF(flows), 2, gb_s, error);
}

enum status ceiling_from_device(struct ceiling_probe *probe, double *gb_s, struct error *error)
{
    return time_flows(probe, &(struct flow){probe->host[1], probe->memory[1], 1}, 1, 2, gb_s, error);
}
