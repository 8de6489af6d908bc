/* These hold the files to what was asked for: to the request's settings, and to the golden file's plan. */
#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/util.h"
#include "golden/file/truth.h"
#include "harness/recording/settings.h"
#include "harness/verify/verifier.h"

/* Counts the runs and steps that are to be judged, and leaves out the transitions of other configurations. */
static enum status count_runs(struct verifier *verifier)
{
    struct plan_check *check = &verifier->plan;
    struct verdict *verdict = verifier->verdict;
    const uint64_t wanted = verdict->configuration = verifier->request->configuration;
    const uint64_t all = verifier->info.transitions;
    check->until = UINT64_MAX;
    for (uint64_t i = 0; i < all; i++) {
        struct transition_row row;
        TRY(golden_read_transition(verifier->golden, i, &row, verifier->error));
        if (row.transition == TRANSITION_CONFIGURE && ++verdict->configurations == wanted) {
            check->next_transition = i;
            check->from = row.timestamp;
        } else if (row.transition == TRANSITION_CONFIGURE && wanted &&
                   verdict->configurations == wanted + 1) {
            verifier->info.transitions = i;
            check->until = row.timestamp;
        }
        const bool counts = !wanted || verdict->configurations == wanted;
        verdict->runs += counts && row.transition == TRANSITION_BEGIN_RUN;
        verdict->steps += counts && row.transition == TRANSITION_BEGIN_STEP;
    }
    if (wanted > verdict->configurations)
        return FAIL(verifier->error, STATUS_BAD_INPUT, "--configuration %" PRIu64 ": %s has %" PRIu64, wanted,
                    verifier->request->golden_path, verdict->configurations);
    return STATUS_OK;
}

enum status plan_check_open(struct verifier *verifier)
{
    const struct verify_request *request = verifier->request;
    const struct golden_plan *plan = verifier->info.plan;
    struct plan_check *check = &verifier->plan;
    check->settings = plan ? json_copy(plan->settings) : json_object();
    check->files = json_object();
    if (!check->settings || !check->files ||
        (request->settings && json_object_update(check->settings, request->settings)))
        return FAIL_NO_MEMORY(verifier->error);
    check->error_bound = (float)json_number_value(json_object_get(check->settings, "error_bound"));
    if (request->error_bound > 0) {
        check->error_bound = request->error_bound;
        json_object_del(check->settings, "error_bound");
    }
    return count_runs(verifier);
}

/* psana knows nothing of Configure's tiles, and takes raw words to lie as its class of detector has them. */
static enum status compare_tiling(const struct tiling *found, const struct tiling *wanted,
                                  struct error *error)
{
    if (found->count != wanted->count || found->rows != wanted->rows || found->cols != wanted->cols ||
        found->packing != wanted->packing)
        return FAIL(error, STATUS_WRONG_DATA, "it has %u tiles of %u x %u as %s, not %u of %u x %u as %s",
                    found->count, found->rows, found->cols, packing_names[found->packing], wanted->count,
                    wanted->rows, wanted->cols, packing_names[wanted->packing]);
    for (uint32_t i = 0; i < found->count; i++) {
        const struct tile *a = &found->tiles[i], *b = &wanted->tiles[i];
        if (memcmp(a, b, sizeof *a) != 0)
            return FAIL(error, STATUS_WRONG_DATA,
                        "tile %u has the row, column and flips (%u, %u, %u, %u), not (%u, %u, %u, %u)", i,
                        a->row, a->col, a->flip_rows, a->flip_cols, b->row, b->col, b->flip_rows,
                        b->flip_cols);
    }
    return STATUS_OK;
}

static enum status compare_names(const struct verifier *verifier, const struct xtc2_datagram *configure)
{
    const struct golden_plan *plan = verifier->info.plan;
    for (size_t i = 0; i < configure->names_count; i++) {
        const struct xtc2_names_record *record = &configure->names[i]->record;
        if (strcmp(record->detector_name, verifier->recording.detector) != 0)
            continue;
        if (strcmp(record->detector_type, plan->detector_type) != 0)
            return FAIL(verifier->error, STATUS_WRONG_DATA, "%s: the detector's type is %s, not %s",
                        configure->file, record->detector_type, plan->detector_type);
        if (!strcmp(record->algorithm, codec_names[PRESCALE_CODEC]) && record->version != plan->raw_version)
            return FAIL(verifier->error, STATUS_WRONG_DATA,
                        "%s: the raw words have version 0x%06x, not 0x%06x", configure->file, record->version,
                        plan->raw_version);
    }
    return STATUS_OK;
}

