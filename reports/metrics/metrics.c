/* Takes each frame through the families, and their sums to a verdict. */
#include <stdlib.h>

#include "common/base/util.h"
#include "reports/metrics/experiment.h"
#include "reports/metrics/gpu.h"
#include "reports/metrics/judge.h"
#include "reports/metrics/site.h"

/* A frame is damaged if its errors have this many times the usual power. */
#define DAMAGED 4

/* A bright frame may have larger errors, and a dim one larger relative errors, but only a damaged one has
 * both. */
enum power {
    ABSOLUTE,
    RELATIVE,
    POWERS,
};

struct member {
    bool wanted, runs;
    void *state;
    size_t width;     /* of its sums, in doubles */
    double *groups;   /* GROUPS sets of sums */
    double *results;  /* the total, and then the total without each group; twice, for two tallies */
    double *by_panel; /* the sums of add_panel(); NULL where that is not called */
    enum status status;
    struct error error;
};

struct worst_panel {
    uint64_t event;
    uint32_t panel;
    double rmse; /* below 0 until there is one */
    float *images[SIDES];
};

struct metrics {
    struct experiment experiment;
    struct member members[FAMILIES];
    uint64_t group_frames;
    double powers[POWERS][GROUPS]; /* of the errors of each group's worst frame */
    struct worst_panel worst;

    /* The rest is used where the setup has a GPU. */
    struct gpu gpu;
    struct frame_pair host_rooms; /* for the images of a pair on the GPU */
    const char *keeps_on_cpu;     /* a gate without a kernel, so that the CPU measures everything */
    struct metrics *sample;       /* the CPU's, for the metrics without a kernel; or NULL */
    bool is_sample;
};

/* A family that reads no pixel needs no kernel. */
static bool lacks_kernel(const struct family *family, const struct metric *metric)
{
    return (family_reads_pixels(family) && !family->has_kernel) || metric->lacks_kernel;
}

static bool any_lacks_kernel(const struct family *family)
{
    for (const struct metric *metric = family->metrics; metric->name; metric++)
        if (lacks_kernel(family, metric))
            return true;
    return false;
}

static const char *find_gate_without_kernel(const struct limits *limits)
{
    for (size_t i = 0; i < FAMILIES; i++)
        for (const struct metric *metric = families[i]->metrics; metric->name; metric++)
            if (lacks_kernel(families[i], metric) && limits->of_metric[catalogue_index(metric)].set)
                return metric->name;
    return limits->site_count ? limits->site[0].name : NULL;
}

static bool has_gate(const struct limits *limits, const struct family *family)
{
    for (const struct metric *metric = family->metrics; metric->name; metric++)
        if (limits->of_metric[catalogue_index(metric)].set)
            return true;
    return false;
}

static void open_member(struct metrics *metrics, const struct family *family, struct member *member)
{
    struct experiment *experiment = &metrics->experiment;
    const struct limits *limits = experiment->setup.limits;
    bool always = family == &family_size || !experiment->gates_only;
    member->wanted = family == &family_site ? limits->site_count > 0 : always || has_gate(limits, family);
    if (metrics->is_sample)
        member->wanted = any_lacks_kernel(family);
    else if (experiment->gpu && family_reads_pixels(family))
        member->wanted &= family->has_kernel;
    member->width = family->sums_size / sizeof(double);
    member->state = experiment_allocate(experiment, 1, family->state_size);
    member->groups = experiment_allocate(experiment, GROUPS, family->sums_size);
    member->results = experiment_allocate(experiment, 2 * (size_t)(GROUPS + 1), family->sums_size);
    member->runs = member->wanted && !experiment->out_of_memory && experiment_has(experiment, family->needs);
    experiment->counts_photons |= member->runs && family->counts_photons;
    /* The pages are taken now, so that a run that has begun needs no more. */
    if (member->runs)
        memset(member->groups, 0, GROUPS * family->sums_size);
    if (member->runs && family->add_panel && !experiment->gpu)
        member->by_panel = experiment_allocate(experiment, experiment->panel_count, family->sums_size);
    if (member->runs && family->open)
        family->open(experiment, member->state);
}

