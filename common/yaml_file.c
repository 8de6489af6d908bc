#include "common/yaml_file.h"

#include <errno.h>
#include <stdbool.h>

#include "common/text.h"

static enum status load(yaml_parser_t *parser, yaml_document_t *document, const char *path,
                        struct error *error)
{
    if (yaml_parser_load(parser, document))
        return STATUS_OK;
    if (parser->error == YAML_READER_ERROR)
        return FAIL(error, STATUS_BAD_INPUT, "%s: byte %zu: %s", path, parser->problem_offset,
                    parser->problem);
    return FAIL(error, STATUS_BAD_INPUT, "%s:%zu: %s", path, parser->problem_mark.line + 1,
                parser->problem ? parser->problem : "out of memory");
}

/* Settings after a second "---" would otherwise be dropped without a word. */
static enum status refuse_second_document(yaml_parser_t *parser, const char *path, struct error *error)
{
    yaml_document_t next;
    TRY(load(parser, &next, path, error));
    bool present = yaml_document_get_root_node(&next);
    size_t line = next.start_mark.line + 1;
    yaml_document_delete(&next);
    return present ? FAIL(error, STATUS_BAD_INPUT, "%s:%zu: a second YAML document; keep one", path, line)
                   : STATUS_OK;
}

enum status yaml_file_open(struct yaml_file *file, const char *path, struct error *error)
{
    FILE *stream = fopen(path, "rbe");
    if (!stream)
        return FAIL(error, STATUS_BAD_INPUT, "%s: %s", path, strerror(errno));
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser)) {
        fclose(stream);
        return FAIL_NO_MEMORY(error);
    }
    yaml_parser_set_input_file(&parser, stream);
    file->path = path;
    enum status status = load(&parser, &file->document, path, error);
    if (!status) {
        file->root = yaml_document_get_root_node(&file->document);
        status = refuse_second_document(&parser, path, error);
        if (status)
            yaml_file_close(file);
    }
    yaml_parser_delete(&parser);
    fclose(stream);
    return status;
}

void yaml_file_close(struct yaml_file *file)
{
    yaml_document_delete(&file->document);
}

enum status yaml_file_locate(const struct yaml_file *file, const yaml_node_t *node, const char *key,
                             enum status status, struct error *error)
{
    if (status)
        error_prefix(error, "%s:%zu%s%s", file->path, node->start_mark.line + 1, key ? ": " : "",
                     key ? key : "");
    return status;
}

enum status yaml_file_text(const struct yaml_file *file, const yaml_node_t *node, const char *key,
                           const char **text, struct error *error)
{
    if (node->type != YAML_SCALAR_NODE || !node->data.scalar.length) {
        yaml_file_locate(file, node, key, FAIL(error, STATUS_BAD_INPUT, "expected a single value"), error);
        return STATUS_BAD_INPUT;
    }
    *text = (const char *)node->data.scalar.value;
    return STATUS_OK;
}

enum status yaml_file_mapping(struct yaml_file *file, const yaml_node_t *node, const char *const *keys,
                              yaml_node_t **values, struct error *error)
{
    for (size_t i = 0; keys[i]; i++)
        values[i] = NULL;
    if (!node)
        return STATUS_OK;
    if (node->type != YAML_MAPPING_NODE)
        return yaml_file_locate(file, node, NULL,
                                FAIL(error, STATUS_BAD_INPUT, "expected lines of the form 'key: value'"),
                                error);
    for (yaml_node_pair_t *pair = node->data.mapping.pairs.start; pair < node->data.mapping.pairs.top;
         pair++) {
        yaml_node_t *key = yaml_document_get_node(&file->document, pair->key);
        const char *name;
        size_t index = 0;
        TRY(yaml_file_text(file, key, NULL, &name, error));
        enum status status = name_find(name, keys, "key", &index, error);
        if (!status && values[index])
            status = FAIL(error, STATUS_BAD_INPUT, "key '%s' is repeated (first on line %zu)", name,
                          values[index]->start_mark.line + 1);
        TRY(yaml_file_locate(file, key, NULL, status, error));
        values[index] = yaml_document_get_node(&file->document, pair->value);
    }
    return STATUS_OK;
}
