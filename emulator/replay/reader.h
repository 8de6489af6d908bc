/* A reader gives the frames of one file format, to be replayed. */
#pragma once

#include "common/detector/constants.h"
#include "common/detector/settings.h"
#include "common/detector/truth.h"
#include "common/io/hdf5.h"
#include "common/link/packets/counts.h"
#include "common/link/settings.h"

/* This is the way out for a layout that no reader knows. */
#define READ_IN_PYTHON "read it with --frames-from FILE.py:FUNCTION"

/* This is what the user says of a file to replay. What it points to must outlive the replay. */
struct replay_input {
    const char *place; /* FILE or FILE:PART */
    enum units units;
    enum units likely_units; /* for a file that states none; UNITS_AUTO leaves them to its type */
    bool may_be_reduced;     /* so raw words are no likelier to be its frames than any other stack */
    uint64_t panels, frames; /* that are wanted; 0 is all */
    bool is_code;            /* and no file of frames: FILE.py:FUNCTION, or psana:KEYS */
    bool has_constants;
    const char *constants;                 /* their path or empty, for code */
    bool detector_is_guess;                /* the user named none */
    const char *geometry;                  /* a file; or empty, or NULL */
    bool keeps_own_unit;                   /* so values in eV stay as they are */
    bool ignores_geometrys_unit;           /* as where the frames that these are compared with do */
    const struct packet_settings *packets; /* for a capture */
};

/* All that a request points to outlives the reader. */
struct replay_request {
    struct replay_input input;
    const struct detector *detector;
    char path[PATH_MAX];
    const char *part;                   /* what followed the colon, or empty */
    uint64_t most_frames;               /* counting may stop there; reading may go on */
    const struct crystfel_rules *rules; /* of the geometry; or NULL */
};

/* A run may hold only some segments of a detector. These are their numbers, rising. */
struct segment_list {
    uint32_t count, numbers[DETECTOR_MAX_PANELS];
};

/* Each frame is `planes` images of `rows` x `cols`. */
struct replay_contents {
    char part[PATH_MAX]; /* the dataset or detector that was taken */
    struct number_type type;
    uint64_t frames, planes, rows, cols;
    /* Some events may be absent, or their number is unknown. The reader then gives the most that there can be
     * as `frames`, or UINT64_MAX, and the replay counts those that are there by reading through. */
    bool needs_counting;
    bool type_guessed, has_timestamps;
    bool times_do_not_rise; /* as counting has shown, in a stream that cannot be sorted */
    bool has_mask;          /* its frames come with `bad` */
    bool has_psanas;        /* and with `psanas` */
    struct shot_names shot_names;
    bool may_be_compressed;
    uint64_t stored_bytes;        /* of the frames, if they may be compressed; 0 where that is unknown */
    enum units units;             /* that the format or the file states; else UNITS_AUTO */
    double photon_kev;            /* likewise; else 0 */
    char other_unit[32];          /* that the file states, if it is none of ours; or empty */
    struct segment_list segments; /* of the planes, where the file numbers them */
    uint64_t gain_modes;          /* their signature, where the file has any */
    bool chooses_constants;       /* load_constants() may give others than the user's file has as it stands */
    bool fits_detector;           /* so no other would do better, even if opening fails */
    struct short_text summary;    /* a line of the reader's own; or empty */
    bool is_high_gain;            /* Jungfrau's mode of that name, which has constants of its own */

    bool is_scaled; /* each frame comes with a scale and an offset, which take its numbers to `units` */
    bool has_valid_range;
    double lowest, highest; /* of the stored numbers that are readings */
    bool suits_geometry;    /* a CrystFEL geometry names these frames, or none */
    bool ignores_rules;     /* of that geometry, as they were applied when the file was made */

    /* The correction sets these, and makes `type` float32 where the frames are scaled. */
    struct number_type stored_type;
    bool has_geometrys_unit, gives_distance;
    double shift[3]; /* mm, that the geometry takes from the file; the last is the camera length */

    char geometry[1 << 14]; /* psana's text, where the source brings its own; or empty */
    struct packet_counts packets;
    struct error cut;    /* where a file stops before its run does; or empty */
    char cautions[2048]; /* see contents_caution() */
};

enum {
    /* Beside a frame with this many pixels other than 0, chance gives an empty one once in 500 million. */
    BRIGHT_PIXELS = 20
};

