/* A replay reads a user's file (docs/reference/replay.md). Raw words pass as they are; others become raw. */
#pragma once

#include <jansson.h>

#include "emulator/replay/correction.h"
#include "emulator/replay/digitiser.h"
#include "emulator/replay/reader.h"

enum {
    REPLAY_MASK_FRAMES = 4 /* these first ones are always surveyed for pixels without readings */
};

/* A replay must be zeroed before it is opened. */
struct replay {
    struct replay_request request;
    const struct reader *reader;
    void *state;
    struct replay_contents contents;
    struct correction correction;
    uint64_t events; /* that were counted, absent ones too; contents.frames are those that are there */
    uint64_t most_events;
    struct slab slab;

    enum units units;
    double photon_kev; /* 0 where unknown and not needed */
    bool units_assumed, photon_kev_assumed;

    void *values;
    struct digitiser digitiser;
    struct nominal_use nominal;
    uint64_t next_frame, next_event;                                    /* where reading goes on */
    uint64_t frames_read, events_read, padded_frames, absent[ABSENCES]; /* each counted once */
};

/* Splits FILE or FILE:PART, and returns the part, which may be empty. The file is the longest leading piece
 * that exists, so either name may hold a colon. */
const char *replay_split_place(const char *place, char path[PATH_MAX]);

/* `detector` must outlive the replay, which the caller closes also after a failure. */
enum status replay_open(const struct replay_input *input, const struct detector *detector,
                        uint64_t most_frames, struct replay *replay, struct error *error);

/* Loads the constants at `path` for the replay's first `panels`, as its segments and gain modes choose. */
enum status replay_load_constants(const struct replay *replay, const char *path, uint32_t panels,
                                  struct workers *workers, struct constants *constants, struct error *error);

/* replay->photon_kev becomes the beam's `photon_kev`, or where that is 0 the file's or an assumed one. */
void replay_choose_energy(struct replay *replay, double photon_kev);

static inline bool replay_adds_to_mask(const struct replay *replay)
{
    return replay->units != UNITS_RAW || replay->contents.has_mask;
}

/* This precedes the first read, and chooses the energy too. This adds the file's mask, and the gaps and bad
 * pixels of frames that are not raw, to the mask of `constants`, which must outlive the replay. */
enum status replay_begin(struct replay *replay, double photon_kev, struct constants *constants,
                         struct workers *workers, struct error *error);

/* Does the same with the constants that an earlier replay_begin() has left. */
enum status replay_begin_again(struct replay *replay, double photon_kev, const struct constants *constants,
                               struct workers *workers, struct error *error);

/* `words` get as many panels as the constants have; those past the file's last start again at its first. */
enum status replay_read(struct replay *replay, uint64_t frame, uint16_t *words, struct frame_truth *truth,
                        struct error *error);

/* This is for a caller that wants the file's values, and no words. It works as a reader's read() does. */
enum status replay_read_event(struct replay *replay, uint64_t event, struct replay_frame *frame,
                              struct error *error);

/* This counts the absent events that follow the last frame read. */
void replay_finish(struct replay *replay);

uint64_t replay_absent_events(const struct replay *replay);

/* The report says what was made of the file, with a `summary` and `cautions` for people. `q` is that of a
 * geometry file, or NULL. */
json_t *replay_report(const struct replay *replay, const float *q);

/* The text follows "being". */
const char *absence_text(enum absence absence);

/* This prints the report's summary and cautions. The report may be NULL. */
void replay_report_print(const json_t *report, FILE *to);

void replay_print_lines(const json_t *lines, const char *label, FILE *to);

void replay_close(struct replay *replay);

/* This loads the detector, and leaves a closed replay that tells what the file holds. If the user named no
 * detector and the usual one does not fit, it names a built-in one that does. */
enum status replay_inspect(const struct replay_input *input, struct detector_settings *settings,
                           struct detector *detector, struct replay *replay, struct error *error);
