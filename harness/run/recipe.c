#include "harness/run/recipe.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/checksum.h"
#include "common/base/files.h"
#include "common/base/util.h"
#include "common/cli/option_table.h"
#include "emulator/replay/replay.h"
#include "golden/check/hash.h"

struct recipe_drawer {
    struct golden_reader *reader;
    const char *path; /* of the golden file */
    uint64_t hashed_frames;
    struct scenario scenario;
    struct detector detector;
    struct constants constants;
    struct workers *workers;
    struct source *source;

    struct device *device;
    struct drawer *on_gpu;
    uint64_t *numbers, *hashes, *gpu_hashes; /* of the frames that it draws at once */
};

/* Besides the keys for frames, a replay depends on how many are wanted, and a capture on how it is read. */
static bool is_ingredient(const struct option_entry *entry, bool of_replay)
{
    static const char *const for_replay[] = {"constants", "events",        "pool", "interfaces",
                                             "address",   "packet-window", NULL};
    if (entry->group == OPTIONS_FRAMES)
        return !of_replay || !entry->of_scene;
    for (const char *const *name = for_replay; of_replay && *name; name++)
        if (!strcmp(entry->name, *name))
            return true;
    return !strcmp(entry->name, "panels") || !strcmp(entry->name, "common-mode");
}

static enum status list_ingredients(const struct scenario *scenario, json_t *keys, struct error *error)
{
    for (const struct option_entry *entry = option_table; entry->name; entry++) {
        char text[PATH_MAX];
        if (!is_ingredient(entry, scenario->source.replay.path[0]))
            continue;
        TRY(option_get_anywhere(scenario, entry, text, error));
        if (text[0] && json_object_set_new(keys, entry->name, json_string(text)))
            return FAIL(error, STATUS_BAD_INPUT, "--%s: '%s' is not UTF-8", entry->name, text);
    }
    return STATUS_OK;
}

/* Packed tiles are valid only in a batch, so a framing that packets have dropped is described all the same.
 */
static char *describe_detector(const struct plan *plan)
{
    struct detector detector = plan->detector;
    detector.framing = plan->framing;
    detector.framing.disabled = plan->detector.framing.disabled;
    char *text = NULL;
    size_t bytes;
    FILE *stream = open_memstream(&text, &bytes);
    if (!stream)
        return NULL;
    detector_describe(&detector, stream);
    fclose(stream);
    return text;
}

enum status recipe_make(const struct plan *plan, struct golden_recipe *recipe, struct error *error)
{
    json_t *keys = json_object();
    enum status status = keys ? list_ingredients(&plan->scenario, keys, error) : FAIL_NO_MEMORY(error);
    *recipe = (struct golden_recipe){plan->schedule.frames,
                                     plan->scenario.source.replay.path[0] ? 0 : SCENE_DRAWING_VERSION,
                                     json_dumps(keys, 0), describe_detector(plan)};
    json_decref(keys);
    TRY(status);
    return recipe->options && recipe->detector ? STATUS_OK : FAIL_NO_MEMORY(error);
}

static enum status set_ingredients(json_t *keys, struct scenario *scenario, struct error *error)
{
    const bool of_replay = json_object_get(keys, "replay");
    if (!json_is_object(keys))
        return FAIL(error, STATUS_BAD_INPUT, "must hold a JSON object");
    /* A key that came after the file was written has its default. */
    for (const struct option_entry *entry = option_table; entry->name; entry++)
        if (entry->fallback && is_ingredient(entry, of_replay))
            TRY(option_parse(scenario, entry, entry->fallback, error));
    for (void *at = json_object_iter(keys); at; at = json_object_iter_next(keys, at)) {
        const char *name = json_object_iter_key(at), *text = json_string_value(json_object_iter_value(at));
        const struct option_entry *entry = option_table;
        while (entry->name && strcmp(entry->name, name) != 0)
            entry++;
        if (!text || !entry->name || !is_ingredient(entry, of_replay))
            return FAIL(error, STATUS_BAD_INPUT, "'%s' is no key of a recipe, or its value is no text", name);
        if (option_parse(scenario, entry, text, error)) {
            error_prefix(error, "%s", name);
            return STATUS_BAD_INPUT;
        }
    }
    return STATUS_OK;
}

