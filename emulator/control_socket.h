/* `beamrig control` and a steered emulator talk over a local socket. A call is one message of words, and its
 * answer is one message with a status and a text. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "common/base/error.h"

enum {
    CONTROL_MOST_CALLERS = 32,
    CONTROL_WORDS_SIZE = 256,
};

struct control_socket {
    int listener;
    size_t count;
    int callers[CONTROL_MOST_CALLERS]; /* whose words have not come yet */
};

/* The caller closes it after a failure too. */
enum status control_listen(struct control_socket *control, const char *name, struct error *error);
void control_close(struct control_socket *control);

/* This gives the next call of this user, and does not wait. Other users are hung up on, unheard. */
bool control_take(struct control_socket *control, int *caller, char words[CONTROL_WORDS_SIZE]);
void control_await(const struct control_socket *control, int milliseconds);
bool control_has_hung_up(int caller);

/* Answering ends the call. */
void control_answer(int caller, enum status status, const char *text);

/* This calls the emulator, waits `limit` seconds for its answer, and returns that status. `answer` has the
 * text whatever the status is. */
enum status control_call(const char *name, const char *words, double limit, struct error *answer);
