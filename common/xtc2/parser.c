#include "common/xtc2/parser.h"

#include <stdlib.h>

#include "common/base/util.h"

struct container {
    struct xtc2_container header;
    const uint8_t *start, *payload, *end;
    unsigned type;
};

struct walk {
    struct xtc2_parser *parser;
    struct xtc2_datagram *datagram;
    struct error *error;
};

typedef enum status visit_function(struct walk *walk, const struct container *container);

static enum status read_container(struct walk *walk, const uint8_t *at, const uint8_t *end,
                                  struct container *container)
{
    struct xtc2_container header;
    size_t room = (size_t)(end - at);
    if (room < sizeof header)
        return XTC2_FAIL_AT(walk->error, walk->datagram, at, "%zu bytes are too few for a container", room);
    memcpy(&header, at, sizeof header);
    if (header.extent < sizeof header || header.extent > room)
        return XTC2_FAIL_AT(walk->error, walk->datagram, at,
                            "a container has an extent of %u, where only %zu to %zu fit", header.extent,
                            sizeof header, room);
    *container =
        (struct container){header, at, at + sizeof header, at + header.extent, header.type & XTC2_TYPE_MASK};
    walk->datagram->damage |= header.damage;
    return STATUS_OK;
}

/* Visits every container but the Parents, in file order. */
static enum status walk_containers(struct walk *walk, visit_function *visit)
{
    const uint8_t *at = walk->datagram->bytes + offsetof(struct xtc2_datagram_header, root);
    const uint8_t *ends[XTC2_MAX_DEPTH + 1] = {walk->datagram->bytes + walk->datagram->size};
    for (size_t depth = 0; at < ends[0];) {
        while (at == ends[depth])
            depth--;
        struct container container;
        TRY(read_container(walk, at, ends[depth], &container));
        at = container.end;
        if (container.header.damage & DAMAGE_CORRUPTED)
            continue;
        if (container.type != XTC2_PARENT) {
            TRY(visit(walk, &container));
            continue;
        }
        if (depth == XTC2_MAX_DEPTH)
            return XTC2_FAIL_AT(walk->error, walk->datagram, container.start,
                                "containers are nested more than %d deep", XTC2_MAX_DEPTH);
        ends[++depth] = container.end;
        at = container.payload;
    }
    return STATUS_OK;
}

static void tidy_text(char text[XTC2_NAME_SIZE])
{
    text[XTC2_NAME_SIZE - 1] = '\0';
    for (; *text; text++)
        if (*text < ' ' || *text > '~')
            *text = '?';
}

/* The head of a Names is as long as two fields, so an extent that swallows the next one looks right. */
static bool is_head_of_names(const struct xtc2_field_record *field)
{
    struct xtc2_container header;
    memcpy(&header, field, sizeof header);
    return (header.type & XTC2_TYPE_MASK) == XTC2_NAMES && !field->name[0];
}

static enum status check_names(struct walk *walk, const struct container *container, struct xtc2_names *names)
{
    tidy_text(names->record.detector_type);
    tidy_text(names->record.detector_name);
    tidy_text(names->record.detector_id);
    tidy_text(names->record.algorithm);
    for (size_t i = 0; i < names->field_count; i++) {
        struct xtc2_field_record *field = &names->fields[i];
        if (is_head_of_names(field))
            return XTC2_FAIL_AT(walk->error, walk->datagram, container->start,
                                "a Names has an extent of %u, which takes in the next one",
                                container->header.extent);
        tidy_text(field->algorithm);
        tidy_text(field->name);
        if (field->type >= XTC2_DATA_TYPES || field->rank > XTC2_MAX_RANK)
            return XTC2_FAIL_AT(walk->error, walk->datagram,
                                container->payload + sizeof names->record + i * sizeof *field,
                                "field '%s' has type %u and rank %u; the highest are %d and %d", field->name,
                                field->type, field->rank, XTC2_DATA_TYPES - 1, XTC2_MAX_RANK);
    }
    return STATUS_OK;
}

