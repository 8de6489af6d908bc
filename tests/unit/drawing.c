/* The drawing is a stored format: a scene's frames keep their hashes, whoever draws them and in whatever
 * batches. The argument is the back end. */
#include <inttypes.h>
#include <math.h>

#include "common/base/checksum.h"
#include "common/base/steady_math.h"
#include "tests/unit/small_run.h"

enum {
    PANELS = 3,
    FRAMES = 6,
    GAP = 3, /* pixels between a batch's panels, which the drawing must leave alone */
    UNTOUCHED = 0xA5,
};

/* Going back, standing still and leaping must all do. */
static const uint64_t frames[FRAMES] = {0, 1, 5, 2, 2, 3};

static const char *const detectors[][2] = {
    {"odd.yaml",
     "name: odd\nrows: 37\ncols: 131\npitch-um: 25\nbank: {rows: 10, cols: 1}\nranges:\n"
     "  - {gain: 40, gain-spread: 0.02, pedestal: 2500, pedestal-spread: 90, noise: 12, switch-kev: 25}\n"
     "  - {gain: -8, pedestal: 13500, pedestal-spread: 90, noise: 4, switch-kev: 45}\n"
     "  - {gain: -0.05, pedestal: 14000, code: 3}\n"},
    {"tiled.yaml", "name: tiled\nrows: 70\ncols: 64\npitch-um: 900\nbank: {rows: 35, cols: 24}\n"
                   "word: {adc-shift: 1, adc-bits: 11, range-shift: 0, range-bits: 1}\nranges:\n"
                   "  - {gain: 3, pedestal: 200, noise: 1.5}\n  - {gain: 0.034, pedestal: 200, noise: 0.7}\n"
                   "tiling: {rows: 70, cols: 32, tiles: [{row: 0, col: 0}, {row: 0, col: 32}]}\n"
                   "batcher: {line-bytes: 16, first-stream: 2}\n"},
    {"wide.yaml",
     "name: wide\nrows: 5\ncols: 4099\npitch-um: 20\nranges:\n  - {gain: 40, pedestal: 2500, noise: 12}\n"},
};

/* These are the hashes of SCENE_DRAWING_VERSION 1. They change only with it. */
static const struct sample {
    uint64_t hash;
    const char *detector, *scene, *options[8];
} samples[] = {
    {0x6a2e30b09943e425, "./odd.yaml", "dark", {"seed", "5000000000"}},
    {0x90405810b1003ab1, "./odd.yaml", "sfx", {"hit-fraction", "0.5"}},
    {0x59d50596ee8c8516, "./tiled.yaml", "sfx", {"hit-fraction", "0.7", "anomalous", "0.1", "b-factor", "5"}},
    {0xa936da34942c469e,
     "./tiled.yaml",
     "sfx",
     {"hit-fraction", "1", "photon-energy", "30", "background", "0.05"}},
    {0xa6cfa17d339b2904, "./wide.yaml", "sfx", {"hit-fraction", "0.5", "flux", "7"}},
    {0xacf29e3738e5932e, "./odd.yaml", "saxs", {"delays", "3", "beam-pixel", "20,30"}},
    {0x6d5935972e6e89c4, "./tiled.yaml", "saxs", {"pump-signal", "0.5"}},
    {0x322a3dc376039282, "./odd.yaml", "speckle", {"flux", "300"}},
    {0xe5e62c743c095d43, "./tiled.yaml", "speckle", {"speckle-modes", "1", "speckle-time", "3"}},
    {0x944018fe84d76894, "./tiled.yaml", "ramp", {NULL}},
};

static struct device device;
static struct error error;

/* These take the C library's place, whose last bits differ from version to version. */
static _Atomic unsigned library_calls;
#define FORBID(name, ...)                                                                                    \
    double name(__VA_ARGS__)                                                                                 \
    {                                                                                                        \
        library_calls++;                                                                                     \
        return x;                                                                                            \
    }
FORBID(exp, double x)
FORBID(log, double x)
FORBID(erfc, double x)
FORBID(sin, double x)
FORBID(cos, double x)
FORBID(tan, double x)
FORBID(asin, double x)
FORBID(pow, double x, double y __attribute__((unused)))
FORBID(hypot, double x, double y __attribute__((unused)))

float expf(float x)
{
    library_calls++;
    return x;
}

