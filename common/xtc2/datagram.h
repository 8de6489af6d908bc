/* These functions find the values in a datagram whose extents and shapes have been checked. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "common/base/error.h"
#include "common/detector/timing.h"
#include "common/xtc2/format.h"

enum {
    XTC2_MAX_DATAGRAM = 512 << 20,
    XTC2_MAX_DEPTH = 16,       /* of containers in containers */
    XTC2_MAX_BLOCKS = 1 << 16, /* Names, and ShapesData, in one datagram */
    XTC2_MAX_FIELDS = 1 << 18, /* of all Names in a Configure */
};

/* Every text in these names ends with a NUL, and has '?' for each byte that is not printable ASCII. */
struct xtc2_names {
    uint32_t id;
    struct xtc2_names_record record;
    size_t field_count;
    struct xtc2_field_record fields[];
};

/* A block is one ShapesData: the values of one detector, segment and algorithm. */
struct xtc2_block {
    const struct xtc2_names *names;
    const uint8_t *start, *shapes, *data;
    size_t shapes_bytes, data_bytes;
};

struct xtc2_datagram {
    const char *file; /* its name, without the folder */
    uint64_t offset, size;
    const uint8_t *bytes;
    struct xtc2_datagram_header header;
    enum transition transition;
    uint16_t damage; /* of all its containers together */

    const struct xtc2_names *const *names; /* that the latest Configure declared, in its order */
    size_t names_count;
    const struct xtc2_block *blocks;
    size_t block_count;
};

struct xtc2_value {
    const struct xtc2_field_record *field;
    uint32_t shape[XTC2_MAX_RANK];
    const uint8_t *data; /* not aligned */
    uint64_t elements, bytes;
};

/* A cursor goes through a block's values in order. Start it as {.block = block}. */
struct xtc2_cursor {
    const struct xtc2_block *block;
    size_t field, shapes_used, data_used;
};

static inline enum transition xtc2_transition_of(uint32_t env)
{
    return (enum transition)((env >> XTC2_TRANSITION_SHIFT) % TRANSITION_IDS);
}

/* Returns false after the last field, or at one that the block is too small for; the reader refuses such a
 * block. */
bool xtc2_next_value(struct xtc2_cursor *cursor, struct xtc2_value *value);

/* Returns false unless the block has this field, with this type and, if `rank` is not negative, this rank. */
bool xtc2_find_value(const struct xtc2_block *block, const char *name, enum xtc2_data_type type, int rank,
                     struct xtc2_value *value);

/* Returns the first block of this detector and algorithm, or NULL. */
const struct xtc2_block *xtc2_find_block(const struct xtc2_datagram *datagram, const char *detector,
                                         const char *algorithm);

/* Returns the next block with the same detector and algorithm as `block`, or NULL. */
const struct xtc2_block *xtc2_find_next_block(const struct xtc2_datagram *datagram,
                                              const struct xtc2_block *block);

/* Copies a CHARSTR field. It returns false if there is none, or it does not fit. */
bool xtc2_find_text(const struct xtc2_block *block, const char *name, char text[XTC2_NAME_SIZE]);

/* Says "FILE, byte N: ..." of a place in the datagram. */
void xtc2_error_at(struct error *error, const struct xtc2_datagram *datagram, const uint8_t *place,
                   const char *format, ...) __attribute__((format(printf, 4, 5)));

#define XTC2_FAIL_AT(...) (xtc2_error_at(__VA_ARGS__), STATUS_WRONG_DATA)

/* With these two, printf writes a timestamp as seconds and nanoseconds. */
#define XTC2_TIME_FORMAT "%u.%09u"
#define XTC2_TIME(timestamp) (unsigned)((timestamp) >> 32), (unsigned)((timestamp)&UINT32_MAX)