static enum status open_metrics(const struct metrics_setup *setup, bool is_sample, struct metrics **opened,
                                struct error *error)
{
    struct metrics *metrics = *opened = calloc(1, sizeof *metrics);
    if (!metrics)
        return FAIL_NO_MEMORY(error);
    struct experiment *experiment = &metrics->experiment;
    metrics->is_sample = is_sample;
    TRY(experiment_open(experiment, setup, error));
    if (setup->gpu && setup->gpu->kind == BACKEND_CUDA) {
        TRY(gpu_open(&metrics->gpu, setup->gpu, error));
        metrics->host_rooms = gpu_host_rooms(experiment);
        if (!(metrics->keeps_on_cpu = find_gate_without_kernel(setup->limits)))
            TRY(gpu_join(&metrics->gpu, experiment, error));
    }
    /* What a scene says of itself only saves work. A gate is judged by the frames, as in a replay of them. */
    experiment->has |= (has_gate(setup->limits, &family_peaks) ? NEEDS_CRYSTALS : 0) |
                       (has_gate(setup->limits, &family_speckle) ? NEEDS_SPECKLE : 0);
    metrics->group_frames = 1;
    metrics->worst.rmse = -1;
    for (int side = X; side < SIDES; side++)
        metrics->worst.images[side] = experiment_allocate(experiment, experiment->pixels, sizeof(float));
    for (size_t i = 0; i < FAMILIES; i++)
        open_member(metrics, families[i], &metrics->members[i]);
    return experiment->out_of_memory ? FAIL_NO_MEMORY(error) : gpu_allocated(&metrics->gpu, error);
}

enum status metrics_create(const struct metrics_setup *setup, struct metrics **metrics, struct error *error)
{
    TRY(open_metrics(setup, false, metrics, error));
    const struct experiment *experiment = &(*metrics)->experiment;
    if (!experiment->gpu || experiment->gates_only)
        return STATUS_OK;
    struct metrics_setup on_cpu = *setup;
    on_cpu.gpu = NULL;
    on_cpu.q = on_cpu.correction = NULL;
    return open_metrics(&on_cpu, true, &(*metrics)->sample, error);
}

static double *current_sums(const struct metrics *metrics, const struct member *member)
{
    return member->groups + metrics->experiment.frames / metrics->group_frames * member->width;
}

static void add_to_member(struct metrics *metrics, size_t index)
{
    struct member *member = &metrics->members[index];
    if (member->runs && families[index]->add)
        member->status = families[index]->add(&metrics->experiment, member->state,
                                              current_sums(metrics, member), &member->error);
}

/* The first items are the families, and the others each lane of each family. */
static void add_item(void *context, size_t item, unsigned worker)
{
    (void)worker;
    struct metrics *metrics = context;
    const struct experiment *experiment = &metrics->experiment;
    if (item < FAMILIES) {
        add_to_member(metrics, item);
        return;
    }
    const size_t index = (item - FAMILIES) / experiment->lanes, lane = (item - FAMILIES) % experiment->lanes;
    const struct member *member = &metrics->members[index];
    for (size_t i = lane; member->by_panel && i < experiment->panel_count; i += experiment->lanes)
        families[index]->add_panel(experiment, &experiment->panels[i], member->state,
                                   member->by_panel + i * member->width);
}

/* The panels' sums are added in their order, so that the number of workers changes no result. */
static void add_on_cpu(struct metrics *metrics)
{
    const struct experiment *experiment = &metrics->experiment;
    workers_run(experiment->setup.workers, FAMILIES * (1 + (size_t)experiment->lanes), add_item, metrics);
    for (const struct member *member = metrics->members; member < metrics->members + FAMILIES; member++) {
        double *sums = current_sums(metrics, member), *own = member->by_panel;
        for (uint32_t panel = 0; own && panel < experiment->panel_count; panel++)
            for (size_t i = 0; i < member->width; i++, own++) {
                sums[i] += *own;
                *own = 0;
            }
    }
}

static enum status keep_if_worst(struct worst_panel *worst, const struct experiment *experiment,
                                 const struct panel *panel, struct error *error)
{
    const struct frame_pair *pair = experiment->pair;
    const size_t first = panel->index * experiment->pixels, bytes = experiment->pixels * sizeof(float);
    const float *const images[SIDES] = {pair->original + first, pair->decoded + first};
    double rmse = sqrt(panel->moments.bb / panel->valid_count);
    if (!(rmse > worst->rmse))
        return STATUS_OK;
    worst->event = pair->event;
    worst->panel = panel->index;
    worst->rmse = rmse;
    for (int side = X; side < SIDES; side++)
        if (pair->on_gpu)
            TRY(gpu_copy(experiment->gpu, worst->images[side], images[side], bytes, error));
        else
            memcpy(worst->images[side], images[side], bytes);
    return STATUS_OK;
}

