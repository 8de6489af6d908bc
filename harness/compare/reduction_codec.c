/* This reduction is the pipeline's encoder of a codec or plug-in, followed by the plain decoder. */
#include <inttypes.h>
#include <stdlib.h>

#include "harness/compare/comparison.h"
#include "pipeline/reduce/encode_values.h"

struct codec_trip {
    struct reduce_settings settings;
    struct value_encoder *encoder;
    struct panel_layout *layouts;
    uint32_t panels;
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
    TRY(value_encoder_open(settings, &scenario->device, values->panels, values->grid.rows, values->grid.cols,
                           comparison->workers, &self->encoder, error));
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
    return STATUS_OK;
}

static enum status encode_and_decode(struct comparison *comparison, struct stored_frame *reduced,
                                     struct error *error)
{
    const struct codec_trip *self = comparison->state;
    const struct frame_values *values = &comparison->values;
    *reduced = (struct stored_frame){.type = NUMBER_FLOAT, .numbers = self->decoded};
    /* Timestamps may be missing or repeat, and each event needs its own dither. */
    TRY(value_encoder_encode(self->encoder, values->encoded, comparison->original.event.row, error));
    for (uint32_t panel = 0; panel < self->panels; panel++) {
        const uint8_t *stream;
        size_t bytes;
        TRY(value_encoder_stream(self->encoder, panel, &stream, &bytes, error));
        TRY(decode_stream(&self->layouts[panel], stream, bytes,
                          self->decoded + panel * detector_pixels(&values->grid), error));
        reduced->bytes += (double)bytes;
    }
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