/* The compiler makes this of a sine and a cosine. */
void sincos(double x, double *sine, double *cosine)
{
    library_calls++;
    *sine = *cosine = x;
}

static void steady_functions_are_accurate(void)
{
    long double worst = 0, worst_erfc = 0;
    for (int i = -2000; i <= 2000; i++) {
        const double x = i * 0.3371, positive = steady_exp(x), tail = 0.002 * i + 2.5;
        double sine, cosine;
        steady_sincos(17 * x, &sine, &cosine);
        worst = fmaxl(worst, fabsl(positive / expl(x) - 1));
        worst = fmaxl(worst, fabsl(steady_log(positive) - logl(positive)) / fmaxl(fabsl(x), 1));
        worst = fmaxl(worst, fabsl(sine - sinl(17 * x)) + fabsl(cosine - cosl(17 * x)));
        worst_erfc = fmaxl(worst_erfc, fabsl(steady_erfc(tail) / erfcl(tail) - 1));
    }
    CHECK(worst < 1e-15 && worst_erfc < 1e-12);
}

static uint64_t mix(uint64_t hash, const void *bytes, size_t count)
{
    return hash * 0x9E3779B97F4A7C15u + (bytes ? checksum_stream(bytes, count).sum : 0);
}

static uint64_t mix_truth(uint64_t hash, const struct frame_truth *truth)
{
    const float shot[] = {truth->hit,         truth->pumped,        truth->delay,
                          truth->pulse_scale, truth->crystal_scale, truth->pump_scale};
    hash = mix(hash, shot, sizeof shot);
    for (size_t i = 0; i < truth->spot_count; i++) {
        const struct bragg_spot *spot = &truth->spots[i];
        const float fields[] = {
            (float)spot->panel, spot->row,       spot->col,       spot->photons, spot->h, spot->k, spot->l,
            spot->resolution,   spot->intensity, spot->partiality};
        hash = mix(hash, fields, sizeof fields);
    }
    return hash;
}

/* What source_frame() gave, as (FRAMES, PANELS, pixels). */
struct drawn {
    size_t pixels;
    uint16_t *words;
    uint8_t *photons;
    uint64_t truths[FRAMES];
    bool has_light;
};

static bool is_untouched(const void *bytes, size_t count)
{
    return *(const uint8_t *)bytes == UNTOUCHED && !memcmp(bytes, (const uint8_t *)bytes + 1, count - 1);
}

/* The batch lies panel after panel, and each of those frame after frame. */
static void batch_is_the_same(struct drawer *drawer, struct device_queue *queue, const struct drawn *drawn,
                              uint32_t first, uint32_t count, uint32_t first_panel, uint32_t panels)
{
    const size_t pixels = drawn->pixels, stride = pixels + GAP, cells = stride * count * panels;
    struct frame_truth truths[FRAMES];
    uint16_t *words = malloc(3 * cells), *on_device;
    const uint8_t *photons = (uint8_t *)(words + cells);
    memset(words, UNTOUCHED, 3 * cells);
    MUST(device_upload(&device, words, 3 * cells, &on_device, &error));
    const struct draw_request request = {
        frames + first, count,  first_panel,    panels,
        on_device,      stride, count * stride, (uint8_t *)(on_device + cells),
        truths};
    MUST(drawer_draw(drawer, queue, &request, &error));
    MUST(device.ops->finish(queue, &error));
    MUST(device_copy(&device, NULL, words, on_device, 3 * cells, &error));
    for (size_t i = 0; i < (size_t)count * panels; i++) {
        const size_t frame = first + i % count, right = (frame * PANELS + first_panel + i / count) * pixels;
        CHECK(!memcmp(words + i * stride, drawn->words + right, pixels * sizeof *words));
        CHECK(drawn->has_light ? !memcmp(photons + i * stride, drawn->photons + right, pixels)
                               : is_untouched(photons + i * stride, pixels));
        CHECK(is_untouched(words + i * stride + pixels, GAP * sizeof *words) &&
              is_untouched(photons + i * stride + pixels, GAP));
        CHECK(mix_truth(0, &truths[i % count]) == drawn->truths[frame]);
    }
    free(words);
}

