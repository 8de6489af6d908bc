/* A target takes the emulator's frames when they do not go to a card model at the end of its fibre. */
#pragma once

#include "common/detector/detector.h"
#include "common/link/fault.h"
#include "common/link/fibre.h"

/* All that a request points to outlives the target. */
struct target_request {
    const struct link_settings *settings;
    const char *address;
    const struct detector *detector;
    const struct fibre *fibre; /* has the shape and the pool */
};

/* The emulator's own thread calls these. `begin` and `end` may be NULL. */
struct target {
    bool (*claims)(const struct link_settings *settings, const char *address);
    /* This comes before any frame is made. Whatever it leaves in *state is closed, after a failure too. */
    enum status (*open)(const struct target_request *request, void **state, struct error *error);
    /* This comes before a run's first descriptor, once the fibre's consumers are ready. */
    enum status (*begin)(void *state, struct error *error);
    /* This gets every descriptor, transitions too, and is done with its pixels on return. It may wait: a
     * paced run that falls behind by that withholds triggers. */
    enum status (*send)(void *state, const struct fibre_descriptor *descriptor, struct error *error);
    enum status (*end)(void *state, struct error *error);
    void (*close)(void *state);
    enum fault_way way;
};

extern const struct target card_target, packet_target;

/* *target is NULL for a plain fibre. */
enum status target_find(const struct link_settings *settings, const char *address,
                        const struct target **target, struct error *error);

enum fault_way target_way(const struct link_settings *settings, const char *address);

/* This refuses an address that names no target, and faults that its target cannot carry. */
enum status target_check(const struct link_settings *settings, const char *address, uint32_t panels,
                         const struct fault_requests *faults, struct error *error);
