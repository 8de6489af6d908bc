#include "common/io/yaml_section.h"

#include <stddef.h>
#include <string.h>

#include "common/base/text.h"

enum status section_open(struct section *section, struct yaml_file *file, const yaml_node_t *node,
                         const char *const *keys, size_t required, struct error *error)
{
    *section = (struct section){.file = file, .node = node, .keys = keys, .error = error};
    TRY(yaml_file_mapping(file, node, keys, section->values, error));
    for (size_t i = 0; i < required; i++)
        if (!section->values[i])
            return SECTION_FAIL(section, keys[i], "this key is required");
    return STATUS_OK;
}

const yaml_node_t *section_value(const struct section *section, const char *key)
{
    for (size_t i = 0; section->keys[i]; i++)
        if (!strcmp(section->keys[i], key))
            return section->values[i];
    return NULL;
}

void section_locate(const struct section *section, const char *key)
{
    const yaml_node_t *value = section_value(section, key), *place = value ? value : section->node;
    if (place)
        yaml_file_locate(section->file, place, key, STATUS_BAD_INPUT, section->error);
    else
        error_prefix(section->error, "%s: %s", section->file->path, key);
}

/* *text is NULL where the key is absent. */
static enum status scalar(const struct section *section, const char *key, const char **text)
{
    const yaml_node_t *node = section_value(section, key);
    *text = NULL;
    return node ? yaml_file_text(section->file, node, key, text, section->error) : STATUS_OK;
}

static enum status located(const struct section *section, const char *key, enum status status)
{
    if (status)
        section_locate(section, key);
    return status;
}

enum status section_count(const struct section *section, const char *key, uint32_t low, uint32_t high,
                          uint32_t *value)
{
    const char *text;
    TRY(scalar(section, key, &text));
    if (!text)
        return STATUS_OK;
    uint64_t count;
    TRY(located(section, key, parse_count(text, low, high, &count, section->error)));
    *value = (uint32_t)count;
    return STATUS_OK;
}

enum status section_real(const struct section *section, const char *key, double low, double high,
                         double *value)
{
    const char *text;
    TRY(scalar(section, key, &text));
    return text ? located(section, key, parse_real(text, low, high, value, section->error)) : STATUS_OK;
}

enum status section_flag(const struct section *section, const char *key, bool *value)
{
    const char *text;
    TRY(scalar(section, key, &text));
    return text ? located(section, key, parse_flag(text, value, section->error)) : STATUS_OK;
}

enum status section_text(const struct section *section, const char *key, char *value, size_t size)
{
    const char *text;
    TRY(scalar(section, key, &text));
    return text ? located(section, key, text_format(value, size, section->error, "%s", text)) : STATUS_OK;
}

enum status section_list(const struct section *section, const char *key, uint32_t most,
                         const yaml_node_t **items, uint32_t *count)
{
    const yaml_node_t *node = section_value(section, key);
    if (!node)
        return STATUS_OK;
    const yaml_node_item_t *first = node->data.sequence.items.start;
    ptrdiff_t length = node->type == YAML_SEQUENCE_NODE ? node->data.sequence.items.top - first : 0;
    if (length < 1 || length > most)
        return SECTION_FAIL(section, key, "expected a list of 1 to %u items", most);
    for (*count = 0; *count < length; ++*count)
        items[*count] = yaml_document_get_node(&section->file->document, first[*count]);
    return STATUS_OK;
}
