#include "golden/file/redraw.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/util.h"

enum {
    MOST_KEPT = 1024,
    PANELS_PER_WORKER = 4, /* that a verifier's workers may have in hand at once */
};

static const size_t pixel_bytes[FRAME_IMAGES] = {sizeof(uint16_t), sizeof(float), sizeof(float), 1};

struct kept_frame {
    uint64_t frame, last_use; /* which is 0 in a free place */
    void *images[FRAME_IMAGES];
    bool has[FRAME_IMAGES];
    float *digitised; /* a replay's keV, from which IMAGE_INPUT is made */
    struct frame_truth shot;
    struct bragg_spot *spots;
};

struct redraw {
    struct golden_drawer drawer;
    size_t pixels; /* of a frame */
    uint64_t uses, next_frame;
    uint32_t capacity, most_ahead;
    struct kept_frame frames[MOST_KEPT];
};

enum status redraw_create(const struct golden_drawer *drawer, struct redraw **created, struct error *error)
{
    struct redraw *redraw = *created = calloc(1, sizeof *redraw);
    if (!redraw) {
        drawer->close(drawer->context);
        return FAIL_NO_MEMORY(error);
    }
    const struct calibrator *calibrator = &drawer->calibrator;
    const uint64_t workers = workers_count(calibrator->workers), panels = calibrator->constants->panels;
    redraw->drawer = *drawer;
    redraw->pixels = constants_plane_pixels(calibrator->constants);
    redraw->most_ahead = (uint32_t)min_u64(divide_up(workers, panels), MOST_KEPT / 2);
    redraw_keep_more(redraw, (uint32_t)divide_up(PANELS_PER_WORKER * workers, panels) + 1);
    return STATUS_OK;
}

void redraw_keep_more(struct redraw *redraw, uint32_t frames)
{
    redraw->capacity = (uint32_t)min_u64((uint64_t)redraw->capacity + frames, MOST_KEPT);
}

static enum status need_image(const struct redraw *redraw, struct kept_frame *kept, enum frame_image image,
                              struct error *error)
{
    if (!kept->images[image] && !(kept->images[image] = malloc(redraw->pixels * pixel_bytes[image])))
        return FAIL_NO_MEMORY(error);
    return STATUS_OK;
}

/* Copies what the drawer will overwrite with its next frame. */
static enum status keep_truth(const struct redraw *redraw, struct kept_frame *kept, struct error *error)
{
    struct frame_truth *shot = &kept->shot;
    free(kept->spots);
    if (!(kept->spots = calloc(shot->spot_count + 1, sizeof *kept->spots)))
        return FAIL_NO_MEMORY(error);
    if (shot->spot_count)
        memcpy(kept->spots, shot->spots, shot->spot_count * sizeof *kept->spots);
    if (shot->photons) {
        TRY(need_image(redraw, kept, IMAGE_PHOTONS, error));
        memcpy(kept->images[IMAGE_PHOTONS], shot->photons, redraw->pixels);
        kept->has[IMAGE_PHOTONS] = true;
    }
    if (shot->input) {
        if (!kept->digitised && !(kept->digitised = malloc(redraw->pixels * sizeof(float))))
            return FAIL_NO_MEMORY(error);
        memcpy(kept->digitised, shot->input, redraw->pixels * sizeof(float));
    }
    shot->spots = kept->spots;
    shot->photons = NULL;
    shot->input = shot->psanas = NULL;
    return STATUS_OK;
}

