/* These counts say what became of a run's packets. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"

/* The frames' packets are placed + lost + late + dropped_by_host. */
struct packet_counts {
    uint64_t placed;
    uint64_t lost; /* never seen */
    uint64_t late; /* seen only after their frame had been given up */
    uint64_t dropped_by_host;
    uint64_t repeated, foreign;
    uint64_t whole_frames, partial_frames, absent_frames;
    uint64_t heard; /* all but the foreign ones, also of frames that are still open */
    bool knows_drops;
    char first_foreign[128];
};

void packet_counts_add_foreign(struct packet_counts *counts, uint32_t bytes, const char *flaw);

static inline uint64_t packet_counts_frames(const struct packet_counts *counts)
{
    return counts->whole_frames + counts->partial_frames + counts->absent_frames;
}

json_t *packet_counts_to_json(const struct packet_counts *counts);
enum status packet_counts_from_json(json_t *json, const char *path, struct packet_counts *counts,
                                    struct error *error);

struct packet_summary {
    char text[400];
};

struct packet_summary packet_counts_summary(const struct packet_counts *counts);

/* Fails with the cause if a frame lacks packets: as too slow where the host dropped some, and no more were
 * lost than `planted`. */
enum status packet_counts_check(const struct packet_counts *counts, uint64_t planted, struct error *error);
