/* This is beamrig's public C interface, for C99 and C++. docs/reference/library.md and
 * docs/reference/plug-ins.md are its manual.
 *
 * Later versions only add: functions, values, and fields at the end of a struct. Every struct starts with its
 * own size or version, which its owner sets, so programs and libraries of different ages work together. */
#ifndef BEAMRIG_H
#define BEAMRIG_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* Those below 5 are also the exit statuses of beamrig's programs. Take an unknown one as a failure. */
enum beamrig_status {
    BEAMRIG_OK = 0,
    BEAMRIG_WRONG_DATA = 1,   /* the card's handshake was broken, or a run's bytes are malformed */
    BEAMRIG_BAD_INPUT = 2,    /* a bad argument, or a call out of order; nothing has changed */
    BEAMRIG_HOST_FAILURE = 4, /* no such card or GPU, no memory, or the emulator died */
    BEAMRIG_TIMED_OUT = 5,
    BEAMRIG_ABORTED = 6,
    BEAMRIG_ENDED = 7, /* a model's emulator or a folder has no more, and all has been handed over */
};

#define BEAMRIG_FOREVER UINT32_MAX     /* as a time-out */
#define BEAMRIG_ALL_BUFFERS UINT32_MAX /* for beamrig_post() */

/* This is one card with its buffers. Only beamrig_abort() may overlap another call on the same card. */
struct beamrig_card;

/* Gives the library's release, such as "0.1.0". */
const char *beamrig_release(void);

/* Gives the cause of this thread's last call that did not give BEAMRIG_OK. It is valid until the next such
 * call. */
const char *beamrig_last_error(void);

enum beamrig_memory {
    BEAMRIG_HOST_MEMORY = 0,
    BEAMRIG_GPU_MEMORY = 1,
};

/* Zero is the default of every field but `size` and `source`. */
struct beamrig_settings {
    uint32_t size;
    uint32_t memory;     /* enum beamrig_memory: where the buffers are */
    const char *source;  /* "/dev/datadev_N", or "fibre:NAME" for a model fed by that emulator */
    const char *model;   /* "c1100", the default, "c1100-tdet" or "kcu1500" */
    uint32_t panel;      /* which of the emulator's panels the model receives */
    uint32_t gpu;        /* the CUDA device, for GPU memory */
    uint32_t timeout_ms; /* how long to wait for the emulator; the default is 60 s */
    uint32_t line_bytes; /* 8, 16, 32 or 64 where a real card's camera sends batches; a model knows it */
};

/* On failure *card is NULL. */
enum beamrig_status beamrig_open(const struct beamrig_settings *settings, struct beamrig_card **card);

struct beamrig_info {
    uint32_t size;
    uint32_t most_buffers;
    uint32_t frame_bytes; /* that an event needs; 0 from a real card, which does not know its detector */
    uint32_t rows, cols;  /* of a panel; 0 likewise */
    uint32_t line_bytes;  /* of a batch; 0 for plain frames */
    /* This says in words how frames reach the buffers. It is settled once they are allocated, and valid until
     * closing. */
    const char *route;
};

enum beamrig_status beamrig_get_info(struct beamrig_card *card, struct beamrig_info *info);

/* Makes buffers 0 to count - 1, once, each for a frame of up to `frame_bytes`; 0 takes the info's. They are
 * the caller's until posted. */
enum beamrig_status beamrig_allocate(struct beamrig_card *card, uint32_t count, uint32_t frame_bytes);

/* Hands one of the caller's buffers to the card, or all of them. The card fills its buffers in strict
 * rotation, and waits for one that it does not have. Work on a GPU that uses the buffer must be over. */
enum beamrig_status beamrig_post(struct beamrig_card *card, uint32_t buffer);

/* Lets frames come. Every buffer must have been posted. */
enum beamrig_status beamrig_start(struct beamrig_card *card);

enum beamrig_frame_flag {
    BEAMRIG_FRAME_TRUNCATED = 1 << 0, /* it did not fit its buffer */
    BEAMRIG_FRAME_CORRUPTED =
        1 << 1, /* the card or the timing header reports an error, or there is no header */
};

/* These are two of LCLS-II's services. Every one but L1Accept is a transition. */
#define BEAMRIG_UNCONFIGURE 3 /* the last frame of a run */
#define BEAMRIG_L1_ACCEPT 12  /* an event */

struct beamrig_frame {
    uint32_t size;
    uint32_t buffer;
    void *data; /* what the detector sent, in the buffer: the caller may read and write it */
    uint32_t bytes;
    uint32_t flags; /* enum beamrig_frame_flag */

    /* This is what follows the timing header in `data`: the u16 pixels row by row, or the rest of a batch.
     * NULL and 0 for nothing. */
    void *body;
    uint32_t body_bytes;

