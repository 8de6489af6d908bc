/* Many runs in one process, of the pipeline and through the library: none sees a trace of an earlier one, and
 * nothing piles up. An argument "cuda" takes that back end. */
#include <dirent.h>
#include <malloc.h>
#include <pthread.h>
#include <xxhash.h>

#include "common/base/util.h"
#include "common/reduction/beamrig.h"
#include "pipeline/pipeline.h"
#include "pipeline/plan.h"
#include "tests/unit/small_run.h"

/* A sanitizer holds freed memory back, and finds a leak by itself. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED true
#else
#define SANITIZED false
#endif

enum {
    CYCLES = 3,
    BUFFERS = 3,
    PIXELS = 13 * 19,
    WAIT_MS = 60000,
};

static bool on_gpu;

/* An emulator, with a thread for each of its runs. */
struct detector_box {
    struct options options;
    struct plan plan;
    struct emulation emulation;
    char address[64];
    pthread_t thread;
    enum status status;
};

static void open_box(struct detector_box *box, const char *golden)
{
    struct error error;
    memset(&box->emulation, 0, sizeof box->emulation);
    set_option(&box->options, "backend", on_gpu ? "cuda" : "cpu");
    new_address(box->address, sizeof box->address);
    MUST(plan_emulation(&box->options.scenario, box->address, golden, &box->plan, &error));
    MUST(emulation_open(&box->emulation, &box->plan, box->address, golden, &error));
}

static void *emulate(void *argument)
{
    struct detector_box *box = argument;
    struct emulator_counts counts;
    struct error error;
    box->status = emulation_run(&box->emulation, &box->plan.schedule, &counts, &error);
    return NULL;
}

static void begin_run(struct detector_box *box)
{
    pthread_create(&box->thread, NULL, emulate, box);
}

static enum status end_run(struct detector_box *box)
{
    pthread_join(box->thread, NULL);
    return box->status;
}

static uint64_t hash_of(const char *path)
{
    struct error error;
    void *bytes;
    size_t size;
    MUST(file_read(path, &bytes, &size, &error));
    uint64_t hash = XXH3_64bits(bytes, size);
    free(bytes);
    return hash;
}

/* As drp-gpu does it. Returns a hash of the files. */
static uint64_t record_run(struct detector_box *box)
{
    static struct pipeline_stats stats;
    const struct options *options = &box->options;
    struct emulation *emulation = &box->emulation;
    struct error error;
    struct trigger_settings trigger = {0};
    struct workers *workers;
    struct device device;
    struct fibre fibre;
    const struct ranks ranks = {.count = 1, .local_count = 1};
    struct pipeline_run run = pipeline_run_of(&options->scenario);
    run.detector = &box->plan.detector;
    run.trigger = &trigger;
    run.ranks = &ranks;
    run.constants = &emulation->constants;
    run.device = &device;
    run.fibre = &fibre;
    run.folder = "xtc";
    MUST(trigger_settings_load(&options->scenario.trigger, &trigger, &error));
    MUST(workers_create(2, &workers, &error));
    MUST(device_open(&device, &options->scenario.device, workers, ALONE_ON_HOST, &error));
    begin_run(box);
    MUST(fibre_connect(&fibre, box->address, 0, &error));
    MUST(pipeline_serve(&run, &stats, &error));
    CHECK(!end_run(box) && stats.flow.events == options->scenario.timing.events);
    CHECK(!memcmp(&stats.counters, &(struct ingest_counters){.bytes = stats.counters.bytes},
                  sizeof stats.counters));
    device_close(&device);
    fibre_close(&fibre);
    workers_destroy(workers);
    trigger_settings_free(&trigger);
    uint64_t hash = hash_of("xtc/beamrig-r0001-s000-c000.xtc2") ^
                    hash_of("xtc/smalldata/beamrig-r0001-s000-c000.smd.xtc2");
    MUST(path_remove("xtc", &error));
    return hash;
}

#define MUST_CALL(call) MUST((call) ? FAIL(&error, STATUS_HOST, "%s", beamrig_last_error()) : STATUS_OK)

static struct beamrig_card *start_card(struct detector_box *box, uint32_t panel)
{
    struct error error;
    struct beamrig_card *card;
    const struct beamrig_settings settings = {sizeof settings, .source = box->address, .panel = panel};
    begin_run(box);
    MUST_CALL(beamrig_open(&settings, &card));
    MUST_CALL(beamrig_allocate(card, BUFFERS, 0));
    MUST_CALL(beamrig_post(card, BEAMRIG_ALL_BUFFERS));
    MUST_CALL(beamrig_start(card));
    return card;
}