static enum status add_names(struct walk *walk, const struct container *container)
{
    if (container->type != XTC2_NAMES)
        return STATUS_OK;
    struct xtc2_parser *parser = walk->parser;
    size_t bytes = (size_t)(container->end - container->payload);
    size_t field_bytes = bytes - sizeof(struct xtc2_names_record);
    if (bytes < sizeof(struct xtc2_names_record) || field_bytes % sizeof(struct xtc2_field_record))
        return XTC2_FAIL_AT(walk->error, walk->datagram, container->start,
                            "a Names has an extent of %u, which is no whole number of fields",
                            container->header.extent);
    if (parser->names_count == XTC2_MAX_BLOCKS)
        return XTC2_FAIL_AT(walk->error, walk->datagram, container->start, "more than %d Names",
                            XTC2_MAX_BLOCKS);
    if ((parser->field_count += field_bytes / sizeof(struct xtc2_field_record)) > XTC2_MAX_FIELDS)
        return XTC2_FAIL_AT(walk->error, walk->datagram, container->start, "more than %d fields",
                            XTC2_MAX_FIELDS);
    struct xtc2_names *names = malloc(sizeof *names + field_bytes);
    if (!names)
        return FAIL_NO_MEMORY(walk->error);
    names->id = container->header.source;
    names->field_count = field_bytes / sizeof *names->fields;
    memcpy(&names->record, container->payload, sizeof names->record);
    memcpy(names->fields, container->payload + sizeof names->record, field_bytes);
    parser->names_by_id[parser->names_count] = names;
    parser->names[parser->names_count++] = names;
    return check_names(walk, container, names);
}

static int compare_id(const void *id, const void *entry)
{
    uint32_t a = *(const uint32_t *)id, b = (*(struct xtc2_names *const *)entry)->id;
    return (a > b) - (a < b);
}

static int compare_names(const void *a, const void *b)
{
    return compare_id(&(*(struct xtc2_names *const *)a)->id, b);
}

static void forget_names(struct xtc2_parser *parser)
{
    parser->field_count = 0;
    while (parser->names_count)
        free(parser->names[--parser->names_count]);
}

static enum status replace_names(struct walk *walk)
{
    struct xtc2_parser *parser = walk->parser;
    forget_names(parser);
    TRY(walk_containers(walk, add_names));
    qsort((void *)parser->names_by_id, parser->names_count, sizeof(struct xtc2_names *), compare_names);
    for (size_t i = 1; i < parser->names_count; i++)
        if (parser->names_by_id[i]->id == parser->names_by_id[i - 1]->id)
            return XTC2_FAIL_AT(walk->error, walk->datagram, walk->datagram->bytes,
                                "Configure declares NamesId 0x%x twice", parser->names_by_id[i]->id);
    return STATUS_OK;
}

static enum status find_shapes_and_data(struct walk *walk, const struct container *parent,
                                        struct xtc2_block *block)
{
    struct container child;
    for (const uint8_t *at = parent->payload; at < parent->end; at = child.end) {
        TRY(read_container(walk, at, parent->end, &child));
        /* As when too long an extent has swallowed the next ShapesData. */
        if (child.type != XTC2_SHAPES && child.type != XTC2_DATA)
            return XTC2_FAIL_AT(walk->error, walk->datagram, at,
                                "a container of type %u in a ShapesData, which holds only Shapes and Data",
                                child.type);
        bool is_data = child.type == XTC2_DATA;
        const uint8_t **payload = is_data ? &block->data : &block->shapes;
        if (*payload)
            return XTC2_FAIL_AT(walk->error, walk->datagram, at, "a second %s in one ShapesData",
                                is_data ? "Data" : "Shapes");
        *payload = child.payload;
        *(is_data ? &block->data_bytes : &block->shapes_bytes) = (size_t)(child.end - child.payload);
    }
    if (!block->data)
        return XTC2_FAIL_AT(walk->error, walk->datagram, parent->start, "a ShapesData has no Data");
    return STATUS_OK;
}

