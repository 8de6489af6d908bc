/* HDF5 reads what was never written as a fill value, without a word. A survey finds out beforehand which rows
 * of a dataset that would be. A row is one index of the first axis: in a stack of frames, an event. */
#pragma once

#include "common/io/hdf5.h"

enum {
    SURVEY_MOST_ROWS = 1 << 27, /* of a dataset that lacks some */
    SURVEY_MOST_ROW_ELEMENTS = 1 << 27,
    SURVEY_MOST_DEPTH = 4, /* of virtual datasets made of virtual ones */
};

/* The caller zeroes it, and frees it with survey_free(), also after a failure. */
struct survey {
    uint8_t *unwritten;      /* a bit for each row that lacks something; NULL if none does */
    struct error cause;      /* of the first of those */
    bool lacks_sources_only; /* so all that it lacks reads as its own fill value */
    uint8_t *part_starts;    /* a bit for each row at which a source of a virtual dataset begins; or NULL */
    uint8_t *sourced;        /* by element of a row: 0 where no source ever gives it; NULL if all have one */

    struct number_type source_type; /* its own; of a virtual dataset, the widest that a source has */
    bool rows_share_storage;        /* so a row that was never written may look like one that was */
    uint64_t cache_bytes;           /* of the filtered chunks that hold one row and are needed for the next */
    uint64_t cache_chunks;
};

static inline bool row_bit(const uint8_t *bits, uint64_t row)
{
    return bits && bits[row / 8] >> row % 8 & 1;
}

/* Fails for what is not numbers, for a missing filter or source, and where no row was written. The message
 * leaves the dataset's own place to the caller. */
enum status survey_dataset(const struct dataset *dataset, struct survey *survey, struct error *error);

void survey_free(struct survey *survey);

/* Opens a dataset as dataset_open() does, but leaves the rows that it lacks to the caller. */
enum status dataset_open_surveyed(hid_t file, const char *name, struct dataset *dataset,
                                  struct survey *survey, struct error *error);

/* Lets go of the source files that a virtual dataset has opened, by opening it again. */
enum status dataset_reopen(hid_t file, const char *name, const struct survey *survey, struct dataset *dataset,
                           struct error *error);

/* The rest is shared by hdf5_survey.c and hdf5_virtual.c. */

/* Marks rows `first` to `end` as unwritten. The caller has put the cause in `error`. */
enum status survey_mark(struct survey *survey, const struct dataset *dataset, uint64_t first, uint64_t end,
                        struct error *error);

enum status survey_at_depth(const struct dataset *dataset, unsigned depth, struct survey *survey,
                            struct error *error);
enum status survey_virtual(const struct dataset *dataset, hid_t creation, unsigned depth,
                           struct survey *survey, struct error *error);

/* Fails where elements have no source, unless the fill value marks them as gaps. */
enum status survey_check_gaps(const struct dataset *dataset, const struct survey *survey,
                              struct error *error);
