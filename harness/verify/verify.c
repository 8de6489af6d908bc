/* Takes a run's events through every check, in file order. */
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/stop.h"
#include "common/xtc2/reader.h"
#include "harness/crystfel/crystfel.h"
#include "harness/recording/turns.h"
#include "harness/run/recipe.h"
#include "harness/verify/verifier.h"

void verifier_fail(struct verifier *verifier, const char *check, uint64_t event, const char *format, ...)
{
    pixels_flush(verifier);
    struct error text;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text.message, sizeof text.message, format, arguments);
    va_end(arguments);
    if (event != NO_EVENT)
        error_prefix(&text, "event %" PRIu64, event);
    verdict_record(verifier->verdict, FAILURE_DATA, check, event, text.message);
}

enum status verifier_absorb(struct verifier *verifier, const char *check, uint64_t event, enum status status)
{
    if (status != STATUS_WRONG_DATA)
        return status;
    verifier_fail(verifier, check, event, "%s", verifier->error->message);
    verifier->error->message[0] = '\0';
    return STATUS_OK;
}

static void adopt_configure(struct verifier *verifier)
{
    const struct recording *recording = &verifier->recording;
    const struct trigger_settings *trigger = &recording->selection.trigger;
    struct verdict *verdict = verifier->verdict;
    verdict->codec = recording->algorithm;
    verdict->unit = verdict_unit(codec_facts(recording->codec)->holds_words);
    verdict->against_promise = codec_facts(recording->codec)->keeps_boxes;
    verdict->trigger =
        (struct trigger_outcome){trigger_names[trigger->kind], trigger->threshold,
                                 recording_has_trigger(recording), .has_truth = !verifier->info.replayed};
    if (codec_facts(recording->codec)->bounded)
        verdict->error_bound =
            verifier->plan.error_bound > 0 ? verifier->plan.error_bound : recording->error_bound;
    verdict->photon = recording->photon; /* plan_check_configure() fails any that were not asked for */
}

static enum status prepare_contents(struct verifier *verifier, const struct xtc2_event *configure)
{
    const struct golden_info *info = &verifier->info;
    struct recording *recording = &verifier->recording;
    const struct verify_request *request = verifier->request;
    struct unstated unstated = {info->rows,
                                info->cols,
                                verifier->plan.error_bound,
                                .bound_option = "--error-bound",
                                .folder = request->xtc_folder,
                                .member = verifier->members.entries[0]->d_name,
                                .identity = info->xtc2};
    if (info->plan) {
        memcpy(unstated.identity.type, info->plan->detector_type, sizeof unstated.identity.type);
        unstated.identity.raw_version = info->plan->raw_version;
        unstated.tiling = info->plan->tiling;
    }
    TRY(recording_describe(recording, configure, &unstated, verifier->error));
    adopt_configure(verifier);
    TRY(plan_check_configure(verifier, configure));
    if (recording->panels != info->panels || recording->rows != info->rows || recording->cols != info->cols)
        return FAIL(verifier->error, STATUS_WRONG_DATA,
                    "the files' panels, rows and columns are (%u, %u, %u), the golden data's (%u, %u, %u)",
                    recording->panels, recording->rows, recording->cols, info->panels, info->rows,
                    info->cols);
    if (info->xtc2.name[0] && (!recording->from_slac || request->pipeline) &&
        strcmp(info->xtc2.name, recording->detector) != 0)
        verifier_fail(verifier, "configure", NO_EVENT, "the files' detector is %s, the golden data's %s",
                      recording->detector, info->xtc2.name);
    if (request->pipeline && recording->segments[info->panels - 1] != info->panels - 1)
        verifier_fail(verifier, "configure", NO_EVENT, "the last panel has segment %u, not %u",
                      recording->segments[info->panels - 1], info->panels - 1);
    if (!recording->raw_field)
        memcpy(recording->raw_shape, info->xtc2.raw_shape, sizeof info->xtc2.raw_shape);
    for (size_t i = 0; i < configure->stream_count; i++) {
        const struct xtc2_datagram *part = configure->parts[i];
        struct stream_check *stream = &verifier->streams[i];
        if (!part)
            continue;
        if (!(stream->configure = malloc(part->size)))
            return FAIL_NO_MEMORY(verifier->error);
        memcpy(stream->configure, part->bytes, part->size);
        stream->configure_size = part->size;
    }
    TRY(checked_create(verifier));
    TRY(stage_create(verifier));
    TRY(gpu_create(verifier));
    TRY(twins_create(verifier));
    TRY(pixels_create(verifier));
    TRY(fidelity_create(verifier));
    return repeats_create(verifier);
}

/* All runs are decoded by the first one's Configure, so a later one must say the same. SLAC's programs leave
 * stray bytes in it, which differ once they have been configured anew. */
