/* CXI as Cheetah writes it and CrystFEL reads it: the panels one below the other, and a row of peaks an
 * event. */
#include <inttypes.h>
#include <stdlib.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/io/outputs.h"
#include "golden/reference/triggers.h"
#include "harness/export/export.h"

#define JOULES_PER_KEV 1.602176634e-16

enum {
    CXI_VERSION = 150,
    PEAK_COLUMNS = 4,
};

static const char *const column_names[PEAK_COLUMNS] = {CXI_PEAKS "/peakXPosRaw", CXI_PEAKS "/peakYPosRaw",
                                                       CXI_PEAKS "/peakTotalIntensity", CXI_PEAKS "/peakSNR"};

struct state {
    struct dataset frames, timestamps, counts, columns[PEAK_COLUMNS];
    size_t width; /* of a row of peaks */
    float *rows;  /* (PEAK_COLUMNS, width) */
    uint32_t count;
    uint64_t total;
    struct cxi_geometry geometry;
    struct output *geometry_file;
    char geometry_path[PATH_MAX];
};

static enum status save_real(hid_t file, const char *name, double value, struct error *error)
{
    return dataset_save(file, name, H5T_NATIVE_DOUBLE, SHAPE(1), &value, error);
}

static enum status save_geometry(const struct exporter *exporter, struct error *error)
{
    const char *out = exporter->request->out;
    struct state *state = exporter->state;
    const struct geometry *geometry = &state->geometry.geometry;
    TRY(cxi_geometry_find(exporter, &state->geometry, error));
    const double photon_kev = geometry->panels ? geometry->beam.photon_kev : exporter->provenance.photon_kev;
    if (photon_kev > 0)
        TRY(save_real(exporter->file, "/entry_1/instrument_1/source_1/energy", photon_kev * JOULES_PER_KEV,
                      error));
    if (!geometry->panels)
        return STATUS_OK;
    TRY(text_format(state->geometry_path, PATH_MAX, error, "%.*s.geom", (int)(strrchr(out, '.') - out), out));
    TRY(output_claim(&exporter->request->guard, state->geometry_path, &output_geometry, &state->geometry_file,
                     error));
    TRY(cxi_geometry_write(&state->geometry, exporter->provenance.mask, state->geometry_file->draft, error));
    return save_real(exporter->file, "/entry_1/instrument_1/detector_1/distance",
                     geometry->beam.distance / 1000, error);
}

static enum status check_run(const struct export_request *request, const struct recording *recording,
                             struct error *error)
{
    if (codec_facts(recording->codec)->holds_words)
        return FAIL(error, STATUS_BAD_INPUT,
                    "CXI holds calibrated frames, and %s holds raw words; export them as HDF5, and calibrate "
                    "that with 'beamrig run --replay FILE.h5 --constants FILE --codec calib'",
                    recording->algorithm);
    if (recording_lists_peaks(recording) && request->peak_option)
        return FAIL(error, STATUS_BAD_INPUT, "--%s is for a run without peak lists, and this one has its own",
                    request->peak_option);
    return STATUS_OK;
}

static enum status begin(struct exporter *exporter, struct error *error)
{
    const struct recording *recording = &exporter->decoder.recording;
    struct state *state = exporter->state;
    const hid_t file = exporter->file;
    TRY(check_run(exporter->request, recording, error));
    TRY(save_geometry(exporter, error));
    TRY(dataset_save(file, CXI_MASK, H5T_NATIVE_UINT8,
                     SHAPE((hsize_t)recording->panels * recording->rows, recording->cols),
                     exporter->provenance.mask, error));
    state->width = (size_t)recording->panels * PEAKS_MAX;
    if (!(state->rows = malloc(PEAK_COLUMNS * state->width * sizeof *state->rows)))
        return FAIL_NO_MEMORY(error);
    TRY(dataset_save(file, "/cxi_version", H5T_NATIVE_INT32, SHAPE(1), &(int32_t){CXI_VERSION}, error));
    for (size_t i = 0; i < PEAK_COLUMNS; i++)
        TRY(dataset_create(file, column_names[i], H5T_NATIVE_FLOAT, SHAPE(0, state->width),
                           SHAPE(1, state->width), &state->columns[i], error));
    TRY(dataset_create(file, CXI_PEAKS "/nPeaks", H5T_NATIVE_INT32, SHAPE(0), SHAPE(NUMBERS_PER_CHUNK),
                       &state->counts, error));
    TRY(dataset_create(file, "/entry_1/data_1/timestamp", H5T_NATIVE_UINT64, SHAPE(0),
                       SHAPE(NUMBERS_PER_CHUNK), &state->timestamps, error));
    TRY(dataset_create(file, CXI_FRAMES, H5T_NATIVE_FLOAT,
                       SHAPE(0, (hsize_t)recording->panels * recording->rows, recording->cols),
                       SHAPE(1, recording->rows, recording->cols), &state->frames, error));
    return attribute_write_text(state->frames.id, "units", "keV", error);
}