/* This is why an event gives no frame. Such an event is left out and counted. */
enum absence {
    ABSENCE_NONE,
    ABSENCE_MARKED_BAD, /* the file says that it is bad or damaged */
    ABSENCE_FILLED,     /* a fill value stands in its place */
    ABSENCE_UNWRITTEN,  /* the file lacks it, or some of its panels */
    ABSENCE_CUT_OFF,    /* the recording began or ended inside it */
    ABSENCE_OTHER_MODE, /* it is in another gain mode than the one that was asked for */
    ABSENCES,
};

/* These are one number for all pixels, or one for each. */
struct pixel_numbers {
    const double *values; /* or NULL */
    bool by_pixel;
};

/* All but `values` is zero before each read. */
struct replay_frame {
    /* The caller's, for the reader to fill. While events are counted it is NULL, and only `absence` and
     * `ended` are wanted. */
    void *values;

    enum absence absence;      /* only where the contents need counting, like `ended` */
    bool ended;                /* there is no such event, nor any later one */
    const uint8_t *bad;        /* not 0 where the file masks a pixel; or NULL */
    const uint8_t *always_bad; /* those of `bad` that the reader knows to hold for every event; or NULL */
    const float *psanas;       /* the values to which psana calibrates its raw words; or NULL */
    bool incomplete;           /* to be sent as missing */
    bool padded;               /* it is absent, as it holds what a receiver put in place of lost packets */
    struct pixel_numbers scale, offset; /* a reading is (stored + offset) x scale */
    uint64_t timestamp;                 /* where the contents have them */
    double shot[SHOT_MOST_VALUES]; /* one for each of the contents' names; NaN where this event has none */
};

struct reader {
    const char *name;
    bool needs_detector; /* the file says nothing of its shape */
    size_t state_bytes;  /* zeroed before open() */
    bool (*claims)(const char *path);
    /* Opening allocates nothing by the frame's size, which the caller has yet to check. */
    enum status (*open)(void *state, const struct replay_request *request, struct replay_contents *contents,
                        struct error *error);
    /* `index` counts absent events too. Events are asked for in rising order and the same one may be asked
     * for again, so a stream never seeks. A lower index than the last starts it anew. */
    enum status (*read)(void *state, uint64_t index, struct replay_frame *frame, struct error *error);
    /* This takes the place of constants_load(), unless it is NULL. */
    enum status (*load_constants)(void *state, const char *path, uint32_t panels, struct workers *workers,
                                  struct constants *constants, struct error *error);
    /* This is called after a failed open() too. */
    void (*close)(void *state);
};

extern const struct reader reader_capture, reader_npy, reader_hdf5, reader_xtc2, reader_sls,
    reader_headerless, reader_python;

/* This says whether images of `rows` x `cols` can be cut into whole panels. */
static inline bool holds_whole_panels(const struct detector *detector, uint64_t rows, uint64_t cols)
{
    return rows && cols && rows % detector->rows == 0 && cols % detector->cols == 0;
}

/* `shape` is (rows, cols), (frames, rows, cols) or (frames, planes, rows, cols). The caller names the file.
 */
enum status contents_of_shape(struct number_type type, const struct shape *shape,
                              struct replay_contents *contents, struct error *error);

static inline uint64_t contents_pixels(const struct replay_contents *contents)
{
    return shape_elements(SHAPE(contents->planes, contents->rows, contents->cols), 0);
}

/* These narrow the range of valid numbers: to two bounds, and to what is no marker in a narrower type. */
void contents_limit_values(struct replay_contents *contents, double lowest, double highest);
void contents_limit_type(struct replay_contents *contents, struct number_type type);

/* The first energy that a photon can have is kept. */
void contents_offer_energy(struct replay_contents *contents, double kev);

/* Says whether the frames will be taken for raw words. */
bool request_takes_words(const struct replay_request *request, const struct replay_contents *contents);

/* A file whose frames have noise on both sides of 0 has no true frame of zeros. Its first frame with readings
 * decides. */
enum noise {
    NOISE_UNKNOWN, /* the frame is all one value */
    NOISE_NONE,
    NOISE_SHOWN,
};

enum noise frame_noise(struct number_type type, const void *values, size_t count);

/* This adds a sentence to the cautions of the result. */
__attribute__((format(printf, 2, 3))) void contents_caution(struct replay_contents *contents,
                                                            const char *format, ...);

/* A format that holds one array refuses FILE:PART with this. */
enum status request_check_no_part(const struct replay_request *request, struct error *error);
