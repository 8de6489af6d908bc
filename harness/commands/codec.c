/* `beamrig codec`: the pipeline's encoders and the plain decoders as filters on files of float32. */
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/text.h"
#include "golden/decode/decode.h"
#include "harness/commands/commands.h"
#include "pipeline/reduce/encode_values.h"

struct request {
    uint64_t columns; /* 0 where the values are one row */
};

struct buffer {
    void *bytes;
    size_t size;
};

static enum status encode(const struct options *options, struct buffer in, struct buffer *out,
                          struct error *error)
{
    if (in.size == 0 || in.size % sizeof(float))
        return FAIL(error, STATUS_BAD_INPUT, "%s has %zu bytes, where one or more float32 values are needed",
                    options->arguments[1], in.size);
    const size_t count = in.size / sizeof(float), columns = ((const struct request *)options->own)->columns;
    if (columns && count % columns)
        return FAIL(error, STATUS_BAD_INPUT, "%s has %zu values, which are no whole rows of --columns %zu",
                    options->arguments[1], count, columns);
    struct reduce_settings reduce = options->scenario.reduce;
    uint8_t *stream;
    if (options->scenario.source.beam.photon_kev > 0 || reduce.extra_time_is_named)
        reduce_choose_codec(&reduce, true, false);
    TRY(reduce_settle(&reduce, options->scenario.source.beam.photon_kev, error));
    TRY(encode_values(&reduce, &options->scenario.device, in.bytes, count,
                      (uint32_t)(columns ? columns : count), &stream, &out->size, error));
    out->bytes = stream;
    return STATUS_OK;
}

static enum status decode_values(const struct options *options, struct buffer in, struct buffer *out,
                                 struct error *error)
{
    struct stream_claims claims;
    TRY(decode_claims(options->scenario.reduce.codec, in.bytes, in.size, &claims, error));
    if (codec_needs_given_bound(options->scenario.reduce.codec) && !options->scenario.reduce.bound_is_named)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s stream: it does not state its bound, which scales its values; give --error-bound",
                    codec_names[options->scenario.reduce.codec]);
    out->size = claims.values * sizeof(float);
    if (!(out->bytes = malloc(out->size)))
        return FAIL_NO_MEMORY(error);
    struct panel_layout layout = {.codec = options->scenario.reduce.codec,
                                  .rows = 1,
                                  .cols = (uint32_t)claims.values,
                                  .error_bound = (float)options->scenario.reduce.error_bound};
    TRY(decode_open(&layout, 0, options->scenario.reduce.codec_settings, error));
    enum status status = decode_stream(&layout, in.bytes, in.size, out->bytes, error);
    plug_in_close(&layout.plug_in);
    return status;
}

static enum status decode(const struct options *options, struct buffer in, struct buffer *out,
                          struct error *error)
{
    enum status status = decode_values(options, in, out, error);
    if (status)
        error_prefix(error, "%s", options->arguments[1]);
    /* Here the stream is the user's input, not a pipeline's output under test. */
    return status == STATUS_WRONG_DATA ? STATUS_BAD_INPUT : status;
}

static enum status run(const struct options *options, struct error *error)
{
    static const char *const directions[] = {"encode", "decode", NULL};
    const char *in_path = options->arguments[1], *out_path = options->arguments[2];
    size_t decoding;
    TRY(name_find(options->arguments[0], directions, "direction", &decoding, error));
    if (codec_facts(options->scenario.reduce.codec)->holds_words)
        return FAIL(error, STATUS_BAD_INPUT, "codec %s holds detector words, not float32; use 'beamrig run'",
                    codec_names[options->scenario.reduce.codec]);
    struct output *output;
    TRY(options_claim(options, out_path, &output_bare, &output, error));
    if (!output)
        return FAIL(error, STATUS_BAD_INPUT, "the output's name is empty");

    struct buffer in, out = {NULL, 0};
    TRY(file_read(in_path, &in.bytes, &in.size, error));
    enum status status = (decoding ? decode : encode)(options, in, &out, error);
    if (!status)
        status = file_write(output->draft, out.bytes, out.size, error);
    free(in.bytes);
    free(out.bytes);
    return status ? status : output_keep(output, error);
}

const struct command command_codec = {
    .name = "codec",
    .usage = "encode|decode [options] IN OUT",
    .summary = "Encode headerless float32 as the pipeline does, or decode one stream",
    .example = "beamrig codec encode --codec lc --error-bound 3 frame.f32 frame.lc",
    .groups = OPTIONS_CODEC | OPTIONS_BACKEND,
    .options = COMMAND_OPTIONS(
        TAKES_AS("codec", NULL, "of the stream (default: pack; to encode with --photon-energy, photon)"),
        TAKES_AS("photon-energy", "KEV", "of the beam, to encode with photon"),
        OWN("columns", struct request, columns, COUNT, .value_name = "N",
            .help = "of the image, so that photon knows its edges", .low = 1, .high = STREAM_MOST_VALUES),
        TAKES("plug-in"), TAKES_PLUG_IN_TIMEOUT),
    .own_bytes = sizeof(struct request),
    .least_arguments = 3,
    .most_arguments = 3,
    .calls_plug_ins = true,
    .run = run,
};
