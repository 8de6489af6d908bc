#include "harness/recording/gpu_decoder.h"

#include "common/base/util.h"

static size_t frame_bytes(const struct recording *recording)
{
    return recording->panels * recording_pixels(recording) *
           (codec_facts(recording->codec)->holds_words ? sizeof(uint16_t) : sizeof(float));
}

enum status gpu_decoder_open(struct gpu_decoder *self, const struct recording *recording,
                             struct device *device, struct error *error)
{
    const size_t pixels = recording->panels * recording_pixels(recording);
    if (device->kind != BACKEND_CUDA || checker_hindrance(recording->layouts))
        return STATUS_OK;
    self->device = device;
    /* Our streams are hardly larger than their values. */
    self->stream_room = pixels * sizeof(float) + pixels / 4 + recording->panels * (64 * KIB);
    TRY(device_acquire(device, RESOURCE_HOST_MEMORY, self->stream_room, &self->host_streams, error));
    TRY(device_acquire(device, RESOURCE_MEMORY, self->stream_room, &self->streams, error));
    TRY(device_acquire(device, RESOURCE_QUEUE, 0, &self->queue, error));
    const struct checker_setup setup = {
        .panels = recording->panels, .layouts = recording->layouts, .only_decodes = true};
    TRY(checker_open(device, &setup, &self->checker, error));
    return checker_make_batch(self->checker, recording->panels, &self->batch, error);
}

/* Leaves *is_done false for an event that the kernels do not decode. */
static enum status decode_on_gpu(struct gpu_decoder *self, const struct decoder *decoder, void *pixels,
                                 bool *is_done, struct error *error)
{
    struct check_batch *batch = &self->batch;
    size_t used = 0;
    batch->count = decoder->recording.panels;
    for (uint32_t panel = 0; panel < batch->count; panel++) {
        const struct panel_stream *stream = &decoder->reduced[panel];
        if (used + stream->size >= self->stream_room)
            return STATUS_OK;
        memcpy(self->host_streams + used, stream->bytes, stream->size);
        batch->frames[panel] = (struct check_frame){
            .panel = panel, .stream = self->streams + used, .stream_bytes = stream->size};
        used += stream->size;
        used = round_up(used, CHECK_STREAM_ALIGNMENT);
    }
    TRY(device_copy(self->device, self->queue, self->streams, self->host_streams,
                    min_u64(used, self->stream_room), error));
    TRY(checker_launch(self->checker, batch, self->queue, error));
    TRY(device_copy(self->device, self->queue, pixels,
                    batch->decoded_words ? (void *)batch->decoded_words : batch->decoded,
                    frame_bytes(&decoder->recording), error));
    TRY(self->device->ops->finish(self->queue, error));
    bool left_to_host = false;
    *is_done = true;
    for (uint32_t panel = 0; panel < batch->count; panel++) {
        *is_done &= !batch->findings[panel].stream.is_malformed;
        left_to_host |= batch->findings[panel].was_decoded_on_host;
    }
    self->left_to_host += *is_done && left_to_host;
    return STATUS_OK;
}

enum status gpu_decoder_frame(struct gpu_decoder *self, const struct decoder *decoder, void *pixels,
                              struct error *error)
{
    bool is_done = false;
    if (self->checker)
        TRY(decode_on_gpu(self, decoder, pixels, &is_done, error));
    self->left_to_host += self->checker && !is_done;
    /* This also says what is wrong with a stream. */
    return is_done ? STATUS_OK : decoder_frame(decoder, pixels, error);
}

void gpu_decoder_close(struct gpu_decoder *self)
{
    checker_close(self->checker);
}