    /* These come from that header, and are 0 if the frame is too short for one. */
    uint32_t service;
    uint64_t pulse_id;
    uint64_t timestamp; /* seconds since 1990 above nanoseconds, as psana's */
    uint32_t counter;   /* 24 bits; a gap is a loss, whereas a gap in the pulse IDs is dead time */
    uint32_t env;
};

/* Gives the next frame in order of arrival, whose buffer is then the caller's. A time-out of 0 only looks. */
enum beamrig_status beamrig_wait(struct beamrig_card *card, uint32_t timeout_ms, struct beamrig_frame *frame);

/* Posts the frame's buffer again. Frames may come back in any order, each once. */
enum beamrig_status beamrig_give_back(struct beamrig_card *card, const struct beamrig_frame *frame);

/* Makes the wait under way, and every later one, give BEAMRIG_ABORTED. Frames in hand stay valid. Safe from
 * any thread and from a signal handler, until the card is closed. */
void beamrig_abort(struct beamrig_card *card);

/* Turns writing off, takes the buffers' addresses from the card, and frees them. Takes NULL too. */
void beamrig_close(struct beamrig_card *card);

/* A recorded run is decoded from a folder of XTC2 files, or datagrams that the caller has read, as psana
 * does. No two calls on the same run may overlap. */
struct beamrig_run;

struct beamrig_datagram {
    const void *data; /* NULL where a stream has none */
    size_t bytes;
};

/* Give `folder` or `configure`. Zero is the default of the rest. */
struct beamrig_run_settings {
    uint32_t size;
    uint32_t threads; /* that share a frame's panels; the default is one per core */
    const char *folder;
    const struct beamrig_datagram *configure; /* of each stream; needed only during the call */
    uint32_t streams;
    /* The files of SLAC's GPU pipeline do not state a panel's shape, nor the bound of `lc` and `sleek`. */
    uint32_t rows, cols;
    float error_bound;
};

/* On failure *run is NULL. */
enum beamrig_status beamrig_run_open(const struct beamrig_run_settings *settings, struct beamrig_run **run);

/* Adds a plug-in's codec to those that runs opened later may have. Once for each, and from one thread. */
enum beamrig_status beamrig_load_plug_in(const char *path);

enum beamrig_run_flag {
    BEAMRIG_RUN_HOLDS_WORDS = 1 << 0, /* its frames are uint16_t, not float */
    BEAMRIG_RUN_LISTS_PEAKS = 1 << 1,
    BEAMRIG_RUN_HAS_ENDED = 1 << 2, /* beamrig_run_next() has passed EndRun */
};

struct beamrig_run_info {
    uint32_t size;
    uint32_t flags; /* enum beamrig_run_flag */
    uint32_t panels, rows, cols;
    float error_bound;            /* 0 for a codec without one, or where only the streams know it */
    const char *detector, *codec; /* valid until closing */
};

enum beamrig_status beamrig_run_get_info(struct beamrig_run *run, struct beamrig_run_info *info);

/* An event that neither has a frame nor is vetoed is damaged, or missing from a stream. */
enum beamrig_event_flag {
    BEAMRIG_EVENT_HAS_FRAME = 1 << 0,
    BEAMRIG_EVENT_HAS_RAW = 1 << 1, /* the words of a prescaled event, besides */
    BEAMRIG_EVENT_VETOED = 1 << 2,
    BEAMRIG_EVENT_PRESCALED = 1 << 3,
    BEAMRIG_EVENT_HAS_SCORE = 1 << 4, /* a trigger's decision is there */
    BEAMRIG_EVENT_KEEP = 1 << 5,      /* that decision */
};

struct beamrig_peak {
    uint32_t panel, row, col;
    float intensity, snr;
};

struct beamrig_event {
    uint32_t size;
    uint32_t flags; /* enum beamrig_event_flag */
    uint64_t timestamp, score;
    uint32_t damage; /* XTC2's bits, of all streams together */
    uint32_t peak_count;
    const struct beamrig_peak *peaks; /* valid until the next event */
};

/* Both take an event in hand. The first reads a folder's next one, or gives BEAMRIG_ENDED. The second takes
 * one L1Accept for each stream, in the order of `configure`; keep their bytes until the event is decoded. */
enum beamrig_status beamrig_run_next(struct beamrig_run *run, struct beamrig_event *event);
enum beamrig_status beamrig_run_take(struct beamrig_run *run, const struct beamrig_datagram *datagrams,
                                     struct beamrig_event *event);

/* These fill (panels, rows, cols) values of the event in hand, which are exactly `bytes`. */
enum beamrig_status beamrig_run_decode(struct beamrig_run *run, void *pixels, size_t bytes);
enum beamrig_status beamrig_run_decode_raw(struct beamrig_run *run, uint16_t *words, size_t bytes);

/* It takes NULL too. */
void beamrig_run_close(struct beamrig_run *run);

