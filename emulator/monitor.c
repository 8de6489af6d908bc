#include "emulator/monitor.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/ticker.h"
#include "common/base/util.h"
#include "common/io/prometheus_page.h"

struct reading {
    struct emulator_survey survey;
    uint64_t time;
};

struct monitor {
    const char *prometheus;
    char *labels;
    enum status_line line;

    struct ticker ticker;
    struct reading before; /* at the last tick */
    struct short_text shown;
    bool is_failing;

    pthread_mutex_t lock; /* of the latest */
    struct reading latest;
};

static const char *const reader_names[] = {"absent", "starting", "ready", "leaving"};

struct short_text survey_text(const struct emulator_survey *survey)
{
    const struct emulator_counts *counts = &survey->counts;
    struct short_text line = {""};
    text_append(line.text, sizeof line.text, "%s", state_rows[survey->state].name);
    if (survey->reader != READER_READY)
        text_append(line.text, sizeof line.text, ", reader %s", reader_names[survey->reader]);
    if (survey->state >= STATE_STARTING)
        text_append(line.text, sizeof line.text, ", run %u", survey->runs);
    if (survey->state >= STATE_PAUSED)
        text_append(line.text, sizeof line.text, ", step %u", survey->steps);
    text_append(line.text, sizeof line.text, ": %" PRIu64 " events, %" PRIu64 " withheld", counts->sent,
                counts->withheld);
    if (counts->faults)
        text_append(line.text, sizeof line.text, ", %" PRIu64 " with faults", counts->faults);
    return line;
}

json_t *survey_to_json(const struct emulator_survey *survey)
{
    const struct emulator_counts *counts = &survey->counts;
    return json_pack("{ss ss si si si so sI sI sI sI}", "state", state_rows[survey->state].name, "reader",
                     reader_names[survey->reader], "configurations", survey->configurations, "runs",
                     survey->runs, "steps", survey->steps, "rate_hz",
                     survey->rate > 0 ? json_real(survey->rate) : json_null(), "sent",
                     (json_int_t)counts->sent, "withheld", (json_int_t)counts->withheld, "faults",
                     (json_int_t)counts->faults, "readers_lost", (json_int_t)counts->readers_lost);
}

static void print_survey(const struct prometheus_page *page, const struct emulator_survey *survey)
{
    const struct emulator_counts *counts = &survey->counts;
    prometheus_print_head(page, "beamrig_emulator_state", "gauge", "1 for the present state of run control");
    for (size_t state = 0; state < STATES; state++)
        fprintf(page->text, "beamrig_emulator_state{%s,state=\"%s\"} %d\n", page->labels,
                state_rows[state].name, state == survey->state);
    prometheus_print_count(page, "beamrig_emulator_events_total", "counter", "Events sent", counts->sent);
    prometheus_print_count(page, "beamrig_emulator_withheld_total", "counter", "Triggers lost to dead time",
                           counts->withheld);
    prometheus_print_count(page, "beamrig_emulator_faults_total", "counter",
                           "Planted faults that have struck", counts->faults);
    prometheus_print_count(page, "beamrig_emulator_runs_total", "counter", "Runs begun", survey->runs);
    prometheus_print_count(page, "beamrig_emulator_readers_lost_total", "counter",
                           "Readers that died or stood still before Unconfigure", counts->readers_lost);
    prometheus_print_ratio(page, "beamrig_emulator_requested_rate", "Triggers a second; 0 is lockstep",
                           survey->rate, 1);
}

/* `outcome` is NULL while the emulator goes on. */
static enum status replace_file(const struct monitor *monitor, const struct emulator_survey *survey,
                                double rate, const enum status *outcome, struct error *error)
{
    struct prometheus_page page;
    if (!monitor->prometheus[0])
        return STATUS_OK;
    TRY(prometheus_page_begin(&page, monitor->prometheus, monitor->labels, error));
    print_survey(&page, survey);
    prometheus_print_ratio(&page, "beamrig_emulator_event_rate", "Events sent a second", rate, 1);
    prometheus_print_count(&page, "beamrig_emulator_running", "gauge", "1 until the emulator ends", !outcome);
    if (outcome)
        prometheus_print_count(&page, "beamrig_emulator_exit_status", "gauge", "Of the command", *outcome);
    prometheus_print_count(&page, "beamrig_emulator_updated_timestamp_seconds", "gauge",
                           "When this was written", (uint64_t)time(NULL));
    return prometheus_page_finish(&page, error);
}

