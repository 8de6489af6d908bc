/* The checks of `beamrig doctor`, and what they share. A check never fails: it makes findings. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "common/cli/scenario.h"
#include "common/detector/detector.h"
#include "common/device/cuda_facts.h"

enum finding_state {
    FINDING_OK,
    FINDING_ABSENT,     /* optional, and not there */
    FINDING_UNMEASURED, /* which says nothing either way */
    FINDING_WARNING,    /* runs work, but slower or without a feature */
    FINDING_PROBLEM,    /* a run with these options would fail */
    FINDING_STATES,
};

extern const char *const finding_state_names[FINDING_STATES];

/* This holds the outcome of trying the GPU. An empty message means no failure. */
struct gpu_trial {
    bool built; /* this program has the CUDA back end */
    bool absent;
    struct error open_failure, kernel_failure;
    struct cuda_facts facts;
};

struct doctor {
    const struct scenario *scenario; /* of the runs that the node should be fit for */
    const char *root;                /* of sys and proc */
    struct detector detector;
    const char *folder;   /* where runs will write */
    struct device device; /* the GPU if one works, else the CPU */
    struct gpu_trial gpu;
    bool has_card;

    json_t *findings; /* NULL once a finding had no JSON form */
    unsigned counts[FINDING_STATES];
};

/* Prints it at once, so that a check that hangs in a driver leaves the earlier ones. `remedy` is NULL only
 * for FINDING_OK. */
void doctor_find(struct doctor *doctor, const char *check, enum finding_state state, const char *remedy,
                 const char *format, ...) __attribute__((format(printf, 5, 6)));

/* Files of /sys and /proc, by their paths without --root. */
enum {
    HOST_TEXT_BYTES = 8192
};

/* Reads the start of a file, and puts a 0 after it. Returns the bytes read, or -1. */
ssize_t host_read(const struct doctor *doctor, char bytes[HOST_TEXT_BYTES], const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The number, in C's notation, that follows `key` in a file; "" is its start. */
bool host_number(const struct doctor *doctor, const char *folder, const char *name, const char *key,
                 double *value);

/* The first line that has `key`, from there on, in `line`. */
bool host_line(const struct doctor *doctor, const char *path, const char *key, char line[HOST_TEXT_BYTES]);

/* Follows links. False if there is no such file. */
bool host_resolve(const struct doctor *doctor, const char *folder, const char *name, char path[PATH_MAX]);

void doctor_try_gpu(struct doctor *doctor);
void doctor_check_gpu(struct doctor *doctor);
void doctor_check_cards(struct doctor *doctor);
void doctor_check_driver(struct doctor *doctor); /* after the cards */
void doctor_check_bus(struct doctor *doctor);
void doctor_check_memory(struct doctor *doctor);
void doctor_check_storage(struct doctor *doctor);
