#include "harness/daq/session.h"

#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/signal_name.h"
#include "common/base/stop.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "harness/card/rack.h"
#include "harness/daq/description.h"
#include "harness/daq/run_control.h"
#include "harness/recording/settings.h"
#include "harness/run/emulation.h"
#include "harness/run/inputs.h"
#include "harness/run/salvage.h"

/* One program's death often takes others with it, and each may have the cause. */
#define AFTER_DEATH_NS (300 * NS_PER_MS)

enum {
    MOST_QUOTED = 3, /* programs, where none is known to be at fault */
};

struct session {
    const struct plan *plan;
    const struct run_folder *folder;
    struct run_result *result;
    bool is_controlled;
    char address[64];
    struct emulation emulation;
    struct rack rack;
    struct programs programs;
    struct run_control control;
    uint64_t ended_at;
};

static enum status start(struct session *session, struct error *error)
{
    const struct plan *plan = session->plan;
    const struct scenario *scenario = &plan->scenario;
    struct emulation *emulation = &session->emulation;
    TRY(keeper_start(&session->programs.keeper, error));
    if (session->is_controlled) {
        TRY(run_control_open(&session->control, plan, &session->programs, error));
        emulation->conductor = run_control_conductor(&session->control);
    }
    snprintf(session->address, sizeof session->address, "fibre:run-%d-%" PRIx64, (int)getpid(), clock_now());
    emulation->named_settings = settings_asked(&scenario->reduce, &plan->trigger, scenario->sink);
    TRY(emulation_open(emulation, plan, session->address, session->folder->paths[RUN_GOLDEN], error));
    const struct fibre_shape shape = fibre_shape_of(&plan->detector, plan->schedule.panels);
    TRY(rack_create(&session->rack, scenario, &plan->pipeline->card, &shape, plan->schedule.counter_offset,
                    error));
    TRY(programs_start(&session->programs, plan, session->folder, session->rack.names,
                       session->control.sockets.host, error));
    TRY(emulation_start(emulation, &plan->schedule, error));
    return fibre_connect(&session->rack.fibre, session->address, scenario->link.peer_timeout, error);
}

/* Under run control no program may end, since it is we who end them. */
static bool has_failed(const struct session *session, const struct started_program *program)
{
    return program->place_of_end && (session->is_controlled || process_exit_code(&program->process));
}

static bool any_has_failed(const struct session *session)
{
    bool failed = false;
    for (size_t i = 0; i < session->programs.count; i++)
        failed |= has_failed(session, &session->programs.items[i]);
    return failed;
}

/* The emulator limits every wait until it has sent all. This limits the one that comes after. */
static enum status serve(struct session *session, struct error *error)
{
    struct programs *programs = &session->programs;
    struct wait_limit limit = {.seconds = session->plan->scenario.link.peer_timeout};
    while (!session->control.finished) {
        programs_poll(programs);
        if (any_has_failed(session) || session->emulation.status || programs->ended == programs->count)
            break;
        TRY(stop_check(error));
        if (!session->is_controlled && fibre_has_finished(&session->rack.fibre) &&
            wait_limit_is_over(&limit, clock_now()))
            return FAIL(error, STATUS_WRONG_DATA, "the pipeline did not end within %g s (--peer-timeout)",
                        limit.seconds);
        rack_serve(&session->rack);
        if (session->rack.feed.has_begun && !programs->libraries)
            programs_note_libraries(programs);
    }
    return STATUS_OK;
}

/* Gives the emulator's own failure, which run control's is too, and not one that only follows from the stop.
 */
static enum status stop(struct session *session, struct error *error)
{
    const bool had_failed = session->emulation.status;
    session->ended_at = clock_now();
    session->control.abandoned = true;
    const bool was_left = rack_unplug(&session->rack);
    if (!session->control.finished && (had_failed || any_has_failed(session)))
        for (uint64_t end = clock_now() + AFTER_DEATH_NS; clock_now() < end;
             programs_poll(&session->programs))
            clock_sleep_until(clock_now() + 10 * NS_PER_MS);
    programs_kill(&session->programs);
    enum status status = emulation_join(&session->emulation, error);
    return had_failed || session->control.finished || (!was_left && !session->is_controlled) ? status
                                                                                             : STATUS_OK;
}

static bool has_sent_all(const struct session *session)
{
    const struct emulator_counts *counts = &session->emulation.counts;
    return counts->sent + counts->withheld >= session->plan->schedule.triggers;
}

static const char *step_of(const struct session *session)
{
    if (session->is_controlled)
        return session->control.step;
    if (!session->rack.feed.has_begun)
        return "before its cards were read";
    return has_sent_all(session) ? "after the last event was sent" : "during the events";
}

/* A program that is killed from outside, or that cannot even start, says nothing of the pipeline's quality.
 */
