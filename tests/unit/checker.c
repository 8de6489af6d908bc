/* The checker passes the pipeline's streams of every codec, and finds what is planted in them. With the
 * argument `cuda`, the GPU must also find and decode exactly what the CPU does, in damaged streams too. A
 * second argument is the number of those for each stream. */
#include "golden/check/checker.h"

#include <zstd.h>

#include "pipeline/calibrate/common_mode.h"
#include "pipeline/reduce/reducer.h"
#include "tests/unit/small_run.h"

enum {
    FIRST_PANEL = 5,
    PANELS = 2,
    EVENTS = 4,
    FRAMES = EVENTS * PANELS,
};

#define PHOTON_KEV 9.5

struct trial {
    enum codec codec;
    enum trigger_kind trigger;
    double bound;
    uint32_t common_mode;
    double tolerance;
};

struct bytes {
    uint8_t *at;
    size_t size;
};

/* A frame as the checker gets it, but on the host. */
struct input {
    uint32_t frame;
    uint64_t timestamp;
    struct bytes stream, raw;
};

struct outcome {
    struct device device;
    struct checker *checker;
    struct check_batch batch;
};

static struct error error;
static struct workers *workers;
static struct detector detector;
static struct constants constants;
static size_t pixels, stride; /* of the words */
static uint16_t *words;
static bool has_gpu;
static unsigned damages = 6;
static const uint64_t timestamps[EVENTS] = {0x1234567800000001, 0x1234567800000002, 7, 8};

static uint32_t random_below(uint32_t limit)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)((state >> 32) * limit >> 32);
}

static double uniform(void)
{
    return (random_below(1 << 24) + 0.5) / (1 << 24);
}

/* The brightness changes from line to line, so that `photon` takes every kind of run. */
static double draw_kev(uint32_t frame, uint32_t row, uint32_t col)
{
    static const double means[] = {0, 0.003, 0.05, 0.3, 0.3, 1, 2.5, 6, 40, 900};
    const double mean = means[(frame % 4 * 2 + row / 12) % COUNT_OF(means)];
    const double noise = frame == 5 && row % 16 < 5 ? 14 : 1.5;
    double photons = mean > 30 ? mean + sqrt(12 * mean) * (uniform() - 0.5) : -1;
    double product = 1;
    while (mean <= 30 && product >= exp(-mean)) {
        product *= uniform();
        photons++;
    }
    /* With so large a remainder, the hints of some groups would change a count, and their run ignores all. */
    if (mean == 2.5 && row % 12 < 8)
        return (photons + 0.3 + 0.01 * (row % 12)) * PHOTON_KEV;
    photons -= photons > 0 && !random_below(4) ? uniform() : 0;
    photons += frame < 4 && row % 17 / 3 == 2 && col % 23 / 3 == 2 ? 60 - 25.0 * (row % 17 != 7) : 0;
    return photons * PHOTON_KEV + noise * (uniform() + uniform() - 1);
}

static void draw_frames(const char *name)
{
    MUST(detector_load(name, &detector, &error));
    MUST(constants_load("", &detector, PANELS, workers, &constants, &error));
    MUST(constants_need_mask(&constants, &error));
    pixels = detector_pixels(&detector);
    stride = round_up(pixels, CHUNK_VALUES);
    words = calloc(FRAMES * stride, sizeof *words);
    const struct word_layout *layout = &detector.word;
    for (uint32_t frame = 0; frame < FRAMES; frame++)
        for (uint32_t pixel = 0; pixel < pixels; pixel++) {
            const double kev = draw_kev(frame, pixel / detector.cols, pixel % detector.cols);
            const uint32_t range = kev > 300;
            const size_t at = (range * PANELS + frame % PANELS) * pixels + pixel;
            const double adc = fmin(fmax(constants.pedestals[at] + kev * constants.pixel_gain[at], 0),
                                    (1 << layout->adc_bits) - 1);
            words[frame * stride + pixel] =
                frame == 7 && pixel < 6000
                    ? (uint16_t)random_below(1U << (layout->adc_shift + layout->adc_bits))
                    : (uint16_t)((uint32_t)adc << layout->adc_shift | range << layout->range_shift);
        }
    constants.pedestals[100] = NAN;
    constants.pixel_gain[300] = 0;
    constants.pixel_gain[5000] = 1e-30f;
    constants.pixel_gain[5001] = 1e-3f;
    constants.mask[pixels - 2] = 0;
}

