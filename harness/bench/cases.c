#include <math.h>

#include "common/base/util.h"
#include "common/detector/timing.h"
#include "common/io/json_file.h"
#include "harness/bench/bench.h"
#include "harness/bench/ceilings.h"
#include "harness/bench/trial.h"

enum {
    BAR_WIDTH = 20,
    MOST_EVENTS = 400000,
    MOST_CALLS = 40000, /* of a case with one event a call */
    FEWEST_EVENTS = 64,
};

/* Raw bytes for a case: about half a second on a GPU, and more than twice what its buffers hold. */
static const double path_bytes[PATHS] = {5e11, 3e10, 2e9};

struct session {
    struct trials *trials;
    const struct scenario *scenario;
    const struct choice *choice;
    struct ceiling_probe gpu;
    json_t *ceilings, *cases, *kernels;
    json_t *cards; /* the most that each case serves, at any number of panels a call */
    bool any_wrong;
};

static void note_ceiling(struct session *session, const char *key, const char *label, double gb_s)
{
    json_object_set_new(session->ceilings, key, json_real(gb_s));
    printf("  %-46s %7.1f GB/s\n", label, gb_s);
}

static enum status measure_ceilings(struct session *session, struct device *cpu, struct device *gpu,
                                    struct error *error)
{
    double gb_s;
    puts("\nCeilings");
    struct ceiling_probe host;
    TRY(ceiling_probe_open(&host, cpu, error));
    TRY(ceiling_of_memory(&host, &gb_s, error));
    note_ceiling(session, "host_memory_gb_s", "one core's copy, read plus written", gb_s);
    if (!gpu)
        return STATUS_OK;
    TRY(ceiling_probe_open(&session->gpu, gpu, error));
    TRY(ceiling_of_memory(&session->gpu, &gb_s, error));
    note_ceiling(session, "gpu_memory_gb_s", "GPU memory copy, read plus written", gb_s);
    TRY(ceiling_to_device(&session->gpu, 0, &gb_s, error));
    note_ceiling(session, "pcie_to_gpu_gb_s", "PCIe to the GPU", gb_s);
    TRY(ceiling_from_device(&session->gpu, &gb_s, error));
    note_ceiling(session, "pcie_from_gpu_gb_s", "PCIe from the GPU", gb_s);
    TRY(ceiling_to_device(&session->gpu, 1, &gb_s, error));
    note_ceiling(session, "pcie_duplex_gb_s", "PCIe each way at once", gb_s);
    return STATUS_OK;
}

/* In raw bytes: nothing is faster than reading them once and writing the output once. */
static enum status ceiling_at(struct session *session, enum path path, double ratio, double *gb_s,
                              struct error *error)
{
    if (path == PATH_PCIE)
        return ceiling_to_device(&session->gpu, fmin(1 / ratio, CEILING_MOST_BACK), gb_s, error);
    *gb_s = json_number_at(session->ceilings, path == PATH_CPU ? "host_memory_gb_s" : "gpu_memory_gb_s") /
            (1 + 1 / ratio);
    return STATUS_OK;
}

/* A card sends one panel at 35 kHz. A resident rate leaves PCIe out, which the cards' frames must cross. */
static enum status count_cards(struct session *session, enum path path, const struct trial *trial,
                               json_t *figures, struct error *error)
{
    const double panels = session->trials->plan.schedule.panels;
    const double card_gb_s = (double)session->trials->event_bytes / panels * TIMING_RATE_35KHZ / 1e9;
    double link_gb_s = INFINITY;
    if (path == PATH_RESIDENT)
        TRY(ceiling_at(session, PATH_PCIE, trial->ratio, &link_gb_s, error));
    const json_int_t reduced = (json_int_t)(trial->rate.steady_gb_s / card_gb_s);
    const json_int_t served = (json_int_t)(fmin(trial->rate.steady_gb_s, link_gb_s) / card_gb_s);
    json_object_update_new(figures, json_pack("{sI sI}", "cards_reduced", reduced, "cards_served", served));
    const char *name = json_text_at(figures, "name");
    if (served >= json_integer_value(json_object_get(session->cards, name)))
        json_object_set_new(session->cards, name, json_integer(served));
    return STATUS_OK;
}

