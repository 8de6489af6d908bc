/* Our own layout, under /entry. */
#include <stdlib.h>

#include "golden/file/table.h"
#include "harness/export/export.h"

/* A group of frames and their timestamps. */
struct stack {
    hid_t type;
    struct dataset frames, timestamps;
};

struct decision_row {
    uint64_t timestamp;
    struct recorded_decision decision;
};

struct peak_row {
    uint64_t event;
    struct listed_peak listed;
};

struct state {
    struct stack written, prescaled;
    struct table *decisions, *decided_origins, *peaks; /* NULL where the run has none */
};

static enum status create_stack(const struct exporter *exporter, const char *frames, const char *timestamps,
                                hid_t type, struct stack *stack, struct error *error)
{
    const struct recording *recording = &exporter->decoder.recording;
    stack->type = type;
    TRY(dataset_create(exporter->file, frames, type,
                       SHAPE(0, recording->panels, recording->rows, recording->cols),
                       SHAPE(1, 1, recording->rows, recording->cols), &stack->frames, error));
    return dataset_create(exporter->file, timestamps, H5T_NATIVE_UINT64, SHAPE(0), SHAPE(NUMBERS_PER_CHUNK),
                          &stack->timestamps, error);
}

static enum status begin(struct exporter *exporter, struct error *error)
{
    const struct recording *recording = &exporter->decoder.recording;
    struct state *state = exporter->state;
    const struct column decisions[] = {
        {"/entry/trigger/timestamp", H5T_NATIVE_UINT64, offsetof(struct decision_row, timestamp)},
        {"/entry/trigger/keep", H5T_NATIVE_UINT8, offsetof(struct decision_row, decision.keep)},
        {"/entry/trigger/score", H5T_NATIVE_UINT64, offsetof(struct decision_row, decision.score)},
        {0},
    };
    const struct column peaks[] = {
        {"/entry/peaks/event", H5T_NATIVE_UINT64, offsetof(struct peak_row, event)},
        {"/entry/peaks/panel", H5T_NATIVE_UINT32, offsetof(struct peak_row, listed.panel)},
        {"/entry/peaks/row", H5T_NATIVE_UINT32, offsetof(struct peak_row, listed.peak.row)},
        {"/entry/peaks/col", H5T_NATIVE_UINT32, offsetof(struct peak_row, listed.peak.col)},
        {"/entry/peaks/intensity", H5T_NATIVE_FLOAT, offsetof(struct peak_row, listed.peak.intensity)},
        {"/entry/peaks/snr", H5T_NATIVE_FLOAT, offsetof(struct peak_row, listed.peak.snr)},
        {0},
    };
    if (recording_has_trigger(recording)) {
        TRY(table_create(exporter->file, decisions, &state->decisions, error));
        TRY(provenance_create_table(&exporter->provenance, exporter->file, "/entry/trigger/source",
                                    &state->decided_origins, error));
    }
    if (recording_lists_peaks(recording))
        TRY(table_create(exporter->file, peaks, &state->peaks, error));
    const struct provenance *provenance = &exporter->provenance;
    TRY(dataset_save(exporter->file, "/entry/data/mask", H5T_NATIVE_UINT8,
                     SHAPE(recording->panels, recording->rows, recording->cols), provenance->mask, error));
    const bool holds_words = codec_facts(recording->codec)->holds_words;
    TRY(create_stack(exporter, "/entry/data/data", "/entry/data/timestamp",
                     holds_words ? H5T_NATIVE_UINT16 : H5T_NATIVE_FLOAT, &state->written, error));
    return holds_words ? STATUS_OK : attribute_write_text(state->written.frames.id, "units", "keV", error);
}

static enum status add_frame(const struct exporter *exporter, struct stack *stack, struct error *error)
{
    TRY(dataset_append(&stack->frames, 1, stack->type, exporter->pixels, error));
    return dataset_append(&stack->timestamps, 1, H5T_NATIVE_UINT64, &exporter->decoder.timestamp, error);
}

static enum status add(struct exporter *exporter, struct error *error)
{
    const struct decoder *decoder = &exporter->decoder;
    struct state *state = exporter->state;
    if (decoder->has_score) {
        TRY(table_add(state->decisions, &(struct decision_row){decoder->timestamp, decoder->decision},
                      error));
        TRY(provenance_add(&exporter->provenance, decoder->timestamp, state->decided_origins, error));
    }
    if (decoder->fate != EVENT_WRITTEN)
        return STATUS_OK;
    for (size_t i = 0; i < decoder->peak_count; i++)
        TRY(table_add(state->peaks, &(struct peak_row){exporter->written, decoder->peaks[i]}, error));
    TRY(add_frame(exporter, &state->written, error));
    if (!decoder->has_raw)
        return STATUS_OK;
    if (!state->prescaled.type)
        TRY(create_stack(exporter, "/entry/prescaled/data", "/entry/prescaled/timestamp", H5T_NATIVE_UINT16,
                         &state->prescaled, error));
    TRY(decoder_raw(decoder, exporter->pixels, error));
    return add_frame(exporter, &state->prescaled, error);
}

static enum status end(struct exporter *exporter, struct error *error)
{
    struct state *state = exporter->state;
    if (state->decisions)
        TRY(table_flush(state->decisions, error));
    if (state->decided_origins)
        TRY(table_flush(state->decided_origins, error));
    return state->peaks ? table_flush(state->peaks, error) : STATUS_OK;
}

static enum status report(const struct exporter *exporter, struct error *error)
{
    (void)error;
    const struct state *state = exporter->state;
    printf("%s: /entry/data/data is %s, decoded from %s\n", exporter->request->out,
           shape_text(&state->written.frames.shape).text, exporter->decoder.recording.algorithm);
    return STATUS_OK;
}

static void release(void *state)
{
    free(((struct state *)state)->decisions);
    free(((struct state *)state)->decided_origins);
    free(((struct state *)state)->peaks);
}

const struct export_format export_hdf5 = {sizeof(struct state), "/entry", begin, add, end, report, release};
