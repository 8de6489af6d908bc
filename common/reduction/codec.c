#include "common/reduction/codec.h"

#define NAME(constant, name, ...) [constant] = #name,
#define FACTS(constant, name, ...) [constant] = {__VA_ARGS__},

const char *codec_names[CODECS_MAX + 1] = {BUILT_IN_CODECS(NAME)};
static struct codec_facts rows[CODECS_MAX] = {BUILT_IN_CODECS(FACTS)};

const struct codec_facts *codec_facts(enum codec codec)
{
    return &rows[codec];
}

bool codec_needs_given_bound(enum codec codec)
{
    return rows[codec].slac_name && rows[codec].bounded && !rows[codec].states_bound;
}

void codec_add_plug_in(enum codec codec, const struct beamrig_codec *table)
{
    codec_names[codec] = table->plug_in.name;
    rows[codec] = (struct codec_facts){.version = table->plug_in.version,
                                       .bounded = !(table->flags & BEAMRIG_CODEC_EXACT),
                                       .varies_by_event = table->flags & BEAMRIG_CODEC_VARIES_BY_EVENT,
                                       .follows_stage = true,
                                       .plug_in = table};
}
