#pragma once

/* PORTABLE marks a function that is compiled both for the host and into kernels. */
#ifdef __CUDACC__
#define PORTABLE static inline __host__ __device__
#else
#define PORTABLE static inline
#endif

/* UNROLLED stands before a loop whose arrays a kernel must keep in registers. */
#ifdef __CUDA_ARCH__
#define UNROLLED _Pragma("unroll")
#else
#define UNROLLED
#endif
