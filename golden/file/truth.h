/* Beyond its frames, a golden file may know the beam, the geometry and the scene's truth.
 * Call these from one thread, while no other uses HDF5. */
#pragma once

#include "common/detector/settings.h"
#include <jansson.h>

#include "golden/file/reader.h"

struct golden_truth;

struct truth_info {
    bool synthetic; /* the file names its scene */
    enum scene_kind scene;
    double photon_kev; /* 0: not known */
    double
        noise_kev[DETECTOR_MAX_RANGES]; /* read noise by range, as the detector is described; 0: not known */
    bool has_mask;
    bool has_input;        /* /calibrated is not the untouched input, which golden_read_input() gives */
    bool lost_input;       /* the same, but the file is too old to hold it */
    bool rests_on_nominal; /* a real detector's words were calibrated with pedestals that are not its own */
    bool rests_on_nominal_gains;
    bool has_geometry; /* TRUTH_Q and TRUTH_CORRECTION */
    bool has_expected; /* TRUTH_MEAN and golden_read_expected() */
    bool has_photons;
    bool has_indices; /* spots have h, k, l, resolution, intensity and partiality */
    uint32_t delays;  /* bins of the pumped shots; 0 without a pump, and then without TRUTH_PUMP_CHANGE */
    double pump_signal;
    double contrast, decay_rate; /* g2 = 1 + contrast exp(-2 decay_rate frames); 0 without speckle */
};

/* Sets the two `rests_on_nominal` from a replay's report, which may be NULL. */
void truth_note_nominal(struct truth_info *info, const json_t *report);

/* These are the members of struct source_truth. */
enum truth_image {
    TRUTH_Q,
    TRUTH_CORRECTION,
    TRUTH_MEAN,
    TRUTH_PUMP_CHANGE,
    TRUTH_IMAGES,
};

/* `reader` must outlive it. Succeeds on a file that holds no truth at all. */
enum status golden_truth_open(struct golden_reader *reader, const struct golden_info *golden,
                              struct golden_truth **truth, struct truth_info *info, struct error *error);

/* Gives the `photon_kev` of truth_info alone. */
enum status golden_read_photon_energy(struct golden_reader *reader, double *kev, struct error *error);

/* These fill one panel, and fail where the file lacks it. */
enum status golden_read_image(struct golden_truth *truth, enum truth_image image, uint32_t panel,
                              float *values, struct error *error);
enum status golden_read_photons(struct golden_truth *truth, uint64_t frame, uint32_t panel, uint8_t *photons,
                                struct error *error);
enum status golden_read_input(struct golden_truth *truth, uint64_t frame, uint32_t panel, float *kev,
                              struct error *error);

struct expected_panel {
    uint32_t index, rows, cols;
    double photon_kev;
    const float *mean, *pump_change; /* this panel's; only a pumped shot needs the second */
};

/* Gives the signal that a shot expects, in keV: pulse, pump and spots, but no speckle and no charge sharing.
 * `kev` may be the panel's `mean`. */
void truth_expect(const struct expected_panel *panel, const struct frame_truth *shot, float *kev);

/* Reads what truth_expect() needs, and calls it. */
enum status golden_read_expected(struct golden_truth *truth, uint64_t frame, uint32_t panel, float *kev,
                                 struct error *error);

/* Gives 1 for a good pixel. Without a mask, all are good. */
enum status golden_read_mask(struct golden_truth *truth, uint32_t panel, uint8_t *good, struct error *error);

/* What the file lacks is 0, and `photons` is NULL. The spots are sorted by panel and last until this function
 * or golden_read_expected() is called for another frame. */
enum status golden_read_shot(struct golden_truth *truth, uint64_t frame, struct frame_truth *shot,
                             struct error *error);

/* It accepts NULL. */
void golden_truth_close(struct golden_truth *truth);