static struct checker_setup setup_of(const struct trial *trial, const struct trigger_settings *trigger)
{
    static struct panel_layout layouts[PANELS];
    static uint16_t predicted[PANELS][336 * 576];
    for (uint32_t panel = 0; panel < PANELS; panel++) {
        calibration_predict(&constants, panel, predicted[panel]);
        layouts[panel] = (struct panel_layout){trial->codec,
                                               detector.rows,
                                               detector.cols,
                                               (float)trial->bound,
                                               detector.tiling,
                                               .adc_shift = detector.word.adc_shift,
                                               .predicted = predicted[panel]};
    }
    const struct photon_settings photon = {trial->codec == CODEC_PHOTON ? PHOTON_KEV : 0, 0.1};
    return (struct checker_setup){.first_panel = FIRST_PANEL,
                                  .panels = PANELS,
                                  .layouts = layouts,
                                  .promise = {(float)trial->bound, photon, trial->tolerance, 4, 3},
                                  .trigger = trigger,
                                  .detector = &detector,
                                  .constants = &constants,
                                  .common_mode = {trial->common_mode, 3, 200},
                                  .fills_values = true};
}

static struct bytes copy_of(const uint8_t *bytes, size_t size)
{
    return (struct bytes){memcpy(calloc(size + 16, 1), bytes, size), size};
}

/* The pipeline's CPU back end encodes the frames, and says what its trigger finds. */
static void encode(const struct checker_setup *setup, enum codec codec, struct bytes streams[FRAMES],
                   uint32_t scores[FRAMES])
{
    struct device device;
    struct frames frames = frames_of_shape(PANELS, detector.rows, detector.cols);
    const struct reduce_settings settings = {codec, setup->promise.error_bound, setup->promise.photon,
                                             .roi_radius = setup->promise.roi_radius,
                                             .bin = setup->promise.bin};
    struct reduce_job job;
    struct common_mode *common_mode;
    void *finder, *network;
    MUST(device_open(&device, &(struct device_settings){.backend = BACKEND_CPU}, workers, ALONE_ON_HOST,
                     &error));
    MUST(calibration_upload(&frames.calibration, &device, &detector, &constants, &error));
    frames.input = (const uint8_t *)words;
    frames.input_stride = stride * sizeof *words;
    frames.events = EVENTS;
    frames_number_in_order(&frames);
    MUST(reducer_prepare(&job, codec,
                         &(struct reduce_setup){&device, &settings, &frames, FIRST_PANEL, EVENTS, &detector,
                                                .constants = &constants},
                         &error));
    MUST(reducer_allocate(&job, &device, EVENTS, &error));
    if (setup->common_mode.passes) {
        MUST(common_mode_open(&device, &setup->common_mode, &detector, &constants, EVENTS, &common_mode,
                              &error));
        MUST(common_mode_apply(common_mode, NULL, &job.frames, &frames, &error));
    }
    struct peak_places places = {.of_event = {0, 1, 2, 3}};
    struct peak_lister *lister;
    MUST(peak_store_open(&device, FRAMES, &places.store, &error));
    MUST(trigger_peaks.open(&device, setup->trigger, &frames, EVENTS, &finder, &error));
    MUST(trigger_peaks.score(finder, NULL, &frames, &places, scores, &error));
    MUST(peak_lister_open(&device, setup->trigger, &frames, EVENTS, false, &lister, &error));
    MUST(peaks_list(lister, NULL, &frames, &places, &job.peaks, &error));
    if (setup->trigger->kind == TRIGGER_CNN) {
        MUST(trigger_cnn.open(&device, setup->trigger, &frames, EVENTS, &network, &error));
        MUST(trigger_cnn.score(network, NULL, &frames, &places, scores, &error));
    }
    if (!codec_facts(codec)->holds_words)
        job.frames = frames;
    job.timestamps = timestamps;
    MUST(job.ops->encode(&device, NULL, &job, &error));
    for (size_t i = 0; i < FRAMES; i++)
        streams[i] = copy_of(job.output + job.results[i].offset, job.results[i].digest.bytes);
    device_close(&device);
}

