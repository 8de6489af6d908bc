/* The verifier's checks share this state. Each records what is wrong and goes on; a status other than
 * STATUS_OK means that there can be no verdict. */
#pragma once

#include <inttypes.h>

#include "common/device/choice.h"
#include "common/io/hdf5.h"
#include "golden/check/checker.h"
#include "golden/file/reader.h"
#include "harness/recording/recorded_event.h"
#include "harness/recording/stage_reference.h"
#include "harness/verify/verify.h"

#define NO_EVENT UINT64_MAX

enum {
    FAILURES_KEPT = 20
};

/* This places the files' events among the golden ones. */
struct event_search {
    uint64_t first;      /* of the events that are judged */
    uint64_t next;       /* every event before it has been seen, or found missing */
    uint64_t found;      /* events, each counted once */
    uint64_t last_found; /* where the next search starts */
    uint8_t *missing;    /* a bit for each event; NULL until one is missing */
};

/* This is what the golden data says of an event. */
struct sent_event {
    uint64_t index; /* NO_EVENT for a transition, and for a foreign or repeated event */
    uint64_t frame;
    bool hit, prescaled;
};

/* This is what the triggers' twins make of one golden panel. */
struct twin_panel {
    uint32_t score, peak_count;
    struct peak *peaks;
};

/* A plug-in stage's result for the last of these written events depends on all of them. */
struct stage_window {
    uint32_t events;
    uint64_t first_number;
    uint64_t frames[BEAMRIG_MOST_WINDOW], timestamps[BEAMRIG_MOST_WINDOW];
};

enum check_depth {
    NOT_CHECKED,
    CHECKED_BY_HEADER, /* outside the hash sink's sample */
    CHECKED_BY_CHECKSUM,
    CHECKED_BY_PIXELS,
};

struct stream_check {
    void *configure; /* a copy */
    size_t configure_size;
    struct checksum_check *checksums;
    struct xtc2_reader *smalldata; /* NULL after its first failure */
};

#define DAMAGE_OF_TIME_OUT (DAMAGE_DROPPED_CONTRIBUTION | DAMAGE_TIMED_OUT)

struct delays {
    unsigned damage;             /* A busy host explains these bits of the present event. */
    uint64_t dropped, timed_out; /* These count events. */
};

struct plan_check {
    json_t *settings;  /* the golden file's, with the request's in their place */
    float error_bound; /* that was asked for, or 0 */
    json_t *files;     /* The keys are the files that belong to the run. */
    uint64_t next_transition;
    uint64_t from, until;   /* the times between which all is judged */
    uint64_t configured_at; /* the time of the last Configure that was sent, so far */
    uint64_t chunk_events;  /* in the present chunk */
};

struct verifier {
    const struct verify_request *request;
    struct verdict *verdict;
    struct error *error;

    struct golden_reader *golden;
    struct golden_info info;
    struct recipe_drawer *recipe;     /* NULL where the golden file stores every frame */
    struct xtc2_first_chunks members; /* one file of each run in the folder */
    size_t run_index;                 /* of the one that is being read */
    struct xtc2_run *run;
    uint64_t configured_at; /* the time of its Configure */
    struct recording recording;
    uint64_t file_bytes, transition_bytes;

    struct plan_check plan;
    struct event_search search;
    struct delays delays;
    uint64_t last_timestamp;
    enum transition last_transition;
    bool begun;
    bool
        out_of_sequence; /* The present datagram has failed for its place or time, which is said only once. */

    struct device device;          /* either back end, once there are pixels */
    struct gpu_check *gpu;         /* NULL on the CPU */
    struct pixel_check *pixels;    /* NULL unless Configure fits the golden data */
    struct twins *twins;           /* NULL where neither scores nor peaks are needed */
    struct fidelity *fidelity;     /* NULL unless there are pixels and limits */
    struct repeats *repeats;       /* NULL unless equal streams may come again */
    struct checked *checked;       /* NULL but for the check sink's files */
    struct stage_reference *stage; /* NULL without one */
    struct stage_window stage_window;
    bool wrong_unheeded; /* Callers that need no answer pass this as `wrong`. */
    struct stream_check streams[XTC2_MAX_STREAMS];
};

static inline bool verifier_is_steered(const struct verifier *verifier)
{
    return verifier->info.plan && !verifier->info.plan->run;
}

static inline bool fault_takes_pixels(unsigned signs)
{
    return signs & (DAMAGE_TRUNCATED | DAMAGE_CORRUPTED | DAMAGE_MISSING_DATA);
}

/* delays.c */

/* Gives the bits of an event's damage that no planted fault explains, and a busy host does. */
unsigned delays_explain(const struct verifier *verifier, uint64_t event, unsigned damage);

/* Missing packets are judged before the files, since they are the cause of what those lack. */
void delays_judge_packets(struct verifier *verifier);
void delays_judge(struct verifier *verifier);

/* faults.c */

