/* A FIFO queues items of one size, for one thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
    FIFO_ITEMS = 1 << 17 /* twice the events that a rank can hold */
};

struct fifo {
    uint8_t *items;
    size_t item_bytes;
    uint64_t pushed, popped;
};

static inline bool fifo_open(struct fifo *fifo, size_t item_bytes)
{
    *fifo = (struct fifo){.items = calloc(FIFO_ITEMS, item_bytes), .item_bytes = item_bytes};
    return fifo->items;
}

static inline size_t fifo_room(const struct fifo *fifo)
{
    return FIFO_ITEMS - (fifo->pushed - fifo->popped);
}

/* There must be room. */
static inline void fifo_push(struct fifo *fifo, const void *item)
{
    memcpy(fifo->items + fifo->pushed++ % FIFO_ITEMS * fifo->item_bytes, item, fifo->item_bytes);
}

/* An empty queue gives NULL. */
static inline const void *fifo_front(const struct fifo *fifo)
{
    return fifo->pushed == fifo->popped ? NULL : fifo->items + fifo->popped % FIFO_ITEMS * fifo->item_bytes;
}

static inline void fifo_pop(struct fifo *fifo)
{
    fifo->popped++;
}

static inline void fifo_close(struct fifo *fifo)
{
    free(fifo->items);
    fifo->items = NULL;
}
