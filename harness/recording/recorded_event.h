/* These read what an event of an XTC2 run holds (docs/reference/formats.md). Whatever the files get wrong is
 * STATUS_WRONG_DATA. */
#pragma once

#include "harness/recording/recording.h"

struct recorded_decision {
    uint64_t score;
    bool keep;      /* always, without a trigger */
    bool prescaled; /* by env, in any stream */
};

struct panel_stream {
    const uint8_t *bytes;
    size_t size;
};

struct listed_peak {
    uint32_t panel;
    struct peak peak;
};

/* A part is one stream's share of a written event, valid as long as its datagram is. The other streams'
 * panels have no bytes. */
struct event_part {
    uint64_t timestamp;
    struct panel_stream reduced[DETECTOR_MAX_PANELS];
    struct panel_stream raw[DETECTOR_MAX_PANELS]; /* besides; none with codec `raw` */
    bool has_raw;                                 /* of all its panels, or else of none */

    struct panel_stream peak_data; /* the whole payload; no bytes unless the run lists peaks */
    const uint8_t *peak_columns[5];
    size_t peak_count;
};

/* Fails where a stream has no decision or the streams disagree, and then leaves an event that is kept. */
enum status event_read_decision(const struct recording *recording, const struct xtc2_event *event,
                                struct recorded_decision *decision, struct error *error);

static inline bool decision_is_veto(const struct recorded_decision *decision)
{
    return !decision->keep && !decision->prescaled;
}

/* Fails if a vetoed event holds pixels, peaks or a checksum of them. */
enum status event_check_vetoed(const struct recording *recording, const struct xtc2_event *event,
                               struct error *error);

/* Fails if a transition other than L1Accept holds pixels, or BeginRun lacks the run's information. */
enum status event_check_transition(const struct recording *recording, const struct xtc2_event *event,
                                   struct error *error);

/* Fails unless each panel of the stream is there once, and the peaks if the run lists them. */
enum status event_read_part(const struct recording *recording, const struct xtc2_event *event, size_t stream,
                            struct event_part *part, struct error *error);

/* Finds each panel's raw words, or leaves it without bytes. SLAC's prescaled events need not have them. */
enum status event_find_raw(const struct recording *recording, const struct xtc2_event *event,
                           struct panel_stream *raw, struct error *error);

struct listed_peak event_part_peak(const struct event_part *part, size_t index);

/* Decodes one of a part's `raw` arrays into image order. */
enum status event_decode_raw(const struct recording *recording, uint32_t panel,
                             const struct panel_stream *raw, uint16_t *words, struct error *error);

/* Finds what the hash sink wrote in place of a datagram's pixels, or NULL. */
const struct xtc2_block *event_find_checksum(const struct xtc2_datagram *datagram);
