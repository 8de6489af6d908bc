/* Decodes and compares panels a queue at a time, on the GPU or on the workers. Each worker reads its own
 * golden panel, so that one reads while the others compute. */
#include <math.h>
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/util.h"
#include "common/io/hdf5.h"
#include "golden/check/compare.h"
#include "golden/reference/roibin.h"
#include "harness/verify/verifier.h"

#define QUEUE_BYTES (256 * MIB)

enum {
    JOBS_PER_WORKER = 4
};

struct job {
    uint64_t event, frame;
    uint32_t panel;
    bool prescaled; /* the raw words that come besides the codec's stream */
    bool *wrong;
    struct stage_window window;
    uint8_t *stream; /* a copy, since the reader moves on */
    size_t stream_size, stream_capacity;

    enum status status;
    struct error error;
    struct stream_findings findings;
    bool knows_word; /* in the findings */
};

/* A worker's images, of words or of values. */
struct images {
    void *expected, *decoded;
    float *calibrated; /* what roibin's promise is made from */
    uint8_t *exact;    /* 1 in roibin's boxes, and where photon broke its promise */
};

struct pixel_check {
    enum status status; /* of a job that could not be done */
    struct error error;
    struct job sample;
    struct images *images;  /* by worker */
    struct gpu_item *items; /* by job */
    unsigned workers;
    size_t queued, job_count;
    struct job jobs[];
};

enum status pixels_create(struct verifier *verifier)
{
    size_t pixels = recording_pixels(&verifier->recording);
    unsigned workers = workers_count(verifier->request->workers);
    size_t count = verifier->gpu ? gpu_batch(verifier->gpu)->most_frames
                                 : clamp_u64(QUEUE_BYTES / (pixels * sizeof(float)), 1,
                                             (uint64_t)JOBS_PER_WORKER * workers);
    struct pixel_check *check = verifier->pixels = calloc(1, sizeof *check + count * sizeof *check->jobs);
    if (!check || !(check->images = calloc(workers, sizeof *check->images)) ||
        !(check->items = calloc(count, sizeof *check->items)))
        return FAIL_NO_MEMORY(verifier->error);
    check->job_count = count;
    check->workers = workers;
    for (struct images *images = check->images; images < check->images + workers; images++) {
        *images = (struct images){malloc(pixels * sizeof(float)), malloc(pixels * sizeof(float)),
                                  malloc(pixels * sizeof(float)), calloc(pixels, 1)};
        if (!images->expected || !images->decoded || !images->calibrated || !images->exact)
            return FAIL_NO_MEMORY(verifier->error);
    }
    return STATUS_OK;
}

void pixels_destroy(struct pixel_check *check)
{
    if (!check)
        return;
    for (size_t i = 0; i < check->job_count; i++)
        free(check->jobs[i].stream);
    for (unsigned i = 0; i < check->workers; i++) {
        free(check->images[i].expected);
        free(check->images[i].decoded);
        free(check->images[i].calibrated);
        free(check->images[i].exact);
    }
    free(check->sample.stream);
    free(check->images);
    free(check->items);
    free(check);
}

static bool holds_words(const struct verifier *verifier, const struct job *job)
{
    return job->prescaled || codec_facts(verifier->recording.codec)->holds_words;
}

static enum status make_images(const struct verifier *verifier, const struct job *job,
                               const struct images *images, struct error *error)
{
    const struct recording *recording = &verifier->recording;
    if (job->prescaled)
        TRY(event_decode_raw(recording, job->panel, &(struct panel_stream){job->stream, job->stream_size},
                             images->decoded, error));
    else
        TRY(decode_stream(&recording->layouts[job->panel], job->stream, job->stream_size, images->decoded,
                          error));
    if (holds_words(verifier, job))
        return golden_read_words(verifier->golden, job->frame, job->panel, images->expected, error);
    if (verifier->stage)
        return stage_expect(verifier, &job->window, job->panel, images->expected, error);
    if (!codec_facts(recording->codec)->keeps_boxes)
        return golden_read_values(verifier->golden, job->frame, job->panel, images->expected, error);
    TRY(golden_read_values(verifier->golden, job->frame, job->panel, images->calibrated, error));
    const struct twin_panel *twin = &twins_of(verifier, job->frame)[job->panel];
    roibin_promise(images->calibrated, recording->rows, recording->cols, twin->peaks, twin->peak_count,
                   recording->selection.roi_radius, recording->selection.bin, images->expected,
                   images->exact);
    return STATUS_OK;
}