static void report_death(const struct session *session, const struct started_program *program)
{
    const struct process *process = &program->process;
    const int code = process_exit_code(process);
    const bool has_begun = session->is_controlled ? session->control.has_all : session->rack.feed.has_begun;
    struct error cause;
    if (process_was_killed(process))
        error_format(&cause, "%s, %s was killed by %s", step_of(session), program->name,
                     signal_name(code - PROCESS_KILLED));
    else
        error_format(&cause, "%s, %s ended with status %d", step_of(session), program->name, code);
    program_quote(program, &cause);
    /* The first to end may only have followed one that is slow to die, as one is that holds a GPU. */
    for (size_t i = 0; program->place_of_end == 1 && i < min_u64(session->programs.count, MOST_QUOTED); i++)
        if (!session->programs.items[i].place_of_end)
            program_quote(&session->programs.items[i], &cause);
    const bool by_itself = process_was_killed(process) ? process_crashed(process) : has_begun;
    verdict_add_error(&session->result->verdict, by_itself ? STATUS_WRONG_DATA : STATUS_HOST, &cause);
}

static void report_deaths(const struct session *session)
{
    const struct programs *programs = &session->programs;
    for (unsigned place = 1; place <= programs->ended; place++)
        for (size_t i = 0; i < programs->count; i++)
            if (programs->items[i].place_of_end == place && has_failed(session, &programs->items[i]))
                report_death(session, &programs->items[i]);
}

static void report_failure(const struct session *session, enum status status, struct error *cause)
{
    const struct started_program *culprit = session->control.culprit;
    /* We serve the cards ourselves, so where the emulator waits in vain, the pipeline is at fault. */
    if (fibre_gave_up(cause))
        status = FAIL(cause, STATUS_WRONG_DATA, "the pipeline took no frame for %g s (--peer-timeout)",
                      session->plan->scenario.link.peer_timeout);
    error_prefix(cause, "%s", step_of(session));
    if (culprit)
        program_quote(culprit, cause);
    for (size_t i = 0; !culprit && i < min_u64(session->programs.count, MOST_QUOTED); i++)
        program_quote(&session->programs.items[i], cause);
    verdict_add_error(&session->result->verdict, status, cause);
}

/* The emulator runs far ahead of a slow reader, so a fault that was sent need not have reached it. */
static bool has_read_last_fault(const struct session *session)
{
    bool has_read = false;
    for (uint32_t i = 0; i < session->rack.card_count; i++)
        has_read |= session->rack.cards[i].state->pulse_taken >= session->emulation.counts.fault_pulse;
    return has_read;
}

/* Any other abort, or one before the fault was read, is a failure. */
static bool aborted_as_described(const struct session *session)
{
    const struct description *description = session->plan->pipeline;
    const struct fault_list *faults = &session->emulation.planter.list;
    for (const struct fault *fault = faults->items; fault < faults->items + faults->count; fault++)
        if (description->signs[fault->kind] & SIGN_ABORT)
            return fault->event < session->emulation.counts.sent && has_read_last_fault(session) &&
                   programs_have_said(&session->programs, description->abort_words[fault->kind]);
    return false;
}

/* This also finds psana's name for a file that is still being written, which the verifier then reports. */
static int find_xtc2(const struct dirent *entry)
{
    return !fnmatch("*.xtc2*", entry->d_name, FNM_PERIOD);
}

/* A link would break on the way, and a pipe would keep its reader waiting. */
static enum status move_file(const char *from, const char *to, struct error *error)
{
    struct stat info;
    if (!lstat(from, &info) && !S_ISREG(info.st_mode))
        return FAIL(error, STATUS_WRONG_DATA, "%s is not a regular file", from);
    return rename(from, to) ? FAIL(error, STATUS_HOST, "cannot move %s to %s: %s", from, to, strerror(errno))
                            : STATUS_OK;
}

/* A link may lead to a folder of other runs' files, which are not ours to take. */
static enum status check_within(const char *folder, const char *work, struct error *error)
{
    char real[PATH_MAX], root[PATH_MAX];
    if (!realpath(folder, real) || !realpath(work, root))
        return STATUS_OK;
    const size_t length = strlen(root);
    if (!strncmp(real, root, length) && (real[length] == '/' || !real[length]))
        return STATUS_OK;
    return FAIL(
        error, STATUS_WRONG_DATA,
        "%s leads to %s, outside the run's folder, so its files stay there; choose the disk with --out",
        folder, real);
}

