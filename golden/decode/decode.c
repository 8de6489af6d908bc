#include "golden/decode/decode.h"

#include <stdlib.h>

#include "golden/decode/parts.h"

static enum status ask_plug_in(struct cursor stream, struct stream_claims *claims, struct error *error)
{
    const struct beamrig_codec *table = codec_facts(stream.codec)->plug_in;
    if (!table->count_values)
        return FAIL(error, STATUS_BAD_INPUT,
                    "the plug-in has no count_values, so it decodes only whole runs");
    plug_in_enter(CALL_COUNT_VALUES, table->plug_in.name);
    const char *complaint = table->count_values(stream.bytes, stream.size, &claims->values);
    plug_in_leave(CALL_COUNT_VALUES);
    return complaint ? MALFORMED(error, "%s", complaint) : STATUS_OK;
}

static enum status decode_plug_in(const struct panel_layout *layout, struct cursor stream, void *pixels,
                                  struct error *error)
{
    plug_in_blank(pixels, layout_pixels(layout));
    plug_in_enter(CALL_DECODE, layout->plug_in.name);
    const char *complaint =
        codec_facts(layout->codec)->plug_in->decode(layout->plug_in.state, stream.bytes, stream.size, pixels);
    plug_in_leave(CALL_DECODE);
    return complaint ? MALFORMED(error, "%s", complaint) : STATUS_OK;
}

#define DECODER(constant, name, ...) [constant] = &name##_decoder,

static const struct codec_decoder *decoder_of(enum codec codec)
{
    static const struct codec_decoder plug_in = {.read_claims = ask_plug_in, .decode = decode_plug_in};
    static const struct codec_decoder *const built_in[] = {BUILT_IN_CODECS(DECODER)};
    return codec < FIRST_PLUG_IN_CODEC ? built_in[codec] : &plug_in;
}

enum status decode_open(struct panel_layout *layout, uint32_t panel, const char *settings,
                        struct error *error)
{
    if (!codec_facts(layout->codec)->plug_in)
        return STATUS_OK;
    const struct beamrig_setup setup = {
        sizeof setup, BEAMRIG_USE_TO_CHECK, layout->rows, layout->cols, panel, 1, 1, layout->error_bound,
        settings};
    return plug_in_open_codec(&layout->plug_in, layout->codec, &setup, error);
}

static enum status name_codec(enum status status, enum codec codec, struct error *error)
{
    if (status)
        error_prefix(error, "%s stream", codec_names[codec]);
    return status;
}

enum status decode_claims(enum codec codec, const uint8_t *stream, size_t bytes, struct stream_claims *claims,
                          struct error *error)
{
    *claims = (struct stream_claims){0};
    enum status status =
        decoder_of(codec)->read_claims((struct cursor){stream, bytes, 0, codec}, claims, error);
    return name_codec(status ? status : check_count_range(claims->values, error), codec, error);
}

static enum status decode_tiles(const struct panel_layout *layout, struct cursor stream, void *pixels,
                                struct error *error)
{
    float *stored = malloc(layout_pixels(layout) * sizeof *stored);
    if (!stored)
        return FAIL_NO_MEMORY(error);
    enum status status = decoder_of(layout->codec)->decode(layout, stream, stored, error);
    status =
        status ? status : layout_place_tiles(layout, (const uint8_t *)stored, sizeof *stored, pixels, error);
    free(stored);
    return status;
}

enum status decode_stream(const struct panel_layout *layout, const uint8_t *stream, size_t bytes,
                          void *pixels, struct error *error)
{
    const struct cursor whole = {stream, bytes, 0, layout->codec};
    const bool tiled = layout->values_in_tiles && !codec_facts(layout->codec)->holds_words;
    return name_codec(
        (tiled ? decode_tiles : decoder_of(layout->codec)->decode)(layout, whole, pixels, error),
        layout->codec, error);
}

enum kernel_reach decode_kernel_reach(const struct panel_layout *layout)
{
    const struct codec_facts *facts = codec_facts(layout->codec);
    if (facts->plug_in || (layout->values_in_tiles && !facts->holds_words))
        return KERNELS_DECODE_NONE;
    return decoder_of(layout->codec)->kernels_decode_only_ours ? KERNELS_DECODE_OURS : KERNELS_DECODE_ALL;
}
