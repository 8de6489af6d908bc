#include <stdlib.h>

#include "golden/check/back_end.h"

bool checker_has_kernels(const struct panel_layout *layout)
{
    return decode_kernel_reach(layout) != KERNELS_DECODE_NONE;
}

enum status checker_open(struct device *device, const struct checker_setup *setup, struct checker **opened,
                         struct error *error)
{
    const struct codec_facts *facts = codec_facts(setup->layouts->codec);
    const enum trigger_kind trigger = setup->trigger ? setup->trigger->kind : TRIGGER_NONE;
    const bool compares = !setup->only_decodes, keeps_boxes = compares && facts->keeps_boxes;
    struct checker *checker = *opened = malloc(sizeof *checker);
    if (!checker)
        return FAIL_NO_MEMORY(error);
    *checker = (struct checker){
        .device = device,
        .setup = *setup,
        .ops = DEVICE_CHOOSE(device, &checker_cpu_ops, &checker_cuda_ops),
        .pixels = (size_t)setup->layouts->rows * setup->layouts->cols,
        .holds_words = facts->holds_words,
        .keeps_boxes = keeps_boxes,
        .needs_values = compares && (!facts->holds_words || setup->fills_values || trigger != TRIGGER_NONE),
        .lists_peaks = compares && (keeps_boxes || trigger == TRIGGER_PEAKS),
        .runs_cnn = compares && trigger == TRIGGER_CNN,
    };
    if (keeps_boxes && (!setup->trigger || !setup->promise.bin))
        return FAIL(error, STATUS_BAD_INPUT, "the checker needs the settings of the peaks and their boxes");
    return checker->ops->open(checker, error);
}

void checker_close(struct checker *checker)
{
    free(checker);
}

/* These count the bytes of a frame in each of a batch's images. */
struct image_bytes {
    size_t reference, decoded, decoded_words, boxes;
};

static struct image_bytes image_bytes_of(const struct checker *checker)
{
    const size_t pixels = checker->pixels, values = pixels * sizeof(float);
    const bool fills_values = checker->needs_values && checker->setup.fills_values;
    return (struct image_bytes){
        checker->needs_values ? values : 0, !checker->holds_words || fills_values ? values : 0,
        checker->holds_words ? pixels * sizeof(uint16_t) : 0, checker->keeps_boxes ? pixels : 0};
}

uint64_t checker_frame_bytes(const struct checker *checker)
{
    const struct image_bytes bytes = image_bytes_of(checker);
    return bytes.reference + bytes.decoded + bytes.decoded_words + bytes.boxes +
           checker->ops->scratch_bytes(checker);
}

enum status checker_make_batch(struct checker *checker, uint32_t most_frames, struct check_batch *batch,
                               struct error *error)
{
    *batch = (struct check_batch){.most_frames = most_frames};
    if (!most_frames || most_frames > CHECK_MOST_FRAMES)
        return FAIL(error, STATUS_BAD_INPUT, "the checker takes 1 to %d frames at once, not %u",
                    CHECK_MOST_FRAMES, most_frames);
    const struct image_bytes bytes = image_bytes_of(checker);
    const struct {
        enum resource kind;
        size_t bytes;
        void *handle;
    } arrays[] = {
        {RESOURCE_HOST_MEMORY, sizeof *batch->frames, &batch->frames},
        {RESOURCE_HOST_MEMORY, sizeof *batch->findings, &batch->findings},
        {RESOURCE_HOST_MEMORY, checker->lists_peaks ? PEAKS_MAX * sizeof *batch->peaks : 0, &batch->peaks},
        {RESOURCE_MEMORY, bytes.reference, &batch->reference},
        {RESOURCE_MEMORY, bytes.decoded, &batch->decoded},
        {RESOURCE_MEMORY, bytes.decoded_words, &batch->decoded_words},
        {RESOURCE_MEMORY, bytes.boxes, &batch->boxes},
    };
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        if (arrays[i].bytes)
            TRY(device_acquire(checker->device, arrays[i].kind, most_frames * arrays[i].bytes,
                               arrays[i].handle, error));
    return checker->ops->add_scratch ? checker->ops->add_scratch(checker, batch, error) : STATUS_OK;
}

static bool is_fit(const struct checker *checker, const struct check_frame *frame)
{
    const bool needs_words = frame->raw || (checker->holds_words && frame->stream);
    const bool has_values = frame->values || (frame->words && checker->setup.constants);
    if (frame->panel >= checker->setup.panels ||
        ((uintptr_t)frame->stream | (uintptr_t)frame->raw) % CHECK_STREAM_ALIGNMENT)
        return false;
    if (checker->setup.only_decodes)
        return !frame->raw;
    return (frame->words || !needs_words) && (has_values || !checker->needs_values);
}

enum status checker_launch(const struct checker *checker, const struct check_batch *batch,
                           struct device_queue *queue, struct error *error)
{
    for (uint32_t i = 0; i < batch->count; i++)
        if (i == batch->most_frames || !is_fit(checker, &batch->frames[i]))
            return FAIL(error, STATUS_BAD_INPUT, "frame %u of a batch does not fit the checker's setup", i);
    return batch->count ? checker->ops->launch(checker, batch, queue, error) : STATUS_OK;
}
