/* A plug-in can crash, hang or call exit(). Work that calls one therefore runs in a child process, and its
 * parent turns such an end into a failure that names the plug-in and its function. */
#pragma once

#include <stdbool.h>

#include "common/base/error.h"

enum plug_in_call {
    CALL_LOAD,
    CALL_OPEN,
    CALL_CLOSE,
    CALL_PROCESS,
    CALL_ENCODE,
    CALL_COUNT_VALUES,
    CALL_DECODE,
    CALL_REFERENCE,
    CALL_UNLOAD,
    CALL_KINDS,
};

/* Every call into a plug-in stands between these two. Outside a guard they do nothing. */
void plug_in_enter(enum plug_in_call call, const char *name);
void plug_in_leave(enum plug_in_call call);

/* A library that has its own copy of this file reports its calls to the program's guard through these. */
void *plug_in_guard_watch(void);
void plug_in_guard_share(void *watch);

struct guarded_work {
    enum status (*run)(void *context, struct error *error);
    void *context;
    bool is_whole_command; /* The child then runs the exit handlers, which are otherwise the parent's. */
};

/* Call this once the plug-ins of `list` are loaded. Their destructors then run only in a guarded child, since
 * here they could hang, or change the exit status. */
void plug_in_guard_exit(const char *list);

/* Returns the work's own status, or STATUS_WRONG_DATA where a plug-in ended it. The child has none of the
 * caller's other threads, and what it writes to memory is lost. SIGINT and SIGTERM are passed on to it. */
enum status plug_in_guard(struct guarded_work work, struct error *error);