/* Adds the case's figures to the report, and prints its line. */
static enum status note_case(struct session *session, enum path path, const struct trial *trial,
                             json_t *figures, struct error *error)
{
    const struct pipeline_figures *pipeline = &trial->figures.pipeline;
    const struct spread *rates = &pipeline->events_per_second;
    double gb = (double)session->trials->event_bytes / 1e9, gb_s = trial->rate.steady_gb_s, ceiling;
    if (gb_s == 0)
        return FAIL(error, STATUS_BAD_INPUT, "too few events to measure a rate; raise --events");
    TRY(ceiling_at(session, path, trial->ratio, &ceiling, error));
    double spread = (rates->highest - rates->lowest) / rates->median, share = gb_s / ceiling;
    json_object_update_new(
        figures, json_pack("{sf sf sf sf sf sf sI sI sf sf sf sI sI}", "raw_gb_s", gb_s, "lowest_gb_s",
                           gb * rates->lowest, "highest_gb_s", gb * rates->highest, "spread", spread, "ratio",
                           trial->ratio, "ceiling_gb_s", ceiling, "events", pipeline->events, "batch",
                           pipeline->batch, "latency_p50_ms", pipeline->latency_p50_ms, "latency_p99_ms",
                           pipeline->latency_p99_ms, "host_cores", pipeline->host_cores, "bytes_to_gpu",
                           pipeline->bytes_to_gpu, "bytes_from_gpu", pipeline->bytes_from_gpu));
    if (session->choice->per_call) {
        TRY(count_cards(session, path, trial, figures, error));
        printf("%-21s%8.2f %5.1f%% %6.2f %13.0f %13.0f %6.0f\n", json_text_at(figures, "name"), gb_s,
               100 * spread, trial->ratio, json_number_at(figures, "panels_per_call"),
               json_number_at(figures, "cards_reduced"), json_number_at(figures, "cards_served"));
        return STATUS_OK;
    }
    char bar[BAR_WIDTH + 1] = {0};
    for (int i = 0; i < BAR_WIDTH; i++)
        bar[i] = i < lround(share * BAR_WIDTH) ? '#' : '.';
    printf("%-21s%8.2f %5.1f%% %6.2f %7.2f %7.2f %5.2f  %s %3.0f%% of %.1f\n", json_text_at(figures, "name"),
           gb_s, 100 * spread, trial->ratio, pipeline->latency_p50_ms, pipeline->latency_p99_ms,
           pipeline->host_cores, bar, 100 * share, ceiling);
    return STATUS_OK;
}

/* A kernel that several cases share is listed under the first. */
static void note_kernels(json_t *kernels, const json_t *launched, const char *work)
{
    for (size_t i = 0; i < json_array_size(launched); i++) {
        json_t *kernel = json_array_get(launched, i);
        bool known = false;
        for (size_t j = 0; j < json_array_size(kernels) && !known; j++) {
            json_object_set(kernel, "case", json_object_get(json_array_get(kernels, j), "case"));
            known = json_equal(kernel, json_array_get(kernels, j));
        }
        json_object_set_new(kernel, "case", json_string(work));
        if (!known)
            json_array_append(kernels, kernel);
    }
}

static enum status run_case(struct session *session, enum path path, size_t work, struct error *error)
{
    struct scenario scenario = *session->scenario;
    uint64_t events = (uint64_t)(path_bytes[path] / (double)session->trials->event_bytes);
    work_apply(work, &scenario);
    scenario.device.backend = path == PATH_CPU ? BACKEND_CPU : BACKEND_CUDA;
    scenario.link.kind = path == PATH_PCIE ? LINK_PCIE : LINK_RESIDENT;
    scenario.threads = path == PATH_CPU && !scenario.threads ? 1 : scenario.threads;
    scenario.timing.pool = session->trials->plan.scenario.timing.pool;
    const bool per_call = session->choice->per_call;
    scenario.buffering.batch = per_call ? 1 : scenario.buffering.batch;
    if (!scenario.timing.events)
        scenario.timing.events = clamp_u64(events, FEWEST_EVENTS, per_call ? MOST_CALLS : MOST_EVENTS);

    json_t *figures = json_pack("{ss++ ss}", "name", path_names[path], "/", work_name(work), "detector",
                                session->trials->plan.detector.name);
    json_array_append_new(session->cases, figures);
    if (per_call)
        json_object_set_new(figures, "panels_per_call", json_integer(session->trials->plan.schedule.panels));
    struct trial trial;
    enum status status = trial_run(session->trials, &scenario, &trial, error);
    if (!status)
        status = note_case(session, path, &trial, figures, error);
    note_kernels(session->kernels, trial.figures.pipeline.kernels, work_name(work));
    figures_free(&trial.figures);
    json_object_set_new(figures, "verified", json_boolean(!status));
    if (status == STATUS_WRONG_DATA) {
        json_object_set_new(figures, "failure", json_string(error->message));
        printf("%-21sWRONG OUTPUT: %s\n", json_text_at(figures, "name"), error->message);
    }
    fflush(stdout);
    session->any_wrong |= status == STATUS_WRONG_DATA;
    return status == STATUS_WRONG_DATA ? STATUS_OK : status;
}

static void print_kernels(const json_t *kernels)
{
    printf("\n%-27s%9s %11s %12s %9s\n", "Kernel", "registers", "spill bytes", "shared bytes", "occupancy");
    for (size_t i = 0; i < json_array_size(kernels); i++) {
        const json_t *kernel = json_array_get(kernels, i);
        printf("%-12s%-15s%9.0f %11.0f %12.0f %8.0f%%\n", json_string_value(json_object_get(kernel, "case")),
               json_string_value(json_object_get(kernel, "name")), json_number_at(kernel, "registers"),
               json_number_at(kernel, "spill_bytes"), json_number_at(kernel, "shared_bytes"),
               100 * json_number_at(kernel, "occupancy"));
    }
}

