/* A peer writer plays the card's writes into GPU buffers. Only the process that added them can reach them, so
 * it gets a thread for that. They may be CUDA memory or, as with SLAC's own emulator, host memory. */
#pragma once

#include "firmware-models/served/served_card.h"

/* A writer must be zeroed before its first buffer is added. */
struct peer_writer {
    struct served_card *card;
    pid_t process; /* in which the thread runs; 0 for none */
    pthread_t thread;
    void *context, *stream, *staging; /* CUDA's; NULL for host memory */
};

#pragma GCC visibility push(hidden)
/* These are the driver's calls that add a buffer and remove all. Both take the card's lock. */
long peer_writer_add(struct peer_writer *writer, struct served_card *card, struct datadev_gpu_buffer *buffer);
long peer_writer_remove(struct peer_writer *writer, struct served_card *card);
#pragma GCC visibility pop
