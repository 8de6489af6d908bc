/* These load and open a site's own codecs and stages (docs/reference/plug-ins.md). Loaded code belongs to the
 * process, and so do the lists of it; they are filled while the command line is read, before any thread
 * starts. */
#pragma once

#include <string.h>

#include "common/base/error.h"
#include "common/reduction/plug_in_guard.h"
#include "common/reduction/settings.h"

#define PLUG_IN_LIST_VARIABLE "BEAMRIG_PLUG_IN"
#define PLUG_IN_XTC2_NAME "plugins" /* the detector that holds their settings */

/* Stage number 0 is "none", without a table. The names are NULL-terminated. */
extern const char *stage_names[1 + PLUG_INS_MAX + 1];
extern const struct beamrig_stage *stage_plug_ins[1 + PLUG_INS_MAX];

/* `list` has paths with commas between them, and is handed down to child processes through the environment;
 * NULL takes it from there. */
enum status plug_ins_load(const char *list, struct error *error);

/* Lists in a library's own copy of this file what the program has loaded. */
enum status plug_ins_adopt(struct error *error);

static inline bool plug_ins_are_loaded(void)
{
    return codec_facts(FIRST_PLUG_IN_CODEC)->plug_in || stage_plug_ins[1];
}

/* Loads one file, for this process alone. */
enum status plug_in_load(const char *typed, struct error *error);

/* Does as name_find(), but the failure mentions plug-ins where they could add the name. */
enum status plug_in_find_name(const char *name, const char *const *names, const char *what, size_t *index,
                              struct error *error);

/* These two refuse a recording whose plug-in is not loaded, or has another version. */
#define plug_in_missing(what, name, error)                                                                   \
    FAIL(error, STATUS_BAD_INPUT, "%s '%s' comes from a plug-in; name its shared object with --plug-in",     \
         what, name)
enum status plug_in_check_version(const struct beamrig_plug_in *plug_in, uint32_t recorded,
                                  struct error *error);

/* This is an open codec or stage. A zeroed one is closed. */
struct plug_in {
    const char *name;
    void *state;
    void (*close)(void *state);
    size_t most_bytes;              /* codec */
    struct beamrig_promise promise; /* stage */
};

/* Refuses settings that a Configure cannot hold. `kind` is "codec" or "stage". */
enum status plug_in_check_settings(const char *kind, const char *settings, struct error *error);

enum status plug_in_open_codec(struct plug_in *opened, enum codec codec, const struct beamrig_setup *setup,
                               struct error *error);
enum status plug_in_open_stage(struct plug_in *opened, uint32_t stage, const struct beamrig_setup *setup,
                               struct error *error);
void plug_in_close(struct plug_in *opened);

/* Fills in NaNs, so that a value which a plug-in leaves out cannot pass with that of an earlier frame. */
static inline void plug_in_blank(float *values, size_t count)
{
    memset(values, 0xFF, count * sizeof *values);
}

static inline bool reduce_uses_plug_ins(const struct reduce_settings *reduce)
{
    return codec_facts(reduce->codec)->plug_in || reduce->stage;
}
