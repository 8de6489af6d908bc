/* The preload library takes a program's calls on /dev/datadev_N, and passes all others on. */
#pragma once

#include <dlfcn.h>

#include "firmware-models/preload/peer_writer.h"

/* A function declared with this takes the place of the C library's or CUDA's `symbol`. */
#define REPLACES(symbol) __asm__(#symbol)

/* This finds the function that `function` takes the place of. */
#define NEXT(function, symbol)                                                                               \
    __extension__({                                                                                          \
        static __typeof__(function) *_Atomic next;                                                           \
        if (!next)                                                                                           \
            next = dlsym(RTLD_NEXT, #symbol);                                                                \
        (__typeof__(function) *)next;                                                                        \
    })

struct open_card {
    struct served_card *card; /* NULL for any other descriptor */
    struct peer_writer *writer;
    uint32_t handle;
};

struct open_card preload_find(int descriptor) __attribute__((visibility("hidden")));

/* This lets the program write to the registers within this memory unseen, or ends that. */
void preload_open_registers(const void *memory, size_t bytes, bool is_open)
    __attribute__((visibility("hidden")));