static void note_powers(struct metrics *metrics)
{
    const struct experiment *experiment = &metrics->experiment;
    const size_t group = experiment->frames / metrics->group_frames;
    double errors = 0, signal = 0;
    for (uint32_t i = 0; i < experiment->panel_count; i++) {
        errors += experiment->panels[i].moments.bb;
        signal += experiment->panels[i].moments.aa;
    }
    metrics->powers[ABSOLUTE][group] = fmax(metrics->powers[ABSOLUTE][group], errors);
    metrics->powers[RELATIVE][group] = fmax(metrics->powers[RELATIVE][group], relative(errors, signal));
}

/* Gives a bit for each group that has a damaged frame, against most of the groups. */
static uint64_t damaged_groups(const struct metrics *metrics)
{
    const size_t groups = divide_up(metrics->experiment.frames, metrics->group_frames);
    uint64_t damaged = 0;
    for (size_t group = 0; group < groups; group++) {
        size_t far_better = 0;
        for (size_t other = 0; other < groups; other++)
            far_better += DAMAGED * metrics->powers[ABSOLUTE][other] < metrics->powers[ABSOLUTE][group] &&
                          DAMAGED * metrics->powers[RELATIVE][other] < metrics->powers[RELATIVE][group];
        damaged |= (uint64_t)(2 * far_better > groups) << group;
    }
    return damaged;
}

static void join_powers(double powers[GROUPS])
{
    for (size_t group = 0; group < GROUPS; group++)
        powers[group] = group < GROUPS / 2 ? fmax(powers[2 * group], powers[2 * group + 1]) : 0;
}

/* Halves the number of groups, so that any number of frames fits. */
static void join_groups(const struct member *member)
{
    const size_t width = member->width;
    double *groups = member->groups;
    for (size_t group = 0; group < GROUPS / 2; group++)
        for (size_t i = 0; i < width; i++)
            groups[group * width + i] = groups[2 * group * width + i] + groups[(2 * group + 1) * width + i];
    memset(groups + GROUPS / 2 * width, 0, GROUPS / 2 * width * sizeof *groups);
}

static enum status add_dropped(struct metrics *metrics, struct error *error)
{
    struct experiment *experiment = &metrics->experiment;
    experiment->has |= NEEDS_VETO;
    experiment->dropped++;
    for (size_t i = 0; i < FAMILIES; i++)
        if (metrics->members[i].runs && families[i]->drop) {
            TRY(experiment_load(experiment, error));
            TRY(families[i]->drop(experiment, metrics->members[i].state, error));
        }
    return STATUS_OK;
}

static enum status measure(struct metrics *metrics, const struct frame_pair *pair, struct error *error)
{
    struct experiment *experiment = &metrics->experiment;
    experiment->pair = pair;
    for (size_t i = 0; i < FAMILIES; i++)
        if (metrics->members[i].runs && families[i]->decide)
            families[i]->decide(experiment, metrics->members[i].state);
    if (!pair->decoded)
        return add_dropped(metrics, error);
    if (experiment->frames == GROUPS * metrics->group_frames) {
        for (size_t i = 0; i < FAMILIES; i++)
            if (metrics->members[i].runs)
                join_groups(&metrics->members[i]);
        for (size_t power = 0; power < POWERS; power++)
            join_powers(metrics->powers[power]);
        metrics->group_frames *= 2;
    }
    TRY(experiment_load(experiment, error));
    /* On a GPU the families take turns with its queue and its sums. */
    if (experiment->gpu)
        for (size_t i = 0; i < FAMILIES; i++)
            add_to_member(metrics, i);
    else
        add_on_cpu(metrics);
    for (const struct member *member = metrics->members; member < metrics->members + FAMILIES; member++)
        if (member->status)
            return FAIL(error, member->status, "%s", member->error.message);
    for (uint32_t i = 0; i < experiment->panel_count; i++)
        TRY(keep_if_worst(&metrics->worst, experiment, &experiment->panels[i], error));
    note_powers(metrics);
    experiment->frames++;
    return STATUS_OK;
}

bool metrics_measure_on_host(const struct metrics *metrics)
{
    const struct experiment *experiment = &metrics->experiment;
    const uint64_t sample =
        experiment->setup.sample_pixels ? experiment->setup.sample_pixels : METRICS_SAMPLE_PIXELS;
    return !experiment->gpu ||
           (metrics->sample && experiment->frames * experiment->panel_count * experiment->pixels < sample);
}

