/* These helpers do small arithmetic, and read and write the unaligned little-endian words of every format
 * here. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "common/base/portable.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "beamrig needs a little-endian host"
#endif

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

/* VECTORISED compiles a hot loop once per vector width, and the loader picks the best one for the host. */
#if !defined(__x86_64__) || defined(__clang__) || defined(__SANITIZE_THREAD__)
#define VECTORISED
#elif __GNUC__ >= 12
#define VECTORISED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default"), flatten))
#elif __GNUC__ == 11 /* see gcc11_clones.c */
#define VECTORISED __attribute__((target_clones("arch=skylake-avx512", "avx2", "default"), flatten))
#else
#error "beamrig needs GCC 11 or later"
#endif

PORTABLE uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

PORTABLE uint64_t max_u64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

PORTABLE uint64_t clamp_u64(uint64_t value, uint64_t low, uint64_t high)
{
    return min_u64(max_u64(value, low), high);
}

PORTABLE uint64_t divide_up(uint64_t value, uint64_t divisor)
{
    return (value + divisor - 1) / divisor;
}

PORTABLE uint64_t round_up(uint64_t value, uint64_t multiple)
{
    return divide_up(value, multiple) * multiple;
}

#define DEFINE_ACCESS(name, type)                                                                            \
    PORTABLE type load_##name(const void *from)                                                              \
    {                                                                                                        \
        type value;                                                                                          \
        memcpy(&value, from, sizeof value);                                                                  \
        return value;                                                                                        \
    }                                                                                                        \
    PORTABLE void store_##name(void *to, type value)                                                         \
    {                                                                                                        \
        memcpy(to, &value, sizeof value);                                                                    \
    }

DEFINE_ACCESS(u16, uint16_t)
DEFINE_ACCESS(u32, uint32_t)
DEFINE_ACCESS(u64, uint64_t)
DEFINE_ACCESS(f32, float)
DEFINE_ACCESS(f64, double)

PORTABLE uint32_t bits_of_float(float value)
{
    return load_u32(&value);
}

PORTABLE float float_of_bits(uint32_t bits)
{
    return load_f32(&bits);
}
