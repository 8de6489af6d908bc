#pragma once

#include <jansson.h>

#include "common/base/error.h"

/* Saving takes over the caller's reference to `json`. */
enum status json_file_save(json_t *json, const char *path, struct error *error);
enum status json_file_load(const char *path, json_t **json, struct error *error);

/* Works as json_unpack(), and names `path` where a key is missing or has the wrong type. */
enum status json_take(json_t *json, const char *path, struct error *error, const char *format, ...);

/* JSON holds only UTF-8, which a user's file name need not be. */
static inline json_t *json_text_or_null(const char *text)
{
    json_t *json = json_string(text);
    return json ? json : json_null();
}

static inline double json_number_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

/* Returns the text under `key`, or an empty text where there is none. */
static inline const char *json_text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}
