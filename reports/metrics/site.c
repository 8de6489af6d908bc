/* A site's own metrics: Python functions in a child process, which site_metrics.py runs. */
#include "reports/metrics/site.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/process.h"
#include "common/base/stop.h"
#include "reports/metrics/judge.h"

/* As the child sends it for one event. */
struct site_sum {
    double values, events;
};

struct sums {
    struct site_sum of[SITE_METRICS_MAX];
};

struct state {
    struct process child; /* It starts with the first frame. */
    int socket;
};

/* Sends (POLLOUT) or receives (POLLIN) all of the bytes. A child that takes too long is ended. */
static enum status exchange(struct state *state, short way, const void *bytes, size_t size, double seconds,
                            struct error *error)
{
    enum {
        POLL_MS = 100
    };
    struct wait_limit limit = {.seconds = seconds};
    for (size_t done = 0; done < size;) {
        enum status status = stop_check(error);
        if (!status && wait_limit_is_over(&limit, clock_now()))
            status = FAIL(error, STATUS_BAD_INPUT,
                          "no answer came within %g s; --peer-timeout sets that limit", seconds);
        if (status) {
            process_kill(&state->child);
            close(state->socket);
            return status;
        }
        if (poll(&(struct pollfd){state->socket, way, 0}, 1, POLL_MS) <= 0)
            continue;
        char *at = (char *)bytes + done;
        ssize_t moved = way == POLLIN ? recv(state->socket, at, size - done, MSG_DONTWAIT)
                                      : send(state->socket, at, size - done, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (moved <= 0)
            return FAIL(error, STATUS_BAD_INPUT, "its process ended");
        done += (size_t)moved;
    }
    return STATUS_OK;
}

/* What a function prints goes to standard error, where it cannot pass for a line of the verdict. */
static enum status spawn(struct state *state, const char *const *words, struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return FAIL(error, STATUS_HOST, "cannot make a socket: %s", strerror(errno));
    *state = (struct state){{.name = words[0], .channel = ends[1]}, ends[0]};
    enum status status = process_start(&state->child, words, error);
    close(ends[1]);
    if (status) {
        close(ends[0]);
        error_prefix(error, "site metrics need Python");
    }
    return status;
}

/* The child answers with one byte once it has every function. */
static enum status start(struct state *state, const struct limits *limits, const struct metrics_setup *info,
                         struct error *error)
{
    char script[PATH_MAX], shape[64], ready = 0;
    TRY(path_installed(script, "share/beamrig/metrics/site_metrics.py", error));
    snprintf(shape, sizeof shape, "%u,%u,%u", info->panels, info->rows, info->cols);
    const char *words[4 + 2 * SITE_METRICS_MAX] = {limits->python, script, shape};
    for (uint32_t i = 0; i < limits->site_count; i++) {
        words[3 + 2 * i] = limits->site[i].file;
        words[4 + 2 * i] = limits->site[i].function;
    }
    TRY(spawn(state, words, error));
    /* Python's imports alone can take longer than a short time-out. */
    enum status status = exchange(state, POLLIN, &ready, sizeof ready, fmax(process_timeout(), 60), error);
    if (status == STATUS_BAD_INPUT)
        error_prefix(error, "%s: %s could not load the site metrics", limits->name, limits->python);
    return status;
}

static void stop(void *own)
{
    struct state *state = own;
    if (!state->child.id)
        return;
    close(state->socket);
    processes_wait(&state->child, 1, NULL);
}

enum status site_check(const struct limits *limits, struct error *error)
{
    struct state state = {0};
    const struct metrics_setup any = {.panels = 1, .rows = 1, .cols = 1};
    enum status status = limits->site_count ? start(&state, limits, &any, error) : STATUS_OK;
    stop(&state);
    return status;
}

static enum status ask(const struct experiment *experiment, struct state *state, struct sums *answer,
                       struct error *error)
{
    const size_t bytes = experiment->pixels * experiment->panel_count * sizeof(float);
    const double seconds = process_timeout();
    TRY(exchange(state, POLLOUT, experiment->pair->original, bytes, seconds, error));
    TRY(exchange(state, POLLOUT, experiment->pair->decoded, bytes, seconds, error));
    for (uint32_t i = 0; i < experiment->panel_count; i++)
        TRY(exchange(state, POLLOUT, experiment->panels[i].valid, experiment->pixels, seconds, error));
    return exchange(state, POLLIN, answer->of, experiment->setup.limits->site_count * sizeof *answer->of,
                    seconds, error);
}

static enum status add(const struct experiment *experiment, void *own, void *to, struct error *error)
{
    const struct limits *limits = experiment->setup.limits;
    struct state *state = own;
    struct sums *sums = to, answer = {0};
    if (!state->child.id)
        TRY(start(state, limits, &experiment->setup, error));
    enum status status = ask(experiment, state, &answer, error);
    if (status == STATUS_BAD_INPUT)
        error_prefix(error, "%s: a site metric failed on event %" PRIu64, limits->name,
                     experiment->pair->event);
    TRY(status);
    for (uint32_t i = 0; i < limits->site_count; i++) {
        sums->of[i].values += answer.of[i].values;
        sums->of[i].events += answer.of[i].events;
    }
    return STATUS_OK;
}

static double mean(const struct tally *tally, size_t element)
{
    (void)element;
    const struct site_sum *sum = tally->sums;
    return sum->values / sum->events;
}

/* Each gets a tally of its own, of the groups in which it had a value. */
void site_judge(const struct tally *tally, json_t *judged)
{
    const struct limits *limits = tally->experiment->setup.limits;
    const struct sums *total = tally->sums;
    for (uint32_t i = 0; i < limits->site_count; i++) {
        const struct site_metric *site = &limits->site[i];
        struct tally without[GROUPS], own = {tally->experiment, NULL, &total->of[i], without, 0};
        for (size_t group = 0; group < tally->groups; group++) {
            const struct sums *rest = tally->without[group].sums;
            if (rest->of[i].events < total->of[i].events)
                without[own.groups++] = (struct tally){.sums = &rest->of[i]};
        }
        const struct metric metric = {
            site->name, site->title, site->unit,
            mean,       .own = true, .undefined = "its function gave no value, or one that is not finite"};
        judge_metric(&own, &family_site, &metric, site->limit, judged);
    }
}

const struct family family_site = {"site", (const struct metric[]){{0}}, FAMILY_SIZES, .add = add,
                                   .close = stop};