/* Each stream has memory of its own, so that a sanitizer sees a read past its end. */
static const uint8_t *upload(struct device *device, struct bytes bytes)
{
    uint8_t *copy = NULL;
    if (bytes.at)
        MUST(device_upload(device, bytes.at, max_u64(bytes.size, 1), &copy, &error));
    return copy;
}

static void run_checker(enum backend_kind backend, const struct checker_setup *setup,
                        const struct input *inputs, uint32_t count, struct outcome *outcome)
{
    struct device *device = &outcome->device;
    struct device_queue *queue;
    uint16_t *sent;
    MUST(device_open(device, &(struct device_settings){.backend = backend}, workers, ALONE_ON_HOST, &error));
    MUST(device_acquire(device, RESOURCE_QUEUE, 0, &queue, &error));
    MUST(device_upload(device, words, FRAMES * stride * sizeof *words, &sent, &error));
    MUST(checker_open(device, setup, &outcome->checker, &error));
    MUST(checker_make_batch(outcome->checker, count, &outcome->batch, &error));
    struct check_frame *frames = outcome->batch.frames;
    for (uint32_t i = 0; i < count; i++)
        frames[count - 1 - i] = (struct check_frame){inputs[i].timestamp,
                                                     inputs[i].frame % PANELS,
                                                     sent + inputs[i].frame * stride,
                                                     .stream = upload(device, inputs[i].stream),
                                                     .raw = upload(device, inputs[i].raw),
                                                     .stream_bytes = inputs[i].stream.size,
                                                     .raw_bytes = inputs[i].raw.size};
    /* A first batch, in the opposite order, leaves behind what the second must not use. */
    outcome->batch.count = count;
    MUST(checker_launch(outcome->checker, &outcome->batch, queue, &error));
    MUST(device->ops->finish(queue, &error));
    for (uint32_t i = 0; i < count / 2; i++) {
        const struct check_frame spare = frames[i];
        frames[i] = frames[count - 1 - i];
        frames[count - 1 - i] = spare;
    }
    MUST(checker_launch(outcome->checker, &outcome->batch, queue, &error));
    MUST(device->ops->finish(queue, &error));
}

static void close_outcome(struct outcome *outcome)
{
    checker_close(outcome->checker);
    device_close(&outcome->device);
}

static bool same_findings(const struct stream_findings *a, const struct stream_findings *b)
{
    return a->is_malformed == b->is_malformed && a->pixels.wrong == b->pixels.wrong &&
           a->pixels.first_wrong == b->pixels.first_wrong && a->pixels.max_error == b->pixels.max_error &&
           a->pixels.not_finite == b->pixels.not_finite && a->expected == b->expected &&
           a->found == b->found && a->word == b->word;
}

static bool same_image(const struct device *gpu, const void *on_cpu, const void *on_gpu, size_t index,
                       size_t width)
{
    if (!on_cpu || !on_gpu)
        return on_cpu == on_gpu;
    const size_t bytes = pixels * width;
    void *copy = malloc(bytes);
    MUST(device_copy(gpu, NULL, copy, (const uint8_t *)on_gpu + index * bytes, bytes, &error));
    const bool same = !memcmp(copy, (const uint8_t *)on_cpu + index * bytes, bytes);
    free(copy);
    return same;
}

