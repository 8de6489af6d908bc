/* A scenario is all that the user says of a run, by flags or in a YAML file. It is made of each part's own
 * settings, and a part is handed only those. */
#pragma once

#include <stddef.h>

#include "common/detector/settings.h"
#include "common/link/fault.h"
#include "common/link/settings.h"
#include "common/reduction/settings.h"
#include "common/reduction/trigger.h"

enum option_list {
    LIST_NONE,
    LIST_CODECS,
    LIST_BOUNDS,
    LISTS,
};

/* These are no keys of a scenario file, since such a file starts no other program. */
struct crystfel_settings {
    bool wanted;
    char cell[PATH_MAX], point_group[PATH_MAX];
    char indexamajig[PATH_MAX], partialator[PATH_MAX]; /* more options for these two */
};

struct scenario {
    struct detector_settings detector;
    struct source_settings source;
    struct timing_settings timing;
    struct fault_requests faults;
    struct link_settings link;
    struct trigger_request trigger;
    struct teb_settings teb;
    struct reduce_settings reduce;
    struct buffer_settings buffering;
    struct device_settings device;
    enum sink_kind sink;
    uint64_t ranks, threads;
    uint64_t streams; /* of each rank; 0 leaves it to the rate */
    char limits[PATH_MAX];
    struct crystfel_settings crystfel;
    char pipeline[PATH_MAX]; /* It is no key either. */

    char lists[LISTS][PATH_MAX]; /* a sweep's, as "a,b,c" */
};

/* Replaces a list by one of its items, counted from 0. Returns false past its end. A single value is a list
 * of one. */
bool scenario_take_from_list(struct scenario *scenario, enum option_list list, size_t index);

/* Gives a run its codec, if none is named. The beam's `photon_kev` is 0 where it is not known. */
enum status scenario_choose_codec(struct scenario *scenario, double photon_kev, struct error *error);

/* Reads a file alone, with the defaults for what it lacks. */
enum status scenario_load(const char *path, struct scenario *scenario, struct error *error);

/* Writes every key that applies, with absolute paths, so that the file alone repeats the run. */
enum status scenario_save(const struct scenario *scenario, const char *path, struct error *error);

/* Leaves out the codec and those of its settings that the user did not name, since a sweep searches for
 * those. */
enum status scenario_save_sweep(const struct scenario *scenario, const char *path, struct error *error);
