#include "common/xtc2/datagram.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "common/base/util.h"

bool xtc2_next_value(struct xtc2_cursor *cursor, struct xtc2_value *value)
{
    const struct xtc2_block *block = cursor->block;
    if (cursor->field == block->names->field_count)
        return false;
    *value = (struct xtc2_value){.field = &block->names->fields[cursor->field], .elements = 1};
    if (value->field->rank) {
        if (block->shapes_bytes - cursor->shapes_used < sizeof value->shape)
            return false;
        memcpy(value->shape, block->shapes + cursor->shapes_used, value->field->rank * sizeof *value->shape);
        cursor->shapes_used += sizeof value->shape;
    }
    /* Capped above any datagram, so that the product cannot wrap round and a later 0 still counts. */
    for (uint32_t axis = 0; axis < value->field->rank; axis++)
        value->elements = min_u64(value->elements * value->shape[axis], UINT32_MAX);
    value->bytes = value->elements * xtc2_element_size(value->field->type);
    if (value->bytes > block->data_bytes - cursor->data_used)
        return false;
    value->data = block->data + cursor->data_used;
    cursor->data_used += value->bytes;
    cursor->field++;
    return true;
}

bool xtc2_find_value(const struct xtc2_block *block, const char *name, enum xtc2_data_type type, int rank,
                     struct xtc2_value *value)
{
    for (struct xtc2_cursor cursor = {.block = block}; xtc2_next_value(&cursor, value);)
        if (!strcmp(value->field->name, name))
            return value->field->type == type && (rank < 0 || value->field->rank == (uint32_t)rank);
    return false;
}

static const struct xtc2_block *find_block_from(const struct xtc2_datagram *datagram, size_t first,
                                                const char *detector, const char *algorithm)
{
    for (size_t i = first; i < datagram->block_count; i++) {
        const struct xtc2_names_record *record = &datagram->blocks[i].names->record;
        if (!strcmp(record->detector_name, detector) && !strcmp(record->algorithm, algorithm))
            return &datagram->blocks[i];
    }
    return NULL;
}

const struct xtc2_block *xtc2_find_block(const struct xtc2_datagram *datagram, const char *detector,
                                         const char *algorithm)
{
    return find_block_from(datagram, 0, detector, algorithm);
}

const struct xtc2_block *xtc2_find_next_block(const struct xtc2_datagram *datagram,
                                              const struct xtc2_block *block)
{
    const struct xtc2_names_record *record = &block->names->record;
    return find_block_from(datagram, (size_t)(block - datagram->blocks) + 1, record->detector_name,
                           record->algorithm);
}

bool xtc2_find_text(const struct xtc2_block *block, const char *name, char text[XTC2_NAME_SIZE])
{
    struct xtc2_value value;
    return xtc2_find_value(block, name, XTC2_CHARSTR, 1, &value) &&
           snprintf(text, XTC2_NAME_SIZE, "%.*s", (int)value.bytes, (const char *)value.data) <
               XTC2_NAME_SIZE;
}

void xtc2_error_at(struct error *error, const struct xtc2_datagram *datagram, const uint8_t *place,
                   const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    error_prefix(error, "%s, byte %" PRIu64, datagram->file,
                 datagram->offset + (uint64_t)(place - datagram->bytes));
}
