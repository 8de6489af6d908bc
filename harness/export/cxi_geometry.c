#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "golden/file/format.h"
#include "harness/export/export.h"

#define FIRST_PIXELS "/geometry/first_pixel"

static enum status read_all(hid_t file, const char *name, const struct shape *shape, hid_t type, void *values,
                            struct error *error)
{
    struct dataset dataset;
    TRY(dataset_open(file, name, &dataset, error));
    if (!shapes_equal(&dataset.shape, shape))
        return hdf5_locate(dataset.id,
                           FAIL(error, STATUS_BAD_INPUT, "its shape is %s, and this run's %s",
                                shape_text(&dataset.shape).text, shape_text(shape).text),
                           error);
    return dataset_read(&dataset, NULL, 0, type, values, error);
}

static enum status read_golden(hid_t file, const struct recording *recording, struct cxi_geometry *found,
                               struct error *error)
{
    struct geometry *geometry = &found->geometry;
    if (!hdf5_exists(file, FIRST_PIXELS))
        return STATUS_OK;
    *geometry =
        (struct geometry){.panels = recording->panels, .rows = recording->rows, .cols = recording->cols};
    TRY(read_all(file, FIRST_PIXELS, SHAPE(geometry->panels, 2), H5T_NATIVE_DOUBLE, geometry->first_pixel,
                 error));
    TRY(attribute_read(file, "photon_kev", H5T_NATIVE_DOUBLE, 1, &geometry->beam.photon_kev, error));
    TRY(attribute_read(file, "distance_mm", H5T_NATIVE_DOUBLE, 1, &geometry->beam.distance, error));
    return attribute_read(file, "pitch_mm", H5T_NATIVE_DOUBLE, 1, &geometry->pitch, error);
}

enum status cxi_geometry_find(const struct exporter *exporter, struct cxi_geometry *found,
                              struct error *error)
{
    const struct export_request *request = exporter->request;
    const struct recording *recording = &exporter->decoder.recording;
    const struct provenance *provenance = &exporter->provenance;
    if (!request->detector) {
        memcpy(found->origin, provenance->path, sizeof found->origin);
        return provenance->golden
                   ? read_golden(golden_reader_file(provenance->golden), recording, found, error)
                   : STATUS_OK;
    }
    struct detector detector;
    TRY(detector_load(request->detector, &detector, error));
    snprintf(found->origin, PATH_MAX, "the options%s",
             recording->panels > 1 ? "; panels after the first stand as in the sfx scene, so move them" : "");
    return geometry_init(&found->geometry, request->beam, &detector, recording->panels, LAYOUT_WIDE_ANGLE,
                         error);
}

static void print_geometry(const struct cxi_geometry *found, bool has_mask, FILE *to)
{
    const struct geometry *geometry = &found->geometry;
    fprintf(to,
            "; Written by beamrig export. Values are in keV.\n"
            "photon_energy = %.10g eV\nclen = %.10g m\nres = %.10g\nadu_per_eV = 0.001\n\n"
            "data = " CXI_FRAMES "\ndim0 = %%\ndim1 = ss\ndim2 = fs\n"
            "peak_list = " CXI_PEAKS "\npeak_list_type = cxi\n",
            geometry->beam.photon_kev * 1000, geometry->beam.distance / 1000, 1000 / geometry->pitch);
    if (has_mask)
        fputs("mask0_data = " CXI_MASK "\nmask0_goodbits = 0x1\nmask0_badbits = 0x0\n", to);
    for (uint32_t p = 0; p < geometry->panels; p++) {
        const struct point *centre = &geometry->first_pixel[p];
        fprintf(to, "\np%u/min_fs = 0\np%u/max_fs = %u\n", p, p, geometry->cols - 1);
        fprintf(to, "p%u/min_ss = %u\np%u/max_ss = %u\n", p, p * geometry->rows, p,
                (p + 1) * geometry->rows - 1);
        fprintf(to, "p%u/fs = +1.0x\np%u/ss = +1.0y\n", p, p);
        fprintf(to, "p%u/corner_x = %.6f\np%u/corner_y = %.6f\n", p, centre->x / geometry->pitch - 0.5, p,
                centre->y / geometry->pitch - 0.5);
    }
}

enum status cxi_geometry_write(const struct cxi_geometry *found, bool has_mask, const char *path,
                               struct error *error)
{
    char *text = NULL;
    size_t size;
    FILE *memory = open_memstream(&text, &size);
    if (!memory)
        return FAIL_NO_MEMORY(error);
    print_geometry(found, has_mask, memory);
    enum status status = fclose(memory) ? FAIL_NO_MEMORY(error) : file_write(path, text, size, error);
    free(text);
    return status;
}