static enum status read_recipe(struct recipe_drawer *drawer, const struct golden_info *info,
                               struct error *error)
{
    const struct golden_recipe *recipe = info->recipe;
    json_t *keys = json_loads(recipe->options, JSON_REJECT_DUPLICATES, NULL);
    const uint32_t version = json_object_get(keys, "replay") ? 0 : SCENE_DRAWING_VERSION;
    enum status status = set_ingredients(keys, &drawer->scenario, error);
    json_decref(keys);
    if (recipe->drawing_version != version)
        return FAIL(error, STATUS_BAD_INPUT,
                    "its frames need drawing version %u, and this beamrig has version %u; verify it with the "
                    "release in its attribute 'beamrig_version'",
                    recipe->drawing_version, version);
    if (status)
        error_prefix(error, "attribute '" GOLDEN_RECIPE "'");
    TRY(status);
    TRY(detector_parse(recipe->detector, "attribute 'description'", &drawer->detector, error));
    if (drawer->detector.rows != info->rows || drawer->detector.cols != info->cols)
        return FAIL(error, STATUS_BAD_INPUT,
                    "attribute 'description' has panels of %u x %u, and /raw of %u x %u",
                    drawer->detector.rows, drawer->detector.cols, info->rows, info->cols);
    return STATUS_OK;
}

/* The dataset that was replayed stays, unless the user names another. */
static enum status move_replay(struct replay_settings *replay, const char *moved, struct error *error)
{
    char file[PATH_MAX], was[PATH_MAX];
    memcpy(was, replay->path, sizeof was);
    const char *part = *replay_split_place(moved, file) ? "" : replay_split_place(was, file);
    return text_format(replay->path, PATH_MAX, error, "%s%s%s", moved, *part ? ":" : "", part);
}

static enum status find_replay(struct replay_settings *replay, const struct replay_settings *moved,
                               struct error *error)
{
    char file[PATH_MAX];
    if (moved && moved->path[0])
        TRY(move_replay(replay, moved->path, error));
    if (moved && moved->geometry[0])
        memcpy(replay->geometry, moved->geometry, sizeof replay->geometry);
    replay_split_place(replay->path, file);
    const bool has_file = path_exists(file);
    if (has_file && (!replay->geometry[0] || path_exists(replay->geometry)))
        return STATUS_OK;
    return FAIL(
        error, STATUS_BAD_INPUT,
        "its later frames are read again with %s, which has moved or is gone; give its place with --%s",
        has_file ? replay->geometry : replay->path, has_file ? "geometry" : "replay");
}

static enum status blame_replay(const struct recipe_drawer *drawer, enum status status, struct error *error)
{
    const char *replay = drawer->scenario.source.replay.path;
    if (status == STATUS_BAD_INPUT && *replay)
        error_prefix(error, "%s has changed since it was replayed", replay);
    if (status)
        error_prefix(error, "%s", drawer->path);
    return status;
}

static enum status check_hash(const struct recipe_drawer *drawer, uint64_t frame, uint64_t found,
                              struct error *error)
{
    uint64_t recorded;
    TRY(golden_read_hash(drawer->reader, frame, &recorded, error));
    if (found == recorded)
        return STATUS_OK;
    error_format(error, "frame %" PRIu64 " has the hash %016" PRIx64 ", and /frame_hash has %016" PRIx64,
                 frame, found, recorded);
    if (drawer->scenario.source.replay.path[0])
        return STATUS_BAD_INPUT;
    error_prefix(error, "the file is damaged, or this host draws other frames than the emulator's");
    return STATUS_HOST;
}

static enum status draw(void *context, uint64_t frame, uint16_t *words, struct frame_truth *truth,
                        struct error *error)
{
    const struct recipe_drawer *drawer = context;
    enum status status = source_frame(drawer->source, frame, words, truth, error);
    if (!status && frame < drawer->hashed_frames)
        status = check_hash(
            drawer, frame,
            checksum_frame(words, drawer->constants.panels, detector_pixels(&drawer->detector)), error);
    return blame_replay(drawer, status, error);
}

static void close_drawer(void *context)
{
    struct recipe_drawer *drawer = context;
    drawer_close(drawer->on_gpu);
    source_close(drawer->source);
    constants_free(&drawer->constants);
    workers_destroy(drawer->workers);
    free(drawer);
}

