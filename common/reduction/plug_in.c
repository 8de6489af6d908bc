#include "common/reduction/plug_in.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "common/reduction/trigger.h"
#include "common/xtc2/format.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyz"

enum {
    LONGEST_NAME = 31,
    KNOWN_CODEC_FLAGS = BEAMRIG_CODEC_EXACT | BEAMRIG_CODEC_VARIES_BY_EVENT,
};

const char *stage_names[1 + PLUG_INS_MAX + 1] = {"none"};
const struct beamrig_stage *stage_plug_ins[1 + PLUG_INS_MAX];

/* Sets *place to the end of `names`, which has room for `most`. */
static enum status check_head(const struct beamrig_plug_in *head, const char *const *names, size_t most,
                              size_t *place, struct error *error)
{
    if (head->table_version < 1 || head->table_version > BEAMRIG_PLUG_IN_VERSION)
        return FAIL(error, STATUS_BAD_INPUT,
                    "its table has version %u, and this beamrig reads 1 to %d; build it with this beamrig.h",
                    head->table_version, BEAMRIG_PLUG_IN_VERSION);
    const char *name = head->name ? head->name : "";
    if (!strspn(name, LETTERS) || name[strspn(name, LETTERS "0123456789_")] || strlen(name) > LONGEST_NAME)
        return FAIL(error, STATUS_BAD_INPUT,
                    "its name '%s' is not 1 to %d of a-z, 0-9 and _ with a letter first", name, LONGEST_NAME);
    /* Files and the benchmark use these beside the codecs' names. */
    struct error unused;
    if (!name_find(name, names, "", place, &unused) || !name_find(name, trigger_names, "", place, &unused) ||
        !strcmp(name, XTC2_LAYOUT_ALGORITHM))
        return FAIL(error, STATUS_BAD_INPUT, "its name '%s' is taken", name);
    for (*place = 0; names[*place];)
        ++*place;
    return *place < most ? STATUS_OK
                         : FAIL(error, STATUS_BAD_INPUT, "at most %d of a kind can be loaded", PLUG_INS_MAX);
}

static enum status require(bool present, const char *function, struct error *error)
{
    return present ? STATUS_OK : FAIL(error, STATUS_BAD_INPUT, "its table lacks %s", function);
}

static enum status add_codec(const struct beamrig_codec *codec, struct error *error)
{
    size_t place;
    TRY(check_head(&codec->plug_in, codec_names, CODECS_MAX, &place, error));
    if (codec->flags & ~(uint64_t)KNOWN_CODEC_FLAGS)
        return FAIL(error, STATUS_BAD_INPUT, "its flags 0x%" PRIx64 " hold an unknown one", codec->flags);
    TRY(require(codec->open, "open", error));
    TRY(require(codec->encode || codec->encode_gpu, "both encode and encode_gpu", error));
    TRY(require(codec->decode, "decode, which the verifier needs", error));
    codec_add_plug_in((enum codec)place, codec);
    return STATUS_OK;
}

static enum status add_stage(const struct beamrig_stage *stage, struct error *error)
{
    size_t place;
    TRY(check_head(&stage->plug_in, stage_names, COUNT_OF(stage_plug_ins), &place, error));
    TRY(require(stage->open, "open", error));
    TRY(require(stage->process || stage->process_gpu, "both process and process_gpu", error));
    TRY(require(stage->reference, "reference, which the verifier needs", error));
    stage_names[place] = stage->plug_in.name;
    stage_plug_ins[place] = stage;
    return STATUS_OK;
}

enum status plug_in_load(const char *typed, struct error *error)
{
    /* Without a slash, the loader would search the system's folders for it. */
    char path[PATH_MAX];
    TRY(text_format(path, sizeof path, error, "%s%s", strchr(typed, '/') ? "" : "./", typed));
    TRY(path_refuse_pipe(path, error));
    plug_in_enter(CALL_LOAD, typed);
    void *object = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    plug_in_leave(CALL_LOAD);
    if (!object)
        return FAIL(error, STATUS_BAD_INPUT, "cannot load it: %s", dlerror());
    const struct beamrig_codec *codec = dlsym(object, "beamrig_codec_plug_in");
    const struct beamrig_stage *stage = dlsym(object, "beamrig_stage_plug_in");
    if (!codec && !stage)
        return FAIL(error, STATUS_BAD_INPUT,
                    "it exports neither beamrig_codec_plug_in nor beamrig_stage_plug_in");
    if (codec)
        TRY(add_codec(codec, error));
    return stage ? add_stage(stage, error) : STATUS_OK;
}

static enum status try_loading(void *path, struct error *error)
{
    return plug_in_load(path, error);
}

/* Loading runs the plug-in's constructors, so a child tries it first. */
static enum status load_guarded(void *path, struct error *error)
{
    enum status status = plug_in_guard((struct guarded_work){.run = try_loading, .context = path}, error);
    status = status ? status : plug_in_load(path, error);
    plug_in_guard_exit(getenv(PLUG_IN_LIST_VARIABLE));
    return status;
}

