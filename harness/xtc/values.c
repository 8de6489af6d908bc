#include <math.h>

#include "common/base/util.h"
#include "common/io/numbers.h"
#include "harness/xtc/inspect.h"

const char *xtc_type_name(const struct xtc2_field_record *field)
{
    static const char *const names[XTC2_DATA_TYPES] = {
        "uint8", "uint16",  "uint32",  "uint64", "int8", "int16",      "int32",
        "int64", "float32", "float64", "str",    "enum", "enum label", "float16",
    };
    return names[field->type];
}

#define RETURN_SUM(type, total_type)                                                                         \
    do {                                                                                                     \
        total_type total = 0;                                                                                \
        for (uint64_t i = 0; i < value->elements; i++) {                                                     \
            type element;                                                                                    \
            memcpy(&element, value->data + i * sizeof element, sizeof element);                              \
            total += (total_type)element;                                                                    \
        }                                                                                                    \
        return total;                                                                                        \
    } while (0)

static double sum_halves(const struct xtc2_value *value)
{
    double total = 0, element;
    for (uint64_t i = 0; i < value->elements; i++) {
        numbers_widen((struct number_type){'f', 2}, value->data + 2 * i, 1, &element);
        total += element;
    }
    return total;
}

long double xtc_sum(const struct xtc2_value *value)
{
    switch (value->field->type) {
    case XTC2_U8:
        RETURN_SUM(uint8_t, uint64_t);
    case XTC2_U16:
        RETURN_SUM(uint16_t, uint64_t);
    case XTC2_U32:
        RETURN_SUM(uint32_t, uint64_t);
    case XTC2_U64:
        RETURN_SUM(uint64_t, long double);
    case XTC2_I8:
    case XTC2_CHARSTR:
        RETURN_SUM(int8_t, int64_t);
    case XTC2_I16:
        RETURN_SUM(int16_t, int64_t);
    case XTC2_I64:
        RETURN_SUM(int64_t, long double);
    case XTC2_F16:
        return sum_halves(value);
    case XTC2_F32:
        RETURN_SUM(float, double);
    case XTC2_F64:
        RETURN_SUM(double, double);
    default: /* also the enums */
        RETURN_SUM(int32_t, int64_t);
    }
}

json_t *xtc_number_json(long double number, const struct xtc2_field_record *field)
{
    if (!isfinite((double)number))
        return json_null();
    bool whole = field->type != XTC2_F16 && field->type != XTC2_F32 && field->type != XTC2_F64;
    if (whole && number >= INT64_MIN && number <= INT64_MAX)
        return json_integer((json_int_t)number);
    return json_real((double)number);
}

json_t *xtc_element_json(const struct xtc2_value *value, uint64_t index)
{
    if (value->field->type == XTC2_CHARSTR) {
        const char *text = (const char *)value->data;
        json_t *string = json_stringn(text, strnlen(text, value->bytes));
        return string ? string : json_null();
    }
    struct xtc2_value element = *value;
    element.data += index * xtc2_element_size(value->field->type);
    element.elements = 1;
    return xtc_number_json(xtc_sum(&element), value->field);
}

json_t *xtc_shape_json(const struct xtc2_value *value)
{
    json_t *shape = json_array();
    for (uint32_t axis = 0; axis < value->field->rank; axis++)
        json_array_append_new(shape, json_integer(value->shape[axis]));
    return shape;
}
