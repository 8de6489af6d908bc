/* A section gives typed values from one YAML mapping. Each getter leaves *value alone where its key is
 * absent. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/io/yaml_file.h"

enum {
    SECTION_MAX_KEYS = 16
};

struct section {
    struct yaml_file *file;
    const yaml_node_t *node; /* NULL for a section that was left out */
    const char *const *keys;
    yaml_node_t *values[SECTION_MAX_KEYS];
    struct error *error;
};

/* `keys` is NULL-terminated; the first `required` of them must be present. */
enum status section_open(struct section *section, struct yaml_file *file, const yaml_node_t *node,
                         const char *const *keys, size_t required, struct error *error);

/* Returns the key's value, or NULL where the key is absent. */
const yaml_node_t *section_value(const struct section *section, const char *key);

/* SECTION_FAIL reports bad input at the key's line, or at the section's where the key is absent. */
#define SECTION_FAIL(section, key, ...)                                                                      \
    (error_format((section)->error, __VA_ARGS__), section_locate(section, key), STATUS_BAD_INPUT)
void section_locate(const struct section *section, const char *key);

enum status section_count(const struct section *section, const char *key, uint32_t low, uint32_t high,
                          uint32_t *value);
enum status section_real(const struct section *section, const char *key, double low, double high,
                         double *value);
enum status section_flag(const struct section *section, const char *key, bool *value);
enum status section_text(const struct section *section, const char *key, char *value, size_t size);

/* Reads a list of 1 to `most` items. */
enum status section_list(const struct section *section, const char *key, uint32_t most,
                         const yaml_node_t **items, uint32_t *count);
