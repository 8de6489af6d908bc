#include "common/xtc2/builder.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/util.h"

static void append(struct xtc2_builder *builder, const void *bytes, size_t size)
{
    if (builder->size + size > builder->capacity && !builder->out_of_memory) {
        size_t capacity = 2 * (builder->size + size);
        uint8_t *grown = realloc(builder->bytes, capacity);
        builder->out_of_memory = !grown;
        if (grown) {
            builder->bytes = grown;
            builder->capacity = capacity;
        }
    }
    if (builder->out_of_memory || !size)
        return;
    memcpy(builder->bytes + builder->size, bytes, size);
    builder->size += size;
}

static struct xtc2_container container(uint32_t source, enum xtc2_type type, size_t payload)
{
    return (struct xtc2_container){source, 0, (uint16_t)type,
                                   (uint32_t)(sizeof(struct xtc2_container) + payload)};
}

static void append_container(struct xtc2_builder *builder, uint32_t source, enum xtc2_type type,
                             size_t payload)
{
    struct xtc2_container header = container(source, type, payload);
    append(builder, &header, sizeof header);
}

static uint32_t count_arrays(const struct xtc2_record *record)
{
    uint32_t arrays = 0;
    for (size_t i = 0; i < record->count; i++)
        arrays += record->entries[i].rank > 0;
    return arrays;
}

static size_t entry_bytes(const struct xtc2_entry *entry)
{
    size_t bytes = xtc2_element_size(entry->type);
    for (uint32_t axis = 0; axis < entry->rank; axis++)
        bytes *= entry->shape[axis];
    return bytes;
}

void xtc2_build_begin(struct xtc2_builder *builder, const struct xtc2_datagram_header *header)
{
    builder->size = 0;
    append(builder, header, sizeof *header);
}

void xtc2_build_names(struct xtc2_builder *builder, const struct xtc2_record *record)
{
    struct xtc2_names_record names = {
        .arrays = count_arrays(record), .version = record->version, .segment = record->segment};
    snprintf(names.detector_type, XTC2_NAME_SIZE, "%s", record->detector_type);
    snprintf(names.detector_name, XTC2_NAME_SIZE, "%s", record->detector_name);
    snprintf(names.detector_id, XTC2_NAME_SIZE, "%s", record->detector_id);
    snprintf(names.algorithm, XTC2_NAME_SIZE, "%s", record->algorithm);
    append_container(builder, record->id, XTC2_NAMES,
                     sizeof names + record->count * sizeof(struct xtc2_field_record));
    append(builder, &names, sizeof names);
    for (size_t i = 0; i < record->count; i++) {
        struct xtc2_field_record field = {.type = record->entries[i].type, .rank = record->entries[i].rank};
        snprintf(field.name, XTC2_NAME_SIZE, "%s", record->entries[i].name);
        append(builder, &field, sizeof field);
    }
}

void xtc2_build_data(struct xtc2_builder *builder, const struct xtc2_record *record)
{
    size_t shape_bytes = count_arrays(record) * sizeof record->entries->shape, data_bytes = 0;
    for (size_t i = 0; i < record->count; i++)
        data_bytes += entry_bytes(&record->entries[i]);
    append_container(builder, record->id, XTC2_SHAPES_DATA,
                     2 * sizeof(struct xtc2_container) + shape_bytes + data_bytes);
    append_container(builder, 0, XTC2_SHAPES, shape_bytes);
    for (size_t i = 0; i < record->count; i++)
        if (record->entries[i].rank)
            append(builder, record->entries[i].shape, sizeof record->entries[i].shape);
    append_container(builder, 0, XTC2_DATA, data_bytes);
    for (size_t i = 0; i < record->count; i++)
        append(builder, record->entries[i].value, entry_bytes(&record->entries[i]));
}

enum status xtc2_build_end(struct xtc2_builder *builder, struct error *error)
{
    if (builder->out_of_memory)
        return FAIL_NO_MEMORY(error);
    size_t extent = builder->size - offsetof(struct xtc2_datagram_header, root);
    if (extent > INT32_MAX)
        return FAIL(error, STATUS_BAD_INPUT, "a datagram of %zu bytes is beyond XTC2's 2 GiB", builder->size);
    store_u32(builder->bytes + offsetof(struct xtc2_datagram_header, root.extent), (uint32_t)extent);
    return STATUS_OK;
}

void xtc2_build_free(struct xtc2_builder *builder)
{
    free(builder->bytes);
    *builder = (struct xtc2_builder){0};
}

struct xtc2_array_head xtc2_build_array_head(uint32_t id, const uint32_t shape[XTC2_MAX_RANK], uint32_t bytes)
{
    struct xtc2_array_head head = {
        .shapes_data = container(id, XTC2_SHAPES_DATA, sizeof head - sizeof head.shapes_data + bytes),
        .shapes = container(0, XTC2_SHAPES, sizeof head.shape),
        .data = container(0, XTC2_DATA, bytes),
    };
    memcpy(head.shape, shape, sizeof head.shape);
    return head;
}
