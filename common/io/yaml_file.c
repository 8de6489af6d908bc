#include "common/io/yaml_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <poll.h>
#include <stdbool.h>
#include <stdint.h>
#include <unistd.h>

#include "common/base/process.h"
#include "common/base/text.h"

/* Of the faulty line and the one before: what looks like a space in an editor, and is none to YAML. */
static const char *invisible_cause(const yaml_parser_t *parser)
{
    const uint8_t *at = parser->input.string.start, *end = parser->input.string.end;
    bool indenting = true;
    for (size_t line = 0; at < end && line <= parser->problem_mark.line; line += *at++ == '\n') {
        if (line + 1 >= parser->problem_mark.line && indenting && *at == '\t')
            return "; indent with spaces, not tabs";
        if (line + 1 >= parser->problem_mark.line && end - at > 1 && !memcmp(at, NO_BREAK_SPACE, 2))
            return "; a no-break space (U+00A0) is no space to YAML";
        indenting = *at == '\n' || (indenting && *at == ' ');
    }
    return "";
}

static enum status load(yaml_parser_t *parser, yaml_document_t *document, const char *path,
                        struct error *error)
{
    if (yaml_parser_load(parser, document))
        return STATUS_OK;
    if (parser->error == YAML_READER_ERROR)
        return FAIL(error, STATUS_BAD_INPUT, "%s: byte %zu: %s; save it as UTF-8 text", path,
                    parser->problem_offset, parser->problem);
    if (!parser->problem)
        return FAIL_NO_MEMORY(error);
    return FAIL(error, STATUS_BAD_INPUT, "%s:%zu: %s%s", path, parser->problem_mark.line + 1, parser->problem,
                invisible_cause(parser));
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

/* Before anything is built, since libyaml's time grows with the square of each of these. It leaves what is
 * malformed to load(). */
static enum status check_limits(yaml_parser_t *parser, struct yaml_file *file, struct error *error)
{
    int depth = 0, references = 0;
    for (yaml_token_t token; yaml_parser_scan(parser, &token) && token.type;) {
        const yaml_token_type_t type = token.type;
        const size_t line = token.start_mark.line + 1;
        yaml_token_delete(&token);
        depth += type == YAML_BLOCK_MAPPING_START_TOKEN || type == YAML_BLOCK_SEQUENCE_START_TOKEN ||
                 type == YAML_FLOW_MAPPING_START_TOKEN || type == YAML_FLOW_SEQUENCE_START_TOKEN;
        depth -= depth && (type == YAML_BLOCK_END_TOKEN || type == YAML_FLOW_MAPPING_END_TOKEN ||
                           type == YAML_FLOW_SEQUENCE_END_TOKEN);
        references +=
            type == YAML_ANCHOR_TOKEN || type == YAML_ALIAS_TOKEN || type == YAML_TAG_DIRECTIVE_TOKEN;
        if (depth > YAML_FILE_MOST_DEPTH)
            return FAIL(error, STATUS_BAD_INPUT, "%s:%zu: lists and mappings are nested more than %d deep",
                        file->path, line, YAML_FILE_MOST_DEPTH);
        if (references > YAML_FILE_MOST_REFERENCES)
            return FAIL(error, STATUS_BAD_INPUT, "%s:%zu: more than %d anchors, aliases and %%TAG lines",
                        file->path, line, YAML_FILE_MOST_REFERENCES);
    }
    return STATUS_OK;
}

static enum status load_only_document(yaml_parser_t *parser, struct yaml_file *file, struct error *error)
{
    TRY(load(parser, &file->document, file->path, error));
    file->root = yaml_document_get_root_node(&file->document);
    enum status status = refuse_second_document(parser, file->path, error);
    if (status)
        yaml_file_close(file);
    return status;
}

typedef enum status pass_function(yaml_parser_t *parser, struct yaml_file *file, struct error *error);

static enum status pass_over(const uint8_t *text, size_t bytes, pass_function *pass, struct yaml_file *file,
                             struct error *error)
{
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser))
        return FAIL_NO_MEMORY(error);
    yaml_parser_set_input_string(&parser, text, bytes);
    enum status status = pass(&parser, file, error);
    yaml_parser_delete(&parser);
    return status;
}

