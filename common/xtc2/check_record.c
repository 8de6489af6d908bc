#include "common/xtc2/check_record.h"

#include <string.h>

#define FIELD(member, its_type) #member, XTC2_##its_type, offsetof(struct check_record, member)

static const struct {
    const char *name;
    enum xtc2_data_type type;
    size_t offset;
} fields[CHECK_RECORD_FIELDS] = {
    {FIELD(frame, U64)},           {FIELD(frame_hash, U64)},   {FIELD(bytes, U64)},
    {FIELD(score, U64)},           {FIELD(not_finite, U64)},   {FIELD(max_error, F64)},
    {FIELD(panels_compared, U32)}, {FIELD(panels_wrong, U32)}, {FIELD(panel, U32)},
    {FIELD(pixel, U32)},           {FIELD(is_stored, U32)},
};

void check_record_entries(const struct check_record *record, struct xtc2_entry entries[CHECK_RECORD_FIELDS])
{
    for (size_t i = 0; i < CHECK_RECORD_FIELDS; i++)
        entries[i] = (struct xtc2_entry){fields[i].name, fields[i].type,
                                         .value = (const uint8_t *)record + fields[i].offset};
}

bool check_record_read(const struct xtc2_datagram *datagram, struct check_record *record)
{
    struct xtc2_cursor cursor = {.block = xtc2_find_block(datagram, XTC2_EXPERIMENT, XTC2_CHECK_ALGORITHM)};
    for (size_t i = 0; i < CHECK_RECORD_FIELDS; i++) {
        struct xtc2_value value;
        if (!cursor.block || !xtc2_next_value(&cursor, &value) || value.field->rank ||
            value.field->type != fields[i].type || strcmp(value.field->name, fields[i].name) != 0)
            return false;
        memcpy((uint8_t *)record + fields[i].offset, value.data, value.bytes);
    }
    return true;
}