static void show_line(struct monitor *monitor, const struct emulator_survey *survey, double rate)
{
    struct short_text line = survey_text(survey);
    if (survey->state == STATE_RUNNING)
        text_append(line.text, sizeof line.text, ", %.*f Hz", rate < 10, rate);
    if (monitor->line == STATUS_LINE_IN_PLACE)
        log_in_place(line.text);
    else if (monitor->line == STATUS_LINE_LOGGED && strcmp(line.text, monitor->shown.text) != 0)
        log_line("%s", line.text);
    monitor->shown = line;
}

static void refresh(void *context)
{
    struct monitor *monitor = context;
    struct error error;
    pthread_mutex_lock(&monitor->lock);
    const struct reading now = {monitor->latest.survey, clock_now()}, before = monitor->before;
    const bool has_begun = monitor->latest.time;
    pthread_mutex_unlock(&monitor->lock);
    const double rate =
        (double)(now.survey.counts.sent - before.survey.counts.sent) / seconds_of(now.time - before.time);
    monitor->before = now;
    if (has_begun)
        show_line(monitor, &now.survey, rate);
    bool failed = replace_file(monitor, &now.survey, rate, NULL, &error);
    if (failed && !monitor->is_failing)
        log_line("%s; the emulator goes on", error.message);
    monitor->is_failing = failed;
}

static enum status write_first(struct monitor *monitor, struct error *error)
{
    size_t size;
    TRY(prometheus_claim_name(monitor->prometheus, error));
    FILE *text = open_memstream(&monitor->labels, &size);
    if (!text)
        return FAIL_NO_MEMORY(error);
    prometheus_print_alias(text, monitor->prometheus);
    return fclose(text) ? FAIL_NO_MEMORY(error)
                        : replace_file(monitor, &monitor->latest.survey, 0, NULL, error);
}

enum status monitor_open(const char *prometheus, enum status_line line, struct monitor **opened,
                         struct error *error)
{
    if (!prometheus[0] && line == STATUS_LINE_NONE)
        return STATUS_OK;
    struct monitor *monitor = *opened = malloc(sizeof *monitor);
    if (!monitor)
        return FAIL_NO_MEMORY(error);
    *monitor = (struct monitor){prometheus, .line = line, .before.time = clock_now(),
                                .lock = PTHREAD_MUTEX_INITIALIZER};
    if (prometheus[0])
        TRY(write_first(monitor, error));
    return ticker_start(&monitor->ticker, refresh, monitor, error);
}

void monitor_note(struct monitor *monitor, const struct emulator *emulator)
{
    if (!monitor)
        return;
    pthread_mutex_lock(&monitor->lock);
    monitor->latest = (struct reading){emulator_survey(emulator), clock_now()};
    pthread_mutex_unlock(&monitor->lock);
}

void monitor_end_line(struct monitor *monitor)
{
    if (monitor && ticker_stop(&monitor->ticker) && monitor->line == STATUS_LINE_IN_PLACE &&
        monitor->shown.text[0])
        log_in_place("");
}

void monitor_close(struct monitor *monitor, enum status outcome)
{
    struct error error;
    if (!monitor)
        return;
    monitor_end_line(monitor);
    if (monitor->labels && replace_file(monitor, &monitor->latest.survey, 0, &outcome, &error))
        log_line("%s", error.message);
    free(monitor->labels);
    free(monitor);
}

void monitor_refuse(const char *prometheus, enum status outcome)
{
    struct monitor *monitor = NULL;
    monitor_open(prometheus, STATUS_LINE_NONE, &monitor, &(struct error){""});
    monitor_close(monitor, outcome);
}
