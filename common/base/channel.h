/* A channel is a child process that works on what we send it. Its standard input is the socket, and what it
 * prints goes to our standard error, where it cannot pass for a line of the verdict. */
#pragma once

#include "common/base/keeper.h"
#include "common/base/process.h"

/* The caller zeroes it first. */
struct channel {
    struct process child;
    int socket;
    double seconds;       /* for an answer; 0 stands for process_timeout() */
    struct keeper keeper; /* of what the child starts */
};

/* Returns once the child has sent one byte, to say that it is ready. The caller closes it after a failure
 * too. */
enum status channel_open(struct channel *channel, const char *const *words, struct error *error);

/* All three fail with STATUS_BAD_INPUT where the child ends, or takes longer than process_timeout(). */
enum status channel_send(struct channel *channel, const void *bytes, size_t size, struct error *error);
enum status channel_receive(struct channel *channel, void *bytes, size_t size, struct error *error);

/* Waits for the child to end, if there is one, and kills what it has started. */
void channel_close(struct channel *channel);

/* The same, but kills it after `seconds`. Returns whether it ended by itself. */
bool channel_end(struct channel *channel, double seconds);