static void gpu_agrees(const struct checker_setup *setup, const struct input *inputs,
                       const struct check_batch *cpu)
{
    struct outcome outcome;
    run_checker(BACKEND_CUDA, setup, inputs, cpu->count, &outcome);
    const struct check_batch *gpu = &outcome.batch;
    for (size_t i = 0; i < cpu->count; i++) {
        const struct frame_findings *a = &cpu->findings[i], *b = &gpu->findings[i];
        const unsigned failed = checks_failed;
        CHECK(same_findings(&a->stream, &b->stream) && same_findings(&a->raw, &b->raw));
        CHECK(a->has_wrong_origin == b->has_wrong_origin && a->origin_panel == b->origin_panel &&
              a->origin_timestamp == b->origin_timestamp);
        CHECK(a->score == b->score && a->peak_count == b->peak_count);
        CHECK(!a->peak_count || !memcmp(cpu->peaks + i * PEAKS_MAX, gpu->peaks + i * PEAKS_MAX,
                                        a->peak_count * sizeof *cpu->peaks));
        CHECK(same_image(&outcome.device, cpu->reference, gpu->reference, i, sizeof(float)));
        CHECK(i >= FRAMES || b->was_decoded_on_host == (i == 0 && setup->layouts->codec == CODEC_SZ3));
        if (inputs[i].stream.at && !a->stream.is_malformed) {
            CHECK(same_image(&outcome.device, cpu->decoded, gpu->decoded, i, sizeof(float)));
            CHECK(same_image(&outcome.device, cpu->decoded_words, gpu->decoded_words, i, sizeof(uint16_t)));
            CHECK(same_image(&outcome.device, cpu->boxes, gpu->boxes, i, 1));
        }
        if (checks_failed > failed)
            fprintf(stderr, "  in input %zu\n", i);
    }
    close_outcome(&outcome);
}

/* Most damage goes where it is read as a size, a code or a count: near either end. */
static struct bytes damaged(struct bytes sound)
{
    struct bytes copy = copy_of(sound.at, sound.size);
    const uint32_t size = (uint32_t)sound.size, way = random_below(12);
    const uint32_t at = way % 3 == 0   ? random_below(size)
                        : way % 3 == 1 ? random_below((uint32_t)min_u64(size, way > 6 ? 48 : 200))
                                       : size - 1 - random_below((uint32_t)min_u64(size, 60));
    if (way < 2)
        copy.size = way ? size + 1 + random_below(16) : at;
    else if (way < 5)
        memset(copy.at + at, random_below(2) ? 0xFF : 0, min_u64(size - at, 1 + random_below(9)));
    else
        copy.at[at] ^= (uint8_t)(1 << random_below(8));
    return copy;
}

/* Upstream's SZ3 compresses the body, which only the host can undo. */
static void compress_body(struct bytes *stream)
{
    const size_t frame_bytes = load_u64(stream->at + 8) - 8, body_bytes = load_u64(stream->at + 16);
    const size_t settings_bytes = stream->size - 24 - frame_bytes, room = ZSTD_compressBound(body_bytes);
    uint8_t *body = malloc(body_bytes), *other = malloc(24 + room + settings_bytes);
    CHECK(ZSTD_decompress(body, body_bytes, stream->at + 24, frame_bytes) == body_bytes);
    const size_t packed_bytes = ZSTD_compress(other + 24, room, body, body_bytes, 1);
    memcpy(other, stream->at, 24);
    store_u64(other + 8, packed_bytes + 8);
    memcpy(other + 24 + packed_bytes, stream->at + 24 + frame_bytes, settings_bytes);
    free(body);
    free(stream->at);
    *stream = (struct bytes){other, 24 + packed_bytes + settings_bytes};
}

