#include "emulator/control_socket.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/local_socket.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "common/link/fibre.h"

#define SECONDS_TO_APPEAR 5.0 /* for an emulator that a script has only just started */

enum {
    POLL_MS = 20
};

static enum status open_socket(const char *name, int flags, struct sockaddr_un *address, int *descriptor,
                               struct error *error)
{
    char full[LOCAL_SOCKET_LONGEST_NAME + sizeof "control:"];
    if (!*name || text_format(full, sizeof full, error, "control:%s", name))
        return FAIL(error, STATUS_BAD_INPUT, "an emulator's name has 1 to %d bytes",
                    LOCAL_SOCKET_LONGEST_NAME);
    return local_socket_open(full, SOCK_SEQPACKET | flags, address, descriptor, error);
}

enum status control_listen(struct control_socket *control, const char *name, struct error *error)
{
    struct sockaddr_un address;
    *control = (struct control_socket){.listener = -1};
    TRY(open_socket(name, SOCK_NONBLOCK, &address, &control->listener, error));
    if (!bind(control->listener, (struct sockaddr *)&address, sizeof address) &&
        !listen(control->listener, CONTROL_MOST_CALLERS))
        return STATUS_OK;
    if (errno == EADDRINUSE)
        return FAIL(error, STATUS_BAD_INPUT, "--control %s: an emulator has that name already", name);
    return FAIL(error, STATUS_HOST, "--control %s: %s", name, strerror(errno));
}

void control_close(struct control_socket *control)
{
    while (control->count)
        close(control->callers[--control->count]);
    if (control->listener >= 0)
        close(control->listener);
    control->listener = -1;
}

static void admit_callers(struct control_socket *control)
{
    for (size_t room = CONTROL_MOST_CALLERS - control->count; room; room--) {
        int caller = accept4(control->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (caller < 0)
            return;
        if (local_socket_check_user(caller, &(struct error){""}))
            close(caller);
        else
            control->callers[control->count++] = caller;
    }
}

bool control_take(struct control_socket *control, int *caller, char words[CONTROL_WORDS_SIZE])
{
    admit_callers(control);
    for (size_t i = 0; i < control->count;) {
        *caller = control->callers[i];
        ssize_t size = recv(*caller, words, CONTROL_WORDS_SIZE - 1, 0);
        if (size < 0 && errno == EAGAIN) {
            i++;
            continue;
        }
        memmove(&control->callers[i], &control->callers[i + 1], (--control->count - i) * sizeof *caller);
        if (size > 0) {
            words[size] = '\0';
            return true;
        }
        close(*caller);
    }
    return false;
}

void control_await(const struct control_socket *control, int milliseconds)
{
    struct pollfd events[1 + CONTROL_MOST_CALLERS] = {
        {control->count < CONTROL_MOST_CALLERS ? control->listener : -1, POLLIN, 0}};
    for (size_t i = 0; i < control->count; i++)
        events[1 + i] = (struct pollfd){control->callers[i], POLLIN, 0};
    poll(events, 1 + control->count, milliseconds);
}

bool control_has_hung_up(int caller)
{
    return poll(&(struct pollfd){caller, POLLRDHUP, 0}, 1, 0) > 0;
}

void control_answer(int caller, enum status status, const char *text)
{
    char message[sizeof(struct error)];
    snprintf(message, sizeof message, "%c%s", '0' + status, text);
    send(caller, message, strlen(message), MSG_NOSIGNAL);
    close(caller);
}

static enum status converse(int socket, const char *name, const char *words, double limit,
                            struct error *answer)
{
    char message[sizeof answer->message] = "";
    TRY(local_socket_check_user(socket, answer));
    bool is_sent = send(socket, words, strlen(words), MSG_NOSIGNAL) > 0;
    for (struct wait_limit wait = {.seconds = limit};
         is_sent && poll(&(struct pollfd){socket, POLLIN, 0}, 1, POLL_MS) <= 0;)
        TRY(fibre_keep_waiting(&wait, "waiting for the emulator's answer", answer));
    if (!is_sent || recv(socket, message, sizeof message - 1, 0) <= 0)
        return FAIL(answer, STATUS_HOST, "the emulator %s ended without an answer", name);
    return FAIL(answer, (enum status)(message[0] - '0'), "%s", message + 1);
}

enum status control_call(const char *name, const char *words, double limit, struct error *answer)
{
    struct sockaddr_un address;
    int socket;
    enum status status = STATUS_OK;
    TRY(open_socket(name, SOCK_NONBLOCK, &address, &socket, answer));
    for (struct wait_limit wait = {.seconds = limit < SECONDS_TO_APPEAR ? limit : SECONDS_TO_APPEAR};
         !status && connect(socket, (struct sockaddr *)&address, sizeof address);) {
        if (wait_limit_is_over(&wait, clock_now()))
            status = FAIL(answer, STATUS_HOST, "no emulator of this user answers to --control %s", name);
        clock_sleep_until(clock_now() + POLL_MS * NS_PER_MS);
    }
    status = status ? status : converse(socket, name, words, limit, answer);
    close(socket);
    return status;
}
