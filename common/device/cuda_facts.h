/* These say what CUDA knows of a host, chiefly for `beamrig doctor`. */
#pragma once

#include "common/device/device.h"

struct cuda_facts {
    int runtime, driver; /* 1000 * major + 10 * minor; the driver's is the newest CUDA that it supports */
    char address[32];    /* on the PCI bus, as sysfs spells it */
    int capability;      /* 10 * major + minor */
    uint64_t memory;
    bool takes_peer_writes; /* GPUDirect RDMA */
};

/* The versions need no device. The driver's is 0 where there is no driver. */
void cuda_facts_versions(struct cuda_facts *facts);

/* This does not take the device. It says whether the first process to do so shuts all others out. */
bool cuda_is_exclusive(int ordinal);

/* An open device gives the other facts. */
enum status cuda_facts_of_device(const struct device *device, struct cuda_facts *facts, struct error *error);

/* This runs a kernel of this build, and reads its result back. */
enum status cuda_try_kernel(struct device *device, struct error *error);
