#pragma once

/* PORTABLE marks a function that is compiled both for the host and into kernels. */
#ifdef __CUDACC__
#define PORTABLE static inline __host__ __device__
#else
#define PORTABLE static inline
#endif

/* UNROLLED stands before a loop whose arrays a kernel must keep in registers, and ROLLED before one that nvcc
 * would unroll at a cost in build time and to no gain. */
#ifdef __CUDA_ARCH__
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#else
#define UNROLLED
#define ROLLED
#endif