struct pixel_promise pixels_promise(const struct verifier *verifier)
{
    const struct verdict *verdict = verifier->verdict;
    const struct selection *selection = &verifier->recording.selection;
    return (struct pixel_promise){verdict->error_bound, verdict->photon, verdict->stage_tolerance,
                                  selection->roi_radius, selection->bin};
}

static void run_job(void *context, size_t item, unsigned worker)
{
    const struct verifier *verifier = context;
    struct job *job = &verifier->pixels->jobs[item];
    const struct images *images = &verifier->pixels->images[worker];
    job->knows_word = false;
    job->status = make_images(verifier, job, images, &job->error);
    if (job->status)
        return;
    size_t pixels = recording_pixels(&verifier->recording);
    const struct pixel_promise promise = pixels_promise(verifier);
    job->findings = holds_words(verifier, job)
                        ? compare_words(images->expected, images->decoded, pixels)
                        : compare_values(&promise, images->expected, images->decoded, images->exact, pixels);
    const void *original =
        codec_facts(verifier->recording.codec)->keeps_boxes ? images->calibrated : images->expected;
    if (!job->prescaled)
        job->status = fidelity_take_panel(verifier, job->event, job->panel, original, images->decoded,
                                          images->exact, &job->error);
}

/* The metrics take the GPU's decoded panel beside the golden one. */
static enum status pass_to_fidelity(const struct verifier *verifier, const struct job *job, uint32_t index,
                                    struct error *error)
{
    const struct images *images = verifier->pixels->images;
    TRY(gpu_fetch_images(verifier, index, images->decoded, images->exact, error));
    TRY(holds_words(verifier, job)
            ? golden_read_words(verifier->golden, job->frame, job->panel, images->expected, error)
            : golden_read_values(verifier->golden, job->frame, job->panel, images->expected, error));
    return fidelity_take_panel(verifier, job->event, job->panel, images->expected, images->decoded,
                               images->exact, error);
}

/* Only the CPU's decoder can say what is wrong with a stream. */
static void take_findings(struct verifier *verifier, size_t number, uint32_t index)
{
    const struct check_batch *batch = gpu_batch(verifier->gpu);
    const struct frame_findings *findings = &batch->findings[index];
    struct job *job = &verifier->pixels->jobs[number];
    job->findings = job->prescaled ? findings->raw : findings->stream;
    job->knows_word = batch->frames[index].words;
    job->status = STATUS_OK;
    if (job->findings.is_malformed) {
        run_job(verifier, number, 0);
        if (!job->status)
            job->status = FAIL(&job->error, STATUS_HOST,
                               "event %" PRIu64 ", panel %u: the GPU refused a stream that the CPU decodes; "
                               "verify with --backend cpu",
                               job->event, job->panel);
        return;
    }
    verifier->verdict->streams_left_to_host += findings->was_decoded_on_host;
    if (!job->prescaled && fidelity_wants(verifier, job->event) && !fidelity_stays_on_gpu(verifier))
        job->status = pass_to_fidelity(verifier, job, index, &job->error);
}

static bool is_measured_on_gpu(const struct verifier *verifier, const struct job *job)
{
    return !job->status && !job->prescaled && fidelity_wants(verifier, job->event) &&
           fidelity_stays_on_gpu(verifier);
}

/* `jobs` are those of the batch. Consecutive panels go at once, since each copy costs a wait. */
static enum status pass_on_gpu(const struct verifier *verifier, const struct job *jobs, struct error *error)
{
    const uint32_t end = gpu_batch(verifier->gpu)->count;
    for (uint32_t first = 0, count; first < end; first += count ? count : 1) {
        count = 0;
        while (first + count < end && is_measured_on_gpu(verifier, &jobs[first + count]) &&
               jobs[first + count].panel == jobs[first].panel + count)
            count++;
        if (count)
            TRY(fidelity_take_from_batch(verifier, first, count, error));
    }
    return STATUS_OK;
}

