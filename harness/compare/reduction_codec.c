/* This reduction is the pipeline's encoder of a codec or plug-in, followed by the plain decoder. */
#include <inttypes.h>
#include <stdlib.h>

#include "golden/check/checker.h"
#include "harness/compare/comparison.h"
#include "pipeline/reduce/encode_values.h"

struct codec_trip {
    struct reduce_settings settings;
    struct value_encoder *encoder;
    struct panel_layout *layouts;
    uint32_t panels;
    struct checker *decoder; /* on the encoder's device */
    struct check_batch batch;
    float *decoded;
};

static enum status open_codec(struct comparison *comparison, struct error *error)
{
    struct codec_trip *self = comparison->state;
    const struct scenario *scenario = comparison->request.scenario;
    const struct frame_values *values = &comparison->values;
    const struct reduce_settings *settings = &self->settings;
    const struct codec_facts *codec = codec_facts(scenario->reduce.codec);
    self->settings = scenario->reduce;
    TRY(reduce_settle(&self->settings, comparison->photon, error));
    if (codec->bounded && !settings->bound_is_named && strcmp(comparison->unit, "keV") != 0)
        return FAIL(error, STATUS_BAD_INPUT, "the values are in %s, so give --error-bound in that unit",
                    comparison->unit);
    snprintf(comparison->name.text, sizeof comparison->name.text, "%s%s%s",
             settings->stage ? stage_names[settings->stage] : "", settings->stage ? " and " : "",
             codec_names[settings->codec]);
    comparison->has_bound = !settings->stage && !codec->counts_photons;
    comparison->error_bound = codec->bounded ? settings->error_bound : 0;
    /* Our encoders write the same bytes on both back ends, but a plug-in's need not. */
    const struct device_settings settled = {.backend = comparison->device.kind, .gpu = scenario->device.gpu};
    TRY(value_encoder_open(settings, codec->plug_in || settings->stage ? &scenario->device : &settled,
                           values->panels, values->grid.rows, values->grid.cols, comparison->workers,
                           &self->encoder, error));
    self->layouts = calloc(values->panels, sizeof *self->layouts);
    self->decoded = malloc(values_count(values) * sizeof *self->decoded);
    if (!self->layouts || !self->decoded)
        return FAIL_NO_MEMORY(error);
    for (uint32_t panel = 0; panel < values->panels; panel++) {
        self->layouts[self->panels++] = (struct panel_layout){.codec = settings->codec,
                                                              .rows = values->grid.rows,
                                                              .cols = values->grid.cols,
                                                              .error_bound = (float)settings->error_bound};
        TRY(decode_open(&self->layouts[panel], panel, settings->codec_settings, error));
    }
    const struct checker_setup setup = {
        .panels = self->panels, .layouts = self->layouts, .only_decodes = true};
    TRY(checker_open(value_encoder_device(self->encoder), &setup, &self->decoder, error));
    return checker_make_batch(self->decoder, self->panels, &self->batch, error);
}

/* The batch says only that a stream is malformed, and the plain decoder says why. */
static enum status explain_malformed(const struct codec_trip *self, uint32_t panel, struct error *error)
{
    const uint8_t *stream;
    size_t bytes;
    TRY(value_encoder_fetch(self->encoder, panel, &stream, &bytes, error));
    TRY(decode_stream(&self->layouts[panel], stream, bytes, self->decoded, error));
    return FAIL(error, STATUS_WRONG_DATA, "the stream of panel %u decodes only at the second attempt", panel);
}

static enum status encode_and_decode(struct comparison *comparison, struct stored_frame *reduced,
                                     struct error *error)
{
    struct codec_trip *self = comparison->state;
    const struct frame_values *values = &comparison->values;
    const struct device *device = value_encoder_device(self->encoder);
    struct check_batch *batch = &self->batch;
    *reduced = (struct stored_frame){.type = NUMBER_FLOAT,
                                     .numbers = device->kind == BACKEND_CPU ? batch->decoded : self->decoded};
    /* Timestamps may be missing or repeat, and each event needs its own dither. */
    TRY(value_encoder_encode(self->encoder, values->encoded, comparison->original.event.row, error));
    batch->count = self->panels;
    for (uint32_t panel = 0; panel < self->panels; panel++) {
        size_t bytes;
        const uint8_t *stream = value_encoder_stream(self->encoder, panel, &bytes);
        batch->frames[panel] = (struct check_frame){.panel = panel, .stream = stream, .stream_bytes = bytes};
        reduced->bytes += (double)bytes;
    }
    TRY(checker_launch(self->decoder, batch, NULL, error));
    if (device->kind != BACKEND_CPU)
        TRY(device_copy(device, NULL, self->decoded, batch->decoded, values_count(values) * sizeof(float),
                        error));
    for (uint32_t panel = 0; panel < self->panels; panel++)
        if (batch->findings[panel].stream.is_malformed)
            return explain_malformed(self, panel, error);
    return STATUS_OK;
}

static enum status apply_codec(struct comparison *comparison, const struct stored_frame *input,
                               struct stored_frame *reduced, bool *lost, struct error *error)
{
    enum status status = input ? encode_and_decode(comparison, reduced, error) : STATUS_OK;
    if (status)
        error_prefix(error, "event %" PRIu64, comparison->original.event.row);
    *lost = false;
    return status;
}

static void close_codec(void *state)
{
    struct codec_trip *self = state;
    checker_close(self->decoder);
    for (uint32_t panel = 0; panel < self->panels; panel++)
        plug_in_close(&self->layouts[panel].plug_in);
    free(self->layouts);
    free(self->decoded);
    value_encoder_close(self->encoder);
}

const struct reduction_ops reduction_by_codec = {.form = "codec",
                                                 .state_bytes = sizeof(struct codec_trip),
                                                 .open = open_codec,
                                                 .apply = apply_codec,
                                                 .close = close_codec};