const char *bench_batcher_of(const struct plan *plan)
{
    const char *name = plan->scenario.detector.name;
    return plan->detector.framing.line_bytes ? name : names_equal(name, "epixuhr") ? "epixuhr-batcher" : NULL;
}

/* Opens the trials again, unless they have the frames that the work needs. `usual` is the plan of the input
 * that the options give. */
static enum status open_input(struct session *session, const struct plan *usual, size_t work, uint32_t panels,
                              struct error *error)
{
    static const struct common_mode_settings usual_common_mode = {
        .passes = COMMON_MODE_ROWS | COMMON_MODE_COLUMNS, .least_pixels = 10, .largest = 200};
    struct scenario input = *session->scenario;
    struct detector_settings *detector = &input.detector;
    const char *name = work == WORK_BATCHER ? bench_batcher_of(usual) : usual->scenario.detector.name;
    if (!name)
        return FAIL(error, STATUS_BAD_INPUT, "case batcher needs a detector with a batcher, and %s has none",
                    usual->detector.name);
    *detector = usual->scenario.detector;
    detector->panels = panels;
    detector->is_named |= work == WORK_BATCHER;
    TRY(text_format(detector->name, sizeof detector->name, error, "%s", name));
    if (work == WORK_COMMON_MODE && !detector->common_mode.passes)
        detector->common_mode = usual_common_mode;

    const struct detector_settings *open = &session->trials->plan.scenario.detector;
    if (open->panels == panels && !strcmp(open->name, name) &&
        open->common_mode.passes == detector->common_mode.passes)
        return STATUS_OK;
    if (session->choice->fits_pool)
        input.timing.pool = trials_usual_pool(panels * detector_pixels(&usual->detector) * sizeof(uint16_t));
    input.threads = 0;
    trials_close(session->trials);
    return trials_open(session->trials, &input, error);
}

/* Runs the chosen cases of the works from `first` up to `end`, which share an input. */
static enum status run_works(struct session *session, const struct plan *usual, size_t first, size_t end,
                             uint32_t panels, struct error *error)
{
    for (enum path path = 0; path < PATHS; path++) {
        for (size_t work = first; work < end; work++) {
            if (!session->choice->cases[path][work])
                continue;
            TRY(open_input(session, usual, work, panels, error));
            TRY(run_case(session, path, work, error));
        }
    }
    return STATUS_OK;
}

static void print_cards(json_t *cards)
{
    for (void *at = json_object_iter(cards); at; at = json_object_iter_next(cards, at))
        printf("Cards of one panel at 35 kHz that %s can serve: %" JSON_INTEGER_FORMAT "\n",
               json_object_iter_key(at), json_integer_value(json_object_iter_value(at)));
}

static enum status run_cases(struct session *session, struct error *error)
{
    const struct plan usual = session->trials->plan;
    const uint32_t most = usual.schedule.panels;
    const bool per_call = session->choice->per_call;
    printf("\n%-21s%8s %6s %6s %s\n", "Case", "raw GB/s", "spread", "ratio",
           per_call ? "panels a call cards reduced served" : " p50 ms  p99 ms cores  against its ceiling");
    for (uint32_t panels = per_call ? 1 : most;; panels = (uint32_t)min_u64(2 * (uint64_t)panels, most)) {
        TRY(run_works(session, &usual, 0, WORK_BATCHER, panels, error));
        for (size_t work = WORK_BATCHER; work < WORKS; work++)
            TRY(run_works(session, &usual, work, work + 1, panels, error));
        if (panels == most)
            break;
    }
    print_cards(session->cards);
    if (json_array_size(session->kernels)) {
        puts("A resident figure leaves PCIe out.");
        print_kernels(session->kernels);
    }
    return session->any_wrong ? FAIL(error, STATUS_WRONG_DATA, "a case's output was wrong") : STATUS_OK;
}

enum status bench_cases(struct trials *trials, const struct scenario *scenario, const struct choice *choice,
                        struct device *gpu, json_t *report, struct error *error)
{
    struct session session = {trials,
                              scenario,
                              choice,
                              .cards = choice->per_call ? json_object() : NULL,
                              .ceilings = json_object(),
                              .cases = json_array(),
                              .kernels = json_array()};
    json_object_update_new(report,
                           json_pack("{so so so so*}", "ceilings", session.ceilings, "cases", session.cases,
                                     "kernels", session.kernels, "cards_served", session.cards));
    const struct device_settings on_cpu = {.backend = BACKEND_CPU};
    struct device cpu;
    enum status status = device_open(&cpu, &on_cpu, trials->emulation.workers, ALONE_ON_HOST, error);
    if (!status)
        status = measure_ceilings(&session, &cpu, gpu, error);
    device_close(&cpu);
    return status ? status : run_cases(&session, error);
}
