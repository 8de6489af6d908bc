#pragma once

/* PORTABLE marks a function that is compiled both for the host and into kernels. */
#ifdef __CUDACC__
#define PORTABLE static inline __host__ __device__
#else
#define PORTABLE static inline
#endif