static enum status check_values(struct walk *walk, const struct xtc2_block *block)
{
    struct xtc2_cursor cursor = {.block = block};
    for (struct xtc2_value value; xtc2_next_value(&cursor, &value);) {
    }
    if (cursor.field == block->names->field_count)
        return STATUS_OK;
    return XTC2_FAIL_AT(walk->error, walk->datagram, block->start,
                        "field '%s' of %s, segment %u, does not fit in %zu bytes of Shapes and %zu of Data",
                        block->names->fields[cursor.field].name, block->names->record.detector_name,
                        block->names->record.segment, block->shapes_bytes, block->data_bytes);
}

static enum status add_block(struct walk *walk, const struct container *container)
{
    if (container->type != XTC2_SHAPES_DATA)
        return STATUS_OK;
    struct xtc2_parser *parser = walk->parser;
    struct xtc2_datagram *datagram = walk->datagram;
    struct xtc2_names *const *names =
        (struct xtc2_names *const *)bsearch(&container->header.source, (const void *)parser->names_by_id,
                                            parser->names_count, sizeof(struct xtc2_names *), compare_id);
    if (!names)
        return XTC2_FAIL_AT(walk->error, datagram, container->start, "no Configure has declared NamesId 0x%x",
                            container->header.source);
    if (datagram->block_count == XTC2_MAX_BLOCKS)
        return XTC2_FAIL_AT(walk->error, datagram, container->start,
                            "more than %d ShapesData in one datagram", XTC2_MAX_BLOCKS);
    struct xtc2_block *block = &parser->blocks[datagram->block_count++];
    *block = (struct xtc2_block){.names = *names, .start = container->start};
    TRY(find_shapes_and_data(walk, container, block));
    return check_values(walk, block);
}

/* For as many Names and ShapesData as `bytes` can hold. The Names that it has stay where they are. */
static enum status make_room(struct xtc2_parser *parser, uint64_t bytes, struct error *error)
{
    size_t room = min_u64(bytes / sizeof(struct xtc2_container), XTC2_MAX_BLOCKS);
    if (room <= parser->room)
        return STATUS_OK;
    void *names = reallocarray((void *)parser->names, room, sizeof(struct xtc2_names *));
    void *names_by_id = reallocarray((void *)parser->names_by_id, room, sizeof(struct xtc2_names *));
    void *blocks = reallocarray(parser->blocks, room, sizeof *parser->blocks);
    parser->names = names ? (struct xtc2_names **)names : parser->names;
    parser->names_by_id = names_by_id ? (struct xtc2_names **)names_by_id : parser->names_by_id;
    parser->blocks = blocks ? blocks : parser->blocks;
    if (!names || !names_by_id || !blocks)
        return FAIL_NO_MEMORY(error);
    parser->room = room;
    return STATUS_OK;
}

enum status xtc2_parse(struct xtc2_parser *parser, struct xtc2_datagram *datagram, struct error *error)
{
    TRY(make_room(parser, datagram->size, error));
    memcpy(&datagram->header, datagram->bytes, sizeof datagram->header);
    datagram->transition = xtc2_transition_of(datagram->header.env);
    datagram->damage = 0;
    datagram->block_count = 0;
    if ((datagram->header.root.type & XTC2_TYPE_MASK) != XTC2_PARENT)
        return XTC2_FAIL_AT(error, datagram, datagram->bytes,
                            "the datagram's root has type %u, and is no Parent", datagram->header.root.type);
    struct walk walk = {parser, datagram, error};
    if (datagram->transition == TRANSITION_CONFIGURE)
        TRY(replace_names(&walk));
    datagram->names = (const struct xtc2_names *const *)parser->names;
    datagram->names_count = parser->names_count;
    datagram->blocks = parser->blocks;
    return walk_containers(&walk, add_block);
}

void xtc2_parser_free(struct xtc2_parser *parser)
{
    forget_names(parser);
    free((void *)parser->names);
    free((void *)parser->names_by_id);
    free(parser->blocks);
    *parser = (struct xtc2_parser){0};
}