static void compare_configure(struct verifier *verifier, const struct xtc2_event *configure)
{
    const size_t time_bytes = offsetof(struct xtc2_datagram_header, env);
    for (size_t i = 0; i < configure->stream_count; i++) {
        const struct xtc2_datagram *part = configure->parts[i];
        const struct stream_check *stream = &verifier->streams[i];
        if (!part || !stream->configure)
            continue;
        const uint8_t *first = stream->configure;
        const bool may_differ = verifier->recording.from_slac && memcmp(first, part->bytes, time_bytes) != 0;
        if (part->size != stream->configure_size ||
            (!may_differ &&
             memcmp(first + time_bytes, part->bytes + time_bytes, part->size - time_bytes) != 0))
            verifier_fail(verifier, "configure", NO_EVENT, "%s: Configure is not that of the first run",
                          part->file);
    }
}

static enum status check_event(struct verifier *verifier, const struct xtc2_event *event)
{
    struct sent_event sent = {.index = NO_EVENT};
    uint64_t bytes = 0;
    for (size_t i = 0; i < event->stream_count; i++)
        bytes += event->parts[i] ? event->parts[i]->size : 0;
    verifier->file_bytes += bytes;
    verifier->transition_bytes += event->transition == TRANSITION_L1_ACCEPT ? 0 : bytes;
    if (event->transition == TRANSITION_CONFIGURE && !verifier->begun) {
        verifier->configured_at = event->timestamp;
        if (verifier->run_index)
            compare_configure(verifier, event);
        else
            TRY(verifier_absorb(verifier, "configure", NO_EVENT, prepare_contents(verifier, event)));
    }
    if (event->transition == TRANSITION_L1_ACCEPT)
        TRY(ledger_enter(verifier, event, &sent));
    if (event->transition == TRANSITION_DISABLE)
        TRY(ledger_reach(verifier, event->timestamp));
    TRY(verifier_absorb(verifier, "streams", sent.index,
                        turns_check_event(&verifier->recording, event, verifier->error)));
    bool damaged = headers_check(verifier, event, &sent);
    if (sent.index != NO_EVENT && verifier->pixels)
        TRY(contents_check(verifier, event, &sent, damaged));
    if (event->transition != TRANSITION_L1_ACCEPT && verifier->pixels)
        TRY(verifier_absorb(verifier, "transition", NO_EVENT,
                            event_check_transition(&verifier->recording, event, verifier->error)));
    TRY(plan_check_event(verifier, event, sent.index));
    return smalldata_check(verifier, event, sent.index);
}

/* Nothing after a cut or malformed datagram can be trusted, so reading stops there. */
static enum status check_run(struct verifier *verifier, bool *is_whole)
{
    if (!verifier->request->pipeline_aborted)
        TRY(smalldata_open(verifier));
    for (bool cut = false;;) {
        const struct xtc2_event *event;
        TRY(stop_check(verifier->error));
        enum status status = xtc2_run_next(verifier->run, &event, verifier->error);
        if (status)
            return verifier_absorb(verifier, "format", NO_EVENT, status);
        const bool ends_early = !cut && (cut = xtc2_run_check_ends(verifier->run, verifier->error));
        /* An aborted pipeline's streams end wherever each was last flushed. */
        if (ends_early && verifier->request->pipeline_aborted) {
            verifier->error->message[0] = '\0';
            return STATUS_OK;
        }
        bool was_reset = false;
        if (ends_early && !event)
            TRY(plan_check_reset(verifier, &was_reset));
        if (was_reset)
            verifier->error->message[0] = '\0';
        else if (ends_early)
            verifier_absorb(verifier, "order", NO_EVENT, STATUS_WRONG_DATA);
        if (!event)
            break;
        TRY(check_event(verifier, event));
    }
    *is_whole = true;
    TRY(smalldata_check(verifier, NULL, NO_EVENT));
    return plan_check_end_run(verifier);
}

static enum status open_next_run(struct verifier *verifier)
{
    const char *member = verifier->members.entries[verifier->run_index]->d_name;
    const size_t streams = xtc2_run_stream_count(verifier->run);
    struct xtc2_run *next;
    TRY(xtc2_run_open_member(verifier->request->xtc_folder, member, &next, verifier->error));
    pixels_flush(verifier);
    xtc2_run_close(verifier->run);
    verifier->run = next;
    verifier->begun = false;
    verifier->last_timestamp = 0;
    if (xtc2_run_stream_count(next) != streams)
        return FAIL(verifier->error, STATUS_WRONG_DATA,
                    "the run of %s has %zu streams, and the first has %zu", member,
                    xtc2_run_stream_count(next), streams);
    return STATUS_OK;
}

static enum status check_files(struct verifier *verifier)
{
    for (bool is_whole = false;; is_whole = false) {
        TRY(check_run(verifier, &is_whole));
        if (!is_whole)
            return STATUS_OK;
        if (++verifier->run_index == verifier->members.count)
            break;
        enum status status = open_next_run(verifier);
        if (status)
            return verifier_absorb(verifier, "streams", NO_EVENT, status);
    }
    for (size_t i = 0; i < xtc2_run_stream_count(verifier->run); i++)
        TRY(checksums_check_end(verifier, verifier->streams[i].checksums));
    return plan_check_folder(verifier);
}