static enum status compare_detector(const struct verifier *verifier, const struct xtc2_event *configure)
{
    const struct recording *recording = &verifier->recording;
    for (uint32_t panel = 0; panel < recording->panels; panel++) {
        const struct tiling *tiling = &recording->layouts[panel].tiling;
        if (tiling->count && compare_tiling(tiling, &verifier->info.plan->tiling, verifier->error)) {
            error_prefix(verifier->error, "panel %u is not stored as the detector's", panel);
            return STATUS_WRONG_DATA;
        }
    }
    for (size_t i = 0; i < configure->stream_count; i++)
        if (configure->parts[i])
            TRY(compare_names(verifier, configure->parts[i]));
    return STATUS_OK;
}

/* SLAC's run control, and not the emulator, names that pipeline's runs, unless we played it. */
static bool plan_names_run(const struct verifier *verifier)
{
    return verifier->info.plan && (!verifier->recording.from_slac || verifier->request->pipeline);
}

/* A --codec flag replaces a scenario's codec and leaves its bound, which then asks for nothing. */
static bool lacks_asked_bound(const struct verifier *verifier)
{
    const struct plan_check *plan = &verifier->plan;
    const bool is_asked = verifier->request->error_bound > 0 ||
                          (plan->error_bound > 0 && !json_object_get(plan->settings, "codec"));
    return is_asked && codec_facts(verifier->recording.codec)->counts_photons;
}

/* Photons of the files' own size would excuse any loss, so the beam's energy is asked for where no other is.
 */
static enum status ask_for_beams_energy(struct verifier *verifier)
{
    json_t *settings = verifier->plan.settings;
    if (!codec_facts(verifier->recording.codec)->counts_photons || json_object_get(settings, "photon_energy"))
        return STATUS_OK;
    double kev;
    TRY(golden_read_photon_energy(verifier->golden, &kev, verifier->error));
    return kev > 0 && json_object_set_new(settings, "photon_energy", json_real(kev))
               ? FAIL_NO_MEMORY(verifier->error)
               : STATUS_OK;
}

enum status plan_check_configure(struct verifier *verifier, const struct xtc2_event *configure)
{
    TRY(ask_for_beams_energy(verifier));
    json_t *stated = settings_stated(&verifier->recording);
    enum status status = settings_compare(stated, verifier->plan.settings, "in the files, ", verifier->error);
    json_decref(stated);
    TRY(verifier_absorb(verifier, "configure", NO_EVENT, status));
    if (lacks_asked_bound(verifier))
        verifier_fail(verifier, "configure", NO_EVENT,
                      "the files use codec %s, which keeps no error bound, and %.7g keV was asked for",
                      codec_names[verifier->recording.codec], verifier->plan.error_bound);
    if (verifier->recording.from_slac && verifier->request->figures)
        verifier_fail(verifier, "configure", NO_EVENT,
                      "drp-gpu ran, but the files are those of SLAC's pipeline");
    return verifier->info.plan && !verifier->recording.from_slac
               ? verifier_absorb(verifier, "configure", NO_EVENT, compare_detector(verifier, configure))
               : STATUS_OK;
}

/* psana finds a run by its files' names, and then believes `runinfo`. */
static enum status compare_run(const struct verifier *verifier, const struct xtc2_datagram *begin_run)
{
    const struct golden_plan *plan = verifier->info.plan;
    const struct xtc2_block *block = xtc2_find_block(begin_run, "runinfo", "runinfo");
    char experiment[XTC2_NAME_SIZE], pattern[32];
    struct xtc2_value run;
    uint32_t number = plan->run + (uint32_t)verifier->run_index;
    if (verifier_is_steered(verifier)) {
        if (!block)
            return STATUS_OK;
        number = xtc2_find_value(block, "runnum", XTC2_U32, 0, &run) ? load_u32(run.data) : 0;
    }
    snprintf(pattern, sizeof pattern, "*-r%04u-s*", number);
    if (fnmatch(pattern, begin_run->file, 0))
        return FAIL(verifier->error, STATUS_WRONG_DATA, "%s is not named as a file of run %u",
                    begin_run->file, number);
    if (!block)
        return STATUS_OK; /* one stream is enough, and event_check_transition() sees to that */
    if (!xtc2_find_text(block, "expt", experiment) || !xtc2_find_value(block, "runnum", XTC2_U32, 0, &run))
        return XTC2_FAIL_AT(verifier->error, begin_run, block->start, "runinfo lacks 'expt' or u32 'runnum'");
    if (load_u32(run.data) != number || strcmp(experiment, plan->experiment) != 0)
        return XTC2_FAIL_AT(verifier->error, begin_run, block->start,
                            "this is run %u of %s, not run %u of %s", load_u32(run.data), experiment, number,
                            plan->experiment);
    return STATUS_OK;
}

