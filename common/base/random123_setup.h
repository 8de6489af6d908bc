/* This comes before any header of Random123. */
#pragma once

/* In C++ the library would throw, from parts that are not used here, and our CUDA has no exceptions. */
#ifdef __CUDACC__
#define R123_USE_SSE 0
#define R123_THROW(exception) R123_ASSERT(0)
#endif
