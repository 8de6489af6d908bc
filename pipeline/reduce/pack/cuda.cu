#include "pipeline/reduce/pack/chunk.cuh"

const reduce_ops pack_cuda_ops = {.scratch_bytes = gather_scratch_bytes,
                                  .encode = encode_calibrated<PackEncoder>,
                                  .assemble = gather_streams};