/* Takes a whole run, which must be the pool's frames of that panel, in order. Returns the last frame. */
static struct beamrig_frame read_run(struct detector_box *box, uint32_t panel, const uint16_t *frames)
{
    struct error error;
    struct beamrig_card *card = start_card(box, panel);
    struct beamrig_frame frame = {.size = sizeof frame};
    uint64_t events = 0, wrong = 0;
    for (uint32_t count = 0, counter = 0; frame.service != BEAMRIG_UNCONFIGURE;
         count++, counter = frame.counter) {
        MUST_CALL(beamrig_wait(card, WAIT_MS, &frame));
        wrong += frame.flags || (frame.service == TRANSITION_CONFIGURE) != !count ||
                 (count > 1 && frame.counter != ((counter + 1) & TIMING_COUNTER_MASK));
        if (frame.service == BEAMRIG_L1_ACCEPT) {
            uint64_t place = events++ % box->plan.schedule.frames * box->plan.schedule.panels + panel;
            wrong += memcmp(frame.body, frames + place * PIXELS, PIXELS * sizeof *frames) != 0;
        }
        MUST_CALL(beamrig_give_back(card, &frame));
    }
    CHECK(!end_run(box) && events == box->options.scenario.timing.events && !wrong);
    beamrig_close(card);
    return frame;
}

/* The caller frees them. */
static uint16_t *make_frames(struct detector_box *box)
{
    struct error error;
    struct frame_truth truth;
    const struct schedule *plan = &box->plan.schedule;
    uint16_t *frames = calloc(plan->frames * plan->panels * PIXELS, sizeof *frames);
    for (uint64_t frame = 0; frame < plan->frames; frame++)
        MUST(source_frame(box->emulation.source, frame, frames + frame * plan->panels * PIXELS, &truth,
                          &error));
    return frames;
}

static const char *const kinds[][2] = {
    {"codec", "raw"},      {"codec", "pack"},   {"codec", "dither"},  {"codec", "lc"},      {"codec", "sz3"},
    {"codec", "lossless"}, {"codec", "roibin"}, {"trigger", "peaks"}, {"link", "resident"}, {"sink", "hash"},
};

/* Another detector's runs come in between, and the last cycle has an emulator of its own. */
static void cycles_record_the_same(const char *const kind[2])
{
    static struct detector_box box, other;
    small_options(&box.options, "events", "11", "pool", "3", "panels", "2", "buffers", "3", "prescale", "4",
                  kind[0], kind[1], NULL);
    other.options = box.options;
    set_option(&other.options, "seed", "2");
    open_box(&box, NULL);
    open_box(&other, NULL);
    uint64_t first = record_run(&box);
    for (unsigned cycle = 1; cycle < CYCLES; cycle++) {
        CHECK(record_run(&other) != first);
        CHECK(record_run(&box) == first);
    }
    emulation_close(&box.emulation);
    open_box(&box, NULL);
    CHECK(record_run(&box) == first);
    emulation_close(&box.emulation);
    emulation_close(&other.emulation);
}

/* Each time a first card is closed with full buffers, and more of its frames on the fibre. */
static void a_second_card_gets_only_its_own_frames(void)
{
    static struct detector_box box;
    struct error error;
    small_options(&box.options, "events", "20", "panels", "2", NULL);
    open_box(&box, NULL);
    uint16_t *frames = make_frames(&box);
    for (unsigned cycle = 0; cycle < CYCLES; cycle++) {
        struct beamrig_card *first = start_card(&box, 0);
        struct beamrig_frame frame = {.size = sizeof frame};
        for (unsigned i = 0; i < FIBRE_OPENING_TRANSITIONS + BUFFERS; i++) {
            MUST_CALL(beamrig_wait(first, WAIT_MS, &frame));
            if (i < FIBRE_OPENING_TRANSITIONS)
                MUST_CALL(beamrig_give_back(first, &frame));
        }
        beamrig_close(first);
        CHECK(end_run(&box) == STATUS_HOST);
        read_run(&box, 1, frames);
    }
    free(frames);
    emulation_close(&box.emulation);
}

