#include "common/io/numbers.h"

#include <stdio.h>

#include "common/base/util.h"

bool number_type_known(struct number_type type)
{
    bool whole = type.kind == 'u' || type.kind == 'i';
    return (whole || type.kind == 'f') &&
           (type.bytes == 2 || type.bytes == 4 || type.bytes == 8 || (whole && type.bytes == 1));
}

struct short_text number_type_text(struct number_type type)
{
    struct short_text out = {"not numbers"};
    const char *kind = type.kind == 'f' ? "float" : type.kind == 'u' ? "uint" : "int";
    if (type.kind)
        snprintf(out.text, sizeof out.text, "%s%u", kind, 8 * type.bytes);
    return out;
}

static double widen_half(uint16_t bits)
{
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
    if (exponent == 31)
        size = fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
}

static double widen(struct number_type type, const uint8_t *at)
{
    if (type.kind == 'f')
        return type.bytes == 4 ? load_f32(at) : type.bytes == 8 ? load_f64(at) : widen_half(load_u16(at));
    uint64_t bits = type.bytes == 1   ? *at
                    : type.bytes == 2 ? load_u16(at)
                    : type.bytes == 4 ? load_u32(at)
                                      : load_u64(at);
    uint64_t sign = (uint64_t)1 << (8 * type.bytes - 1);
    return type.kind == 'u' ? (double)bits : (double)(int64_t)((bits ^ sign) - sign);
}

void numbers_widen(struct number_type type, const void *from, size_t count, double *to)
{
    for (size_t i = 0; i < count; i++)
        to[i] = widen(type, (const uint8_t *)from + i * type.bytes);
}

bool numbers_are_markers(struct number_type type, const void *from, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!number_is_marker(type, widen(type, (const uint8_t *)from + i * type.bytes)))
            return false;
    return true;
}