/* A masked pixel is 0 and a NaN is NaN whatever the detector sent, so they show nothing of the pipeline. */
static void judge_dead_pixels(struct verifier *verifier)
{
    const struct golden_info *info = &verifier->info;
    struct verdict *verdict = verifier->verdict;
    verdict->knows_mask = info->plan;
    const uint64_t dead = info->plan ? info->dead_values : verdict->values_not_finite;
    const uint64_t all =
        info->plan ? info->stored_frames * info->panels * info->rows * info->cols : verdict->values_compared;
    verdict->dead_share = all ? (double)dead / (double)all : 0;
    if (verdict->values_compared && (dead >= all || verdict->values_not_finite == verdict->values_compared))
        verifier_fail(verifier, "empty", NO_EVENT, "every value that was compared is masked or not finite");
}

static enum status judge(struct verifier *verifier)
{
    const struct golden_info *info = &verifier->info;
    const struct verify_request *request = verifier->request;
    struct verdict *verdict = verifier->verdict;
    TRY(xtc2_runs_list(request->xtc_folder, &verifier->members, verifier->error));
    TRY(golden_open(request->golden_path, &verifier->golden, &verifier->info, verifier->error));
    if (request->rows && (request->rows != info->rows || request->cols != info->cols))
        return FAIL(verifier->error, STATUS_BAD_INPUT, "%s has panels of %u x %u, not %u x %u",
                    request->golden_path, info->rows, info->cols, request->rows, request->cols);
    const bool reads_replay = info->recipe && info->replayed;
    if (request->moved && (request->moved->path[0] || request->moved->geometry[0]) && !reads_replay)
        return FAIL(verifier->error, STATUS_BAD_INPUT,
                    "%s reads no frames from a replayed file, so leave out --replay and --geometry",
                    request->golden_path);
    TRY(recipe_attach(verifier->golden, info, request->golden_path, request->moved,
                      workers_count(request->workers), &verifier->recipe, verifier->error));
    TRY(plan_check_open(verifier));
    TRY(xtc2_run_open_member(request->xtc_folder,
                             verdict->runs > 1 ? verifier->members.entries[0]->d_name : NULL, &verifier->run,
                             verifier->error));
    if (!request->pipeline_aborted)
        plan_check_length(verifier);
    TRY(ledger_open(verifier));
    TRY(faults_open(verifier));
    delays_judge_packets(verifier);
    TRY(check_files(verifier));
    TRY(ledger_close(verifier));
    TRY(pixels_finish(verifier));
    TRY(faults_judge(verifier));
    delays_judge(verifier);

    if (!verdict->events_decoded && !verdict->decisions_compared && !verifier->delays.dropped &&
        !verifier->delays.timed_out)
        verifier_fail(verifier, "empty", NO_EVENT, "no event was compared with the golden data%s",
                      request->pipeline_aborted ? "; plant the fault that ends the pipeline later" : "");
    judge_dead_pixels(verifier);
    /* Losing pixels is no reduction. */
    uint64_t without_pixels = 0;
    for (size_t i = 0; i < verdict->planted.list.count; i++)
        without_pixels += fault_takes_pixels(verdict->signs[i]);
    const uint64_t lost = verdict->ledger.lost_to_faults + without_pixels;
    double raw_bytes =
        (double)(verdict->ledger.sent - lost) * info->panels * info->rows * info->cols * sizeof(uint16_t);
    verdict->ratio = verifier->file_bytes ? raw_bytes / (double)verifier->file_bytes : 0;
    uint64_t event_bytes = verifier->file_bytes - verifier->transition_bytes;
    verdict->event_ratio = event_bytes ? raw_bytes / (double)event_bytes : 0;
    fidelity_finish(verifier, without_pixels);
    TRY(checked_take_metrics(verifier));
    return request->crystfel ? crystfel_finish(request->crystfel, &verdict->crystfel, verifier->error)
                             : STATUS_OK;
}

enum status verify_here(const struct verify_request *request, struct verdict *verdict, struct error *error)
{
    *verdict = (struct verdict){.files_read = true};
    struct verifier verifier = {.request = request, .verdict = verdict, .error = error};
    enum status status = judge(&verifier);
    for (size_t i = 0; i < XTC2_MAX_STREAMS; i++) {
        xtc2_reader_close(verifier.streams[i].smalldata);
        checksums_destroy(verifier.streams[i].checksums);
        free(verifier.streams[i].configure);
    }
    fidelity_destroy(verifier.fidelity);
    checked_destroy(verifier.checked);
    pixels_destroy(verifier.pixels);
    repeats_destroy(verifier.repeats);
    twins_destroy(&verifier);
    stage_destroy(verifier.stage);
    plan_check_close(&verifier.plan);
    free(verifier.search.missing);
    recording_free(&verifier.recording);
    xtc2_run_close(verifier.run);
    xtc2_first_chunks_free(&verifier.members);
    if (verifier.golden)
        golden_reader_close(verifier.golden);
    gpu_destroy(verifier.gpu);
    device_leave(&verifier.device);
    return status;
}