static void the_counter_wraps_on_the_way(void)
{
    static struct detector_box box;
    small_options(&box.options, "events", "20", "counter-offset", "16777206", NULL);
    open_box(&box, NULL);
    uint16_t *frames = make_frames(&box);
    CHECK(read_run(&box, 0, frames).counter == 3 + 20 + 4 - 10);
    free(frames);
    emulation_close(&box.emulation);
}

struct usage {
    size_t heap, mapped, resident, descriptors, threads;
};

static size_t entries_of(const char *path)
{
    size_t count = 0;
    DIR *folder = opendir(path);
    while (folder && readdir(folder))
        count++;
    CHECK(folder && !closedir(folder));
    return count;
}

/* glibc counts the freed blocks that it caches for a thread as in use. A full cache always counts the same.
 */
static void fill_malloc_cache(void)
{
    enum {
        SIZE_STEP = 16,
        LARGEST_CACHED = 1032,
        MORE_THAN_CACHED = 32
    };
    for (size_t size = LARGEST_CACHED; size > SIZE_STEP; size -= SIZE_STEP) {
        void *volatile blocks[MORE_THAN_CACHED];
        for (size_t i = 0; i < MORE_THAN_CACHED; i++)
            blocks[i] = malloc(size);
        for (size_t i = 0; i < MORE_THAN_CACHED; i++)
            free(blocks[i]);
    }
}

static struct usage usage_now(void)
{
    fill_malloc_cache();
    char sizes[128] = "", *rest;
    FILE *file = fopen("/proc/self/statm", "re");
    CHECK(file && fgets(sizes, sizeof sizes, file) && !fclose(file));
    size_t page = (size_t)getpagesize(), mapped = strtoul(sizes, &rest, 10),
           resident = strtoul(rest, NULL, 10);
#if __GLIBC_PREREQ(2, 33)
    struct mallinfo2 heap = mallinfo2();
#else
    struct mallinfo heap = mallinfo();
#endif
    return (struct usage){(size_t)heap.uordblks + (size_t)heap.hblkhd, mapped * page, resident * page,
                          entries_of("/proc/self/fd"), entries_of("/proc/self/task")};
}

/* A whole life of both ends. */
static void short_run(unsigned number, bool through_library)
{
    static struct detector_box box;
    const char *const *kind = kinds[number % COUNT_OF(kinds)];
    small_options(&box.options, "events", "4", "pool", "2", "buffers", "4", kind[0], kind[1], NULL);
    open_box(&box, number % 25 ? NULL : "golden.h5");
    uint16_t *frames = make_frames(&box);
    if (through_library)
        read_run(&box, 0, frames);
    else
        record_run(&box);
    free(frames);
    emulation_close(&box.emulation);
}

static void nothing_piles_up(unsigned runs, bool through_library)
{
    for (unsigned i = 0; i < runs / 20; i++)
        short_run(i, through_library);
    const struct usage before = usage_now();
    for (unsigned i = 0; i < runs; i++)
        short_run(i, through_library);
    /* A thread stays listed for a moment after it has been joined. */
    for (unsigned look = 0; look < 1000 && entries_of("/proc/self/task") > before.threads; look++)
        clock_sleep_until(clock_now() + 5 * NS_PER_MS);
    const struct usage after = usage_now();
    printf("%u runs %s: heap %zu to %zu, mapped %zu to %zu, resident %zu to %zu bytes\n", runs,
           through_library ? "through the library" : "of the pipeline", before.heap, after.heap,
           before.mapped, after.mapped, before.resident, after.resident);
    CHECK(after.descriptors == before.descriptors);
    CHECK(after.threads <= before.threads);
    if (SANITIZED)
        return;
    /* Half of the smallest allocation, and of a page, for each run. */
    CHECK(after.heap < before.heap + 32 * KIB);
    CHECK(after.mapped < before.mapped + 4 * MIB);
    CHECK(after.resident < before.resident + 4 * MIB);
}

int main(int argc, char **argv)
{
    on_gpu = argc > 1 && !strcmp(argv[1], "cuda");
    mallopt(M_ARENA_MAX, 1); /* else chance decides how many are mapped */
    enter_scratch_folder();
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        cycles_record_the_same(kinds[i]);
    nothing_piles_up(SANITIZED ? 40 : on_gpu ? 500 : 2000, false);
    if (on_gpu)
        return checks_status();
    a_second_card_gets_only_its_own_frames();
    the_counter_wraps_on_the_way();
    nothing_piles_up(SANITIZED ? 40 : 2000, true);
    return checks_status();
}
