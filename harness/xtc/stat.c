#include <stdlib.h>
#include <zlib.h>

#include "common/base/util.h"
#include "harness/xtc/inspect.h"

enum {
    KEY_SIZE = 4 * XTC2_NAME_SIZE,
    MOST_ENTRIES = XTC2_MAX_FIELDS + XTC2_MAX_BLOCKS, /* all that one Configure can declare */
};

struct span {
    uint64_t count, first, last; /* timestamps */
};

/* The three JSON members grow as the file is read. */
struct totals {
    struct span all, events;
    uint64_t transitions[TRANSITION_IDS], damaged;
    json_t *names, *arrays, *scalars;
};

static void extend(struct span *span, uint64_t timestamp)
{
    if (!span->count++)
        span->first = timestamp;
    span->last = timestamp;
}

static void add_integer(json_t *entry, const char *key, uint64_t amount)
{
    json_t *member = json_object_get(entry, key);
    json_integer_set(member, json_integer_value(member) + (json_int_t)amount);
}

/* These return false when memory runs out. */
static bool add_names(struct totals *totals, const struct xtc2_names *names)
{
    const struct xtc2_names_record *record = &names->record;
    json_t *entry =
        json_pack("{sI sI ss ss ss sI ss s[iii] sI}", "configure",
                  (json_int_t)totals->transitions[TRANSITION_CONFIGURE], "names_id", (json_int_t)names->id,
                  "name", record->detector_name, "type", record->detector_type, "id", record->detector_id,
                  "segment", (json_int_t)record->segment, "alg", record->algorithm, "version",
                  (int)(record->version >> 16), (int)(record->version >> 8 & 0xFF),
                  (int)(record->version & 0xFF), "n_fields", (json_int_t)names->field_count);
    return json_array_append_new(totals->names, entry) == 0;
}

static bool add_scalar(json_t *scalars, const char *key, const struct xtc2_value *value)
{
    json_t *entry = json_object_get(scalars, key);
    if (!entry) {
        entry = json_pack("{si so}", "count", 0, "first", xtc_element_json(value, 0));
        if (json_object_set_new(scalars, key, entry))
            return false;
    }
    add_integer(entry, "count", 1);
    return json_object_set_new(entry, "last", xtc_element_json(value, 0)) == 0;
}

static json_t *sum_with(const json_t *before, const struct xtc2_value *value)
{
    if (json_is_null(before))
        return json_null();
    long double sum =
        json_is_integer(before) ? (long double)json_integer_value(before) : json_real_value(before);
    return xtc_number_json(sum + xtc_sum(value), value->field);
}

static bool add_array(json_t *arrays, const char *key, const struct xtc2_value *value)
{
    json_t *entry = json_object_get(arrays, key);
    if (!entry) {
        entry = json_pack("{si ss so sb si si si}", "count", 0, "dtype", xtc_type_name(value->field), "shape",
                          xtc_shape_json(value), "shape_varies", false, "elements", 0, "sum", 0, "crc32", 0);
        if (json_object_set_new(arrays, key, entry))
            return false;
    }
    json_t *shape = xtc_shape_json(value);
    if (!json_equal(shape, json_object_get(entry, "shape")))
        json_object_set_new(entry, "shape_varies", json_true());
    json_decref(shape);
    add_integer(entry, "count", 1);
    add_integer(entry, "elements", value->elements);
    json_t *crc = json_object_get(entry, "crc32");
    json_integer_set(crc, (json_int_t)crc32_z((uLong)json_integer_value(crc), value->data, value->bytes));
    return json_object_set_new(entry, "sum", sum_with(json_object_get(entry, "sum"), value)) == 0;
}