enum planted {
    PLANTED_OTHER_FRAME = FRAMES,
    PLANTED_OTHER_TIME,
    PLANTED_CUT,
    PLANTED_WRONG_RAW,
    PLANTED_VETO,
    PLANTED_END,
};

static void planted_faults_are_found(const struct trial *trial, const struct frame_findings *findings,
                                     const uint32_t *scores)
{
    const bool lists_peaks = trial->trigger == TRIGGER_PEAKS || trial->codec == CODEC_ROIBIN;
    uint32_t score = 0;
    for (size_t i = 0; i < FRAMES; i++) {
        CHECK(findings_are_clean(&findings[i]));
        CHECK(findings[i].score == (trial->trigger || lists_peaks ? scores[i] : 0));
        score += scores[i];
    }
    CHECK(score > 0);
    CHECK(codec_facts(trial->codec)->holds_words || findings[0].stream.pixels.not_finite > 0);
    CHECK(findings[PLANTED_OTHER_FRAME].stream.pixels.wrong > pixels / 10);
    CHECK(findings[PLANTED_OTHER_TIME].has_wrong_origin == codec_facts(trial->codec)->varies_by_event);
    CHECK(findings[PLANTED_CUT].stream.is_malformed && findings[PLANTED_CUT].raw.is_malformed);
    const struct stream_findings *raw = &findings[PLANTED_WRONG_RAW].raw;
    CHECK(raw->pixels.wrong == 1 && raw->expected == words[raw->pixels.first_wrong] &&
          raw->word == raw->expected && raw->found != raw->expected);
    CHECK(!findings_are_clean(&findings[PLANTED_WRONG_RAW]));
    CHECK(findings_are_clean(&findings[PLANTED_VETO]) && findings[PLANTED_VETO].score == findings[1].score);
}

static void run_trial(struct trial trial, unsigned damaged_copies)
{
    const unsigned failed = checks_failed;
    const struct trigger_request request = {trial.trigger, .peak_snr = 6, .peak_noise_floor = 10};
    struct trigger_settings trigger;
    struct bytes streams[FRAMES], raws[FRAMES];
    uint32_t scores[FRAMES];
    MUST(trigger_settings_load(&request, &trigger, &error));
    const struct checker_setup setup = setup_of(&trial, &trigger);
    encode(&setup, PRESCALE_CODEC, raws, scores);
    encode(&setup, trial.codec, streams, scores);

    const uint32_t count = PLANTED_END + FRAMES * damaged_copies;
    struct input *inputs = calloc(count, sizeof *inputs);
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t frame = i < FRAMES || i >= PLANTED_END ? i % FRAMES : i == PLANTED_VETO;
        const struct bytes stream = streams[i == PLANTED_OTHER_FRAME ? 2 : frame];
        inputs[i] = (struct input){frame, .timestamp = timestamps[frame / PANELS]};
        if (i != PLANTED_VETO)
            inputs[i].stream = i < PLANTED_END ? copy_of(stream.at, stream.size) : damaged(stream);
        if (i < 2 || i == PLANTED_CUT || i == PLANTED_WRONG_RAW)
            inputs[i].raw = copy_of(raws[frame].at, raws[frame].size);
    }
    if (trial.codec == CODEC_SZ3)
        compress_body(&inputs[0].stream);
    inputs[PLANTED_OTHER_TIME].timestamp++;
    inputs[PLANTED_CUT].stream.size -= 4;
    inputs[PLANTED_CUT].raw.size -= 2;
    inputs[PLANTED_WRONG_RAW].raw.at[4321] ^= 1;

    struct outcome outcome;
    run_checker(BACKEND_CPU, &setup, inputs, count, &outcome);
    planted_faults_are_found(&trial, outcome.batch.findings, scores);
    if (has_gpu)
        gpu_agrees(&setup, inputs, &outcome.batch);
    close_outcome(&outcome);
    for (size_t i = 0; i < count; i++) {
        free(inputs[i].stream.at);
        free(inputs[i].raw.at);
    }
    for (size_t i = 0; i < FRAMES; i++) {
        free(streams[i].at);
        free(raws[i].at);
    }
    free(inputs);
    trigger_settings_free(&trigger);
    if (checks_failed > failed)
        fprintf(stderr, "  with %s, bound %g, on %s\n", codec_names[trial.codec], trial.bound, detector.name);
}

