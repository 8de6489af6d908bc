#include "emulator/replay.h"

#include <stdio.h>

#include "common/files.h"
#include "common/network/link.h"
#include "common/text.h"
#include "common/util.h"

/* The file is the longest leading part that exists, so either name may hold a colon. */
static enum status split_place(const char *place, char path[PATH_MAX], const char **dataset,
                               struct error *error)
{
    TRY(text_format(path, PATH_MAX, error, "%s", place));
    *dataset = "";
    for (char *colon; !path_exists(path) && (colon = strrchr(path, ':'));) {
        *colon = '\0';
        *dataset = place + (colon - path) + 1;
    }
    /* Then the error names all that the user typed. */
    return path_exists(path) ? STATUS_OK : text_format(path, PATH_MAX, error, "%s", place);
}

static bool holds_frames(const struct dataset *dataset, const struct detector *detector)
{
    const struct shape *shape = &dataset->shape;
    return (shape->rank == 3 || shape->rank == 4) && shape->dims[shape->rank - 2] == detector->rows &&
           shape->dims[shape->rank - 1] == detector->cols &&
           !strcmp(dataset_type_text(dataset->id).text, "uint16");
}

struct listing {
    size_t count;
    char text[600];
};

struct survey {
    const struct detector *detector;
    struct listing candidates, others;
    char candidate[PATH_MAX];
};

static void list(struct listing *listing, const char *name, const char *type, const char *shape)
{
    size_t used = strlen(listing->text), room = sizeof listing->text - used;
    if (snprintf(listing->text + used, room, "%s/%s is %s %s", listing->count++ ? ", " : "", name, type,
                 shape) >= (int)room)
        memcpy(listing->text + sizeof listing->text - sizeof "...", "...", sizeof "...");
}

static herr_t survey_link(hid_t file, const char *name, const H5L_info_t *link, void *context)
{
    struct survey *survey = context;
    /* What a soft link names is visited too. */
    if (link->type == H5L_TYPE_SOFT)
        return 0;
    struct dataset dataset = {.id = H5Dopen2(file, name, H5P_DEFAULT)};
    if (dataset.id < 0) {
        if (link->type == H5L_TYPE_EXTERNAL)
            list(&survey->others, name, "a link", "that leads to no dataset");
        return 0;
    }
    hid_t space = H5Dget_space(dataset.id);
    dataset.shape.rank = H5Sget_simple_extent_dims(space, dataset.shape.dims, NULL);
    H5Sclose(space);
    bool candidate = holds_frames(&dataset, survey->detector);
    if (candidate)
        snprintf(survey->candidate, sizeof survey->candidate, "%s", name);
    if (dataset.shape.rank >= 2)
        list(candidate ? &survey->candidates : &survey->others, name, dataset_type_text(dataset.id).text,
             shape_text(&dataset.shape).text);
    H5Dclose(dataset.id);
    return 0;
}

static enum status refuse(hid_t object, const struct detector *detector, const char *found,
                          struct error *error)
{
    error_format(error, "%s needs uint16 (frames, %u, %u) or (frames, panels, %u, %u), but %s",
                 detector->name, detector->rows, detector->cols, detector->rows, detector->cols, found);
    return hdf5_locate(object, STATUS_BAD_INPUT, error);
}

static enum status open_only_candidate(const struct detector *detector, struct replay *replay,
                                       struct error *error)
{
    struct survey survey = {.detector = detector};
    if (H5Lvisit(replay->file, H5_INDEX_NAME, H5_ITER_INC, survey_link, &survey) < 0)
        return hdf5_locate(replay->file, FAIL(error, STATUS_BAD_INPUT, "its groups are damaged"), error);
    if (survey.candidates.count == 1)
        return dataset_open(replay->file, survey.candidate, &replay->dataset, error);
    if (!survey.candidates.count)
        return refuse(replay->file, detector,
                      survey.others.count ? survey.others.text : "the file holds no images", error);
    error_format(error, "%zu datasets hold frames; name one, as FILE:DATASET: %s", survey.candidates.count,
                 survey.candidates.text);
    return hdf5_locate(replay->file, STATUS_BAD_INPUT, error);
}

static enum status open_named(const char *name, const struct detector *detector, struct replay *replay,
                              struct error *error)
{
    struct dataset *dataset = &replay->dataset;
    TRY(dataset_open(replay->file, name, dataset, error));
    if (holds_frames(dataset, detector))
        return STATUS_OK;
    struct error found;
    error_format(&found, "this is %s %s", dataset_type_text(dataset->id).text,
                 shape_text(&dataset->shape).text);
    return refuse(dataset->id, detector, found.message, error);
}

enum status replay_open(const struct options *options, const struct detector *detector, struct replay *replay,
                        struct error *error)
{
    char path[PATH_MAX];
    const char *name;
    *replay = (struct replay){.pixels = detector_pixels(detector)};
    if (path_is_capture(options->replay)) {
        TRY(capture_replay_open(options, detector, &replay->capture, &replay->panels, &replay->packets,
                                error));
        replay->frames = packet_counts_frames(&replay->packets);
        return STATUS_OK;
    }
    TRY(split_place(options->replay, path, &name, error));
    TRY(hdf5_open(path, &replay->file, error));
    TRY(*name ? open_named(name, detector, replay, error) : open_only_candidate(detector, replay, error));

    const struct shape *shape = &replay->dataset.shape;
    replay->frames = shape->dims[0];
    replay->panels = shape->rank == 4 ? shape->dims[1] : 1;
    if (replay->frames && replay->panels && replay->panels <= DETECTOR_MAX_PANELS)
        return STATUS_OK;
    error_format(error, "has shape %s, but a replay needs a frame or more, of 1 to %d panels",
                 shape_text(shape).text, DETECTOR_MAX_PANELS);
    return hdf5_locate(replay->dataset.id, STATUS_BAD_INPUT, error);
}

enum status replay_read(const struct replay *replay, uint64_t frame, uint32_t panels, uint16_t *words,
                        bool *incomplete, struct error *error)
{
    frame %= replay->frames;
    uint64_t stored = min_u64(panels, replay->panels);
    const struct shape *start = replay->dataset.shape.rank == 4 ? SHAPE(frame, 0) : SHAPE(frame);
    TRY(replay->capture ? capture_replay_read(replay->capture, frame, stored, words, incomplete, error)
                        : dataset_read(&replay->dataset, start, stored, H5T_NATIVE_UINT16, words, error));
    for (uint64_t panel = stored; panel < panels; panel++)
        memcpy(words + panel * replay->pixels, words + (panel - stored) * replay->pixels,
               replay->pixels * sizeof *words);
    return STATUS_OK;
}

void replay_close(struct replay *replay)
{
    hdf5_close(replay->file);
    replay->file = 0;
    capture_replay_close(replay->capture);
    replay->capture = NULL;
}
