/* On a GPU, golden/'s checker decodes an event's panels together. Writing them takes far longer. */
#include "common/base/util.h"
#include "harness/export/export.h"

static size_t frame_bytes(const struct recording *recording)
{
    return recording->panels * recording_pixels(recording) *
           (codec_facts(recording->codec)->holds_words ? sizeof(uint16_t) : sizeof(float));
}

enum status export_frames_open(struct exporter *exporter, double frames, struct error *error)
{
    const struct recording *recording = &exporter->decoder.recording;
    struct export_frames *own = &exporter->frames;
    struct device *device = &own->device;
    const size_t pixels = recording->panels * recording_pixels(recording);
    const struct device_wish wish = {exporter->request->device, frames * (double)pixels,
                                     exporter->decoder.workers, checker_hindrance(recording->layouts)};
    TRY(device_choose(device, &wish, &own->place, error));
    TRY(device_acquire(device, RESOURCE_HOST_MEMORY, pixels * sizeof(float), &exporter->pixels, error));
    if (device->kind != BACKEND_CUDA)
        return STATUS_OK;
    /* Our streams are hardly larger than their values. */
    own->stream_room = pixels * sizeof(float) + pixels / 4 + recording->panels * (64 * KIB);
    TRY(device_acquire(device, RESOURCE_HOST_MEMORY, own->stream_room, &own->host_streams, error));
    TRY(device_acquire(device, RESOURCE_MEMORY, own->stream_room, &own->streams, error));
    TRY(device_acquire(device, RESOURCE_QUEUE, 0, &own->queue, error));
    const struct checker_setup setup = {
        .panels = recording->panels, .layouts = recording->layouts, .only_decodes = true};
    TRY(checker_open(device, &setup, &own->checker, error));
    return checker_make_batch(own->checker, recording->panels, &own->batch, error);
}

/* Leaves *is_done false for an event that the kernels do not decode. */
static enum status decode_on_gpu(struct exporter *exporter, bool *is_done, struct error *error)
{
    const struct decoder *decoder = &exporter->decoder;
    struct export_frames *own = &exporter->frames;
    struct check_batch *batch = &own->batch;
    size_t used = 0;
    batch->count = decoder->recording.panels;
    for (uint32_t panel = 0; panel < batch->count; panel++) {
        const struct panel_stream *stream = &decoder->reduced[panel];
        if (used + stream->size >= own->stream_room)
            return STATUS_OK;
        memcpy(own->host_streams + used, stream->bytes, stream->size);
        batch->frames[panel] =
            (struct check_frame){.panel = panel, .stream = own->streams + used, .stream_bytes = stream->size};
        used += stream->size;
        used = round_up(used, CHECK_STREAM_ALIGNMENT);
    }
    TRY(device_copy(&own->device, own->queue, own->streams, own->host_streams,
                    min_u64(used, own->stream_room), error));
    TRY(checker_launch(own->checker, batch, own->queue, error));
    TRY(device_copy(&own->device, own->queue, exporter->pixels,
                    batch->decoded_words ? (void *)batch->decoded_words : batch->decoded,
                    frame_bytes(&decoder->recording), error));
    TRY(own->device.ops->finish(own->queue, error));
    bool left_to_host = false;
    *is_done = true;
    for (uint32_t panel = 0; panel < batch->count; panel++) {
        *is_done &= !batch->findings[panel].stream.is_malformed;
        left_to_host |= batch->findings[panel].was_decoded_on_host;
    }
    own->left_to_host += *is_done && left_to_host;
    return STATUS_OK;
}

enum status export_frames_decode(struct exporter *exporter, struct error *error)
{
    struct export_frames *own = &exporter->frames;
    bool is_done = false;
    if (own->checker)
        TRY(decode_on_gpu(exporter, &is_done, error));
    own->left_to_host += own->checker && !is_done;
    /* This also says what is wrong with a stream. */
    return is_done ? STATUS_OK : decoder_frame(&exporter->decoder, exporter->pixels, error);
}

void export_frames_close(struct exporter *exporter)
{
    checker_close(exporter->frames.checker);
    device_leave(&exporter->frames.device);
}