static bool add_block(struct totals *totals, enum transition transition, const struct xtc2_block *block)
{
    const struct xtc2_names_record *record = &block->names->record;
    char key[KEY_SIZE];
    char *name = key + snprintf(key, sizeof key, "%s/%s/%u/%s/", transition_name(transition),
                                record->detector_name, record->segment, record->algorithm);
    struct xtc2_cursor cursor = {.block = block};
    for (struct xtc2_value value; xtc2_next_value(&cursor, &value);) {
        const struct xtc2_field_record *field = value.field;
        if (field->type == XTC2_ENUMDICT)
            continue;
        /* An enum's name ends with ':' and the name of its labels. */
        size_t length = strcspn(field->name, field->type == XTC2_ENUMVAL ? ":" : "");
        *(char *)mempcpy(name, field->name, length) = '\0';
        bool is_array = field->rank && field->type != XTC2_CHARSTR;
        if (!(is_array ? add_array(totals->arrays, key, &value) : add_scalar(totals->scalars, key, &value)))
            return false;
    }
    return true;
}

static enum status add_datagrams(struct totals *totals, struct xtc2_reader *reader, struct error *error)
{
    for (;;) {
        const struct xtc2_datagram *datagram;
        TRY(xtc2_reader_next(reader, &datagram, error));
        if (!datagram)
            return STATUS_OK;
        for (size_t i = 0; datagram->transition == TRANSITION_CONFIGURE && i < datagram->names_count; i++)
            if (!add_names(totals, datagram->names[i]))
                return FAIL_NO_MEMORY(error);
        for (size_t i = 0; i < datagram->block_count; i++)
            if (!add_block(totals, datagram->transition, &datagram->blocks[i]))
                return FAIL_NO_MEMORY(error);
        if (json_array_size(totals->names) + json_object_size(totals->arrays) +
                json_object_size(totals->scalars) >
            MOST_ENTRIES)
            return XTC2_FAIL_AT(error, datagram, datagram->bytes,
                                "more than %d Names and fields to sum up; use 'xtc dump'", MOST_ENTRIES);
        extend(&totals->all, datagram->header.timestamp);
        if (datagram->transition == TRANSITION_L1_ACCEPT)
            extend(&totals->events, datagram->header.timestamp);
        totals->transitions[datagram->transition]++;
        totals->damaged += datagram->header.root.damage != 0;
    }
}

static json_t *time_json(const struct span *span, uint64_t timestamp)
{
    if (!span->count)
        return json_null();
    return json_pack("{sI sI}", "sec", (json_int_t)(timestamp >> 32), "nsec",
                     (json_int_t)(timestamp & UINT32_MAX));
}

static json_t *totals_json(const struct totals *totals, uint64_t bytes, uint64_t trailing,
                           const char *configure_from)
{
    json_t *transitions = json_object();
    for (unsigned id = 0; id < TRANSITION_IDS; id++)
        if (totals->transitions[id])
            json_object_set_new(transitions, transition_name(id),
                                json_integer((json_int_t)totals->transitions[id]));
    return json_pack("{sI sI sI sI so so so so so ss* sO sO sO}", "bytes", (json_int_t)bytes, "datagrams",
                     (json_int_t)totals->all.count, "trailing_bytes", (json_int_t)trailing,
                     "damaged_datagrams", (json_int_t)totals->damaged, "transitions", transitions,
                     "first_timestamp", time_json(&totals->all, totals->all.first), "last_timestamp",
                     time_json(&totals->all, totals->all.last), "first_l1_timestamp",
                     time_json(&totals->events, totals->events.first), "last_l1_timestamp",
                     time_json(&totals->events, totals->events.last), "configure_from",
                     configure_from[0] ? configure_from : NULL, "names", totals->names, "arrays",
                     totals->arrays, "scalars", totals->scalars);
}

enum status xtc_stat(struct xtc2_reader *reader, const char *configure_from, struct error *error)
{
    struct totals totals = {.names = json_array(), .arrays = json_object(), .scalars = json_object()};
    uint64_t bytes = xtc2_reader_remaining(reader);
    enum status status = add_datagrams(&totals, reader, error);
    json_t *json = totals_json(&totals, bytes, xtc2_reader_remaining(reader), configure_from);
    if (json) {
        json_dumpf(json, stdout, JSON_INDENT(2));
        putchar('\n');
    } else {
        status = FAIL_NO_MEMORY(error);
    }
    json_decref(json);
    json_decref(totals.names);
    json_decref(totals.arrays);
    json_decref(totals.scalars);
    return status;
}
