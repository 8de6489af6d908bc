/* A Python source is a child process that gives the events of --frames-from. frame_server.py is its end. */
#pragma once

#include <jansson.h>

#include "common/base/channel.h"
#include "emulator/replay/reader.h"

enum python_request {
    PYTHON_LOOK,     /* at an event */
    PYTHON_READ,     /* the same, and its frame, mask and psana's values follow, as far as it has them */
    PYTHON_DESCRIBE, /* the first frame, once that has been looked at */
    PYTHON_ARRAY,    /* that the description lists */
};

enum python_outcome {
    PYTHON_GIVEN,
    PYTHON_ABSENT,
    PYTHON_ENDED,
    PYTHON_FAILED,
};

struct python_answer {
    uint64_t outcome, text_bytes, timestamp;
    double shot[SHOT_MOST_VALUES];
};

struct python_source {
    struct channel channel;
    char place[PATH_MAX], constants[PATH_MAX];
    bool has_failed;
    bool is_peeking; /* past what the user wants, where a failure is not shown and nothing is waited for long
                      */
    char *text;      /* of the last answer */
};

/* The caller releases *source, also after a failure. */
enum status python_source_acquire(const struct replay_request *request, struct python_source **source,
                                  struct error *error);

/* The indices of events must rise by one at most, or start again at 0. */
enum status python_source_ask(struct python_source *source, enum python_request request, uint64_t index,
                              struct python_answer *answer, struct error *error);

enum status python_source_receive(struct python_source *source, void *bytes, size_t size,
                                  struct error *error);

void python_source_release(struct python_source *source);
