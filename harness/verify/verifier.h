/* What the verifier's checks share. Each records what is wrong and goes on; a status other than STATUS_OK
 * means that there can be no verdict. */
#pragma once

#include <inttypes.h>

#include "golden/golden_reader.h"
#include "harness/recording.h"
#include "harness/verify/verify.h"

#define NO_EVENT UINT64_MAX

enum {
    FAILURES_KEPT = 20
};

/* Places the files' events among the golden ones. */
struct event_search {
    uint64_t next;       /* every event before it has been seen, or found missing */
    uint64_t last_found; /* where the next search starts */
    uint8_t *missing;    /* a bit for each event; NULL until one is missing */
};

struct verifier {
    const struct verify_request *request;
    struct verdict *verdict;
    struct error *error;

    struct golden_reader *golden;
    struct golden_info info;
    struct xtc2_run *run;
    struct recording recording;
    uint64_t file_bytes;

    struct event_search search;
    uint64_t last_timestamp;
    enum transition last_transition;
    bool begun;

    void *configure; /* a copy of the first stream's */
    size_t configure_size;

    struct pixel_check *pixels; /* NULL unless Configure fits the golden data */
    struct checksum_check *checksums;
    struct xtc2_reader *smalldata[XTC2_MAX_STREAMS]; /* NULL after its first failure */
};

/* verdict.c */

/* Counts a failure. Returns its object, to add keys to, or NULL if enough are kept already. */
json_t *verdict_record(struct verdict *verdict, const char *check, uint64_t event, const char *message);

/* verify.c */

/* Comes after the failures of the pixels that are still queued, so that failures are in file order. */
void verifier_fail(struct verifier *verifier, const char *check, uint64_t event, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* Turns STATUS_WRONG_DATA, with its message in verifier->error, into a failure; returns any other status. */
enum status verifier_absorb(struct verifier *verifier, const char *check, uint64_t event, enum status status);

/* ledger.c */

/* Books an event. *index is NO_EVENT for a foreign or repeated one. */
enum status ledger_enter(struct verifier *verifier, const struct xtc2_event *event, uint64_t *index,
                         uint64_t *frame);

/* Reports the events before this time that have not come. */
enum status ledger_reach(struct verifier *verifier, uint64_t timestamp);

/* Reports every event that has not come, and balances the ledger. */
enum status ledger_close(struct verifier *verifier);

/* headers.c */

void headers_check(struct verifier *verifier, const struct xtc2_event *event, uint64_t index);
void headers_check_end(struct verifier *verifier);

/* smalldata.c */

enum status smalldata_open(struct verifier *verifier);

/* A NULL event is the end of the run. */
enum status smalldata_check(struct verifier *verifier, const struct xtc2_event *event, uint64_t index);

/* pixels.c */

enum status pixels_create(struct verifier *verifier);

/* Queues every panel of an event, to be decoded and compared with a golden frame. */
enum status pixels_queue(struct verifier *verifier, const struct panel_stream *streams, uint64_t event,
                         uint64_t frame);

/* Judges what is queued. */
void pixels_flush(struct verifier *verifier);

/* Flushes, and writes the sample if one is asked for. */
enum status pixels_finish(struct verifier *verifier);
void pixels_destroy(struct pixel_check *check);

/* checksums.c */

enum status checksums_check(struct verifier *verifier, const struct xtc2_event *event,
                            const struct xtc2_block *block, uint64_t index, uint64_t frame);
void checksums_check_end(struct verifier *verifier);
void checksums_destroy(struct checksum_check *check);
