/* For programs that link CUDA's driver library and let the GPU run the handshake, as SLAC's rdmaTest does. */
#include "firmware-models/preload/preload.h"

enum {
    CUDA_IO_MEMORY = 0x4,
    CUDA_HAS_FIRST_STREAM_MEMORY_CALLS = 92,
    CUDA_HAS_GPUDIRECT_RDMA = 116,
};

/* Not the next in line, since the library may have been loaded for one module alone. */
#define OF_CUDA(function, symbol) ((__typeof__(function) *)dlsym(dlopen("libcuda.so.1", RTLD_NOW), #symbol))

int serve_host_register(void *memory, size_t bytes, unsigned flags) REPLACES(cuMemHostRegister_v2);
int serve_get_attribute(int *value, int attribute, int device) REPLACES(cuDeviceGetAttribute);

/* A served card's registers are ordinary memory, which needs no root. The program has no real card in sight.
 */
int serve_host_register(void *memory, size_t bytes, unsigned flags)
{
    if (bytes == REG_END - GPU_ASYNC)
        flags &= ~(unsigned)CUDA_IO_MEMORY;
    /* Only writable pages can be pinned. */
    preload_open_registers(memory, bytes, true);
    int result = OF_CUDA(serve_host_register, cuMemHostRegister_v2)(memory, bytes, flags);
    preload_open_registers(memory, bytes, false);
    return result;
}

/* Programs stop if these attributes are 0. The first is deprecated and needs an option of NVIDIA's module,
 * though today's stream waits and writes work without it. A served card's copies do not need the second. */
int serve_get_attribute(int *value, int attribute, int device)
{
    int result = OF_CUDA(serve_get_attribute, cuDeviceGetAttribute)(value, attribute, device);
    if (!result && (attribute == CUDA_HAS_FIRST_STREAM_MEMORY_CALLS || attribute == CUDA_HAS_GPUDIRECT_RDMA))
        *value = 1;
    return result;
}
