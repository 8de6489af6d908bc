/* The detector in an XTC2 run (docs/formats.md): what Configure says about its panels, and each event's
 * streams. Whatever the files get wrong is STATUS_WRONG_DATA. */
#pragma once

#include "common/xtc2/run.h"
#include "golden/decode.h"

struct recording {
    char detector[XTC2_NAME_SIZE];
    enum codec codec;
    uint32_t panels, rows, cols;
    float error_bound;
    struct stream_layout *layouts; /* by panel */
};

struct panel_stream {
    const uint8_t *bytes;
    size_t size;
};

/* Starts from a zeroed recording; free it always. */
enum status recording_describe(struct recording *recording, const struct xtc2_event *configure,
                               struct error *error);
void recording_free(struct recording *recording);

/* Fails unless every panel is there once. The streams hold as long as the event. */
enum status recording_find_streams(const struct recording *recording, const struct xtc2_event *event,
                                   struct panel_stream streams[DETECTOR_MAX_PANELS], struct error *error);

/* What the hash sink wrote in place of the event's streams, or NULL. */
const struct xtc2_block *recording_find_checksum(const struct xtc2_event *event);

static inline size_t recording_pixels(const struct recording *recording)
{
    return (size_t)recording->rows * recording->cols;
}
