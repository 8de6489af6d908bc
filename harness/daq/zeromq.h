/* These are run control's two ZeroMQ sockets. The library is loaded when they are opened, so that beamrig
 * builds and starts without it. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>

#include "common/base/error.h"

struct zeromq {
    void *context, *publisher, *puller;
    char host[INET_ADDRSTRLEN];
};

enum status zeromq_load(struct error *error);

/* SLAC's programs derive the two ports from their platform, so each run listens on a loopback address of its
 * own. The caller zeroes the sockets first, and closes them after a failure too. */
enum status zeromq_open(struct zeromq *sockets, struct error *error);
void zeromq_close(struct zeromq *sockets);

enum status zeromq_publish(struct zeromq *sockets, const char *topic, const char *text, struct error *error);

/* Waits a few milliseconds for a message, and says whether one came. The text ends with a NUL, and is cut
 * to fit. */
bool zeromq_pull(struct zeromq *sockets, char *text, size_t size);

/* Counts the subscriptions to `topic` that have arrived since the last call. */
size_t zeromq_new_subscribers(struct zeromq *sockets, const char *topic);