static enum status run_jobs_on_gpu(struct verifier *verifier, struct error *error)
{
    const struct pixel_check *check = verifier->pixels;
    const struct check_batch *batch = gpu_batch(verifier->gpu);
    for (size_t i = 0; i < check->queued; i++) {
        const struct job *job = &check->jobs[i];
        check->items[i] =
            (struct gpu_item){job->frame, job->panel, job->prescaled, job->stream, job->stream_size};
    }
    for (size_t first = 0; first < check->queued; first += max_u64(batch->count, 1)) {
        TRY(gpu_check_items(verifier, check->items + first, check->queued - first, error));
        for (uint32_t i = 0; i < batch->count; i++)
            take_findings(verifier, first + i, i);
        TRY(pass_on_gpu(verifier, check->jobs + first, error));
        if (!batch->count) {
            run_job(verifier, first, 0);
            verifier->verdict->streams_left_to_host += !check->jobs[first].status;
        }
    }
    return STATUS_OK;
}

struct pixel_value {
    char text[48];
    json_t *json;
};

/* JSON has no number for NaN or infinity, and their bits matter. */
static struct pixel_value describe_pixel(uint32_t bits, bool word)
{
    struct pixel_value value;
    float energy = float_of_bits(bits);
    if (word) {
        snprintf(value.text, sizeof value.text, "word 0x%04x", bits);
        value.json = json_integer(bits);
    } else if (isfinite(energy)) {
        snprintf(value.text, sizeof value.text, "%.9g keV", energy);
        value.json = json_real(energy);
    } else {
        snprintf(value.text, sizeof value.text, "%g (0x%08x)", energy, bits);
        value.json = json_string(value.text);
    }
    return value;
}

void pixels_report_wrong(struct verifier *verifier, uint64_t event, uint32_t panel, bool of_words,
                         const struct stream_findings *findings)
{
    const size_t at = findings->pixels.first_wrong, wrong = findings->pixels.wrong;
    int row = (int)(at / verifier->info.cols), column = (int)(at % verifier->info.cols);
    int range = word_range(&verifier->info.word, findings->word);
    struct pixel_value expected = describe_pixel(findings->expected, of_words);
    struct pixel_value found = describe_pixel(findings->found, of_words);
    struct error text;
    error_format(&text,
                 "event %" PRIu64 ", panel %u, row %d, column %d, range %d: expected %s, found %s (wrong "
                 "pixels in this panel: %zu)",
                 event, panel, row, column, range, expected.text, found.text, wrong);
    json_object_update_new(verdict_record(verifier->verdict, FAILURE_DATA, "pixels", event, text.message),
                           json_pack("{si si si si so so sI}", "panel", (int)panel, "row", row, "column",
                                     column, "range", range, "expected", expected.json, "found", found.json,
                                     "wrong_pixels", (json_int_t)wrong));
}

static enum status report_wrong_pixel(struct verifier *verifier, struct job *job)
{
    uint16_t *words = verifier->pixels->images[0].expected;
    if (!job->knows_word) {
        TRY(golden_read_words(verifier->golden, job->frame, job->panel, words, &job->error));
        job->findings.word = words[job->findings.pixels.first_wrong];
    }
    pixels_report_wrong(verifier, job->event, job->panel, holds_words(verifier, job), &job->findings);
    return STATUS_OK;
}

static void report_undecodable(struct verifier *verifier, struct job *job)
{
    error_prefix(&job->error, "event %" PRIu64 ", panel %u", job->event, job->panel);
    json_object_set_new(
        verdict_record(verifier->verdict, FAILURE_DATA, "stream", job->event, job->error.message), "panel",
        json_integer(job->panel));
}

/* The job and the sample trade their streams, so nothing is copied. */
static void offer_as_sample(struct pixel_check *check, struct job *job)
{
    const struct pixel_comparison *kept = &check->sample.findings.pixels;
    if (check->sample.stream &&
        (kept->wrong || (!job->findings.pixels.wrong && job->findings.pixels.max_error <= kept->max_error)))
        return;
    struct job spare = check->sample;
    check->sample = *job;
    *job = spare;
}

/* A failure has its message in the job. */
static enum status judge_job(struct verifier *verifier, struct job *job)
{
    *job->wrong |= job->status || job->findings.pixels.wrong;
    if (job->status == STATUS_WRONG_DATA) {
        report_undecodable(verifier, job);
        return STATUS_OK;
    }
    TRY(job->status);
    if (job->findings.pixels.wrong)
        TRY(report_wrong_pixel(verifier, job));
    if (!job->prescaled)
        verifier->verdict->max_error = fmax(verifier->verdict->max_error, job->findings.pixels.max_error);
    if (!holds_words(verifier, job)) {
        verifier->verdict->values_compared += recording_pixels(&verifier->recording);
        verifier->verdict->values_not_finite += job->findings.pixels.not_finite;
    }
    if (!job->prescaled || job->findings.pixels.wrong)
        offer_as_sample(verifier->pixels, job);
    return STATUS_OK;
}