/* A plug-in is a site's own codec or stage, in a shared object that defines `beamrig_codec_plug_in`,
 * `beamrig_stage_plug_in` or both, and links against nothing of beamrig's. A function that gives
 * `const char *` gives NULL for success, or else a message that outlives the call. */

/* This rises when a table grows. beamrig reads the tables of its own and of every earlier version. */
#define BEAMRIG_PLUG_IN_VERSION 1

struct beamrig_plug_in {
    uint32_t table_version; /* BEAMRIG_PLUG_IN_VERSION */
    /* Both go into the files, which then need a plug-in with the same two. */
    uint32_t version;
    const char *name; /* up to 31 of a-z, 0-9 and _, with a letter first */
};

/* This says which of a table's functions will get the state that open() makes. */
enum beamrig_use {
    BEAMRIG_USE_ON_HOST = 0,  /* encode or process */
    BEAMRIG_USE_ON_GPU = 1,   /* encode_gpu or process_gpu; the CUDA device is current */
    BEAMRIG_USE_TO_CHECK = 2, /* decode or reference, perhaps on a host without a GPU */
};

struct beamrig_setup {
    uint32_t size;
    uint32_t use;                 /* enum beamrig_use */
    uint32_t rows, cols;          /* of a panel */
    uint32_t first_panel, panels; /* that this state serves, in the whole detector */
    uint32_t most_events;         /* in a batch of the pipeline */
    float error_bound;            /* keV */
    const char *settings; /* --codec-settings or --stage-settings; never NULL, and gone after open() */
};

/* A batch holds calibrated frames in keV, each rows x cols values, row by row. Panel p of event e starts at
 * values + (e * panels + p) * stride; leave alone what lies between frames. All is gone after the call, or
 * for the GPU's memory after the work that the call has queued. */
struct beamrig_batch {
    uint32_t size;
    uint32_t events;
    uint32_t first_panel, panels;
    float *values; /* the GPU reaches them in the _gpu functions, and the host in the others */
    size_t stride;
    uint64_t first_number;      /* how many events were written before these */
    const uint64_t *timestamps; /* of each event, in host memory */
    void *cuda_stream;          /* queue all work on it and do not wait; it runs after the last batch's */
};

enum beamrig_codec_flag {
    BEAMRIG_CODEC_EXACT = 1 << 0,           /* it is judged bit for bit, not by the error bound */
    BEAMRIG_CODEC_VARIES_BY_EVENT = 1 << 1, /* a stream depends on more than its panel's values */
};

struct beamrig_codec {
    struct beamrig_plug_in plug_in;
    uint64_t flags; /* enum beamrig_codec_flag */

    /* Sets *most_bytes to the size of the largest stream. */
    const char *(*open)(const struct beamrig_setup *setup, void **state, size_t *most_bytes);
    void (*close)(void *state); /* optional; only after an open() that succeeded */

    /* A table needs at least one of these two. A stream has 1 to most_bytes bytes, and starts at a multiple
     * of 16. encode() gets one panel of one event, from many threads at once. */
    const char *(*encode)(const void *state, const struct beamrig_batch *frame, uint8_t *stream,
                          size_t *bytes);
    /* Frame i of the batch goes to streams + i * stride, and its size to bytes[i], all in GPU memory. */
    const char *(*encode_gpu)(void *state, const struct beamrig_batch *batch, uint8_t *streams, size_t stride,
                              uint64_t *bytes);

    /* Fills rows x cols values on the host, from many threads at once. The stream may be unaligned, or
     * damaged. */
    const char *(*decode)(const void *state, const uint8_t *stream, size_t bytes, float *values);
    /* Only `beamrig codec decode` needs this, as a bare stream comes without a shape. */
    const char *(*count_values)(const uint8_t *stream, size_t bytes, uint64_t *count);
};

#define BEAMRIG_MOST_WINDOW 256

struct beamrig_promise {
    uint32_t size;
    uint32_t window; /* a result depends on so many written events, its own and those before; preset to 1 */
    float tolerance; /* keV by which it may differ from reference(); preset to 0 */
};

/* A stage changes calibrated frames on their way to the codec. */
struct beamrig_stage {
    struct beamrig_plug_in plug_in;

    const char *(*open)(const struct beamrig_setup *setup, void **state, struct beamrig_promise *promise);
    void (*close)(void *state); /* optional; only after an open() that succeeded */

    /* A table needs at least one of these two. They work in place, and get the written events in order, from
     * one thread. */
    const char *(*process)(void *state, const struct beamrig_batch *batch);
    const char *(*process_gpu)(void *state, const struct beamrig_batch *batch);

    /* Gives what the last event of one panel's window should become. A window is shorter at the start of a
     * run. It is called on the host, from many threads at once, and for events in any order. */
    const char *(*reference)(const void *state, const struct beamrig_batch *window, float *values);
};

extern const struct beamrig_codec beamrig_codec_plug_in;
extern const struct beamrig_stage beamrig_stage_plug_in;

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
