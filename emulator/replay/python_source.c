#include "emulator/replay/python_source.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/stop.h"
#include "common/base/util.h"

#define PEEK_SECONDS 5.0
#define EXIT_SECONDS 5.0
#define MOST_TEXT_BYTES MIB

/* A command opens its replay several times, and psana can take a minute to start. So a child that has been
 * released waits here until the command ends. */
static struct python_source *idle;
static pid_t owner;

static void destroy(struct python_source *source)
{
    if (!source)
        return;
    channel_end(&source->channel, EXIT_SECONDS);
    free(source->text);
    free(source);
}

static void destroy_idle(void)
{
    if (getpid() == owner)
        destroy(idle);
    idle = NULL;
}

static enum status start(struct python_source *source, const struct replay_request *request,
                         struct error *error)
{
    char python[PATH_MAX], script[PATH_MAX], seconds[32];
    const bool is_psana = place_is_psanas(source->place);
    TRY(find_python(python, error));
    TRY(path_installed(script, "share/beamrig/replay/frame_server.py", error));
    snprintf(seconds, sizeof seconds, "%.17g", process_timeout());
    const char *const words[] = {python,
                                 "-uB",
                                 script,
                                 seconds,
                                 is_psana ? PSANA_PREFIX : request->path,
                                 is_psana ? source->place + strlen(PSANA_PREFIX) : request->part,
                                 is_psana ? source->constants : NULL,
                                 NULL};
    enum status status = channel_open(&source->channel, words, error);
    source->channel.child.name = "Python";
    if (status && !stop_caused(error))
        error_prefix(error, "%s: %s did not load it; BEAMRIG_PYTHON names a Python with NumPy", source->place,
                     python);
    return status;
}

enum status python_source_acquire(const struct replay_request *request, struct python_source **acquired,
                                  struct error *error)
{
    const char *place = request->input.place, *constants = request->input.constants;
    if (idle && getpid() == owner && !strcmp(idle->place, place) && !strcmp(idle->constants, constants)) {
        *acquired = idle;
        idle = NULL;
        return STATUS_OK;
    }
    struct python_source *source = *acquired = calloc(1, sizeof *source);
    if (!source)
        return FAIL_NO_MEMORY(error);
    snprintf(source->place, sizeof source->place, "%s", place);
    snprintf(source->constants, sizeof source->constants, "%s", constants);
    enum status status = start(source, request, error);
    source->has_failed = status != STATUS_OK;
    return status;
}

/* A child that has gone says why by its status. */
static enum status note_failure(struct python_source *source, enum status status, struct error *error)
{
    struct error cause;
    if (!status)
        return STATUS_OK;
    source->has_failed = true;
    if (source->channel.child.id && channel_end(&source->channel, EXIT_SECONDS) &&
        process_outcome(&source->channel.child, &cause))
        *error = cause;
    return status;
}

enum status python_source_receive(struct python_source *source, void *bytes, size_t size, struct error *error)
{
    source->channel.seconds = source->is_peeking ? fmin(PEEK_SECONDS, 0.8 * process_timeout()) : 0;
    return note_failure(source, channel_receive(&source->channel, bytes, size, error), error);
}

enum status python_source_ask(struct python_source *source, enum python_request request, uint64_t index,
                              struct python_answer *answer, struct error *error)
{
    const uint64_t words[] = {request, index};
    if (source->has_failed)
        return FAIL(error, STATUS_BAD_INPUT, "it has failed before");
    TRY(note_failure(source, channel_send(&source->channel, words, sizeof words, error), error));
    TRY(python_source_receive(source, answer, sizeof *answer, error));
    free(source->text);
    if (!(source->text = answer->text_bytes < MOST_TEXT_BYTES ? calloc(answer->text_bytes + 1, 1) : NULL))
        return FAIL_NO_MEMORY(error);
    TRY(python_source_receive(source, source->text, answer->text_bytes, error));
    if (answer->outcome != PYTHON_FAILED)
        return STATUS_OK;
    const char *traceback = strchrnul(source->text, '\n');
    if (*traceback && !source->is_peeking)
        fputs(traceback + 1, stderr);
    return FAIL(error, STATUS_BAD_INPUT, "%.*s", (int)(traceback - source->text), source->text);
}

void python_source_release(struct python_source *source)
{
    if (!source || source->has_failed || idle || (owner ? owner != getpid() : atexit(destroy_idle))) {
        destroy(source);
        return;
    }
    owner = getpid();
    idle = source;
}