void pixels_flush(struct verifier *verifier)
{
    struct pixel_check *check = verifier->pixels;
    if (!check || !check->queued)
        return;
    if (!verifier->gpu)
        workers_run(verifier->request->workers, check->queued, run_job, verifier);
    else if (!check->status)
        check->status = run_jobs_on_gpu(verifier, &check->error);
    for (struct job *job = check->jobs; !check->status && job < check->jobs + check->queued; job++)
        if ((check->status = judge_job(verifier, job)))
            check->error = job->error;
    check->queued = 0;
}

static enum status queue_stream(struct verifier *verifier, const struct panel_stream *stream)
{
    struct pixel_check *check = verifier->pixels;
    struct job *job = &check->jobs[check->queued];
    if (stream->size >= job->stream_capacity) {
        free(job->stream);
        job->stream = malloc(stream->size + 1);
        job->stream_capacity = job->stream ? stream->size + 1 : 0;
        if (!job->stream)
            return FAIL_NO_MEMORY(verifier->error);
    }
    memcpy(job->stream, stream->bytes, stream->size);
    job->stream_size = stream->size;
    if (++check->queued == check->job_count)
        pixels_flush(verifier);
    return STATUS_OK;
}

static enum status halt_on_failure(struct verifier *verifier)
{
    const struct pixel_check *check = verifier->pixels;
    if (check->status)
        *verifier->error = check->error;
    return check->status;
}

enum status pixels_queue(struct verifier *verifier, const struct event_part *part,
                         const struct sent_event *sent, bool *wrong)
{
    for (int prescaled = 0; prescaled <= part->has_raw; prescaled++)
        for (uint32_t panel = 0; panel < verifier->recording.panels; panel++) {
            const struct panel_stream *stream = prescaled ? &part->raw[panel] : &part->reduced[panel];
            if (!stream->bytes)
                continue;
            struct job *job = &verifier->pixels->jobs[verifier->pixels->queued];
            job->event = sent->index;
            job->frame = sent->frame;
            job->panel = panel;
            job->prescaled = prescaled;
            job->wrong = wrong;
            job->window = verifier->stage_window;
            TRY(queue_stream(verifier, stream));
        }
    return halt_on_failure(verifier);
}

static enum status write_image(const struct verifier *verifier, hid_t file, const char *name,
                               const void *pixels)
{
    const struct recording *recording = &verifier->recording;
    hid_t type = holds_words(verifier, &verifier->pixels->sample) ? H5T_NATIVE_UINT16 : H5T_NATIVE_FLOAT;
    struct dataset image;
    TRY(dataset_create(file, name, H5T_IEEE_F32LE, SHAPE(recording->rows, recording->cols), NULL, &image,
                       verifier->error));
    return dataset_write(&image, NULL, 0, type, pixels, verifier->error);
}

static enum status write_sample(const struct verifier *verifier, hid_t file, struct error *error)
{
    const struct job *sample = &verifier->pixels->sample;
    const struct images *images = &verifier->pixels->images[0];
    TRY(make_images(verifier, sample, images, error));
    TRY(write_image(verifier, file, "expected", images->expected));
    TRY(write_image(verifier, file, "decoded", images->decoded));
    TRY(attribute_write(file, "event", H5T_NATIVE_UINT64, 1, &sample->event, error));
    TRY(attribute_write(file, "panel", H5T_NATIVE_UINT32, 1, &sample->panel, error));
    TRY(attribute_write_text(file, "unit", verdict_unit(holds_words(verifier, sample)), error));
    TRY(fidelity_write_worst(verifier, file));
    return hdf5_flush(file, error);
}

enum status pixels_finish(struct verifier *verifier)
{
    if (!verifier->pixels)
        return STATUS_OK;
    pixels_flush(verifier);
    TRY(halt_on_failure(verifier));
    if (!verifier->pixels->sample.stream || !verifier->request->sample_path)
        return STATUS_OK;
    if (codec_facts(verifier->recording.codec)->keeps_boxes)
        TRY(twins_prepare(verifier, verifier->pixels->sample.frame));
    hid_t file;
    enum status status = hdf5_create(verifier->request->sample_path, &file, verifier->error);
    status = status ? status : write_sample(verifier, file, verifier->error);
    hdf5_close(file);
    if (status)
        file_discard(verifier->request->sample_path);
    return status;
}
