/* This header lays out XTC2's bytes, and gives the names under which beamrig stores a run in them
 * (docs/reference/formats.md). Nothing in a file is aligned: copy these structs in and out. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum xtc2_type {
    XTC2_PARENT,
    XTC2_SHAPES_DATA,
    XTC2_SHAPES,
    XTC2_DATA,
    XTC2_NAMES,
};

enum xtc2_data_type {
    XTC2_U8,
    XTC2_U16,
    XTC2_U32,
    XTC2_U64,
    XTC2_I8,
    XTC2_I16,
    XTC2_I32,
    XTC2_I64,
    XTC2_F32,
    XTC2_F64,
    XTC2_CHARSTR,
    XTC2_ENUMVAL,
    XTC2_ENUMDICT,
    XTC2_F16,
    XTC2_DATA_TYPES,
};

enum xtc2_damage {
    DAMAGE_TRUNCATED = 1 << 0,
    DAMAGE_OUT_OF_ORDER = 1 << 1,
    DAMAGE_OUT_OF_SYNCH = 1 << 2,
    DAMAGE_CORRUPTED = 1 << 3,
    DAMAGE_DROPPED_CONTRIBUTION = 1 << 4,
    DAMAGE_MISSING_DATA = 1 << 5,
    DAMAGE_TIMED_OUT = 1 << 6,
};

enum {
    XTC2_NAME_SIZE = 256,
    XTC2_MAX_RANK = 5,
    XTC2_TYPE_MASK = 0xFFF,
    XTC2_TRANSITION_SHIFT = 24, /* in env */
};

struct xtc2_container {
    uint32_t source; /* the NamesId, in Names and ShapesData */
    uint16_t damage;
    uint16_t type;
    uint32_t extent; /* this header and its payload */
};

struct xtc2_datagram_header {
    uint64_t timestamp;
    uint32_t env;
    struct xtc2_container root;
};

/* This record follows the container header of a Names, and the field records follow it. */
struct xtc2_names_record {
    uint32_t arrays;
    char detector_type[XTC2_NAME_SIZE];
    char detector_name[XTC2_NAME_SIZE];
    char detector_id[XTC2_NAME_SIZE];
    char algorithm[XTC2_NAME_SIZE];
    uint32_t version;
    uint32_t segment;
};

struct xtc2_field_record {
    char algorithm[XTC2_NAME_SIZE];
    uint32_t version;
    char name[XTC2_NAME_SIZE];
    uint32_t type;
    uint32_t rank;
};

static inline unsigned xtc2_element_size(enum xtc2_data_type type)
{
    static const uint8_t sizes[XTC2_DATA_TYPES] = {1, 2, 4, 8, 1, 2, 4, 8, 4, 8, 1, 4, 4, 2};
    return sizes[type];
}

#define XTC2_EXPERIMENT "beamrig"
#define XTC2_RUN 1

/* As in SLAC's DAQ, an Enable begins the next chunk once this one is half full: of 500 GiB, or of
 * `chunk_events` unless that is 0. */
static inline bool xtc2_chunk_is_due(uint64_t bytes, uint64_t events, uint64_t chunk_events)
{
    return bytes > UINT64_C(250) << 30 || (chunk_events && events >= chunk_events - chunk_events / 2);
}

/* Under this algorithm, Configure describes a segment's streams. */
#define XTC2_LAYOUT_ALGORITHM "beamrig"

/* Streams that hold the same panels, and take turns at their events, say so under this algorithm. */
#define XTC2_TURNS_ALGORITHM "turns"

/* A stream with only some of the run's panels gives their whole number under this algorithm. */
#define XTC2_WHOLE_ALGORITHM "whole"

/* The hash sink writes this algorithm in place of an event, and keeps each distinct event once, in the file
 * that xtc2_distinct_name() names. */
#define XTC2_CHECKSUM_ALGORITHM "checksum"

static inline void xtc2_distinct_name(unsigned stream, char *name, size_t size)
{
    if (stream)
        snprintf(name, size, "distinct-%u.xtc2", stream);
    else
        snprintf(name, size, "distinct.xtc2");
}

/* The algorithms of this detector hold the trigger's settings, decisions and peaks. */
#define XTC2_TRIGGER_DETECTOR "trigger"
