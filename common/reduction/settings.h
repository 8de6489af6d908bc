/* The user asks this of the pipeline's stages. A count of 0 or an empty text stands for "not given". */
#pragma once

#include <limits.h>
#include <stdint.h>

#include "common/base/error.h"
#include "common/reduction/codec.h"

struct reduce_settings {
    enum codec codec;
    double error_bound; /* keV */
    struct photon_settings photon;
    bool codec_is_named, bound_is_named, extra_time_is_named;
    uint32_t stage; /* in stage_names; 0 is none */
    char codec_settings[PATH_MAX], stage_settings[PATH_MAX];
    uint64_t roi_radius, bin;
};

/* Chooses a codec that does no harm, unless the user has named one, its bound or a plug-in's. */
void reduce_choose_codec(struct reduce_settings *reduce, bool has_known_photons, bool has_common_mode);

/* Completes the settings with the beam's photon energy, which is 0 where nobody knows it. */
enum status reduce_settle(struct reduce_settings *reduce, double photon_kev, struct error *error);

/* This is the model of the trigger event builder, with times in seconds. */
struct teb_settings {
    double latency, jitter, timeout;
};

struct buffer_settings {
    uint64_t buffers, batch, hold;
};

enum backend_kind {
    BACKEND_AUTO,
    BACKEND_CPU,
    BACKEND_CUDA
};

struct device_settings {
    enum backend_kind backend;
    uint64_t gpu;
    bool has_many_queues; /* that must not wait for each other; this makes a GPU slower to start */
};

enum sink_kind {
    SINK_FILE,
    SINK_HASH,
    SINK_CUFILE,
    SINK_CHECK
};

enum {
    RANK_MOST_STREAMS = 16
};

/* Every part knows this of a sink. Its code is a `struct sink` in pipeline/record/. */
struct sink_row {
    const char *name;
    bool keeps_bytes; /* of every event; otherwise it keeps a small record of each, and a few whole */
    bool checks;      /* every event against the reference, as it passes */
    bool has_streams; /* It can write several at once. */
};

/* These follow the order of their enums, and end with NULL. */
extern const char *const backend_names[];
extern const struct sink_row sink_rows[];
