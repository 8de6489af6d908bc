/* Pairs in a device's memory, with raw words, give what the same pairs give on the host with their ranges.
 * The argument is the back end. */
#include <math.h>

#include "common/io/json_file.h"
#include "reports/metrics/metrics.h"
#include "tests/unit/small_run.h"

enum {
    PANELS = 2,
    ROWS = 21,
    COLS = 37,
    PIXELS = PANELS * ROWS * COLS,
    EVENTS = 6,
    VETOED = 1, /* an event */
    SAMPLED = 2,
};

static struct device device;
static struct workers *workers;
static struct error error;

static struct images {
    float original[PIXELS], decoded[PIXELS], encoded[PIXELS];
    uint16_t words[PIXELS];
    uint8_t ranges[PIXELS], boxes[PIXELS];
} host, *there;

static void draw(unsigned event)
{
    uint32_t state = event + 1;
    for (size_t i = 0; i < PIXELS; i++) {
        state = state * 1664525 + 1013904223;
        const uint16_t code = i % 97 == event ? 2 : i % 5 == 0;
        host.words[i] = (uint16_t)(code << 14);
        host.ranges[i] = code == 2 ? NO_RANGE : (uint8_t)code;
        host.boxes[i] = i % 3 == 0;
        host.original[i] = code == 2 ? 1e6f : (float)(state >> 20) / 100 - 5;
        host.encoded[i] = host.original[i] - 0.25f;
        host.decoded[i] = 4 * roundf(host.encoded[i] / 4);
    }
    MUST(device_copy(&device, NULL, there, &host, sizeof host, &error));
}

struct result {
    json_t *metrics, *fidelity;
};

static struct result measure(const struct limits *limits, bool on_device, unsigned events)
{
    const struct images *images = on_device ? there : &host;
    const struct metrics_setup setup = {
        .limits = limits,
        .workers = workers,
        .gpu = on_device ? &device : NULL,
        .sample_pixels = (uint64_t)SAMPLED * PIXELS,
        .panels = PANELS,
        .rows = ROWS,
        .cols = COLS,
        .photon = 10,
        .peaks = {PEAKS_USUAL_SNR, PEAKS_USUAL_NOISE_FLOOR},
        .word = {.range_shift = 14, .range_bits = 2, .range_of_code = {0, 1, -1, 2}},
        .has_bound = true,
        .error_bound = 1.5,
        .bound_in_boxes = true,
    };
    struct metrics *metrics;
    struct result result;
    MUST(metrics_create(&setup, &metrics, &error));
    for (unsigned event = 0; event < events; event++) {
        const struct frame_pair pair = {.event = event,
                                        .original = images->original,
                                        .decoded = event == VETOED ? NULL : images->decoded,
                                        .encoded = images->encoded,
                                        .ranges = on_device ? NULL : images->ranges,
                                        .words = on_device ? images->words : NULL,
                                        .boxes = images->boxes,
                                        .on_gpu = on_device};
        draw(event);
        MUST(metrics_add(metrics, &pair, &error));
    }
    metrics_finish(metrics, (struct run_size){0}, &result.metrics, &result.fidelity);
    metrics_destroy(metrics);
    return result;
}

static double number_of(struct result result, const char *metric, const char *key)
{
    return json_number_at(json_object_get(result.metrics, metric), key);
}

static bool agree(struct result a, struct result b, const char *metric)
{
    const double value = number_of(a, metric, "value");
    return value != 0 && fabs(number_of(b, metric, "value") / value - 1) < 1e-4;
}

static void release(struct result result)
{
    json_decref(result.metrics);
    json_decref(result.fidelity);
}

int main(int count, char **arguments)
{
    static const char *const of_all_frames[] = {"max_error", "bound_violations", "rmse", "extra_beam_time",
                                                "lost_events"};
    static struct limits limits;
    const bool cuda = count > 1 && !strcmp(arguments[1], "cuda");
    MUST(workers_create(1, &workers, &error));
    MUST(device_open(&device, &(struct device_settings){.backend = cuda ? BACKEND_CUDA : BACKEND_CPU},
                     workers, ALONE_ON_HOST, &error));
    MUST(device_acquire(&device, RESOURCE_MEMORY, sizeof host, &there, &error));
    MUST(limits_load("sfx", &limits, &error));

    const struct result all = measure(&limits, false, EVENTS), first = measure(&limits, false, SAMPLED + 1);
    const struct result found = measure(&limits, true, EVENTS);
    for (size_t i = 0; i < COUNT_OF(of_all_frames); i++)
        CHECK(agree(all, found, of_all_frames[i]) && !agree(first, found, "rmse"));
    CHECK(!strcmp(json_text_at(found.fidelity, "backend"), cuda ? "cuda" : "cpu"));
    CHECK(json_number_at(found.fidelity, "sample_frames") == (cuda ? SAMPLED : 0));
    CHECK(number_of(found, "autocorrelation_rows", "frames") == (cuda ? SAMPLED : 0));
    CHECK(agree(cuda ? first : all, found, "autocorrelation_rows") &&
          !agree(all, first, "autocorrelation_rows"));

    /* A gate sees every frame, even if it has no kernel. */
    *(struct limit *)limits_of(&limits, "autocorrelation_rows") =
        (struct limit){.set = true, .low = -1, .high = 1};
    const struct result gated = measure(&limits, true, EVENTS);
    CHECK(agree(all, gated, "autocorrelation_rows") && agree(all, gated, "bound_violations"));
    CHECK(!strcmp(json_text_at(gated.fidelity, "kept_on_cpu_by"), cuda ? "autocorrelation_rows" : ""));

    release(all);
    release(first);
    release(found);
    release(gated);
    device_close(&device);
    workers_destroy(workers);
    return checks_status();
}
