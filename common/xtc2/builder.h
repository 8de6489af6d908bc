/* A builder makes XTC2 datagrams in memory. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "common/base/error.h"
#include "common/xtc2/format.h"

/* An entry is a field of a Names container. For a ShapesData it also has the field's value. */
struct xtc2_entry {
    const char *name;
    enum xtc2_data_type type;
    uint32_t rank;
    uint32_t shape[XTC2_MAX_RANK];
    const void *value;
};

struct xtc2_record {
    uint32_t id; /* the NamesId */
    const char *detector_name, *detector_type, *detector_id, *algorithm;
    uint32_t version, segment;
    const struct xtc2_entry *entries;
    size_t count;
};

/* A builder starts zeroed, and keeps its memory from one datagram to the next. */
struct xtc2_builder {
    uint8_t *bytes;
    size_t size, capacity;
    bool out_of_memory;
};

/* This head comes before the bytes of an array that is the only field of its ShapesData. */
struct xtc2_array_head {
    struct xtc2_container shapes_data, shapes;
    uint32_t shape[XTC2_MAX_RANK];
    struct xtc2_container data;
};

void xtc2_build_begin(struct xtc2_builder *builder, const struct xtc2_datagram_header *header);
void xtc2_build_names(struct xtc2_builder *builder, const struct xtc2_record *record);
void xtc2_build_data(struct xtc2_builder *builder, const struct xtc2_record *record);

/* Makes the bytes a whole datagram. More may be added after it, and ended again. */
enum status xtc2_build_end(struct xtc2_builder *builder, struct error *error);
void xtc2_build_free(struct xtc2_builder *builder);

struct xtc2_array_head xtc2_build_array_head(uint32_t id, const uint32_t shape[XTC2_MAX_RANK],
                                             uint32_t bytes);