static void batches_are_the_same(const struct source *source, const struct drawn *drawn)
{
    struct drawer *drawer;
    struct device_queue *queue;
    MUST(device_acquire(&device, RESOURCE_QUEUE, 0, &queue, &error));
    MUST(source_open_drawer(source, &device, FRAMES, &drawer, &error));
    batch_is_the_same(drawer, queue, drawn, 0, FRAMES, 0, PANELS);
    batch_is_the_same(drawer, queue, drawn, 2, 1, 1, 2);
    for (uint32_t first = 0; first < FRAMES; first += 2)
        batch_is_the_same(drawer, queue, drawn, first, 2, 2, 1);
    CHECK(drawer_draw(drawer, queue, &(struct draw_request){.first_panel = 1, .panels = PANELS}, &error));
    drawer_close(drawer);
}

static uint64_t draw_one_by_one(struct source *source, const struct source_truth *shared, struct drawn *drawn)
{
    const size_t pixels = PANELS * drawn->pixels;
    uint64_t hash =
        mix(mix(0, shared->mean, pixels * sizeof(float)), shared->pump_change, pixels * sizeof(float));
    drawn->has_light = shared->q;
    for (size_t i = 0; i < FRAMES; i++) {
        struct frame_truth truth, alone;
        MUST(source_frame(source, frames[i], drawn->words + i * pixels, &truth, &error));
        MUST(source_shoot(source, frames[i], &alone, &error));
        CHECK(source_is_hit(source, frames[i]) == truth.hit && mix_truth(0, &alone) == mix_truth(0, &truth));
        if (truth.photons)
            memcpy(drawn->photons + i * pixels, truth.photons, pixels);
        drawn->truths[i] = mix_truth(0, &truth);
        hash = mix(mix(hash, drawn->words + i * pixels, pixels * sizeof(uint16_t)), truth.photons, pixels);
        hash = mix_truth(hash, &truth);
    }
    return hash;
}

static void sample_keeps_its_hash(const struct sample *sample, struct workers *workers, bool in_batches)
{
    static struct options options;
    struct detector detector;
    struct constants constants;
    struct source *source;
    small_options(&options, "scene", sample->scene, NULL);
    for (const char *const *option = sample->options; *option; option += 2)
        set_option(&options, option[0], option[1]);
    MUST(detector_load(sample->detector, &detector, &error));
    detector.framing.disabled = detector.tiling.count > 1;
    MUST(source_open(&options.scenario, &detector, PANELS, workers, &constants, &source, &error));

    const size_t pixels = detector_pixels(&detector);
    struct drawn drawn = {.pixels = pixels,
                          .words = calloc(pixels * FRAMES * PANELS, sizeof(uint16_t)),
                          .photons = calloc(pixels * FRAMES * PANELS, 1)};
    const struct source_truth *shared;
    MUST(source_describe(source, &detector, &shared, &error));
    const uint64_t hash = draw_one_by_one(source, shared, &drawn);
    if (hash != sample->hash)
        fprintf(stderr, "%s on %s has the hash 0x%016" PRIx64 " in place of 0x%" PRIx64 "\n", sample->scene,
                sample->detector, hash, sample->hash);
    CHECK(hash == sample->hash);
    if (in_batches) {
        batches_are_the_same(source, &drawn);
        MUST(source_use_device(source, &device, 3, &error));
        CHECK(draw_one_by_one(source, shared, &drawn) == sample->hash);
    }
    free(drawn.words);
    free(drawn.photons);
    source_close(source);
    constants_free(&constants);
}

int main(int argc, char **argv)
{
    const struct device_settings backend = {.backend = argc > 1 && !strcmp(argv[1], "cuda") ? BACKEND_CUDA
                                                                                            : BACKEND_CPU};
    struct workers *one, *three;
    enter_scratch_folder();
    for (size_t i = 0; i < COUNT_OF(detectors); i++)
        MUST(file_write(detectors[i][0], detectors[i][1], strlen(detectors[i][1]), &error));
    MUST(workers_create(1, &one, &error));
    MUST(workers_create(3, &three, &error));
    MUST(device_open(&device, &backend, three, ALONE_ON_HOST, &error));
    CHECK(SCENE_DRAWING_VERSION == 1);
    steady_functions_are_accurate();
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        library_calls = 0;
        sample_keeps_its_hash(&samples[i], one, false);
        CHECK(!library_calls);
        sample_keeps_its_hash(&samples[i], three, true);
    }
    device_close(&device);
    workers_destroy(one);
    workers_destroy(three);
    return checks_status();
}
