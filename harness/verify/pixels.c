/* Decodes and compares panels on the workers, a queue at a time. Only the calling thread touches HDF5. */
#include <math.h>
#include <stdlib.h>

#include "common/hdf5.h"
#include "common/util.h"
#include "harness/verify/compare.h"
#include "harness/verify/verifier.h"

#define QUEUE_BYTES (256 * MIB)

enum {
    JOBS_PER_WORKER = 4
};

struct job {
    uint64_t event;
    uint32_t panel;
    uint8_t *stream; /* a copy, since the reader moves on */
    size_t stream_size, stream_capacity;
    uint16_t *words;
    float *calibrated;
    void *decoded;

    enum status status;
    struct error error;
    struct comparison result;
};

struct pixel_check {
    const struct recording *recording;
    double bound;
    enum status status; /* of a decoder that could not work */
    struct error error;
    struct job sample;
    bool has_sample;
    size_t queued, job_count;
    struct job jobs[];
};

static bool job_allocate(struct job *job, size_t pixels)
{
    job->words = malloc(pixels * sizeof *job->words);
    job->calibrated = malloc(pixels * sizeof *job->calibrated);
    job->decoded = malloc(pixels * sizeof(float));
    return job->words && job->calibrated && job->decoded;
}

static void job_free(struct job *job)
{
    free(job->stream);
    free(job->words);
    free(job->calibrated);
    free(job->decoded);
}

enum status pixels_create(struct verifier *verifier)
{
    size_t pixels = recording_pixels(&verifier->recording);
    uint64_t job_bytes = pixels * (sizeof(uint16_t) + 3 * sizeof(float));
    size_t count = clamp_u64(QUEUE_BYTES / job_bytes, 1,
                             (uint64_t)JOBS_PER_WORKER * workers_count(verifier->request->workers));
    struct pixel_check *check = verifier->pixels = calloc(1, sizeof *check + count * sizeof *check->jobs);
    if (!check)
        return FAIL_NO_MEMORY(verifier->error);
    check->recording = &verifier->recording;
    check->bound = verifier->verdict->error_bound;
    check->job_count = count;
    bool allocated = job_allocate(&check->sample, pixels);
    for (size_t i = 0; i < count; i++)
        allocated &= job_allocate(&check->jobs[i], pixels);
    return allocated ? STATUS_OK : FAIL_NO_MEMORY(verifier->error);
}

void pixels_destroy(struct pixel_check *check)
{
    if (!check)
        return;
    for (size_t i = 0; i < check->job_count; i++)
        job_free(&check->jobs[i]);
    job_free(&check->sample);
    free(check);
}

static void run_job(void *context, size_t item, unsigned worker)
{
    (void)worker;
    struct pixel_check *check = context;
    struct job *job = &check->jobs[item];
    const struct stream_layout *layout = &check->recording->layouts[job->panel];
    size_t pixels = recording_pixels(check->recording);
    job->status = decode_stream(layout, job->stream, job->stream_size, job->decoded, &job->error);
    if (job->status)
        return;
    job->result = codec_holds_words(layout->codec)
                      ? compare_words(job->words, job->decoded, pixels)
                      : compare_values(job->calibrated, job->decoded, pixels, check->bound);
}

struct pixel_value {
    char text[48];
    json_t *json;
};

static struct pixel_value describe_word(uint16_t word)
{
    struct pixel_value value = {.json = json_integer(word)};
    snprintf(value.text, sizeof value.text, "word 0x%04x", word);
    return value;
}

/* JSON has no number for NaN or infinity, and their bits matter. */
static struct pixel_value describe_energy(float energy)
{
    struct pixel_value value;
    if (isfinite(energy))
        snprintf(value.text, sizeof value.text, "%.9g keV", energy);
    else
        snprintf(value.text, sizeof value.text, "%g (0x%08x)", energy, bits_of_float(energy));
    value.json = isfinite(energy) ? json_real(energy) : json_string(value.text);
    return value;
}

static void report_wrong_pixel(struct verifier *verifier, const struct job *job)
{
    const struct word_layout *layout = &verifier->info.word;
    size_t at = job->result.first_wrong;
    int row = (int)(at / verifier->info.cols), column = (int)(at % verifier->info.cols);
    int range =
        layout->range_of_code[job->words[at] >> layout->range_shift & ((1u << layout->range_bits) - 1)];
    bool words = codec_holds_words(verifier->recording.codec);
    struct pixel_value expected =
        words ? describe_word(job->words[at]) : describe_energy(job->calibrated[at]);
    struct pixel_value found = words ? describe_word(((const uint16_t *)job->decoded)[at])
                                     : describe_energy(((const float *)job->decoded)[at]);
    struct error text;
    error_format(&text,
                 "event %" PRIu64 ", panel %u, row %d, column %d, range %d: expected %s, found %s (wrong "
                 "pixels in this panel: %zu)",
                 job->event, job->panel, row, column, range, expected.text, found.text, job->result.wrong);
    json_object_update_new(verdict_record(verifier->verdict, "pixels", job->event, text.message),
                           json_pack("{si si si si so so sI}", "panel", (int)job->panel, "row", row, "column",
                                     column, "range", range, "expected", expected.json, "found", found.json,
                                     "wrong_pixels", (json_int_t)job->result.wrong));
}