enum status metrics_add(struct metrics *metrics, const struct frame_pair *pair, struct error *error)
{
    const struct experiment *experiment = &metrics->experiment;
    const size_t pixels = experiment->panel_count * experiment->pixels;
    const bool is_sampled = metrics->sample && pair->decoded && metrics_measure_on_host(metrics);
    struct frame_pair on_host = *pair;
    on_host.on_gpu = false;
    if (metrics->gpu.queue) {
        TRY(metrics->gpu.device.ops->enter(&metrics->gpu.device, error));
        if (pair->on_gpu && (is_sampled || !experiment->gpu))
            TRY(gpu_carry_pair(&metrics->gpu, pixels, pair, &metrics->host_rooms, &on_host, error));
    }
    if (is_sampled)
        TRY(measure(metrics->sample, &on_host, error));
    return measure(metrics, experiment->gpu ? pair : &on_host, error);
}

/* Each total without a group is the sum of those before it and those after it. Taking the group off the whole
 * would leave rounding where a count should be 0. */
static void add_groups(const struct member *member, double *total)
{
    const size_t width = member->width;
    double *without = total + width;
    for (size_t i = width; i < GROUPS * width; i++)
        without[i] = without[i - width] + member->groups[i - width];
    for (size_t group = GROUPS; group-- > 0;)
        for (size_t i = 0; i < width; i++) {
            without[group * width + i] += total[i];
            total[i] += member->groups[group * width + i];
        }
}

static bool holds_anything(const struct member *member, size_t group)
{
    for (size_t i = 0; i < member->width; i++)
        if (member->groups[group * member->width + i] != 0)
            return true;
    return false;
}

static struct tally make_tally(const struct experiment *experiment, const struct member *member,
                               double *results, struct tally without[GROUPS])
{
    struct tally tally = {experiment, member->state, results, without, 0, NULL};
    add_groups(member, results);
    for (size_t group = 0; group < GROUPS; group++) {
        double *sums = results + (group + 1) * member->width;
        if (!holds_anything(member, group))
            continue;
        without[tally.groups++] = (struct tally){experiment, member->state, sums, NULL, 0, NULL};
    }
    return tally;
}

/* It clears the damaged groups, and so comes after the tally of all. */
static struct tally make_undamaged_tally(const struct experiment *experiment, const struct member *member,
                                         uint64_t damaged, struct tally without[GROUPS])
{
    for (size_t group = 0; group < GROUPS; group++)
        if (damaged >> group & 1)
            memset(member->groups + group * member->width, 0, member->width * sizeof(double));
    return make_tally(experiment, member, member->results + (GROUPS + 1) * member->width, without);
}

static json_t *describe(const struct metrics *metrics)
{
    const struct experiment *experiment = &metrics->experiment;
    const struct worst_panel *worst = &metrics->worst;
    const struct limits *limits = experiment->setup.limits;
    json_t *files = json_array();
    for (uint32_t i = 0; i < limits->path_count; i++)
        json_array_append_new(files, json_string(limits->paths[i]));
    json_t *fidelity = json_pack(
        "{sn so? so sI sI sb so sf ss s{} s{}}", "verdict", "limits", json_string(limits->name),
        "limits_files", files, "frames", (json_int_t)experiment->frames, "planned_events",
        (json_int_t)planned_events(experiment), "identical", experiment->identical && experiment->frames,
        "photon_kev", json_finite(experiment_has(experiment, NEEDS_PHOTON) ? experiment->setup.photon : NAN),
        "error_bound", experiment->setup.error_bound, "unit", experiment_unit(experiment), "splits",
        "curves");
    json_object_update_new(fidelity, json_pack("{ss ss*}", "backend",
                                               backend_names[experiment->gpu ? BACKEND_CUDA : BACKEND_CPU],
                                               "kept_on_cpu_by", metrics->keeps_on_cpu));
    if (metrics->sample && metrics->sample->experiment.frames < experiment->frames)
        json_object_set_new(fidelity, "sample_frames",
                            json_integer((json_int_t)metrics->sample->experiment.frames));
    if (worst->rmse >= 0)
        json_object_set_new(fidelity, "worst_frame",
                            json_pack("{sI si so}", "event", (json_int_t)worst->event, "panel",
                                      (int)worst->panel, "rmse", json_finite(worst->rmse)));
    return fidelity;
}

