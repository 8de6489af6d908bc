#include <inttypes.h>

#include "common/base/util.h"
#include "harness/xtc/inspect.h"

enum {
    ELEMENTS_SHOWN = 6
};

static void print_json(json_t *json)
{
    putchar(' ');
    json_dumpf(json, stdout, JSON_ENCODE_ANY | JSON_REAL_PRECISION(9));
    json_decref(json);
}

static void print_heading(const char *kind, const struct xtc2_names *names)
{
    const struct xtc2_names_record *record = &names->record;
    printf("  %s 0x%x: %s (%s), segment %u, %s %u.%u.%u\n", kind, names->id, record->detector_name,
           record->detector_type, record->segment, record->algorithm, record->version >> 16,
           record->version >> 8 & 0xFF, record->version & 0xFF);
}

static void print_names(const struct xtc2_names *names)
{
    print_heading("Names", names);
    for (size_t i = 0; i < names->field_count; i++)
        printf("    %s: %s, rank %u\n", names->fields[i].name, xtc_type_name(&names->fields[i]),
               names->fields[i].rank);
}

static void print_value(const struct xtc2_value *value)
{
    bool is_text = value->field->type == XTC2_CHARSTR;
    printf("    %s: %s", value->field->name, xtc_type_name(value->field));
    if (value->field->rank && !is_text)
        print_json(xtc_shape_json(value));
    fputs(" =", stdout);
    uint64_t elements = is_text ? 1 : value->elements;
    for (uint64_t i = 0; i < min_u64(elements, ELEMENTS_SHOWN); i++)
        print_json(xtc_element_json(value, i));
    puts(elements > ELEMENTS_SHOWN ? " ..." : "");
}

static void print_datagram(const struct xtc2_datagram *datagram)
{
    printf("%s at byte %" PRIu64 ": %" PRIu64 " bytes, time " XTC2_TIME_FORMAT ", env 0x%08x, damage 0x%x\n",
           transition_name(datagram->transition), datagram->offset, datagram->size,
           XTC2_TIME(datagram->header.timestamp), datagram->header.env, datagram->damage);
    for (size_t i = 0; datagram->transition == TRANSITION_CONFIGURE && i < datagram->names_count; i++)
        print_names(datagram->names[i]);
    for (size_t i = 0; i < datagram->block_count; i++) {
        struct xtc2_cursor cursor = {.block = &datagram->blocks[i]};
        print_heading("Data", cursor.block->names);
        for (struct xtc2_value value; xtc2_next_value(&cursor, &value);)
            print_value(&value);
    }
}

enum status xtc_dump(struct xtc2_reader *reader, const char *configure_from, struct error *error)
{
    if (configure_from[0])
        printf("Configure is taken from %s\n", configure_from);
    for (;;) {
        const struct xtc2_datagram *datagram;
        TRY(xtc2_reader_next(reader, &datagram, error));
        if (!datagram)
            return STATUS_OK;
        print_datagram(datagram);
    }
}
