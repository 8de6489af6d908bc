#include <math.h>

#include "common/json_file.h"
#include "common/text.h"
#include "common/util.h"
#include "harness/bench/bench.h"
#include "harness/bench/ceilings.h"
#include "pipeline/reduce/job.h"

enum {
    BAR_WIDTH = 20,
    MOST_EVENTS = 400000,
    FEWEST_EVENTS = 64,
};

enum path {
    PATH_RESIDENT,
    PATH_PCIE,
    PATH_CPU,
    PATHS
};

static const char *const path_names[] = {"resident", "pcie", "cpu", NULL};

/* Raw bytes for a case: about a second's worth. */
static const double path_bytes[PATHS] = {1e12, 5e10, 2e9};

struct session {
    struct trials *trials;
    const struct options *options;
    struct ceiling_probe gpu, cpu;
    json_t *ceilings;
};

/* An item of --cases is a path, a codec, or PATH/CODEC. */
static enum status choose_item(char *item, bool chosen[PATHS][CODEC_COUNT], struct error *error)
{
    size_t path = PATHS, codec = CODEC_COUNT;
    char *slash = strchr(item, '/');
    if (slash) {
        *slash = '\0';
        TRY(name_find(item, path_names, "link", &path, error));
        TRY(name_find(slash + 1, codec_names, "codec", &codec, error));
    } else if (name_find(item, path_names, "link", &path, error)) {
        TRY(name_find(item, codec_names, "codec or link", &codec, error));
    }
    for (size_t i = 0; i < PATHS; i++)
        for (size_t j = 0; j < CODEC_COUNT; j++)
            chosen[i][j] |= (path == PATHS || path == i) && (codec == CODEC_COUNT || codec == j);
    return STATUS_OK;
}

static enum status choose_cases(const struct options *options, bool has_gpu, bool chosen[PATHS][CODEC_COUNT],
                                struct error *error)
{
    char list[PATH_MAX], *rest;
    memset(chosen, !options->cases[0], sizeof(bool[PATHS][CODEC_COUNT]));
    memcpy(list, options->cases, sizeof list);
    for (char *item = strtok_r(list, ", ", &rest); item; item = strtok_r(NULL, ", ", &rest)) {
        bool names_gpu = !strncasecmp(item, "resident", 8) || !strncasecmp(item, "pcie", 4);
        if (names_gpu && !has_gpu)
            return FAIL(error, STATUS_HOST, "--cases %s needs a GPU", item);
        if (choose_item(item, chosen, error)) {
            error_prefix(error, "--cases");
            return STATUS_BAD_INPUT;
        }
    }
    bool any = false;
    for (size_t path = 0; path < PATHS; path++) {
        enum link_kind link = path == PATH_PCIE ? LINK_PCIE : LINK_RESIDENT;
        bool wanted = path == PATH_CPU
                          ? options->backend != BACKEND_CUDA
                          : has_gpu && (!options_given(options, "link") || options->link == link);
        for (size_t codec = 0; codec < CODEC_COUNT; codec++) {
            chosen[path][codec] &= wanted && (!options_given(options, "codec") || options->codec == codec);
            any |= chosen[path][codec];
        }
    }
    return any ? STATUS_OK : FAIL(error, STATUS_BAD_INPUT, "the options leave no case to run");
}

enum status bench_check_cases(const struct options *options, bool has_gpu, struct error *error)
{
    bool chosen[PATHS][CODEC_COUNT];
    return choose_cases(options, has_gpu, chosen, error);
}

static void note_ceiling(struct session *session, const char *key, const char *label, double gb_s)
{
    json_object_set_new(session->ceilings, key, json_real(gb_s));
    printf("  %-46s %7.1f GB/s\n", label, gb_s);
}

static enum status measure_ceilings(struct session *session, struct error *error)
{
    double gb_s;
    puts("\nCeilings");
    TRY(ceiling_of_memory(&session->cpu, &gb_s, error));
    note_ceiling(session, "host_memory_gb_s", "one core's copy, read plus written", gb_s);
    if (!session->gpu.device)
        return STATUS_OK;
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
        return ceiling_to_device(&session->gpu, 1 / ratio, gb_s, error);
    *gb_s = json_number_at(session->ceilings, path == PATH_CPU ? "host_memory_gb_s" : "gpu_memory_gb_s") /
            (1 + 1 / ratio);
    return STATUS_OK;
}

static enum status add_figures(struct session *session, enum path path, const struct trial *trial,
                               json_t *figures, struct error *error)
{
    static const char *const copied[] = {"events",     "batch",        "latency_p50_ms", "latency_p99_ms",
                                         "host_cores", "bytes_to_gpu", "bytes_from_gpu"};
    const json_t *rates = json_object_get(trial->pipeline, "events_per_second");
    double gb = (double)session->trials->event_bytes / 1e9, ceiling;
    if (!json_is_object(rates))
        return FAIL(error, STATUS_BAD_INPUT, "too few events to measure a rate; raise --events");
    TRY(ceiling_at(session, path, trial->ratio, &ceiling, error));
    double median = gb * json_number_at(rates, "median");
    double lowest = gb * json_number_at(rates, "lowest"), highest = gb * json_number_at(rates, "highest");
    json_object_update_new(figures,
                           json_pack("{sf sf sf sf sf sf}", "raw_gb_s", median, "lowest_gb_s", lowest,
                                     "highest_gb_s", highest, "spread", (highest - lowest) / median, "ratio",
                                     trial->ratio, "ceiling_gb_s", ceiling));
    for (size_t i = 0; i < COUNT_OF(copied); i++)
        json_object_set(figures, copied[i], json_object_get(trial->pipeline, copied[i]));
    return STATUS_OK;
}

