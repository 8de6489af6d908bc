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

#define SECONDS_TO_LET_GO 5.0 /* of the cards, once a steered emulator has quit */
#define SECONDS_TO_LISTEN 2.0 /* on all cards, once a program has come to one */

struct session {
    const struct exec_request *request;
    struct plan plan;
    struct emulation emulation;
    char address[64];
    struct process program;
    struct rack rack;
    uint32_t read_cards; /* that had a reader at Configure */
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
    if (request->card->control[0]) {
        TRY(plan_steering(request->scenario, &session->plan, error));
        TRY(steering_open(request->card->control, BY_CARD_MODEL, &session->emulation.steering, error));
    }
    session->emulation.monitor = request->monitor;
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

/* No reader will come for the frames that wait in a card without one. */
static uint32_t count_read_cards(struct rack *rack)
{
    uint32_t count = 0;
    for (struct served_card *card = rack->cards; card < rack->cards + rack->card_count; card++) {
        if (!served_card_try_lock(card)) {
            count++; /* by the program that holds it */
            continue;
        }
        const bool is_read = served_has_reader(card);
        while (!is_read && !rack->feed.position && card->state->inbound.count)
            served_recycle(card, served_pop(card, &card->state->inbound));
        served_card_unlock(card);
        count += is_read;
    }
    return count;
}

/* To a steered emulator the rack is the reader. So it leaves the fibre and comes again after each
 * Unconfigure, and when a program that was reading a card has gone. */
static void follow_readers(struct session *session)
{
    const struct exec_request *request = session->request;
    struct rack *rack = &session->rack;
    struct fibre *fibre = &rack->fibre;
    if (!fibre->shape || !fibre->shape->is_steered)
        return;
    const uint32_t read_cards = count_read_cards(rack);
    if (!rack->feed.position)
        session->read_cards = (uint32_t)max_u64(read_cards, 1);
    const bool is_lost = rack->feed.position && read_cards < session->read_cards;
    const bool is_dismissed = rack->feed.position == fibre_published(fibre) && fibre_peer_gone(fibre);
    if (!fibre_has_finished(fibre) && !is_lost && !is_dismissed)
        return;
    rack->feed = (struct served_feed){.fibre = fibre, .cards = rack->cards};
    count_read_cards(rack);
    struct error why;
    if (fibre_reconnect(fibre, request->from[0] ? request->from : session->address,
                        request->scenario->link.peer_timeout, &why) &&
        request->from[0])
        log_line("the emulator has ended, and the cards get no more frames");
}

/* A program that reads too few cards, or another channel, would otherwise wait in silence for ever. Returns
 * true once that has been said. */
static bool tell_of_unread_card(struct rack *rack, struct wait_limit *limit)
{
    uint32_t unread = rack->card_count;
    bool has_reader = false;
    for (uint32_t i = rack->card_count; i--;) {
        if (!served_card_try_lock(&rack->cards[i]))
            return false;
        has_reader |= served_has_reader(&rack->cards[i]);
        if (rack->cards[i].state->settings.panels && !served_has_listener(&rack->cards[i]))
            unread = i;
        served_card_unlock(&rack->cards[i]);
    }
    if (!has_reader || unread == rack->card_count || !wait_limit_is_over(limit, clock_now()))
        return false;
    const struct served_settings *settings = &rack->cards[unread].state->settings;
    log_line("no frames come until every panel is read; card %u has %u, from lane %u on virtual channel %u",
             unread, settings->panels, settings->destination / DATADEV_CHANNELS,
             settings->destination % DATADEV_CHANNELS);
    return true;
}

/* Returns once the program has ended, or a steered emulator has. */
static void serve_program(struct session *session)
{
    const struct steering *steering = session->emulation.steering;
    struct wait_limit limit = {.seconds = SECONDS_TO_LISTEN};
    bool has_told = steering || session->request->card->loopback;
    while (!(steering && steering_has_ended(steering)) && process_poll(&session->program)) {
        rack_serve(&session->rack);
        has_told = has_told || session->rack.feed.has_begun || tell_of_unread_card(&session->rack, &limit);
        follow_readers(session);
    }
}

/* A program may outlast the emulator, as a script does that has told it to quit. One that goes on reading has
 * no end of its own, and is asked to go. */
static enum status await_program(struct session *session)
{
    struct wait_limit reading = {.seconds = SECONDS_TO_LET_GO};
    bool was_asked = false;
    while (session->program.id && process_poll(&session->program)) {
        rack_serve(&session->rack);
        if (!was_asked && count_read_cards(&session->rack) && wait_limit_is_over(&reading, clock_now())) {
            log_line("the emulator has quit and the program still reads a card, so it gets SIGTERM");
            was_asked = !kill(session->program.id, SIGTERM);
        }
    }
    program_id = 0;
    const int code = process_exit_code(&session->program);
    return was_asked && code == PROCESS_KILLED + SIGTERM ? STATUS_OK : (enum status)code;
}

/* A program may stop reading whenever it likes, which is no failure of the emulator's. */
static enum status end_emulator(struct session *session, struct error *error)
{
    struct steering *steering = session->emulation.steering;
    const bool has_quit = steering && steering_has_ended(steering);
    if (steering)
        steering_quit(steering);
    bool was_left = rack_unplug(&session->rack) && !has_quit;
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
    if (!status)
        serve_program(&session);
    if (!status && !session.program.id)
        status = await_program(&session);
    enum status ended = end_emulator(&session, status ? &later : error);
    emulation_close(&session.emulation);
    /* A program that fails replaces no earlier record. */
    if (!status && !ended)
        ended = output_keep(request->golden, error);
    steering_close(session.emulation.steering, ended, status ? &later : error);
    if (session.program.id)
        status = await_program(&session);
    rack_close(&session.rack);
    return status ? status : ended;
}
