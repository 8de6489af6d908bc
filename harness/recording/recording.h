/* A recording is what an XTC2 run's Configure says about its panels and its trigger
 * (docs/reference/formats.md). Whatever the files get wrong is STATUS_WRONG_DATA. */
#pragma once

#include "common/reduction/trigger.h"
#include "common/xtc2/run.h"
#include "golden/decode/decode.h"

/* A selection decides which events and pixels a run keeps. */
struct selection {
    struct trigger_settings trigger;
    uint32_t roi_radius, bin;
};

/* A run's plug-ins were told this. A file only names them: the user loads them. */
struct recorded_plug_ins {
    char codec_settings[XTC2_NAME_SIZE];
    char stage[XTC2_NAME_SIZE], stage_settings[XTC2_NAME_SIZE]; /* no name for no stage */
    uint32_t stage_version;
};

/* SLAC's files do not state these, so the user must. What is not given is 0. */
struct unstated {
    uint32_t rows, cols;
    float error_bound;
    bool needs_no_bound;                     /* the caller decodes no lossy stream */
    const char *shape_option, *bound_option; /* how to give them */
    const char *folder;                      /* of the run, whose pfpl streams have the bound; or NULL */
    const char *member;                      /* one of its files, where the folder may hold other runs */
    struct xtc2_identity identity;           /* of the user's detector, whose tiles the arrays may follow */
    struct tiling tiling;
    uint32_t first_panel; /* of the streams at hand, where the earlier panels are another rank's */
};

struct recording {
    char detector[XTC2_NAME_SIZE];
    const char *algorithm; /* the codec's name in the files */
    const char *raw_field; /* in which SLAC's CPU pipeline keeps the words; else NULL */
    bool from_slac;
    enum sink_kind sink;      /* the hash or the check sink if some stream is theirs; else SINK_FILE */
    bool has_trigger_results; /* SLAC's timing stream says which events the trigger kept */
    enum codec codec;
    uint32_t panels, rows, cols;
    float error_bound;
    struct photon_settings photon;     /* where the codec counts photons */
    uint32_t raw_shape[XTC2_MAX_RANK]; /* that a caller demands of raw arrays; zeros: any */
    struct selection selection;        /* zero where Configure has no settings */
    struct recorded_plug_ins plug_ins;
    struct panel_layout *layouts;                /* by panel; with a tiling wherever raw words can come */
    size_t stream_of_panel[DETECTOR_MAX_PANELS]; /* the first, where several take turns at its events */
    uint8_t after_first_turn[XTC2_MAX_STREAMS];  /* by how many places a stream follows that first one */
    uint32_t segments[DETECTOR_MAX_PANELS];      /* by panel; ours count from 0, SLAC's need not */
};

/* The caller zeroes the recording first, and always frees it. */
enum status recording_describe(struct recording *recording, const struct xtc2_event *configure,
                               const struct unstated *unstated, struct error *error);
void recording_free(struct recording *recording);

/* Tells a run of our pipeline or of SLAC's from any other XTC2. */
bool recording_is_declared(const struct xtc2_event *configure);

static inline bool selection_lists_peaks(const struct selection *selection, enum codec codec)
{
    return selection->trigger.kind == TRIGGER_PEAKS || codec_facts(codec)->keeps_boxes;
}

static inline bool recording_lists_peaks(const struct recording *recording)
{
    return selection_lists_peaks(&recording->selection, recording->codec);
}

static inline bool recording_has_trigger(const struct recording *recording)
{
    return recording->selection.trigger.kind != TRIGGER_NONE;
}

static inline bool recording_has_stage(const struct recording *recording)
{
    return recording->plug_ins.stage[0];
}

/* Says whether the run's frames are the raw words or their calibrated values, unchanged. */
static inline bool recording_is_exact(const struct recording *recording)
{
    const struct codec_facts *codec = codec_facts(recording->codec);
    return !codec->bounded && !codec->counts_photons && !recording_has_stage(recording);
}

/* Gives a segment's panel, or the number of panels if the segment is none of them. */
static inline uint32_t recording_panel_of(const struct recording *recording, uint32_t segment)
{
    uint32_t panel = segment < recording->panels && recording->segments[segment] == segment ? segment : 0;
    while (panel < recording->panels && recording->segments[panel] != segment)
        panel++;
    return panel;
}

/* Gives the first of the streams that take turns with this one, which is mostly itself. */
static inline size_t recording_first_turn(const struct recording *recording, size_t stream)
{
    return stream - recording->after_first_turn[stream];
}

static inline size_t recording_pixels(const struct recording *recording)
{
    return (size_t)recording->rows * recording->cols;
}
