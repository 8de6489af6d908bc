/* Every file or folder that a command writes for the user is claimed here first (docs/reference/commands.md).
 * A claim is a hidden folder beside the output. It holds a lock, which shows other commands that the output
 * is in use, and the draft, which takes the output's name once it is whole. */
#pragma once

#include <limits.h>
#include <stdint.h>
#include <sys/types.h>

#include "common/io/output_kinds.h"

#define CLAIM_SUFFIX ".beamrig" /* and the whole name of the claim inside a folder */

enum {
    GUARD_INPUTS_MAX = 16
};

/* This is what a command's line says about its outputs. */
struct output_guard {
    bool force, offers_force;
    const char *inputs[GUARD_INPUTS_MAX]; /* may end in ":DATASET"; NULL ends them */
};

struct output {
    char path[PATH_MAX];
    char draft[PATH_MAX]; /* where the command writes, which is `path` for a record that replaces nothing */
    char claim[PATH_MAX], lock_path[PATH_MAX];
    const struct output_kind *replaces; /* NULL unless an earlier file was there */
    int lock;
    pid_t owner; /* 0 once the claim has ended */
};

/* Refuses a file that is an input, another output, in use, or not beamrig's to replace. An empty `path` asks
 * for nothing, and leaves *output NULL. Until output_keep(), a signal or the command's end removes the draft.
 */
enum status output_claim(const struct output_guard *guard, const char *path, const struct output_kind *kind,
                         struct output **output, struct error *error);

/* Puts the draft on disk under the output's name, and ends the claim. It accepts NULL. */
enum status output_keep(struct output *output, struct error *error);

/* Saves and keeps a JSON file, unless `output` is NULL. It releases `json` in any case. */
enum status output_keep_json(struct output *output, json_t *json, struct error *error);

/* Ends the claim, and removes its draft. It accepts NULL. */
void output_release(struct output *output);

/* A command begins and ends with these, so that it leaves no claim, not even one of a child that it forked.
 */
enum status outputs_begin(struct error *error);
void outputs_release_all(void);

/* Makes and locks a folder. The caller decides what may be replaced in it, with output_check_replaceable(),
 * and whether to write into `draft`. */
enum status output_claim_folder(const char *path, struct output **output, struct error *error);

/* Refuses to replace the file at `path`, unless the guard allows that and beamrig wrote it. A NULL `kind` is
 * for a name that only beamrig gives. */
enum status output_check_replaceable(const struct output_guard *guard, const char *path,
                                     const struct output_kind *kind, struct error *error);

/* Refuses an output that is this input, or a folder around it. */
enum status output_spares(const char *input, const char *output, struct error *error);

/* Notes a file that an input leads to, as an HDF5 link does, so that this process never replaces it. */
enum status input_note_indirect(const char *path, struct error *error);

/* Does as output_spares() for each input of the guard, and each that was noted. */
enum status output_spares_all(const struct output_guard *guard, const char *output, struct error *error);

/* Refuses `bytes` of `what` that the disk under `path` cannot take. The path need not exist yet. */
enum status output_check_room(const char *path, const char *what, double bytes, struct error *error);

/* Gives the real path of an input, which may end in ":DATASET". Returns false if there is none. */
bool input_resolve(const char *input, char real[PATH_MAX]);