void metrics_withhold(struct metrics *metrics, const char *altered, const char *unscaled)
{
    metrics->experiment.setup.altered = altered;
    metrics->experiment.setup.unscaled = unscaled;
}

/* Where the GPU cannot give its sums, no gate may pass. */
static void fetch_members(struct metrics *metrics)
{
    struct experiment *experiment = &metrics->experiment;
    const struct device *device = &metrics->gpu.device;
    for (size_t i = 0; i < FAMILIES; i++) {
        struct member *member = &metrics->members[i];
        if (member->runs && families[i]->fetch &&
            (device->ops->enter(device, &member->error) ||
             families[i]->fetch(experiment, member->state, &member->error)))
            experiment->setup.altered = member->error.message;
    }
}

static void judge_member(const struct metrics *metrics, size_t index, json_t *judged, json_t *fidelity)
{
    const struct experiment *experiment = &metrics->experiment;
    const struct limit *limits = experiment->setup.limits->of_metric;
    const struct family *family = families[index];
    const struct member *member = &metrics->members[index];
    const uint64_t damaged = damaged_groups(metrics);
    struct tally without[GROUPS], undamaged_without[GROUPS], undamaged;
    if (!member->wanted)
        return;
    if (member->runs && family->finish)
        family->finish(experiment, member->state, member->groups);
    struct tally tally = make_tally(experiment, member, member->results, without);
    if (damaged) {
        undamaged = make_undamaged_tally(experiment, member, damaged, undamaged_without);
        tally.undamaged = &undamaged;
    }
    for (const struct metric *metric = family->metrics; metric->name; metric++)
        judge_metric(&tally, family, metric, limits[catalogue_index(metric)], judged);
    if (family == &family_site)
        site_judge(&tally, judged);
    if (member->runs && family->draw && (experiment->frames || !family_reads_pixels(family)))
        family->draw(&tally, fidelity);
}

/* Takes from the sample only what the GPU has not measured. */
static void take_from_sample(const struct family *family, const json_t *sampled, json_t *judged,
                             const json_t *fidelity)
{
    for (const struct metric *metric = family->metrics; metric->name; metric++)
        if (lacks_kernel(family, metric)) {
            json_object_set(judged, metric->name, json_object_get(sampled, metric->name));
            json_object_set(json_object_get(judged, metric->name), "frames",
                            json_object_get(fidelity, "sample_frames"));
        }
}

void metrics_finish(struct metrics *metrics, struct run_size size, json_t **judged, json_t **fidelity)
{
    struct experiment *experiment = &metrics->experiment;
    json_t *sampled = json_object();
    experiment->size = size;
    if (!(size.file_bytes > 0))
        experiment->has &= ~(unsigned)NEEDS_BYTES;
    if (experiment->gpu)
        fetch_members(metrics);
    *judged = json_object();
    *fidelity = describe(metrics);
    for (size_t i = 0; i < FAMILIES; i++) {
        /* The sample draws first, so that what all frames show replaces its own. */
        if (metrics->sample)
            judge_member(metrics->sample, i, sampled, *fidelity);
        judge_member(metrics, i, *judged, *fidelity);
        if (metrics->sample)
            take_from_sample(families[i], sampled, *judged, *fidelity);
    }
    json_decref(sampled);
    judge_all(*judged, *fidelity);
}

enum status metrics_write_worst(const struct metrics *metrics, hid_t file, struct error *error)
{
    static const char *const names[SIDES] = {"worst/original", "worst/decoded"};
    for (int side = X; side < SIDES && metrics->worst.rmse >= 0; side++) {
        struct dataset image;
        TRY(dataset_create(file, names[side], H5T_IEEE_F32LE,
                           SHAPE(metrics->experiment.rows, metrics->experiment.cols), NULL, &image, error));
        TRY(dataset_write(&image, NULL, 0, H5T_NATIVE_FLOAT, metrics->worst.images[side], error));
    }
    return STATUS_OK;
}

static void close_metrics(struct metrics *metrics)
{
    for (size_t i = 0; i < FAMILIES; i++)
        if (metrics->members[i].runs && families[i]->close)
            families[i]->close(metrics->members[i].state);
    device_close(&metrics->gpu.device);
    experiment_free(&metrics->experiment);
    free(metrics);
}

void metrics_destroy(struct metrics *metrics)
{
    if (metrics && metrics->sample)
        close_metrics(metrics->sample);
    if (metrics)
        close_metrics(metrics);
}