/* Whole numbers are pixels' centres, as in Cheetah. CrystFEL adds the half. */
static void list_peak(struct state *state, uint32_t first_row, const struct peak *peak)
{
    const float values[PEAK_COLUMNS] = {(float)peak->col, (float)(first_row + peak->row), peak->intensity,
                                        peak->snr};
    for (size_t i = 0; i < PEAK_COLUMNS; i++)
        state->rows[i * state->width + state->count] = values[i];
    state->count++;
}

static enum status find_peaks(const struct exporter *exporter, uint32_t panel, struct error *error)
{
    const struct recording *recording = &exporter->decoder.recording;
    const struct peak_settings settings = exporter->request->peaks;
    struct peak peaks[PEAKS_MAX];
    uint32_t count;
    TRY(reference_peaks(&settings, (const float *)exporter->pixels + panel * recording_pixels(recording),
                        recording->rows, recording->cols, peaks, &count, error));
    for (uint32_t i = 0; i < count && i < PEAKS_MAX; i++)
        list_peak(exporter->state, panel * recording->rows, &peaks[i]);
    return STATUS_OK;
}

static enum status add(struct exporter *exporter, struct error *error)
{
    const struct decoder *decoder = &exporter->decoder;
    const struct recording *recording = &decoder->recording;
    struct state *state = exporter->state;
    if (decoder->fate != EVENT_WRITTEN)
        return STATUS_OK;
    state->count = 0;
    memset(state->rows, 0, PEAK_COLUMNS * state->width * sizeof *state->rows);
    for (size_t i = 0; i < decoder->peak_count; i++)
        list_peak(state, decoder->peaks[i].panel * recording->rows, &decoder->peaks[i].peak);
    for (uint32_t panel = 0; !recording_lists_peaks(recording) && panel < recording->panels; panel++)
        TRY(find_peaks(exporter, panel, error));
    state->total += state->count;
    for (size_t i = 0; i < PEAK_COLUMNS; i++)
        TRY(dataset_append(&state->columns[i], 1, H5T_NATIVE_FLOAT, state->rows + i * state->width, error));
    TRY(dataset_append(&state->counts, 1, H5T_NATIVE_UINT32, &state->count, error));
    TRY(dataset_append(&state->timestamps, 1, H5T_NATIVE_UINT64, &decoder->timestamp, error));
    return dataset_append(&state->frames, 1, H5T_NATIVE_FLOAT, exporter->pixels, error);
}

static enum status report(const struct exporter *exporter, struct error *error)
{
    const struct recording *recording = &exporter->decoder.recording;
    const struct state *state = exporter->state;
    printf("%s: " CXI_FRAMES " is %s, decoded from %s, with %" PRIu64 " peaks %s\n", exporter->request->out,
           shape_text(&state->frames.shape).text, recording->algorithm, state->total,
           recording_lists_peaks(recording) ? "that the pipeline listed" : "found in the decoded frames");
    if (!state->geometry_path[0]) {
        log_line("no geometry file was written: give --golden with a geometry, or --detector, --distance, "
                 "--photon-energy and --beam-pixel");
        return STATUS_OK;
    }
    TRY(output_keep(state->geometry_file, error));
    printf("%s: CrystFEL's geometry, from %s\n", state->geometry_path, state->geometry.origin);
    return STATUS_OK;
}

static void release(void *state)
{
    free(((struct state *)state)->rows);
}

const struct export_format export_cxi = {sizeof(struct state), "/entry_1", begin, add, NULL, report, release};
