/* The truth is what the emulator knows about the frames and events that it sends. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

/* A spot's expected photons are the frame's crystal_scale x intensity x partiality. */
struct bragg_spot {
    uint32_t panel;
    float row, col; /* of its centre; pixel centres are whole numbers */
    float photons;  /* expected */
    int16_t h, k, l;
    float resolution; /* 1/d, in 1/angstrom */
    float intensity;  /* of the whole reflection, the same in every shot and for its mates under 422 */
    float partiality;
};

/* The key is the same for all reflections that the crystal's Laue group, 4/mmm, makes equivalent. */
static inline uint32_t reflection_key(int h, int k, int l)
{
    uint32_t major = abs(h) > abs(k) ? abs(h) : abs(k), minor = abs(h) + abs(k) - major;
    return major << 20 | minor << 10 | abs(l);
}

enum {
    TRUTH_MOST_PHOTONS = UINT8_MAX,
    SHOT_MOST_VALUES = 16,
    SHOT_NAME_SIZE = 64,
};

/* A user's file may give values with each shot, such as its pulse energy. A name holds no '/'. */
struct shot_names {
    size_t count;
    char names[SHOT_MOST_VALUES][SHOT_NAME_SIZE];
};

/* This ties a replayed frame to the file that it came from. */
struct frame_origin {
    uint64_t event;     /* counts through the file from 0, absent events too */
    uint64_t timestamp; /* the file's own, where it has them */
    double shot[SHOT_MOST_VALUES];
};

/* The truth of a replayed frame is all zero, but for `incomplete`, `input`, `psanas` and `origin`. */
struct frame_truth {
    bool hit, pumped;
    bool incomplete; /* a capture lacks some of its packets */
    uint16_t delay;  /* the bin of a pumped shot */
    float pulse_scale, crystal_scale;
    float pump_scale; /* how much of the scene's pump_change this shot has */
    size_t spot_count;
    const struct bragg_spot *spots;
    const uint8_t
        *photons;        /* (panels, rows, cols): drawn, before charge sharing; at most TRUTH_MOST_PHOTONS */
    const float *input;  /* (panels, rows, cols): the keV that a replay has digitised into the words */
    const float *psanas; /* (panels, rows, cols): what psana calibrates the words to; or NULL */
    struct frame_origin origin;
};

/* All frames of a source share this truth. Images are (panels, rows, cols). What is not known is 0 or
 * NULL. */
struct source_truth {
    bool is_pattern; /* of words, which no photons have made */
    double photon_kev;
    bool digitised;                /* each frame has its `input` */
    double distance, pitch;        /* mm */
    const double *first_pixel;     /* (panels, 2): x and y of each panel's pixel (0, 0) from the beam, mm */
    const float *q;                /* 1/angstrom; NaN behind a beam stop */
    const float *correction;       /* solid angle times polarisation, 1 on the beam */
    const float *mean;             /* photons in a mean pulse, without spots, pump or speckle */
    const float *pump_change;      /* relative */
    bool replayed, has_timestamps; /* each frame has its `origin`; and that has a timestamp */
    struct shot_names shot_names;
};

struct event_truth {
    uint64_t timestamp, pulse_id;
    uint64_t frame;
    bool hit;
};
