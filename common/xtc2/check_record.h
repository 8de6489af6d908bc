/* The check sink writes this record in place of an event's pixels (docs/reference/formats.md). Each stream's
 * speaks of its own panels. */
#pragma once

#include "common/xtc2/builder.h"
#include "common/xtc2/datagram.h"

#define XTC2_CHECK_ALGORITHM "check"
#define CHECK_NO_FRAME UINT64_MAX
#define CHECK_NO_PIXEL UINT32_MAX

struct check_record {
    uint64_t frame;      /* that was the reference, or CHECK_NO_FRAME */
    uint64_t frame_hash; /* these panels' share of it, where check_hashes_frame() */
    uint64_t bytes;      /* that the datagram would have had */
    uint64_t score;      /* of the reference, by the trigger's twin */
    uint64_t not_finite; /* of the reference's values */
    double max_error;
    uint32_t panels_compared, panels_wrong;
    uint32_t panel, pixel; /* the first that is wrong; CHECK_NO_PIXEL where its stream or its peaks are */
    uint32_t is_stored;    /* in the file that xtc2_distinct_name() names */
};

/* The verifier makes frames 0, 1, 3, 7 and so on itself, to see that the library has made the same. */
static inline bool check_hashes_frame(uint64_t frame)
{
    return !(frame & (frame + 1));
}

enum {
    CHECK_RECORD_FIELDS = 11
};

void check_record_entries(const struct check_record *record, struct xtc2_entry entries[CHECK_RECORD_FIELDS]);

/* Returns false unless the datagram has a record with all fields. */
bool check_record_read(const struct xtc2_datagram *datagram, struct check_record *record);
