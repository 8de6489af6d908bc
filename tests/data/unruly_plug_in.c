/* An exact codec and a stage that changes nothing. With UNRULY=FUNCTION:DEED in the environment, that
 * function does not simply return. */
#define _POSIX_C_SOURCE 200809L
#include <beamrig.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static size_t pixels;

static void misbehave(const char *function)
{
    const char *deed = getenv("UNRULY");
    size_t length = strlen(function);
    if (!deed || strncmp(deed, function, length) != 0)
        return;
    deed += length + 1;
    if (!strcmp(deed, "segv") && signal(SIGSEGV, SIG_DFL) != SIG_ERR)
        raise(SIGSEGV);
    if (!strcmp(deed, "abort"))
        abort();
    if (!strcmp(deed, "exit"))
        exit(0);
    if (!strcmp(deed, "_exit"))
        _exit(0);
    if (!strcmp(deed, "exit3"))
        exit(3);
    if (!strcmp(deed, "slow"))
        nanosleep(&(struct timespec){0, 30000000}, NULL);
    if (strcmp(deed, "hang") != 0)
        return;
    fputs("hanging\n", stderr);
    for (;;)
        pause();
}

__attribute__((constructor)) static void load(void)
{
    misbehave("constructors");
}

__attribute__((destructor)) static void unload(void)
{
    misbehave("destructors");
}

static const char *open_codec(const struct beamrig_setup *setup, void **state, size_t *most_bytes)
{
    misbehave("open");
    pixels = (size_t)setup->rows * setup->cols;
    *most_bytes = pixels * sizeof(float);
    *state = &pixels;
    return NULL;
}

static void close_codec(void *state)
{
    (void)state;
    misbehave("close");
}

static const char *encode(const void *state, const struct beamrig_batch *frame, uint8_t *out, size_t *bytes)
{
    (void)state;
    misbehave("encode");
    memcpy(out, frame->values, *bytes = pixels * sizeof(float));
    return NULL;
}

static const char *decode(const void *state, const uint8_t *in, size_t bytes, float *values)
{
    (void)state;
    misbehave("decode");
    memcpy(values, in, bytes);
    return NULL;
}

static const char *open_stage(const struct beamrig_setup *setup, void **state,
                              struct beamrig_promise *promise)
{
    (void)promise;
    pixels = (size_t)setup->rows * setup->cols;
    *state = &pixels;
    return NULL;
}

static const char *process(void *state, const struct beamrig_batch *batch)
{
    (void)state, (void)batch;
    misbehave("process");
    return NULL;
}

static const char *reference(const void *state, const struct beamrig_batch *window, float *expected)
{
    (void)state;
    misbehave("reference");
    memcpy(expected, window->values, pixels * sizeof(float));
    return NULL;
}

const struct beamrig_codec beamrig_codec_plug_in = {
    .plug_in = {.table_version = BEAMRIG_PLUG_IN_VERSION, .version = 1, .name = "unruly"},
    .open = open_codec,
    .close = close_codec,
    .encode = encode,
    .decode = decode,
};

const struct beamrig_stage beamrig_stage_plug_in = {
    .plug_in = {.table_version = BEAMRIG_PLUG_IN_VERSION, .version = 1, .name = "unruly"},
    .open = open_stage,
    .process = process,
    .reference = reference,
};
