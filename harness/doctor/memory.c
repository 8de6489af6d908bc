/* The kernel's limits on memory. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "common/base/util.h"
#include "common/link/fibre.h"
#include "harness/doctor/doctor.h"

#define CGROUPS "/sys/fs/cgroup"

/* A fast run's default pool takes up to 1.25 GiB, and the CPU's buffers and batches most of the rest. */
#define USUAL_RUN_BYTES (2.0 * GIB)

static void check_locked(struct doctor *doctor)
{
    static const char key[] = "Max locked memory";
    char line[HOST_TEXT_BYTES], word[16];
    double bytes;
    if (host_number(doctor, "/proc/self", "limits", key, &bytes))
        doctor_find(doctor, "locked memory", FINDING_WARNING,
                    "set memlock to unlimited in limits.conf, and LimitMEMLOCK=infinity for slurmd",
                    "%.0f KiB: too little for DPDK on a real port, or MPI over RDMA; CUDA is not held to it",
                    bytes / KIB);
    else if (host_line(doctor, "/proc/self/limits", key, line) &&
             sscanf(line + strlen(key), "%15s", word) == 1 && !strcmp(word, "unlimited"))
        doctor_find(doctor, "locked memory", FINDING_OK, NULL, "unlimited");
    else
        doctor_find(doctor, "locked memory", FINDING_UNMEASURED, "see 'ulimit -l'",
                    "cannot read /proc/self/limits");
}

/* The lowest of the control group's own and those above it. */
static double lowest_limit(const struct doctor *doctor, const char *key, const char *mount, const char *name)
{
    char line[HOST_TEXT_BYTES], folder[2 * HOST_TEXT_BYTES];
    double lowest = INFINITY, limit;
    if (!host_line(doctor, "/proc/self/cgroup", key, line))
        return lowest;
    snprintf(folder, sizeof folder, "%s%s/", mount, line + strlen(key));
    for (char *slash; (slash = strrchr(folder + strlen(mount), '/'));) {
        *slash = '\0';
        if (host_number(doctor, folder, name, "", &limit))
            lowest = fmin(lowest, limit);
    }
    return lowest;
}

static void check_shared(struct doctor *doctor)
{
    const struct fibre_shape shape = fibre_shape_of(&doctor->detector, 1);
    struct fibre fibre;
    struct error error;
    enum status refused = fibre_create(&fibre, NULL, &shape, &error);
    fibre_close(&fibre);
    double available;
    if (refused) {
        doctor_find(doctor, "shared memory", FINDING_PROBLEM,
                    "allow memfd_create, and lift 'ulimit -f', which holds for it too", "%s", error.message);
    } else if (!host_number(doctor, "/proc", "meminfo", "MemAvailable:", &available)) {
        doctor_find(doctor, "shared memory", FINDING_UNMEASURED, "see 'free -h'",
                    "a fibre can be made, but /proc/meminfo does not say how large");
    } else {
        double limit = fmin(lowest_limit(doctor, "0::", CGROUPS, "memory.max"),
                            lowest_limit(doctor, ":memory:", CGROUPS "/memory", "memory.limit_in_bytes"));
        double room = fmin(available * KIB, limit);
        const char *remedy = room == limit ? "raise the job's or container's limit, as with sbatch --mem"
                                           : "free some memory, or lower --pool and --buffers";
        bool tight = room < USUAL_RUN_BYTES;
        doctor_find(doctor, "shared memory", tight ? FINDING_WARNING : FINDING_OK, tight ? remedy : NULL,
                    "%.1f GiB %s; a fast run takes about %.0f", room / GIB,
                    room == limit ? "is the control group's limit" : "are available", USUAL_RUN_BYTES / GIB);
    }
}

/* The kernel doubles what a socket asks for, up to twice this setting. */
static void check_sockets(struct doctor *doctor)
{
    uint64_t wanted = doctor->scenario->link.packets.socket_buffer / 2;
    char remedy[96];
    double most;
    if (!host_number(doctor, "/proc/sys/net/core", "rmem_max", "", &most)) {
        doctor_find(doctor, "socket buffers", FINDING_UNMEASURED,
                    "see 'sysctl net.core.rmem_max' outside this network namespace",
                    "cannot read net.core.rmem_max");
        return;
    }
    bool enough = most >= (double)wanted;
    snprintf(remedy, sizeof remedy, "for paced runs over UDP: sysctl -w net.core.rmem_max=%" PRIu64, wanted);
    doctor_find(doctor, "socket buffers", enough ? FINDING_OK : FINDING_WARNING, enough ? NULL : remedy,
                "net.core.rmem_max allows %.0f bytes, and --socket-buffer asks for %" PRIu64, 2 * most,
                doctor->scenario->link.packets.socket_buffer);
}

void doctor_check_memory(struct doctor *doctor)
{
    check_locked(doctor);
    check_shared(doctor);
    check_sockets(doctor);
}