/* Reports the transitions that were sent before the event and have not come, and says whether it was sent. */
static enum status reach_transition(struct verifier *verifier, const struct xtc2_event *event, bool *sent)
{
    struct plan_check *check = &verifier->plan;
    /* Each run's files repeat the last Configure. */
    *sent = event->transition == TRANSITION_CONFIGURE && event->timestamp == check->configured_at;
    for (; !*sent && check->next_transition < verifier->info.transitions; check->next_transition++) {
        struct transition_row row;
        TRY(golden_read_transition(verifier->golden, check->next_transition, &row, verifier->error));
        if (row.transition == TRANSITION_RESET && event->transition == TRANSITION_CONFIGURE)
            continue;
        *sent = row.timestamp == event->timestamp && row.transition == event->transition;
        if (!*sent && row.timestamp >= event->timestamp)
            break;
        if (row.transition == TRANSITION_CONFIGURE)
            check->configured_at = row.timestamp;
        else if (!*sent && !verifier->out_of_sequence && row.transition != TRANSITION_UNCONFIGURE &&
                 (verifier->info.plan->sent_transitions || row.transition == TRANSITION_SLOW_UPDATE))
            verifier_fail(verifier, "transition", NO_EVENT, "the %s of time " XTC2_TIME_FORMAT " is missing",
                          transition_name(row.transition), XTC2_TIME(row.timestamp));
    }
    return STATUS_OK;
}

/* SLAC's programs go by the bytes alone. A receiver that makes its own transitions enables only for a chunk.
 */
static bool chunk_is_due(const struct verifier *verifier)
{
    const struct golden_plan *plan = verifier->info.plan;
    return plan && !verifier->recording.from_slac &&
           xtc2_chunk_is_due(0, verifier->plan.chunk_events, plan->sent_transitions ? plan->chunk_events : 1);
}

enum status plan_check_event(struct verifier *verifier, const struct xtc2_event *event, uint64_t index)
{
    struct plan_check *check = &verifier->plan;
    for (size_t i = 0; i < event->stream_count; i++) {
        const struct xtc2_datagram *part = event->parts[i];
        if (part && !part->offset && json_object_set_new_nocheck(check->files, part->file, json_null()))
            return FAIL_NO_MEMORY(verifier->error);
        if (part && part->transition == TRANSITION_BEGIN_RUN && plan_names_run(verifier))
            TRY(verifier_absorb(verifier, "transition", NO_EVENT, compare_run(verifier, part)));
        if (part && part->transition == TRANSITION_ENABLE && chunk_is_due(verifier) &&
            !xtc2_find_block(part, "chunkinfo", "chunkinfo"))
            verifier_fail(verifier, "transition", NO_EVENT,
                          "%s, byte %" PRIu64 ": Enable names no new chunk, where one was asked for",
                          part->file, part->offset);
    }
    const bool is_event = event->transition == TRANSITION_L1_ACCEPT;
    check->chunk_events = (event->first->offset ? check->chunk_events : 0) + is_event;
    if (!verifier->info.plan || (is_event && index == NO_EVENT) ||
        event->transition == TRANSITION_UNCONFIGURE)
        return STATUS_OK;
    bool sent;
    TRY(reach_transition(verifier, event, &sent));
    if (!sent && !is_event && verifier->info.plan->sent_transitions && !verifier->out_of_sequence)
        verifier_fail(verifier, "transition", NO_EVENT,
                      "%s, byte %" PRIu64 ": no %s was sent at time " XTC2_TIME_FORMAT, event->first->file,
                      event->first->offset, transition_name(event->transition), XTC2_TIME(event->timestamp));
    if (sent && event->transition == TRANSITION_BEGIN_RUN && verifier->run_index &&
        verifier->configured_at != check->configured_at)
        verifier_fail(verifier, "transition", NO_EVENT, "%s lacks the Configure of time " XTC2_TIME_FORMAT,
                      event->first->file, XTC2_TIME(check->configured_at));
    return STATUS_OK;
}