static void try_detector(const char *yaml, const struct trial *trials, size_t count, unsigned damaged_copies)
{
    MUST(file_write("odd.yaml", yaml, strlen(yaml), &error));
    draw_frames("./odd.yaml");
    if (detector.tiling.cols == UHR12_COLS)
        detector.tiling.packing = PACKING_UHR12;
    for (size_t i = 0; i < count; i++)
        run_trial(trials[i], damaged_copies);
    free(words);
    constants_free(&constants);
}

#define RANGES                                                                                               \
    "ranges:\n"                                                                                              \
    "  - {name: high, code: 0, gain: 3, gain-spread: 0.02, pedestal: 200, pedestal-spread: 30, noise: 1}\n"  \
    "  - {name: low, code: 1, gain: 0.1, gain-spread: 0.02, pedestal: 200, pedestal-spread: 30, noise: 1}\n"

int main(int argc, char **argv)
{
    static const struct trial trials[] = {
        {.codec = CODEC_RAW, .trigger = TRIGGER_PEAKS},
        {.codec = CODEC_CALIB, .common_mode = COMMON_MODE_BANKS | COMMON_MODE_ROWS | COMMON_MODE_COLUMNS},
        {.codec = CODEC_LOSSLESS, .trigger = TRIGGER_CNN},
        {.codec = CODEC_PACK, .bound = 2, .common_mode = COMMON_MODE_COLUMNS},
        {.codec = CODEC_DITHER, .bound = 0.3},
        {.codec = CODEC_LC, .bound = 3},
        {.codec = CODEC_LC, .bound = 1e-7},
        {.codec = CODEC_PFPL, .bound = 0.5},
        {.codec = CODEC_SLEEK, .bound = 3},
        {.codec = CODEC_SZ3, .bound = 1},
        {.codec = CODEC_ROIBIN, .bound = 3},
        {.codec = CODEC_PHOTON},
        {.codec = CODEC_PHOTON, .tolerance = 0.5},
    };
    static const struct trial packed[] = {{.codec = CODEC_RAW}, {.codec = CODEC_SZ3, .bound = 0.01}};
    has_gpu = argc > 1 && !strcmp(argv[1], "cuda");
    damages = argc > 2 ? (unsigned)strtoul(argv[2], NULL, 10) : has_gpu ? damages : 0;
    enter_scratch_folder();
    MUST(workers_create(has_gpu ? 0 : 1, &workers, &error));
    /* No size is a multiple of a group, a run, a chunk, a bank or a bin. */
    try_detector("name: odd\nrows: 62\ncols: 137\nbank: {rows: 40, cols: 50}\n"
                 "word: {adc-shift: 2, adc-bits: 13, range-shift: 0, range-bits: 2}\n" RANGES
                 "tiling:\n  rows: 31\n  cols: 137\n  tiles:\n"
                 "    - {row: 31, col: 0, flip-cols: true}\n    - {row: 0, col: 0, flip-rows: true}\n",
                 trials, COUNT_OF(trials), damages);
    try_detector("name: packed\nrows: 168\ncols: 384\n"
                 "word: {adc-shift: 1, adc-bits: 11, range-shift: 0, range-bits: 1}\n" RANGES
                 "tiling:\n  rows: 168\n  cols: 192\n  tiles:\n"
                 "    - {row: 0, col: 192, flip-cols: true}\n    - {row: 0, col: 0, flip-rows: true}\n",
                 packed, COUNT_OF(packed), 0);
    workers_destroy(workers);
    return checks_status();
}