static void report_undecodable(struct verifier *verifier, struct job *job)
{
    error_prefix(&job->error, "event %" PRIu64 ", panel %u", job->event, job->panel);
    json_object_set_new(verdict_record(verifier->verdict, "stream", job->event, job->error.message), "panel",
                        json_integer(job->panel));
}

/* The job and the sample trade their buffers, so nothing is copied. */
static void offer_as_sample(struct pixel_check *check, struct job *job)
{
    const struct comparison *kept = &check->sample.result;
    if (check->has_sample &&
        (kept->wrong || (!job->result.wrong && job->result.max_error <= kept->max_error)))
        return;
    struct job spare = check->sample;
    check->sample = *job;
    *job = spare;
    check->has_sample = true;
}

void pixels_flush(struct verifier *verifier)
{
    struct pixel_check *check = verifier->pixels;
    if (!check || !check->queued)
        return;
    workers_run(verifier->request->workers, check->queued, run_job, check);
    for (struct job *job = check->jobs; job < check->jobs + check->queued; job++) {
        if (job->status == STATUS_WRONG_DATA) {
            report_undecodable(verifier, job);
        } else if (job->status) {
            check->status = job->status;
            check->error = job->error;
        } else {
            verifier->verdict->max_error = fmax(verifier->verdict->max_error, job->result.max_error);
            if (job->result.wrong)
                report_wrong_pixel(verifier, job);
            offer_as_sample(check, job);
        }
    }
    check->queued = 0;
}

static enum status copy_stream(struct job *job, const struct panel_stream *stream, struct error *error)
{
    if (stream->size >= job->stream_capacity) {
        free(job->stream);
        job->stream = malloc(stream->size + 1);
        job->stream_capacity = job->stream ? stream->size + 1 : 0;
        if (!job->stream)
            return FAIL_NO_MEMORY(error);
    }
    memcpy(job->stream, stream->bytes, stream->size);
    job->stream_size = stream->size;
    return STATUS_OK;
}

enum status pixels_queue(struct verifier *verifier, const struct panel_stream *streams, uint64_t event,
                         uint64_t frame)
{
    struct pixel_check *check = verifier->pixels;
    for (uint32_t panel = 0; panel < verifier->recording.panels; panel++) {
        struct job *job = &check->jobs[check->queued];
        job->event = event;
        job->panel = panel;
        TRY(copy_stream(job, &streams[panel], verifier->error));
        TRY(golden_read_panel(verifier->golden, frame, panel, job->words, job->calibrated, verifier->error));
        if (++check->queued == check->job_count)
            pixels_flush(verifier);
    }
    verifier->verdict->events_decoded++;
    return STATUS_OK;
}

static enum status write_image(hid_t file, const char *name, const struct recording *recording,
                               const void *pixels, struct error *error)
{
    struct dataset image;
    TRY(dataset_create(file, name, H5T_IEEE_F32LE, SHAPE(recording->rows, recording->cols), NULL, &image,
                       error));
    return dataset_write(&image, NULL, 0,
                         codec_holds_words(recording->codec) ? H5T_NATIVE_UINT16 : H5T_NATIVE_FLOAT, pixels,
                         error);
}

static enum status write_sample(const struct verifier *verifier, hid_t file, struct error *error)
{
    const struct recording *recording = &verifier->recording;
    const struct job *sample = &verifier->pixels->sample;
    const void *expected = codec_holds_words(recording->codec) ? (void *)sample->words : sample->calibrated;
    TRY(write_image(file, "expected", recording, expected, error));
    TRY(write_image(file, "decoded", recording, sample->decoded, error));
    TRY(attribute_write(file, "event", H5T_NATIVE_UINT64, 1, &sample->event, error));
    TRY(attribute_write(file, "panel", H5T_NATIVE_UINT32, 1, &sample->panel, error));
    TRY(attribute_write_text(file, "unit", verifier->verdict->unit, error));
    return hdf5_flush(file, error);
}

enum status pixels_finish(struct verifier *verifier)
{
    const struct pixel_check *check = verifier->pixels;
    pixels_flush(verifier);
    if (check && check->status) {
        *verifier->error = check->error;
        return check->status;
    }
    if (!check || !check->has_sample || !verifier->request->sample_path)
        return STATUS_OK;
    hid_t file;
    TRY(hdf5_create(verifier->request->sample_path, &file, verifier->error));
    enum status status = write_sample(verifier, file, verifier->error);
    hdf5_close(file);
    return status;
}