static void print_case(const json_t *figures)
{
    printf("%-18s", json_string_value(json_object_get(figures, "name")));
    if (!json_object_get(figures, "raw_gb_s")) {
        printf("WRONG OUTPUT: %s\n", json_string_value(json_object_get(figures, "failure")));
        return;
    }
    double share = json_number_at(figures, "raw_gb_s") / json_number_at(figures, "ceiling_gb_s");
    char bar[BAR_WIDTH + 1] = {0};
    for (int i = 0; i < BAR_WIDTH; i++)
        bar[i] = i < lround(share * BAR_WIDTH) ? '#' : '.';
    printf("%8.2f %5.1f%% %6.2f %7.2f %7.2f %5.2f  %s %3.0f%% of %.1f\n", json_number_at(figures, "raw_gb_s"),
           100 * json_number_at(figures, "spread"), json_number_at(figures, "ratio"),
           json_number_at(figures, "latency_p50_ms"), json_number_at(figures, "latency_p99_ms"),
           json_number_at(figures, "host_cores"), bar, 100 * share, json_number_at(figures, "ceiling_gb_s"));
    fflush(stdout);
}

static enum status run_case(struct session *session, enum path path, enum codec codec, json_t *cases,
                            struct error *error)
{
    struct options options = *session->options;
    uint64_t events = (uint64_t)(path_bytes[path] / (double)session->trials->event_bytes);
    options.codec = codec;
    options.backend = path == PATH_CPU ? BACKEND_CPU : BACKEND_CUDA;
    options.link = path == PATH_PCIE ? LINK_PCIE : LINK_RESIDENT;
    options.threads = path == PATH_CPU && !options.threads ? 1 : options.threads;
    options.events = options.events ? options.events : clamp_u64(events, FEWEST_EVENTS, MOST_EVENTS);

    json_t *figures = json_pack("{ss++}", "name", path_names[path], "/", codec_names[codec]);
    json_array_append_new(cases, figures);
    struct trial trial;
    enum status status = trial_run(session->trials, &options, &trial, error);
    if (!status)
        status = add_figures(session, path, &trial, figures, error);
    json_decref(trial.pipeline);
    json_object_set_new(figures, "verified", json_boolean(!status));
    if (status == STATUS_WRONG_DATA)
        json_object_set_new(figures, "failure", json_string(error->message));
    if (!status || status == STATUS_WRONG_DATA)
        print_case(figures);
    return status;
}

static enum status list_kernels(bool chosen[PATHS][CODEC_COUNT], json_t *kernels, struct error *error)
{
    printf("\n%-18s%9s %11s %12s %9s\n", "Kernel", "registers", "spill bytes", "shared bytes", "occupancy");
    for (enum codec codec = 0; codec < CODEC_COUNT; codec++) {
        struct kernel_usage usages[2];
        if (!chosen[PATH_RESIDENT][codec] && !chosen[PATH_PCIE][codec])
            continue;
        TRY(cuda_reduce_usage(codec, &usages[0], &usages[1], error));
        for (size_t i = 0; i < COUNT_OF(usages); i++) {
            char name[32];
            snprintf(name, sizeof name, "%s/%s", codec_names[codec], i ? "assemble" : "encode");
            printf("%-18s%9u %11u %12u %8.0f%%\n", name, usages[i].registers, usages[i].spill_bytes,
                   usages[i].shared_bytes, 100 * usages[i].occupancy);
            json_array_append_new(
                kernels, json_pack("{ss si si si sf}", "name", name, "registers", (int)usages[i].registers,
                                   "spill_bytes", (int)usages[i].spill_bytes, "shared_bytes",
                                   (int)usages[i].shared_bytes, "occupancy", usages[i].occupancy));
        }
    }
    return STATUS_OK;
}

static enum status run_session(struct session *session, struct device *gpu, struct device *cpu,
                               json_t *report, struct error *error)
{
    bool chosen[PATHS][CODEC_COUNT], all_right = true;
    json_t *cases = json_array(), *kernels = json_array();
    session->ceilings = json_object();
    json_object_update_new(
        report, json_pack("{so so so}", "ceilings", session->ceilings, "cases", cases, "kernels", kernels));
    TRY(choose_cases(session->options, gpu, chosen, error));
    TRY(ceiling_probe_open(&session->cpu, cpu, error));
    if (gpu)
        TRY(ceiling_probe_open(&session->gpu, gpu, error));
    TRY(measure_ceilings(session, error));

    printf("\n%-18s%8s %6s %6s %7s %7s %5s  %s\n", "Case", "raw GB/s", "spread", "ratio", "p50 ms", "p99 ms",
           "cores", "against its ceiling");
    for (enum path path = 0; path < PATHS; path++) {
        for (enum codec codec = 0; codec < CODEC_COUNT; codec++) {
            enum status status =
                chosen[path][codec] ? run_case(session, path, codec, cases, error) : STATUS_OK;
            if (status && status != STATUS_WRONG_DATA)
                return status;
            all_right &= !status;
        }
    }
    if (BEAMRIG_CUDA && gpu) {
        puts("A resident figure leaves PCIe out.");
        TRY(list_kernels(chosen, kernels, error));
    }
    return all_right ? STATUS_OK : FAIL(error, STATUS_WRONG_DATA, "a case's output was wrong");
}

enum status bench_cases(struct trials *trials, const struct options *options, struct device *gpu,
                        json_t *report, struct error *error)
{
    struct session session = {.trials = trials, .options = options};
    struct options on_cpu = {.backend = BACKEND_CPU};
    struct device cpu;
    enum status status = device_open(&cpu, &on_cpu, trials->emulation.workers, ALONE_ON_HOST, error);
    if (!status)
        status = run_session(&session, gpu, &cpu, report, error);
    device_close(&cpu);
    return status;
}
