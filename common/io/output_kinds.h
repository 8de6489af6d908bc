/* A file is replaced only by one of its own kind, and its content shows whether beamrig wrote it. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>

#include "common/base/error.h"

#define EXPORT_ATTRIBUTE "beamrig_export"

struct output_mark {
    const char *bytes;
    size_t size;
};

struct output_kind {
    const char *name;
    const char *attribute;       /* that the root of such an HDF5 file has */
    struct output_mark marks[2]; /* that any other such file has near its start */
    bool lacks_signature;        /* it looks like a user's own file, so it is never replaced */
    bool is_record;              /* it tells what happened up to an interruption, so it grows in place */
    bool is_redrawn;             /* it is made from other files, so it is replaced without --force */
};

extern const struct output_kind output_golden, output_golden_record, output_export, output_geometry,
    output_constants, output_capture, output_bare, output_sample, output_scenario, output_page,
    output_counters, output_verdict, output_sweep, output_bench, output_findings, output_emulator_counts,
    output_pipeline_figures;

bool output_is_of_kind(const char *path, const struct output_kind *kind);