static enum status take_frame(struct redraw *redraw, uint64_t frame, struct kept_frame **taken,
                              struct error *error)
{
    struct kept_frame *oldest = redraw->frames;
    for (struct kept_frame *kept = redraw->frames; kept < redraw->frames + redraw->capacity; kept++) {
        if (kept->last_use && kept->frame == frame) {
            kept->last_use = ++redraw->uses;
            *taken = kept;
            return STATUS_OK;
        }
        oldest = kept->last_use < oldest->last_use ? kept : oldest;
    }
    oldest->last_use = 0;
    memset(oldest->has, 0, sizeof oldest->has);
    TRY(need_image(redraw, oldest, IMAGE_WORDS, error));
    TRY(redraw->drawer.draw(redraw->drawer.context, frame, oldest->images[IMAGE_WORDS], &oldest->shot,
                            error));
    TRY(keep_truth(redraw, oldest, error));
    redraw->next_frame = frame + 1;
    oldest->frame = frame;
    oldest->last_use = ++redraw->uses;
    oldest->has[IMAGE_WORDS] = true;
    *taken = oldest;
    return STATUS_OK;
}

/* Threads ask for neighbouring frames in any order, but a replay or speckle goes back only by starting anew.
 * So the frames that one thread has overtaken are drawn first. */
static enum status find_frame(struct redraw *redraw, uint64_t frame, struct kept_frame **kept,
                              struct error *error)
{
    if (frame > redraw->next_frame && frame - redraw->next_frame <= redraw->most_ahead)
        for (uint64_t earlier = redraw->next_frame; earlier < frame; earlier++)
            TRY(take_frame(redraw, earlier, kept, error));
    return take_frame(redraw, frame, kept, error);
}

static enum status calibrate(const struct redraw *redraw, struct kept_frame *kept, struct error *error)
{
    if (kept->has[IMAGE_VALUES])
        return STATUS_OK;
    TRY(need_image(redraw, kept, IMAGE_VALUES, error));
    TRY(calibrator_run(&redraw->drawer.calibrator, kept->images[IMAGE_WORDS], kept->images[IMAGE_VALUES],
                       error));
    kept->has[IMAGE_VALUES] = true;
    return STATUS_OK;
}

static enum status restore_input(const struct redraw *redraw, struct kept_frame *kept, struct error *error)
{
    if (kept->has[IMAGE_INPUT])
        return STATUS_OK;
    TRY(calibrate(redraw, kept, error));
    TRY(need_image(redraw, kept, IMAGE_INPUT, error));
    memcpy(kept->images[IMAGE_INPUT], kept->images[IMAGE_VALUES], redraw->pixels * sizeof(float));
    calibrator_restore_input(&redraw->drawer.calibrator, kept->images[IMAGE_WORDS], kept->digitised,
                             kept->images[IMAGE_INPUT]);
    kept->has[IMAGE_INPUT] = true;
    return STATUS_OK;
}

enum status redraw_read_panel(struct redraw *redraw, uint64_t frame, enum frame_image image, uint32_t panel,
                              void *pixels, struct error *error)
{
    struct kept_frame *kept;
    TRY(find_frame(redraw, frame, &kept, error));
    if (image == IMAGE_VALUES)
        TRY(calibrate(redraw, kept, error));
    if (image == IMAGE_INPUT)
        TRY(restore_input(redraw, kept, error));
    if (!kept->has[image])
        return FAIL(error, STATUS_BAD_INPUT, "the recipe gives no photons for frame %" PRIu64, frame);
    const size_t bytes = detector_pixels(redraw->drawer.calibrator.detector) * pixel_bytes[image];
    memcpy(pixels, (const uint8_t *)kept->images[image] + panel * bytes, bytes);
    return STATUS_OK;
}

enum status redraw_read_shot(struct redraw *redraw, uint64_t frame, struct frame_truth *shot,
                             struct error *error)
{
    struct kept_frame *kept;
    TRY(find_frame(redraw, frame, &kept, error));
    *shot = kept->shot;
    return STATUS_OK;
}

void redraw_destroy(struct redraw *redraw)
{
    if (!redraw)
        return;
    for (struct kept_frame *kept = redraw->frames; kept < redraw->frames + redraw->capacity; kept++) {
        for (int image = 0; image < FRAME_IMAGES; image++)
            free(kept->images[image]);
        free(kept->digitised);
        free(kept->spots);
    }
    redraw->drawer.close(redraw->drawer.context);
    free(redraw);
}
