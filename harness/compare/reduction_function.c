/* This reduction is a user's Python function, in a child process that function.py runs. */
#include <inttypes.h>
#include <stdlib.h>

#include "common/base/channel.h"
#include "common/base/files.h"
#include "common/base/stop.h"
#include "harness/compare/comparison.h"

/* The child answers each frame with this, and then with the reduced frame's numbers. */
struct function_answer {
    double bytes;
    uint32_t kind, number_bytes; /* of those numbers; 0 where the event is dropped */
};

struct function_trip {
    struct channel channel;
    void *numbers;
};

static enum status open_function(struct comparison *comparison, struct error *error)
{
    struct function_trip *self = comparison->state;
    const struct frame_values *values = &comparison->values;
    const char *named = comparison->request.settings->function, *python = comparison->limits.python;
    char file[PATH_MAX], script[PATH_MAX], shape[64];
    const char *name = replay_split_place(named, file);
    if (!*name || !path_exists(file))
        return FAIL(error, STATUS_BAD_INPUT, "--function: '%s' is not FILE.py:NAME, with a file that exists",
                    named);
    TRY(path_refuse_pipe(file, error));
    text_append(comparison->name.text, sizeof comparison->name.text, "%s:%s", basename(file), name);
    comparison_take_bound(comparison);
    if (!(self->numbers = calloc(values_count(values), sizeof(double))))
        return FAIL_NO_MEMORY(error);
    TRY(path_installed(script, "share/beamrig/compare/function.py", error));
    snprintf(shape, sizeof shape, "%u,%u,%u", values->panels, values->grid.rows, values->grid.cols);
    const struct short_text type =
        number_type_text(values->of_original.raw ? NUMBER_FLOAT : comparison->original.contents.type);
    const char *const words[] = {python, script, file, name, shape, type.text, NULL};
    enum status status = channel_open(&self->channel, words, error);
    if (status == STATUS_BAD_INPUT)
        error_prefix(error, "--function: %s could not load %s", python, named);
    else if (status && !stop_caused(error))
        error_prefix(error, "--function needs Python");
    return status;
}

static enum status ask(struct function_trip *self, const struct stored_frame *input, size_t count,
                       struct stored_frame *reduced, struct error *error)
{
    struct function_answer answer = {0};
    TRY(channel_send(&self->channel, input->numbers, count * input->type.bytes, error));
    TRY(channel_receive(&self->channel, &answer, sizeof answer, error));
    if (!answer.kind)
        return STATUS_OK;
    *reduced = (struct stored_frame){
        .type = {(char)answer.kind, answer.number_bytes}, .numbers = self->numbers, .bytes = answer.bytes};
    if (!number_type_known(reduced->type))
        return FAIL(error, STATUS_BAD_INPUT, "its answer is no frame");
    return channel_receive(&self->channel, self->numbers, count * answer.number_bytes, error);
}

static enum status apply_function(struct comparison *comparison, const struct stored_frame *input,
                                  struct stored_frame *reduced, bool *lost, struct error *error)
{
    enum status status =
        input ? ask(comparison->state, input, values_count(&comparison->values), reduced, error) : STATUS_OK;
    if (status == STATUS_BAD_INPUT)
        error_prefix(error, "%s failed on event %" PRIu64, comparison->name.text,
                     comparison->original.event.row);
    *lost = false;
    return status;
}

static void close_function(void *state)
{
    struct function_trip *self = state;
    channel_close(&self->channel);
    free(self->numbers);
}

const struct reduction_ops reduction_by_function = {.form = "function",
                                                    .state_bytes = sizeof(struct function_trip),
                                                    .open = open_function,
                                                    .apply = apply_function,
                                                    .close = close_function};
