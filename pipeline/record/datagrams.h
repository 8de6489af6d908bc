/* What beamrig puts into XTC2 datagrams (docs/formats.md). */
#pragma once

#include "common/constants.h"
#include "common/options.h"
#include "common/xtc2/builder.h"
#include "pipeline/ingest/arrival.h"

struct run_description {
    const struct options *options;
    const struct detector *detector;
    const struct constants *constants;
};

struct xtc2_datagram_header datagram_header(const struct arrival *arrival);

/* Each adds to a datagram that has been begun. */
enum status datagram_add_configure(struct xtc2_builder *builder, const struct run_description *run,
                                   struct error *error);
void datagram_add_run_info(struct xtc2_builder *builder);
void datagram_add_chunk_info(struct xtc2_builder *builder, const char *file_name, uint32_t chunk);
void datagram_add_offset_names(struct xtc2_builder *builder);
void datagram_add_offset(struct xtc2_builder *builder, uint64_t offset, uint64_t bytes);
void datagram_add_checksum(struct xtc2_builder *builder, uint64_t checksum, uint64_t bytes);

/* What comes before a panel's stream in an event. */
struct xtc2_array_head datagram_stream_head(const struct run_description *run, uint32_t panel,
                                            uint32_t bytes);
