#include "harness/compare/shots.h"

#include <inttypes.h>
#include <stdlib.h>

static enum status check_count(const struct shot_column *shot, uint64_t events, struct error *error)
{
    if (!shot->column.values || shot->by_time || shot->column.count == events)
        return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT,
                "--%s has %" PRIu64 " values, but ORIGINAL has %" PRIu64
                " events, and there are no timestamps on both sides to match them by",
                shot->option, shot->column.count, events);
}

static enum status index_by_time(struct shot_column *shot, const struct store *original, struct error *error)
{
    struct event_column times = {0};
    enum status status =
        column_find_timestamps(shot->column.path, shot->column.dataset, shot->column.count, &times, error);
    if (!status && original->has_timestamps)
        status = times.timestamps ? column_sort(&times, &shot->by_time, error)
                                  : column_refuse_misfit(&times, "a .npy file is matched by order", error);
    else if (!status && times.timestamps)
        status = column_refuse_misfit(&original->times, "name the right ones with --timestamps", error);
    free(times.timestamps);
    return status;
}

static enum status load(struct shot_column *shot, const char *option, const char *place,
                        struct store *original, struct error *error)
{
    shot->option = option;
    if (!*place)
        return STATUS_OK;
    enum status status = store_load_values(original, place, &shot->column, error);
    bool is_beside = !strcmp(shot->column.path, original->path) && shot->column.count == original->events;
    if (!status && !is_beside)
        status = index_by_time(shot, original, error);
    if (status)
        error_prefix(error, "--%s", option);
    const bool goes_on = original->may_have_more && shot->column.count > original->events;
    return status || original->is_run || goes_on ? status : check_count(shot, original->events, error);
}

/* smalldata_tools gives -1 to a shot whose state it does not know. */
static bool is_unknown_state(double value)
{
    return isnan(value) || value == -1;
}

static enum status check_pump(const struct event_column *pump, struct error *error)
{
    uint64_t counts[2] = {0};
    for (uint64_t row = 0; row < pump->count; row++) {
        const double value = pump->values[row];
        if (value == 0 || value == 1)
            counts[value == 1]++;
        else if (!is_unknown_state(value))
            return FAIL(error, STATUS_BAD_INPUT,
                        "--pump: event %" PRIu64 " has %g, but a pumped shot has 1 and any other 0", row,
                        value);
    }
    if (!counts[0] || !counts[1])
        return FAIL(error, STATUS_BAD_INPUT, "--pump: %s shot is pumped, so there is no difference to judge",
                    counts[1] ? "every" : "no");
    return STATUS_OK;
}

static int compare_delays(const void *first, const void *second)
{
    const double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

/* Each delay has a bin of its own where they are few. Otherwise the bins hold about equally many shots. */
static enum status bin_delays(struct shots *shots, uint64_t most, struct error *error)
{
    const struct event_column *delay = &shots->delay.column, *pump = &shots->pump.column;
    const bool aligned = delay->count == pump->count && !strcmp(delay->path, pump->path);
    double *sorted = malloc(delay->count * sizeof *sorted);
    size_t count = 0, distinct = 0;
    if (!sorted)
        return FAIL_NO_MEMORY(error);
    for (uint64_t row = 0; row < delay->count; row++)
        if (isfinite(delay->values[row]) && (!aligned || pump->values[row] == 1))
            sorted[count++] = delay->values[row];
    qsort(sorted, count, sizeof *sorted, compare_delays);
    for (size_t i = 0; i < count; i++)
        distinct += !i || sorted[i] != sorted[i - 1];
    shots->delays = 0;
    for (size_t i = 0; i < count; i++)
        if (!i || (sorted[i] != sorted[i - 1] && (distinct <= most || i * most >= shots->delays * count)))
            shots->delay_starts[shots->delays++] = sorted[i];
    free(sorted);
    return count ? STATUS_OK : FAIL(error, STATUS_BAD_INPUT, "--delay: no pumped shot has a delay");
}

static bool saw_beam(double monitor)
{
    return isfinite(monitor) && monitor > 0;
}

static enum status average_monitor(struct shots *shots, struct error *error)
{
    const struct event_column *monitor = &shots->monitor.column;
    double sum = 0, count = 0;
    for (uint64_t row = 0; row < monitor->count; row++)
        if (saw_beam(monitor->values[row])) {
            sum += monitor->values[row];
            count++;
        }
    if (count == 0)
        return FAIL(error, STATUS_BAD_INPUT, "--monitor: no shot has a value above 0");
    shots->mean_monitor = sum / count;
    return STATUS_OK;
}

enum status shots_load(struct shots *shots, const struct compare_settings *settings, struct store *original,
                       struct error *error)
{
    if (settings->delay[0] && !settings->pump[0])
        return FAIL(error, STATUS_BAD_INPUT, "--delay needs --pump, which says what shots have a delay");
    TRY(load(&shots->pump, "pump", settings->pump, original, error));
    TRY(load(&shots->delay, "delay", settings->delay, original, error));
    TRY(load(&shots->monitor, "monitor", settings->monitor, original, error));
    shots->delays = settings->pump[0] ? 1 : 0;
    if (settings->pump[0])
        TRY(check_pump(&shots->pump.column, error));
    if (settings->delay[0])
        TRY(bin_delays(shots, settings->delay_bins, error));
    return settings->monitor[0] ? average_monitor(shots, error) : STATUS_OK;
}

/* Leaves *value alone where the user named no such dataset. */
static enum status look_up(const struct shot_column *shot, const struct stored_event *event, double *value,
                           struct error *error)
{
    const struct event_column *column = &shot->column;
    uint64_t row = event->row;
    if (!column->values)
        return STATUS_OK;
    if (shot->by_time) {
        const struct timed_row *found = timed_rows_find(shot->by_time, column->count, event->timestamp);
        row = found ? found->row : column->count;
    }
    if (row >= column->count)
        return FAIL(error, STATUS_BAD_INPUT,
                    "--%s: %s has no value for event %" PRIu64 " of ORIGINAL, with timestamp %" PRIu64,
                    shot->option, column->path, event->row, event->timestamp);
    *value = column->values[row];
    return STATUS_OK;
}

enum status shots_describe(const struct shots *shots, const struct stored_event *event,
                           struct frame_truth *shot, bool *usable, struct error *error)
{
    double pump = 0, delay = 0, monitor = 1;
    TRY(look_up(&shots->pump, event, &pump, error));
    TRY(look_up(&shots->delay, event, &delay, error));
    TRY(look_up(&shots->monitor, event, &monitor, error));
    *usable = !is_unknown_state(pump) && (pump == 0 || isfinite(delay)) && saw_beam(monitor);
    *shot = (struct frame_truth){.pumped = pump == 1};
    if (shots->monitor.column.values)
        shot->pulse_scale = (float)(monitor / shots->mean_monitor);
    while (shot->pumped && shot->delay + 1u < shots->delays && delay >= shots->delay_starts[shot->delay + 1])
        shot->delay++;
    return STATUS_OK;
}

enum status shots_check_count(const struct shots *shots, uint64_t events, struct error *error)
{
    TRY(check_count(&shots->pump, events, error));
    TRY(check_count(&shots->delay, events, error));
    return check_count(&shots->monitor, events, error);
}

static void free_column(struct shot_column *shot)
{
    free(shot->column.values);
    free(shot->by_time);
}

void shots_free(struct shots *shots)
{
    free_column(&shots->pump);
    free_column(&shots->delay);
    free_column(&shots->monitor);
}