enum status faults_open(struct verifier *verifier);

/* Gives the signs that the event must show, which are 0 where it has no fault. */
unsigned faults_expect(const struct verdict *verdict, uint64_t event);
void faults_see(struct verdict *verdict, uint64_t event, unsigned signs);

/* Judges each planted fault, and the pipeline's counters. */
enum status faults_judge(struct verifier *verifier);
void faults_print(const struct verdict *verdict, FILE *to);

/* verdict.c */

const char *verdict_unit(bool words);

/* Counts a failure. Returns its object, to add keys to, or NULL if enough are kept already. */
json_t *verdict_record(struct verdict *verdict, enum failure_class kind, const char *check, uint64_t event,
                       const char *message);

/* verify.c */

/* Does the work of verify_run() in this process. */
enum status verify_here(const struct verify_request *request, struct verdict *verdict, struct error *error);

/* Records wrong data. Pixels that are still queued are judged first, so that failures are in file order. */
void verifier_fail(struct verifier *verifier, const char *check, uint64_t event, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* Turns STATUS_WRONG_DATA, with its message in verifier->error, into a failure; returns any other status. */
enum status verifier_absorb(struct verifier *verifier, const char *check, uint64_t event, enum status status);

/* ledger.c */

/* Leaves out the golden events that lie outside the plan's times. */
enum status ledger_open(struct verifier *verifier);

/* Books an event, and says which it is. */
enum status ledger_enter(struct verifier *verifier, const struct xtc2_event *event, struct sent_event *sent);

/* Reports the events before this time that have not come. */
enum status ledger_reach(struct verifier *verifier, uint64_t timestamp);

/* Reports every event that has not come, and balances the ledger. */
enum status ledger_close(struct verifier *verifier);

/* plan.c */

enum status plan_check_open(struct verifier *verifier);

/* Checks the recording's settings, and its detector's identity and tiles. */
enum status plan_check_configure(struct verifier *verifier, const struct xtc2_event *configure);

/* Notes the event's files, and checks the transitions so far against those that were sent. */
enum status plan_check_event(struct verifier *verifier, const struct xtc2_event *event, uint64_t index);

/* Notes the files that belong to a run beside its streams. */
/* Call this at the end of a run's files. A reset leaves them without EndRun. */
enum status plan_check_reset(struct verifier *verifier, bool *was_reset);
enum status plan_check_end_run(struct verifier *verifier);

/* Once all runs have been read, this reports those that are missing, and XTC2 files that are part of none. */
enum status plan_check_folder(struct verifier *verifier);

/* Reports the events that were asked for and never sent. */
void plan_check_length(struct verifier *verifier);
void plan_check_close(struct plan_check *check);

/* headers.c */

/* Names the bits, as in "Truncated, TimedOut". */
struct short_text damage_text(unsigned damage);

/* Returns whether the event is damaged. */
bool headers_check(struct verifier *verifier, const struct xtc2_event *event, const struct sent_event *sent);

/* smalldata.c */

enum status smalldata_open(struct verifier *verifier);

/* A NULL event is the end of the run. */
enum status smalldata_check(struct verifier *verifier, const struct xtc2_event *event, uint64_t index);

/* twins.c */

enum status twins_create(struct verifier *verifier);

/* Examines a frame, unless that has been done. It may flush the queued pixels. */
enum status twins_prepare(struct verifier *verifier, uint64_t frame);

/* Gives the twins' results for the panels of a frame that was prepared last, or since the last flush. */
const struct twin_panel *twins_of(const struct verifier *verifier, uint64_t frame);
void twins_destroy(struct verifier *verifier);

/* stage.c */

enum status stage_create(struct verifier *verifier);
void stage_destroy(struct stage_reference *reference);

/* Moves the verifier's window on to this event. */
void stage_note_written(struct verifier *verifier, uint64_t frame, uint64_t timestamp);

/* Gives what the stage's reference makes of a panel. Several workers may call it at once. */
enum status stage_expect(const struct verifier *verifier, const struct stage_window *window, uint32_t panel,
                         float *expected, struct error *error);

/* contents.c */

/* Checks an event's decision and all that it holds, and books a veto. */
enum status contents_check(struct verifier *verifier, const struct xtc2_event *event,
                           const struct sent_event *sent, bool damaged);

/* Sets *wrong on a failure, at the latest in the next pixels_flush(). */
enum status contents_check_part(struct verifier *verifier, const struct event_part *part,
                                const struct sent_event *sent, bool *wrong);

/* gpu.c */

/* This is a golden panel, with a stream to hold to it, or with none where it is only to be scored. */
struct gpu_item {
    uint64_t frame;
    uint32_t panel;
    bool is_raw; /* a prescaled event's words */
    const uint8_t *stream;
    size_t bytes;
};

/* Chooses the verifier's device, and prepares it if it is a GPU. */
enum status gpu_create(struct verifier *verifier);
void gpu_destroy(struct gpu_check *gpu);

/* Checks as many of the first items as fit into one batch, whose `count` is 0 if the first stream alone is
 * too large. The batch always takes as many consecutive whole frames without streams as it has room for. */
enum status gpu_check_items(const struct verifier *verifier, const struct gpu_item *items, size_t count,
                            struct error *error);
const struct check_batch *gpu_batch(const struct gpu_check *gpu);

/* Copies what an item of that batch decoded to, and its boxes where there are any. */
enum status gpu_fetch_images(const struct verifier *verifier, uint32_t index, void *decoded, uint8_t *boxes,
                             struct error *error);

/* pixels.c */

enum status pixels_create(struct verifier *verifier);

/* Queues a part's streams and raw words, to be decoded and compared with the event's golden frame. */
enum status pixels_queue(struct verifier *verifier, const struct event_part *part,
                         const struct sent_event *sent, bool *wrong);

/* Gives the promise that the files are judged by. */
struct pixel_promise pixels_promise(const struct verifier *verifier);

/* Records a panel's wrong pixels as a failure. */
void pixels_report_wrong(struct verifier *verifier, uint64_t event, uint32_t panel, bool of_words,
                         const struct stream_findings *findings);

/* Judges what is queued. */
void pixels_flush(struct verifier *verifier);

/* Flushes, and writes the sample if one is asked for. */
enum status pixels_finish(struct verifier *verifier);
void pixels_destroy(struct pixel_check *check);

/* repeats.c */

/* It follows the other checks' creation. */
enum status repeats_create(struct verifier *verifier);

/* Does as pixels_queue(), but leaves out a part whose bytes have been found right for its frame. */
enum status repeats_queue(struct verifier *verifier, const struct event_part *part,
                          const struct sent_event *sent, bool *wrong);
void repeats_destroy(struct repeats *repeats);

/* fidelity.c */

enum status fidelity_create(struct verifier *verifier);

/* Books the decision, and chooses whether this event is to be measured. */
enum status fidelity_begin_event(struct verifier *verifier, const struct sent_event *sent,
                                 const struct recorded_decision *decision);

bool fidelity_wants(const struct verifier *verifier, uint64_t event);

/* Says whether the gates alone are worth starting a GPU for. It needs no fidelity_create(). */
bool fidelity_gains_from_gpu(const struct verifier *verifier);

/* The wanted event's panels then go through fidelity_take_from_batch(), which takes `count` consecutive ones
 * from the item `index` of the GPU's batch on. */
bool fidelity_stays_on_gpu(const struct verifier *verifier);
enum status fidelity_take_from_batch(const struct verifier *verifier, uint32_t index, uint32_t count,
                                     struct error *error);

/* Workers call this for every panel that decodes. The images are words where the codec holds words. */
enum status fidelity_take_panel(const struct verifier *verifier, uint64_t event, uint32_t panel,
                                const void *original, const void *decoded, const uint8_t *boxes,
                                struct error *error);

/* Measures the event, if it was chosen and all its panels decode. */
enum status fidelity_end_event(struct verifier *verifier);

/* Gives the verdict its metrics, and the gates' failures. */
/* `without_pixels` counts the written events whose pixels a fault took. */
void fidelity_finish(struct verifier *verifier, uint64_t without_pixels);

/* Does the second for metrics that the verdict has already. */
void fidelity_apply_gates(struct verifier *verifier, uint64_t frames_left_out);
enum status fidelity_write_worst(const struct verifier *verifier, hid_t file);
void fidelity_destroy(struct fidelity *fidelity);

/* checked.c */

enum status checked_create(struct verifier *verifier);
void checked_destroy(struct checked *checked);

/* Takes the records of an event that came with pixels, and gives the score that its frame should have. The
 * second judges one stream's record of that event. */
enum status checked_read(struct verifier *verifier, const struct xtc2_event *event,
                         const struct sent_event *sent, uint64_t *score);
enum status checked_check_written(struct verifier *verifier, size_t stream,
                                  const struct xtc2_datagram *datagram, const struct sent_event *sent,
                                  enum check_depth *depth);

/* Gives the verdict the metrics that the sink has measured, and the gates' failures. */
enum status checked_take_metrics(struct verifier *verifier);

/* checksums.c */

/* These read the events that the hash sink or the check sink has stored whole. *datagram is NULL at the end.
 */
enum status stored_open(struct verifier *verifier, size_t stream, struct xtc2_reader **reader);
enum status stored_read_next(struct verifier *verifier, size_t stream, struct xtc2_reader *reader,
                             const struct xtc2_datagram **datagram, struct event_part *part);

/* Checks a datagram that holds a checksum in place of pixels. */
enum status checksums_check(struct verifier *verifier, size_t stream, const struct xtc2_datagram *datagram,
                            const struct sent_event *sent, enum check_depth *depth);
enum status checksums_check_end(struct verifier *verifier, struct checksum_check *check);
void checksums_destroy(struct checksum_check *check);