static enum status open_drawer(struct recipe_drawer *drawer, const struct golden_info *info,
                               const struct replay_settings *moved, unsigned threads, struct error *error)
{
    struct scenario *scenario = &drawer->scenario;
    enum status status = read_recipe(drawer, info, error);
    if (!status && scenario->source.replay.path[0])
        status = find_replay(&scenario->source.replay, moved, error);
    if (status)
        error_prefix(error, "%s", drawer->path);
    TRY(status);
    TRY(workers_create(threads, &drawer->workers, error));
    TRY(constants_load(drawer->path, &drawer->detector, info->panels, drawer->workers, &drawer->constants,
                       error));
    status = source_reopen(scenario, &drawer->detector, drawer->workers, &drawer->constants, &drawer->source,
                           error);
    return blame_replay(drawer, status, error);
}

enum status recipe_attach(struct golden_reader *reader, const struct golden_info *info, const char *path,
                          const struct replay_settings *moved, unsigned threads,
                          struct recipe_drawer **attached, struct error *error)
{
    if (!info->recipe)
        return STATUS_OK;
    struct recipe_drawer *drawer = calloc(1, sizeof *drawer);
    if (!drawer)
        return FAIL_NO_MEMORY(error);
    drawer->reader = reader;
    drawer->path = path;
    drawer->hashed_frames = info->hashed_frames;
    enum status status = open_drawer(drawer, info, moved, threads, error);
    if (status) {
        close_drawer(drawer);
        return status;
    }
    const struct golden_drawer for_reader = {recipe_calibrator(drawer), drawer, draw, close_drawer};
    TRY(golden_set_drawer(reader, &for_reader, error));
    *attached = drawer;
    /* Frames that have no hash are taken on trust, so the drawing must first give one that has. */
    struct frame_truth unused;
    return info->hashed_frames ? golden_redraw_shot(reader, 0, &unused, error) : STATUS_OK;
}

struct calibrator recipe_calibrator(const struct recipe_drawer *drawer)
{
    return (struct calibrator){&drawer->detector, &drawer->constants, drawer->scenario.detector.common_mode,
                               drawer->workers};
}

enum status recipe_use_gpu(struct recipe_drawer *drawer, struct device *device, uint32_t most_frames,
                           struct error *error)
{
    const size_t bytes = most_frames * sizeof(uint64_t);
    if (drawer->scenario.source.replay.path[0])
        return STATUS_OK;
    drawer->device = device;
    TRY(device_acquire(device, RESOURCE_HOST_MEMORY, bytes, &drawer->numbers, error));
    TRY(device_acquire(device, RESOURCE_HOST_MEMORY, bytes, &drawer->hashes, error));
    TRY(device_acquire(device, RESOURCE_MEMORY, bytes, &drawer->gpu_hashes, error));
    return source_open_drawer(drawer->source, device, most_frames, &drawer->on_gpu, error);
}

bool recipe_can_draw_on_gpu(const struct recipe_drawer *drawer)
{
    return drawer && drawer->on_gpu;
}

enum status recipe_draw_on_gpu(struct recipe_drawer *drawer, struct device_queue *queue, uint64_t first,
                               uint32_t count, uint16_t *words, struct error *error)
{
    const struct device *device = drawer->device;
    const uint32_t panels = drawer->constants.panels, pixels = (uint32_t)detector_pixels(&drawer->detector);
    const size_t bytes = count * sizeof *drawer->hashes;
    for (uint32_t i = 0; i < count; i++)
        drawer->numbers[i] = first + i;
    memset(drawer->hashes, 0, bytes);
    const struct draw_request request = {drawer->numbers,
                                         count,
                                         .panels = panels,
                                         .words = words,
                                         .frame_stride = (size_t)panels * pixels,
                                         .panel_stride = pixels};
    TRY(drawer_draw(drawer->on_gpu, queue, &request, error));
    TRY(device_copy(device, queue, drawer->gpu_hashes, drawer->hashes, bytes, error));
#if BEAMRIG_CUDA
    TRY(cuda_hash_frames(&(struct hash_job){words, count, panels, pixels, drawer->gpu_hashes}, queue, error));
#endif
    TRY(device_copy(device, queue, drawer->hashes, drawer->gpu_hashes, bytes, error));
    TRY(device->ops->finish(queue, error));
    for (uint32_t i = 0; i < count && first + i < drawer->hashed_frames; i++)
        TRY(blame_replay(drawer, check_hash(drawer, first + i, drawer->hashes[i], error), error));
    return STATUS_OK;
}
