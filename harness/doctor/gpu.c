/* The GPU, NVIDIA's driver and CUDA. */
#include <stdio.h>

#include "common/base/util.h"
#include "harness/doctor/doctor.h"

#define VERSION_FILE "/proc/driver/nvidia/version"

void doctor_try_gpu(struct doctor *doctor)
{
    struct gpu_trial *trial = &doctor->gpu;
    struct device *device = &doctor->device;
    struct error error;
    trial->built = BEAMRIG_CUDA;
    *device = (struct device){.ordinal = (int)doctor->scenario->device.gpu};
    enum status status = cuda_device_open(device, ALONE_ON_HOST, &trial->absent, &error);
#if BEAMRIG_CUDA
    cuda_facts_versions(&trial->facts);
    status = status ? status : cuda_facts_of_device(device, &trial->facts, &error);
    if (!status && cuda_try_kernel(device, &error))
        trial->kernel_failure = error;
#endif
    if (status) {
        trial->open_failure = error;
        *device = (struct device){.ops = &cpu_device_ops, .kind = BACKEND_CPU};
    }
}

/* Of a fault that keeps the CUDA back end from running. Only without any GPU does `auto` take the CPU. */
static enum finding_state severity(const struct doctor *doctor)
{
    const struct scenario *scenario = doctor->scenario;
    if (scenario->device.backend == BACKEND_CPU)
        return FINDING_WARNING;
    bool needed = scenario->device.backend == BACKEND_CUDA || scenario->device.gpu;
    return needed || !doctor->gpu.absent ? FINDING_PROBLEM : FINDING_WARNING;
}

static void check_device(struct doctor *doctor)
{
    const struct gpu_trial *trial = &doctor->gpu;
    const struct cuda_facts *facts = &trial->facts;
    if (!trial->built) {
        doctor_find(doctor, "gpu", FINDING_UNMEASURED, "use a build with CUDA",
                    "this build cannot ask for one");
    } else if (trial->open_failure.message[0]) {
        doctor_find(doctor, "gpu", severity(doctor),
                    "see nvidia-smi, CUDA_VISIBLE_DEVICES and --gpu; under Slurm, ask for --gres=gpu:1", "%s",
                    trial->open_failure.message);
    } else {
        bool busy = doctor->device.free_memory < facts->memory / 2;
        doctor_find(doctor, "gpu", busy ? FINDING_WARNING : FINDING_OK,
                    busy ? "another process holds most of it, and will spoil timed runs; see nvidia-smi"
                         : NULL,
                    "%s at %s, compute capability %d.%d, %.1f of %.1f GiB free", doctor->device.name,
                    facts->address, facts->capability / 10, facts->capability % 10,
                    (double)doctor->device.free_memory / GIB, (double)facts->memory / GIB);
    }
}

static void check_cuda(struct doctor *doctor)
{
    const struct gpu_trial *trial = &doctor->gpu;
    const struct cuda_facts *facts = &trial->facts;
    char versions[128], remedy[128];
    int length = snprintf(versions, sizeof versions, "built with %d.%d", facts->runtime / 1000,
                          facts->runtime % 1000 / 10);
    if (facts->driver)
        snprintf(versions + length, sizeof versions - (size_t)length, ", and the driver is for %d.%d",
                 facts->driver / 1000, facts->driver % 1000 / 10);
    if (!trial->built) {
        doctor_find(doctor, "cuda", severity(doctor), "build with nvcc on PATH, or with NVCC=PATH",
                    "this build has no CUDA back end");
    } else if (facts->driver && facts->driver / 1000 < facts->runtime / 1000) {
        doctor_find(doctor, "cuda", severity(doctor), "update the driver, or build with its CUDA's NVCC=PATH",
                    "%s", versions);
    } else if (trial->open_failure.message[0]) {
        doctor_find(doctor, "cuda", FINDING_UNMEASURED, "get the GPU to open first", "%s; no kernel has run",
                    versions);
    } else if (trial->kernel_failure.message[0]) {
        snprintf(remedy, sizeof remedy, "build with CUDA_ARCHS=%d; if that was done, see dmesg",
                 facts->capability);
        doctor_find(doctor, "cuda", severity(doctor), remedy, "%s; %s", versions,
                    trial->kernel_failure.message);
    } else {
        doctor_find(doctor, "cuda", FINDING_OK, NULL, "%s; a kernel has run", versions);
    }
}

void doctor_check_gpu(struct doctor *doctor)
{
    check_device(doctor);
    check_cuda(doctor);
    if (doctor->has_card && doctor->device.kind == BACKEND_CUDA && !doctor->gpu.facts.takes_peer_writes)
        doctor_find(doctor, "peer-to-peer", FINDING_WARNING,
                    "use a data-centre or workstation GPU, or --route host",
                    "CUDA says that this GPU has no GPUDirect RDMA");
}

/* The first word with only digits and dots. */
static const char *version_in(char *line)
{
    char *rest;
    for (char *word = strtok_r(line, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        if (!word[strspn(word, "0123456789.")])
            return word;
    return "of an unknown version";
}

void doctor_check_driver(struct doctor *doctor)
{
    char line[HOST_TEXT_BYTES], path[PATH_MAX];
    if (host_line(doctor, VERSION_FILE, "NVRM version:", line)) {
        bool open = strstr(line, "Open Kernel Module"), unfit = doctor->has_card && !open;
        doctor_find(doctor, "driver", unfit ? FINDING_WARNING : FINDING_OK,
                    unfit ? "install the open kernel modules, which datadev's GPU path is built against"
                          : NULL,
                    "NVIDIA %s, %s kernel module", version_in(line), open ? "open" : "proprietary");
    } else if (host_resolve(doctor, "/sys/module", "nouveau", path)) {
        doctor_find(doctor, "driver", FINDING_WARNING,
                    "boot with nouveau.modeset=0 rd.driver.blacklist=nouveau, and install NVIDIA's driver",
                    "nouveau is loaded, and has no CUDA");
    } else if (doctor->gpu.facts.driver || !host_resolve(doctor, "/proc", "driver", path)) {
        doctor_find(doctor, "driver", FINDING_UNMEASURED, "see nvidia-smi", "cannot read " VERSION_FILE);
    } else {
        doctor_find(doctor, "driver", FINDING_ABSENT, "on a GPU node, install NVIDIA's open kernel modules",
                    "NVIDIA's driver is not loaded");
    }
}
