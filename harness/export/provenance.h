/* A run's files hold neither its mask nor where a replay's frames came from. An export takes both from the
 * run's golden data. */
#pragma once

#include "golden/file/origins.h"
#include "golden/file/reader.h"
#include "harness/recording/recording.h"

/* The caller zeroes it first, and always closes it. */
struct provenance {
    struct golden_reader *golden; /* NULL where the run has none */
    struct golden_info info;
    char path[PATH_MAX];
    uint8_t *mask;     /* (panels, rows, cols), 1 = good; or NULL */
    double photon_kev; /* or 0 */

    struct table *origins; /* NULL unless the run was a replay */
    struct origin_columns columns;
    uint64_t next_event; /* of the golden data: where the next search begins */
};

/* `golden` is the file that the user named, or empty for the one beside `folder`. */
enum status provenance_open(struct provenance *provenance, const char *golden, const char *folder,
                            const struct recording *recording, struct error *error);

/* Creates a table of origins in `group`, or leaves *table NULL where there are none. */
enum status provenance_create_table(const struct provenance *provenance, hid_t file, const char *group,
                                    struct table **table, struct error *error);

/* Adds the origin of the event with this timestamp to such a table, which may be NULL. */
enum status provenance_add(struct provenance *provenance, uint64_t timestamp, struct table *table,
                           struct error *error);

void provenance_close(struct provenance *provenance);