/* A pipe with no writer reads as if it had ended, so one gets a moment to turn up. */
static enum status read_all(int input, const char *path, uint8_t *text, size_t *bytes, struct error *error)
{
    enum {
        WRITER_MS = 2000
    };
    for (*bytes = 0; *bytes <= YAML_FILE_MOST_BYTES;) {
        ssize_t got = read(input, text + *bytes, YAML_FILE_MOST_BYTES + 1 - *bytes);
        struct pollfd wait = {input, POLLIN, 0};
        if (got < 0 && errno != EAGAIN)
            return FAIL(error, STATUS_BAD_INPUT, "%s: %s", path, strerror(errno));
        if (got > 0)
            *bytes += (size_t)got;
        else if (!poll(&wait, 1, got ? (int)fmin(1e3 * process_timeout(), INT_MAX) : WRITER_MS))
            return FAIL(error, STATUS_BAD_INPUT,
                        "%s is not a regular file, and nothing was written to it in time", path);
        else if (!got && (*bytes || !(wait.revents & POLLIN) || lseek(input, 0, SEEK_CUR) >= 0))
            break;
    }
    return STATUS_OK;
}

static enum status parse(const uint8_t *text, size_t bytes, struct yaml_file *file, struct error *error)
{
    TRY(pass_over(text, bytes, check_limits, file, error));
    return pass_over(text, bytes, load_only_document, file, error);
}

/* The input may be a pipe, which has no size and cannot be read twice. */
static enum status read_input(int input, uint8_t *text, struct yaml_file *file, struct error *error)
{
    size_t bytes;
    TRY(read_all(input, file->path, text, &bytes, error));
    if (bytes > YAML_FILE_MOST_BYTES)
        return FAIL(error, STATUS_BAD_INPUT, "%s is larger than the %d KiB that a YAML file may have",
                    file->path, YAML_FILE_MOST_BYTES >> 10);
    return parse(text, bytes, file, error);
}

enum status yaml_file_open(struct yaml_file *file, const char *path, struct error *error)
{
    int input = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (input < 0)
        return FAIL(error, STATUS_BAD_INPUT, "%s: %s", path, strerror(errno));
    file->path = path;
    uint8_t *text = malloc(YAML_FILE_MOST_BYTES + 1);
    enum status status = text ? read_input(input, text, file, error) : FAIL_NO_MEMORY(error);
    free(text);
    close(input);
    return status;
}

enum status yaml_file_parse(struct yaml_file *file, const char *text, const char *name, struct error *error)
{
    file->path = name;
    return parse((const uint8_t *)text, strlen(text), file, error);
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
    /* An escaped NUL would cut the text short without a word. */
    if (node->type != YAML_SCALAR_NODE || !node->data.scalar.length ||
        memchr(node->data.scalar.value, 0, node->data.scalar.length)) {
        yaml_file_locate(file, node, key, FAIL(error, STATUS_BAD_INPUT, "expected a single value"), error);
        return STATUS_BAD_INPUT;
    }
    *text = (const char *)node->data.scalar.value;
    return STATUS_OK;
}

/* A value's own line may be a later one, or that of an anchor. */
static size_t first_line_of_key(struct yaml_file *file, const yaml_node_t *mapping, const char *name)
{
    for (const yaml_node_pair_t *pair = mapping->data.mapping.pairs.start;; pair++) {
        const yaml_node_t *key = yaml_document_get_node(&file->document, pair->key);
        if (names_equal((const char *)key->data.scalar.value, name))
            return key->start_mark.line + 1;
    }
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
                          first_line_of_key(file, node, name));
        TRY(yaml_file_locate(file, key, NULL, status, error));
        values[index] = yaml_document_get_node(&file->document, pair->value);
    }
    return STATUS_OK;
}
