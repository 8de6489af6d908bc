/* An input's bytes, which a target may begin by taking its settings from. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/error.h"

#define REQUIRE(condition)                                                                                   \
    do {                                                                                                     \
        if (!(condition)) {                                                                                  \
            fprintf(stderr, "%s:%d: broken: %s\n", __FILE__, __LINE__, #condition);                          \
            abort();                                                                                         \
        }                                                                                                    \
    } while (0)

struct input {
    const uint8_t *bytes;
    size_t size;
};

/* Both give zeros after the end. */
uint32_t input_u8(struct input *input);
uint32_t input_u16(struct input *input);

/* Of exactly this size, so that ASan sees any byte beyond. The caller frees it. */
void *exact_memory(size_t bytes);

/* The same bytes for parsers that take files. The path holds until the next call. */
FILE *input_file(struct input input);
const char *input_path(struct input input);

/* Whether the call succeeded. A refusal must give a reason, and must not blame the host. */
bool accepted(enum status status, struct error *error);