static enum status move_files(const struct session *session, const char *from, const char *to,
                              struct error *error)
{
    TRY(check_within(from, session->folder->paths[RUN_PIPELINE_WORK], error));
    char old_path[PATH_MAX], new_path[PATH_MAX];
    struct dirent **entries = NULL;
    enum status status = folder_create(to, error);
    for (int i = 0, count = scandir(from, &entries, find_xtc2, alphasort); i < count; free(entries[i++])) {
        status = status ? status : path_join(old_path, from, entries[i]->d_name, error);
        status = status ? status : path_join(new_path, to, entries[i]->d_name, error);
        status = status ? status : move_file(old_path, new_path, error);
    }
    free((void *)entries);
    return status;
}

/* Files that a pipeline left as whole are judged as they are. */
static enum status collect_files(const struct session *session, bool cut_off, struct error *error)
{
    char from[PATH_MAX], small_from[PATH_MAX], small_to[PATH_MAX];
    TRY(path_join(from, session->folder->paths[RUN_PIPELINE_WORK], session->plan->pipeline->files, error));
    TRY(move_files(session, from, session->folder->paths[RUN_XTC], error));
    TRY(path_join(small_from, from, "smalldata", error));
    TRY(path_join(small_to, session->folder->paths[RUN_XTC], "smalldata", error));
    TRY(move_files(session, small_from, small_to, error));
    if (cut_off)
        salvage_recording(session->folder->paths[RUN_XTC]);
    return STATUS_OK;
}

static int find_data(const struct dirent *entry)
{
    return path_has_suffix(entry->d_name, "xtc2");
}

static enum status check_written(const struct session *session, struct error *error)
{
    if (!session->result->pipeline_aborted && !has_sent_all(session))
        return FAIL(error, STATUS_WRONG_DATA, "the pipeline ended before the run did");
    struct dirent **entries = NULL;
    int count = scandir(session->folder->paths[RUN_XTC], &entries, find_data, NULL);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free((void *)entries);
    if (count > 0)
        return STATUS_OK;
    if (session->result->pipeline_aborted)
        return FAIL(error, STATUS_WRONG_DATA,
                    "the pipeline aborted as described, but had written no event to compare; plant the fault "
                    "later");
    return FAIL(error, STATUS_WRONG_DATA, "the pipeline wrote no XTC2 file into %s",
                session->plan->pipeline->files);
}

/* The waits for Disable are the pipeline's backlog, and so belong to the run's time. In a paced run the
 * longest says how far it fell behind, and their sum would grow with the number of steps. */
static enum status save_figures(struct session *session, struct error *error)
{
    struct emulator_counts counts = session->emulation.counts;
    const struct run_control *control = &session->control;
    counts.held -=
        min_u64(counts.held, session->plan->schedule.paced ? control->longest_drain : control->all_drains);
    if (!session->is_controlled && session->ended_at > counts.started_at + counts.elapsed)
        counts.elapsed = session->ended_at - counts.started_at;
    return figures_save_emulator(&counts, &session->plan->schedule.replayed_packets,
                                 session->folder->paths[RUN_EMULATOR_JSON], error);
}

static enum status perform(struct session *session, struct error *error)
{
    struct run_result *result = session->result;
    struct error cause, of_emulator;
    const enum status started = start(session, &cause), served = started ? started : serve(session, &cause);
    const enum status emulated = stop(session, &of_emulator);
    json_t *libraries = session->programs.libraries;
    if (started == STATUS_BAD_INPUT || emulated == STATUS_BAD_INPUT)
        return FAIL(error, STATUS_BAD_INPUT, "%s", (started ? cause : of_emulator).message);
    for (void *at = json_object_iter(libraries); at; at = json_object_iter_next(libraries, at))
        inputs_list_file(result->inputs, "library", json_object_iter_key(at), true);
    const bool died = any_has_failed(session);
    if (served == STATUS_HOST)
        verdict_add_error(&result->verdict, served, &cause);
    else if (died && !(result->pipeline_aborted = aborted_as_described(session)))
        report_deaths(session);
    else if (!died && (served || emulated))
        report_failure(session, served ? served : emulated, served ? &cause : &of_emulator);

    enum status status = collect_files(session, died || served || emulated, &cause);
    status = status ? status : save_figures(session, &cause);
    if (status)
        verdict_add_error(&result->verdict, status, &cause);
    if (!verdict_status(&result->verdict, NULL) && (status = check_written(session, &cause)))
        report_failure(session, status, &cause);
    return STATUS_OK;
}

enum status session_run(const struct run_folder *folder, struct run_result *result, struct error *error)
{
    struct session *session = calloc(1, sizeof *session);
    if (!session)
        return FAIL_NO_MEMORY(error);
    session->plan = result->plan;
    session->folder = folder;
    session->result = result;
    session->is_controlled = result->plan->pipeline->control == CONTROL_LCLS2;
    session->rack = RACK_EMPTY;
    enum status status = perform(session, error);
    emulation_close(&session->emulation);
    rack_close(&session->rack);
    run_control_close(&session->control);
    programs_free(&session->programs);
    free(session);
    return status;
}
