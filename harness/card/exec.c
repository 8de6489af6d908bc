/* Makes the served cards, runs the program beside them, and passes the emulator's frames to them. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/util.h"
#include "harness/card/rack.h"
#include "harness/run/emulation.h"

struct session {
    const struct exec_request *request;
    struct plan plan;
    struct emulation emulation;
    char address[64];
    struct process program;
    struct rack rack;
};

static volatile sig_atomic_t program_id, early_signal;

static enum status connect_emulator(struct session *session, struct error *error)
{
    const struct exec_request *request = session->request;
    char *address = session->address;
    if (request->from[0])
        return fibre_connect(&session->rack.fibre, request->from, request->scenario->link.peer_timeout,
                             error);
    snprintf(address, sizeof session->address, "fibre:card-%d-%" PRIx64, (int)getpid(), clock_now());
    TRY(plan_emulation(request->scenario, address, request->golden, &session->plan, error));
    if (request->golden)
        TRY(output_check_room(request->golden->path, "the golden data", plan_golden_bytes(&session->plan),
                              error));
    session->emulation.named_settings = json_incref(request->named_settings);
    TRY(emulation_open(&session->emulation, &session->plan, address,
                       request->golden ? request->golden->draft : NULL, error));
    session->plan.schedule.peer_timeout = 0; /* the program may be a shell or a debugger */
    TRY(emulation_start(&session->emulation, &session->plan.schedule, error));
    return fibre_connect(&session->rack.fibre, address, 0, error);
}

static enum status find_shape(struct session *session, struct fibre_shape *shape, struct error *error)
{
    const struct exec_request *request = session->request;
    if (request->card->loopback) {
        TRY(detector_load(request->scenario->detector.name, &session->plan.detector, error));
        *shape =
            fibre_shape_of(&session->plan.detector, (uint32_t)max_u64(request->scenario->detector.panels, 1));
        return STATUS_OK;
    }
    TRY(connect_emulator(session, error));
    *shape = *session->rack.fibre.shape;
    return STATUS_OK;
}

static enum status create_cards(struct session *session, struct error *error)
{
    const struct exec_request *request = session->request;
    struct fibre_shape shape;
    TRY(find_shape(session, &shape, error));
    TRY(rack_create(
        &session->rack, request->scenario, request->card, &shape,
        request->from[0] ? shape.counter_offset : (uint32_t)request->scenario->timing.counter_offset, error));
    return setenv(SERVED_CARDS_VARIABLE, session->rack.names, 1) ? FAIL_NO_MEMORY(error) : STATUS_OK;
}

/* A terminal signals the program itself. */
static void forward_signal(int signal, siginfo_t *info, void *context)
{
    (void)context;
    if (program_id <= 0)
        early_signal = signal;
    else if (info->si_code <= 0)
        kill(program_id, signal);
}

static enum status start_program(struct process *program, char *const *words, struct error *error)
{
    /* The program can be seen to run before its id is known here. */
    struct sigaction action = {.sa_sigaction = forward_signal, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    program->preload = "lib/beamrig-card.so";
    if (process_start(program, (const char *const *)words, error))
        return program->preload_file < 0 ? STATUS_HOST : STATUS_BAD_INPUT;
    error->message[0] = '\0'; /* from here on the program speaks for its own status */
    program_id = program->id;
    if (early_signal)
        kill(program_id, early_signal);
    return STATUS_OK;
}

static int serve_program(struct session *session)
{
    while (process_poll(&session->program))
        rack_serve(&session->rack);
    program_id = 0;
    return process_exit_code(&session->program);
}

/* A program may stop reading whenever it likes, which is no failure of the emulator's. */
static enum status end_emulator(struct session *session, struct error *error)
{
    bool was_left = rack_unplug(&session->rack);
    const struct emulator_counts *counts = &session->emulation.counts;
    enum status status = emulation_join(&session->emulation, error);
    if (counts->withheld)
        log_line("%" PRIu64 " events sent and %" PRIu64 " withheld", counts->sent, counts->withheld);
    return was_left ? STATUS_OK : status;
}

enum status card_exec(const struct exec_request *request, struct error *error)
{
    struct session session = {.request = request, .rack = RACK_EMPTY};
    struct error later;
    enum status status = create_cards(&session, error);
    status = status ? status : start_program(&session.program, request->program, error);
    status = status ? status : (enum status)serve_program(&session);
    enum status ended = end_emulator(&session, status ? &later : error);
    emulation_close(&session.emulation);
    /* A program that fails replaces no earlier record. */
    if (!status && !ended)
        ended = output_keep(request->golden, error);
    rack_close(&session.rack);
    return status ? status : ended;
}
