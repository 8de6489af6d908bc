#include "common/reduction/settings.h"

#include <stddef.h>

const char *const backend_names[] = {"auto", "cpu", "cuda", NULL};

const struct sink_row sink_rows[] = {
    [SINK_FILE] = {.name = "file", .keeps_bytes = true, .has_streams = true},
    [SINK_HASH] = {.name = "hash"},
    [SINK_CUFILE] = {.name = "cufile", .keeps_bytes = true},
    [SINK_CHECK] = {.name = "check", .checks = true},
    {.name = NULL},
};

/* What a stage makes of a frame need not be whole photons any more. Raw words would hold neither its work nor
 * a common-mode correction. */
void reduce_choose_codec(struct reduce_settings *reduce, bool has_known_photons, bool has_common_mode)
{
    if (reduce->codec_is_named || reduce->bound_is_named || codec_facts(reduce->codec)->plug_in)
        return;
    if (reduce->extra_time_is_named || (has_known_photons && !reduce->stage))
        reduce->codec = COUNTING_CODEC;
    else
        reduce->codec = reduce->stage || has_common_mode ? EXACT_VALUES_CODEC : EXACT_WORDS_CODEC;
}

enum status reduce_settle(struct reduce_settings *reduce, double photon_kev, struct error *error)
{
    reduce->photon.kev = photon_kev;
    if (codec_facts(reduce->codec)->counts_photons && photon_kev == 0)
        return FAIL(error, STATUS_BAD_INPUT, "codec %s counts photons, so it needs --photon-energy",
                    codec_names[reduce->codec]);
    return STATUS_OK;
}
