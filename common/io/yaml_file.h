/* These functions read a YAML file, with errors that name the file and the line. */
#pragma once

#include <yaml.h>

#include "common/base/error.h"

enum {
    YAML_FILE_MOST_BYTES = 256 << 10,
    YAML_FILE_MOST_DEPTH = 32,
    YAML_FILE_MOST_REFERENCES = 1000, /* an alias is never expanded: it is the anchor's node once more */
};

struct yaml_file {
    const char *path;
    yaml_document_t document;
    yaml_node_t *root; /* NULL in a file with nothing but comments */
};

/* `path` must outlive the file. Close only after success. */
enum status yaml_file_open(struct yaml_file *file, const char *path, struct error *error);

/* Does the same for a text, which messages call `name`. */
enum status yaml_file_parse(struct yaml_file *file, const char *text, const char *name, struct error *error);
void yaml_file_close(struct yaml_file *file);

/* Sorts a mapping's values into values[i] for keys[i] (NULL-terminated), NULL where a key is absent. An
 * unknown or repeated key is an error. */
enum status yaml_file_mapping(struct yaml_file *file, const yaml_node_t *node, const char *const *keys,
                              yaml_node_t **values, struct error *error);

enum status yaml_file_text(const struct yaml_file *file, const yaml_node_t *node, const char *key,
                           const char **text, struct error *error);

/* Puts "PATH:LINE: KEY: " before the message if `status` is a failure, and returns `status`. */
enum status yaml_file_locate(const struct yaml_file *file, const yaml_node_t *node, const char *key,
                             enum status status, struct error *error);
