/* These put beamrig's records into XTC2 datagrams (docs/reference/formats.md). */
#pragma once

#include "common/xtc2/check_record.h"
#include "pipeline/ingest/arrival.h"
#include "pipeline/record/stream_share.h"

struct xtc2_datagram_header datagram_header(const struct arrival *arrival);

/* Each adds to a datagram that has been begun. */
enum status datagram_add_configure(struct xtc2_builder *builder, const struct pipeline_run *run,
                                   const struct stream_share *share, struct error *error);
void datagram_add_run_info(struct xtc2_builder *builder, uint32_t number);
void datagram_add_chunk_info(struct xtc2_builder *builder, const char *file_name, uint32_t chunk);
void datagram_add_offset_names(struct xtc2_builder *builder);
void datagram_add_offset(struct xtc2_builder *builder, uint64_t offset, uint64_t bytes);
void datagram_add_checksum(struct xtc2_builder *builder, uint64_t checksum, uint64_t bytes);
void datagram_add_check(struct xtc2_builder *builder, const struct check_record *record);

/* Makes the whole Configure of a rank that writes one stream. */
enum status datagram_make_configure(struct xtc2_builder *builder, const struct pipeline_run *run,
                                    const struct arrival *arrival, struct error *error);

/* Begins an event's datagram, with the trigger's decision where the run has one. */
void datagram_begin_event(struct xtc2_builder *builder, const struct pipeline_run *run,
                          const struct arrival *arrival);

enum {
    PEAK_FIELDS = 5 /* of 4 bytes each */
};

/* `columns` holds `count` panels, then as many rows, and so on. */
void datagram_add_peaks(struct xtc2_builder *builder, const uint32_t *columns, uint32_t count);

/* Gives what comes before a panel's stream in an event; `codec` is the run's, or raw. */
struct xtc2_array_head datagram_stream_head(const struct pipeline_run *run, enum codec codec, uint32_t panel,
                                            uint32_t bytes);
