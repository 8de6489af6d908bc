/* A site's own metrics: Python functions in a child process, which site_metrics.py runs. */
#include "reports/metrics/site.h"

#include <inttypes.h>

#include "common/base/channel.h"
#include "common/base/files.h"
#include "common/base/stop.h"
#include "reports/metrics/judge.h"

/* As the child sends it for one event. */
struct site_sum {
    double values, events;
};

struct sums {
    struct site_sum of[SITE_METRICS_MAX];
};

/* The child answers with one byte once it has every function. */
static enum status start(struct channel *channel, const struct limits *limits,
                         const struct metrics_setup *info, struct error *error)
{
    char script[PATH_MAX], shape[64];
    TRY(path_installed(script, "share/beamrig/metrics/site_metrics.py", error));
    snprintf(shape, sizeof shape, "%u,%u,%u", info->panels, info->rows, info->cols);
    const char *words[4 + 2 * SITE_METRICS_MAX] = {limits->python, script, shape};
    for (uint32_t i = 0; i < limits->site_count; i++) {
        words[3 + 2 * i] = limits->site[i].file;
        words[4 + 2 * i] = limits->site[i].function;
    }
    enum status status = channel_open(channel, words, error);
    if (status == STATUS_HOST && !stop_caused(error))
        error_prefix(error, "site metrics need Python");
    if (status == STATUS_BAD_INPUT)
        error_prefix(error, "%s: %s could not load the site metrics", limits->name, limits->python);
    return status;
}

static void stop(void *channel)
{
    channel_close(channel);
}

enum status site_check(const struct limits *limits, struct error *error)
{
    struct channel channel = {0};
    const struct metrics_setup any = {.panels = 1, .rows = 1, .cols = 1};
    enum status status = limits->site_count ? start(&channel, limits, &any, error) : STATUS_OK;
    stop(&channel);
    return status;
}

static enum status ask(const struct experiment *experiment, struct channel *channel, struct sums *answer,
                       struct error *error)
{
    const size_t bytes = experiment->pixels * experiment->panel_count * sizeof(float);
    TRY(channel_send(channel, experiment->pair->original, bytes, error));
    TRY(channel_send(channel, experiment->pair->decoded, bytes, error));
    for (uint32_t i = 0; i < experiment->panel_count; i++)
        TRY(channel_send(channel, experiment->panels[i].valid, experiment->pixels, error));
    return channel_receive(channel, answer->of, experiment->setup.limits->site_count * sizeof *answer->of,
                           error);
}

static enum status add(const struct experiment *experiment, void *own, void *to, struct error *error)
{
    const struct limits *limits = experiment->setup.limits;
    struct channel *channel = own;
    struct sums *sums = to, answer = {0};
    if (!channel->child.id)
        TRY(start(channel, limits, &experiment->setup, error));
    enum status status = ask(experiment, channel, &answer, error);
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
        struct tally without[GROUPS], own = {tally->experiment, NULL, &total->of[i], without, 0, NULL};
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

const struct family family_site = {"site",
                                   (const struct metric[]){{0}},
                                   .state_size = sizeof(struct channel),
                                   .sums_size = sizeof(struct sums),
                                   .add = add,
                                   .close = stop};
