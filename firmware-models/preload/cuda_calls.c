/* For programs that link CUDA's driver library and let the GPU write to the card's registers. */
#include "firmware-models/preload/preload.h"

enum {
    CUDA_IO_MEMORY = 0x4
};

int serve_host_register(void *memory, size_t bytes, unsigned flags) REPLACES(cuMemHostRegister_v2);

/* A served card's registers are ordinary memory, which needs no root. The program has no real card in sight.
 */
int serve_host_register(void *memory, size_t bytes, unsigned flags)
{
    return NEXT(serve_host_register, cuMemHostRegister_v2)(
        memory, bytes, bytes == REG_END - GPU_ASYNC ? flags & ~(unsigned)CUDA_IO_MEMORY : flags);
}
