#include "common/device/cuda.cuh"

#include <cstdio>

extern "C" {
#include "common/device/cuda_facts.h"
}

namespace
{

constexpr uint32_t TRIAL_WORD = 0xBEA3216;

__global__ void store_word(uint32_t *word)
{
    *word = TRIAL_WORD;
}

} // namespace

void cuda_facts_versions(cuda_facts *facts)
{
    facts->runtime = CUDART_VERSION;
    cudaDriverGetVersion(&facts->driver);
}

bool cuda_is_exclusive(int ordinal)
{
    int mode = cudaComputeModeDefault;
    if (cudaDeviceGetAttribute(&mode, cudaDevAttrComputeMode, ordinal))
        cudaGetLastError(); /* Opening the device will say what is wrong. */
    return mode == cudaComputeModeExclusiveProcess;
}

enum status cuda_facts_of_device(const device *device, cuda_facts *facts, struct error *error)
{
    cudaDeviceProp properties;
    TRY(cuda_check(cudaGetDeviceProperties(&properties, device->ordinal), "reading its properties", error));
    snprintf(facts->address, sizeof facts->address, "%04x:%02x:%02x.0", properties.pciDomainID,
             properties.pciBusID, properties.pciDeviceID);
    facts->capability = 10 * properties.major + properties.minor;
    facts->memory = properties.totalGlobalMem;
    facts->takes_peer_writes = properties.gpuDirectRDMASupported;
    return STATUS_OK;
}

enum status cuda_try_kernel(device *device, struct error *error)
{
    uint32_t *word, found = 0;
    TRY(device_acquire(device, RESOURCE_MEMORY, sizeof *word, &word, error));
    TRY(cuda_launch("a trial kernel", store_word, 1, 1, 0, nullptr, error, word));
    TRY(device_copy(device, nullptr, &found, word, sizeof found, error));
    return found == TRIAL_WORD ? STATUS_OK : FAIL(error, STATUS_HOST, "a trial kernel gave a wrong result");
}