/* Also of psana's names for a file that is still being written. */
static int is_xtc2(const struct dirent *entry)
{
    return !fnmatch("*.xtc2*", entry->d_name, FNM_PERIOD | FNM_CASEFOLD);
}

/* `inner` is empty, or a subfolder with its slash. */
static enum status report_strays(struct verifier *verifier, const char *inner)
{
    char path[PATH_MAX];
    struct dirent **entries;
    TRY(path_join(path, verifier->request->xtc_folder, inner, verifier->error));
    int count = scandir(path, &entries, is_xtc2, alphasort);
    if (count < 0) /* A missing smalldata folder has been reported. */
        return errno == ENOENT || errno == ENOTDIR
                   ? STATUS_OK
                   : FAIL(verifier->error, STATUS_BAD_INPUT, "%s: %s", path, strerror(errno));
    for (int i = 0; i < count; free(entries[i++])) {
        snprintf(path, sizeof path, "%s%s", inner, entries[i]->d_name);
        if (!json_object_get(verifier->plan.files, path))
            verifier_fail(verifier, "stray", NO_EVENT, "%s belongs to no stream of the run", path);
    }
    free((void *)entries);
    return STATUS_OK;
}

enum status plan_check_reset(struct verifier *verifier, bool *was_reset)
{
    struct transition_row row = {0};
    if (verifier->plan.next_transition < verifier->info.transitions)
        TRY(golden_read_transition(verifier->golden, verifier->plan.next_transition, &row, verifier->error));
    *was_reset = row.transition == TRANSITION_RESET;
    return STATUS_OK;
}

enum status plan_check_end_run(struct verifier *verifier)
{
    for (size_t i = 0; i < xtc2_run_stream_count(verifier->run); i++) {
        char smalldata[PATH_MAX], distinct[32];
        TRY(xtc2_run_smalldata_path(verifier->run, i, smalldata, verifier->error));
        xtc2_distinct_name((unsigned)i, distinct, sizeof distinct);
        const char *inner = smalldata + strlen(verifier->request->xtc_folder) + strlen("/");
        if (json_object_set_new_nocheck(verifier->plan.files, inner, json_null()) ||
            (!sink_rows[verifier->recording.sink].keeps_bytes &&
             json_object_set_new(verifier->plan.files, distinct, json_null())))
            return FAIL_NO_MEMORY(verifier->error);
    }
    return STATUS_OK;
}

enum status plan_check_folder(struct verifier *verifier)
{
    if (verifier->verdict->runs > 1 && verifier->members.count != verifier->verdict->runs)
        verifier_fail(verifier, "runs", NO_EVENT, "%" PRIu64 " runs were sent, and the folder holds %zu",
                      verifier->verdict->runs, verifier->members.count);
    TRY(report_strays(verifier, ""));
    return report_strays(verifier, "smalldata/");
}

void plan_check_length(struct verifier *verifier)
{
    const struct golden_info *info = &verifier->info;
    if (golden_triggers_left(info))
        verifier_fail(verifier, "cut", NO_EVENT,
                      "the run was cut short: %" PRIu64
                      " events were asked for, and the emulator stopped after %" PRIu64,
                      info->plan->triggers, info->events);
    /* A run judges its own dead time, and can name the cause. */
    if (info->plan && info->withheld > info->plan->stalled && !verifier->request->judges_rate)
        verdict_add_failure(verifier->verdict, FAILURE_SLOW,
                            "dead time withheld %" PRIu64 " of the %" PRIu64 " events that were asked for",
                            info->withheld - info->plan->stalled, info->plan->triggers);
    /* A run's figures tell more, since they include the files' way to the disk. */
    else if (info->plan && info->plan->seconds_late > 0 && !verifier->request->judges_rate &&
             !verifier->request->figures)
        verdict_add_failure(verifier->verdict, FAILURE_SLOW, "the emulator ended %.3g s behind the triggers",
                            info->plan->seconds_late);
}

void plan_check_close(struct plan_check *check)
{
    json_decref(check->settings);
    json_decref(check->files);
}