static enum status load_each(enum status (*load)(void *path, struct error *error), const char *named_by,
                             struct error *error)
{
    char paths[PATH_MAX], *rest;
    const char *inherited = getenv(PLUG_IN_LIST_VARIABLE);
    TRY(text_format(paths, sizeof paths, error, "%s", inherited ? inherited : ""));
    for (char *path = strtok_r(paths, ",", &rest); path; path = strtok_r(NULL, ",", &rest)) {
        path += strspn(path, " ");
        enum status status = load(path, error);
        if (status) {
            error_prefix(error, "%s %s", named_by, path);
            return status;
        }
    }
    return STATUS_OK;
}

enum status plug_ins_load(const char *list, struct error *error)
{
    if (list && !list[strspn(list, ", ")])
        return FAIL(error, STATUS_BAD_INPUT, "--plug-in names no file");
    if (list && setenv(PLUG_IN_LIST_VARIABLE, list, 1))
        return FAIL_NO_MEMORY(error);
    return load_each(load_guarded, list ? "--plug-in" : PLUG_IN_LIST_VARIABLE, error);
}

enum status plug_ins_adopt(struct error *error)
{
    return load_each(try_loading, PLUG_IN_LIST_VARIABLE, error);
}

enum status plug_in_find_name(const char *name, const char *const *names, const char *what, size_t *index,
                              struct error *error)
{
    struct error cause;
    if (!name_find(name, names, what, index, &cause))
        return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "%s%s", cause.message,
                !strcmp(what, "codec") || !strcmp(what, "stage") ? "; --plug-in FILE.so adds your own" : "");
}

enum status plug_in_check_version(const struct beamrig_plug_in *plug_in, uint32_t recorded,
                                  struct error *error)
{
    if (recorded == plug_in->version)
        return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT,
                "the files come from version %u of '%s', and the plug-in is version %u", recorded,
                plug_in->name, plug_in->version);
}

enum status plug_in_check_settings(const char *kind, const char *settings, struct error *error)
{
    if (strlen(settings) < XTC2_NAME_SIZE)
        return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "%s-settings has more than %d bytes", kind, XTC2_NAME_SIZE - 1);
}

enum status plug_in_open_codec(struct plug_in *opened, enum codec codec, const struct beamrig_setup *setup,
                               struct error *error)
{
    *opened = (struct plug_in){.name = codec_names[codec]};
    TRY(plug_in_check_settings("codec", setup->settings, error));
    plug_in_enter(CALL_OPEN, opened->name);
    const char *complaint = codec_facts(codec)->plug_in->open(setup, &opened->state, &opened->most_bytes);
    plug_in_leave(CALL_OPEN);
    if (complaint)
        return FAIL(error, STATUS_BAD_INPUT, "codec %s cannot open: %s", codec_names[codec], complaint);
    opened->close = codec_facts(codec)->plug_in->close;
    if (opened->most_bytes < 1 || opened->most_bytes > GIB)
        return FAIL(error, STATUS_BAD_INPUT, "codec %s sets most_bytes to %zu, outside 1 byte to 1 GiB",
                    codec_names[codec], opened->most_bytes);
    return STATUS_OK;
}

enum status plug_in_open_stage(struct plug_in *opened, uint32_t stage, const struct beamrig_setup *setup,
                               struct error *error)
{
    struct beamrig_promise *promise = &opened->promise;
    *opened = (struct plug_in){.name = stage_names[stage], .promise = {sizeof *promise, .window = 1}};
    TRY(plug_in_check_settings("stage", setup->settings, error));
    plug_in_enter(CALL_OPEN, opened->name);
    const char *complaint = stage_plug_ins[stage]->open(setup, &opened->state, promise);
    plug_in_leave(CALL_OPEN);
    if (complaint)
        return FAIL(error, STATUS_BAD_INPUT, "stage %s cannot open: %s", stage_names[stage], complaint);
    opened->close = stage_plug_ins[stage]->close;
    if (promise->window < 1 || promise->window > BEAMRIG_MOST_WINDOW)
        return FAIL(error, STATUS_BAD_INPUT, "stage %s asks for a window of %u events, outside 1 to %d",
                    stage_names[stage], promise->window, BEAMRIG_MOST_WINDOW);
    if (!isfinite(promise->tolerance) || promise->tolerance < 0)
        return FAIL(error, STATUS_BAD_INPUT, "stage %s asks for a tolerance of %g keV", stage_names[stage],
                    promise->tolerance);
    return STATUS_OK;
}

void plug_in_close(struct plug_in *opened)
{
    if (opened->close) {
        plug_in_enter(CALL_CLOSE, opened->name);
        opened->close(opened->state);
        plug_in_leave(CALL_CLOSE);
    }
    *opened = (struct plug_in){0};
}
