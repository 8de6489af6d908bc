/* HDF5 in any layout, with the masks and photon energy that CXI, NXmx and smalldata_tools keep beside frames.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/util.h"
#include "emulator/replay/hdf5_search.h"
#include "emulator/scenes/geometry.h"

enum {
    FRAMES_PER_OPENING = 128 /* a virtual dataset keeps every source open, and reads fill once it cannot */
};

struct hdf5_frames {
    const struct replay_contents *contents;
    hid_t file;
    char name[PATH_MAX];
    uint64_t members; /* of the series in the group `name`; 0 for a single dataset */

    char open_name[PATH_MAX];
    struct dataset dataset;
    uint64_t member, first, count; /* which one is open, and its frames */
    uint64_t reads;

    struct dataset mask;
    bool mask_by_frame, mask_is_of_good;
    uint8_t *bad;
};

static bool claims(const char *path)
{
    return path_has_suffix(path, "h5|hdf5|cxi|nxs") || hdf5_is_file(path);
}

static herr_t note_member(hid_t group, const char *name, const H5L_info_t *link, void *members)
{
    (void)group;
    (void)link;
    *(uint64_t *)members = max_u64(*(uint64_t *)members, hdf5_series_number(name));
    return 0;
}

static enum status open_member(struct hdf5_frames *self, uint64_t member, struct replay_contents *found,
                               struct error *error)
{
    if (self->dataset.id > 0)
        H5Dclose(self->dataset.id);
    self->dataset.id = 0;
    TRY(self->members ? text_format(self->open_name, PATH_MAX, error, "%s/" SERIES_NAME "%0*" PRIu64,
                                    self->name, SERIES_DIGITS, member + 1)
                      : text_format(self->open_name, PATH_MAX, error, "%s", self->name));
    TRY(dataset_open(self->file, self->open_name, &self->dataset, error));
    struct number_type type = dataset_type(self->dataset.id);
    /* HDF5 widens float16 itself. */
    type.bytes = type.kind == 'f' ? max_u64(type.bytes, 4) : type.bytes;
    TRY(hdf5_locate(self->dataset.id, contents_of_shape(type, &self->dataset.shape, found, error), error));
    self->first = member ? self->first + self->count : 0;
    self->count = found->frames;
    self->member = member;
    return STATUS_OK;
}

static enum status open_next_member(struct hdf5_frames *self, struct error *error)
{
    const struct replay_contents *first = self->contents;
    struct replay_contents next;
    TRY(open_member(self, self->member + 1, &next, error));
    if (next.type.kind == first->type.kind && next.type.bytes == first->type.bytes &&
        next.planes == first->planes && next.rows == first->rows && next.cols == first->cols)
        return STATUS_OK;
    error_format(error, "is %s %s, unlike the first of its series", number_type_text(next.type).text,
                 shape_text(&self->dataset.shape).text);
    return hdf5_locate(self->dataset.id, STATUS_BAD_INPUT, error);
}

/* The first number of a dataset; 0 if there is none. */
static double first_number(hid_t file, const char *name)
{
    struct dataset dataset;
    struct error unused;
    double value = 0;
    if (!dataset_open(file, name, &dataset, &unused) && dataset.shape.rank < 2 &&
        shape_elements(&dataset.shape, 0))
        dataset_read(&dataset, dataset.shape.rank ? SHAPE(0) : NULL, 1, H5T_NATIVE_DOUBLE, &value, &unused);
    return value;
}

static void read_metadata(const struct hdf5_frames *self, struct replay_contents *contents)
{
    char text[32];
    size_t units;
    struct error unused;
    bool stated = !attribute_read_text(self->dataset.id, "units", text, sizeof text, &unused);
    if (stated && !name_find(text, units_names, "units", &units, &unused))
        contents->units = units == UNITS_RAW ? UNITS_AUTO : (enum units)units;
    else if (stated && (contents->type.kind == 'f' || !names_equal(text, "counts")))
        memcpy(contents->other_unit, text, sizeof text);
    double wavelength = first_number(self->file, "/entry/instrument/beam/incident_wavelength");
    double kev = wavelength > 0 ? KEV_TIMES_ANGSTROM / wavelength
                                : first_number(self->file, "/LCLS/photon_energy_eV") / 1000;
    contents->photon_kev = kev >= 0.1 && kev <= 100 ? kev : 0;
}

static enum status find_mask(struct hdf5_frames *self, const struct replay_contents *contents,
                             struct error *error)
{
    enum {
        CXI,
        NXMX,
        DECTRIS,
        SMALLDATA,
        PLACES
    };
    char places[PLACES][PATH_MAX + 32] = {[NXMX] = "/entry/instrument/detector/pixel_mask",
                                          [DECTRIS] =
                                              "/entry/instrument/detector/detectorSpecific/pixel_mask"};
    const char *name = self->name + strspn(self->name, "/");
    if (!strncmp(name, "entry_", strlen("entry_")))
        snprintf(places[CXI], sizeof *places, "/%.*smask", (int)(basename(name) - name), name);
    snprintf(places[SMALLDATA], sizeof *places, "/UserDataCfg/%.*s/mask", (int)strcspn(name, "/"), name);
    const struct shape *frame = SHAPE(contents->planes, contents->rows, contents->cols);
    for (size_t i = 0; i < PLACES; i++) {
        if (!hdf5_exists(self->file, places[i]))
            continue;
        struct dataset mask;
        TRY(dataset_open(self->file, places[i], &mask, error));
        self->mask_by_frame =
            !self->members && mask.shape.rank > 2 && shapes_equal(&mask.shape, &self->dataset.shape);
        self->mask_is_of_good = i == SMALLDATA;
        /* One of another shape is for another detector, or for more than a region of this one. */
        if (self->mask_by_frame ||
            (mask.shape.rank >= 2 && mask.shape.dims[mask.shape.rank - 1] == contents->cols &&
             shape_elements(&mask.shape, 0) == shape_elements(frame, 0))) {
            self->mask = mask;
            break;
        }
    }
    return STATUS_OK;
}

static enum status open_frames(void *state, const struct replay_request *request,
                               struct replay_contents *contents, struct error *error)
{
    struct hdf5_frames *self = state;
    bool series;
    self->contents = contents;
    TRY(hdf5_open(request->path, &self->file, error));
    TRY(hdf5_find_frames(self->file, request, self->name, &series, error));
    if (series)
        H5Literate_by_name(self->file, self->name[0] ? self->name : "/", H5_INDEX_NAME, H5_ITER_INC, NULL,
                           note_member, &self->members, H5P_DEFAULT);
    TRY(text_format(contents->part, PATH_MAX, error, "%s%s", self->name[0] == '/' ? "" : "/", self->name));
    TRY(open_member(self, 0, contents, error));
    read_metadata(self, contents);
    /* Raw words pass untouched, so only their constants can mask them. */
    enum units units = request->input.units ? request->input.units : contents->units;
    units = units ? units : request->input.likely_units;
    if (units ? units != UNITS_RAW : !number_type_is_word(contents->type))
        TRY(find_mask(self, contents, error));
    contents->may_be_compressed = true;
    contents->stored_bytes = H5Dget_storage_size(self->dataset.id);
    while (self->member + 1 < self->members && self->first + self->count < request->most_frames) {
        TRY(open_next_member(self, error));
        contents->stored_bytes += H5Dget_storage_size(self->dataset.id);
    }
    contents->frames = self->first + self->count;
    return STATUS_OK;
}

static enum status read_mask(struct hdf5_frames *self, uint64_t index, struct error *error)
{
    size_t pixels = self->contents->planes * self->contents->rows * self->contents->cols;
    if (self->bad && !self->mask_by_frame)
        return STATUS_OK;
    if (!self->bad && !(self->bad = malloc(pixels)))
        return FAIL_NO_MEMORY(error);
    /* HDF5 clips wider numbers, and a signed byte keeps each of them from 0. */
    TRY(dataset_read(&self->mask, self->mask_by_frame ? SHAPE(index) : NULL, 1, H5T_NATIVE_INT8, self->bad,
                     error));
    for (size_t i = 0; self->mask_is_of_good && i < pixels; i++)
        self->bad[i] = !self->bad[i];
    return STATUS_OK;
}

static enum status read_frame(void *state, uint64_t index, struct replay_frame *frame, struct error *error)
{
    struct hdf5_frames *self = state;
    if (index < self->first)
        TRY(open_member(self, 0, &(struct replay_contents){0}, error));
    while (index - self->first >= self->count)
        TRY(open_next_member(self, error));
    if (++self->reads % FRAMES_PER_OPENING == 0 && dataset_is_virtual(&self->dataset))
        TRY(dataset_reopen(self->file, self->open_name, &self->dataset, error));
    if (self->mask.id)
        TRY(read_mask(self, index, error));
    frame->bad = self->bad;
    return dataset_read(&self->dataset, self->dataset.shape.rank > 2 ? SHAPE(index - self->first) : NULL, 1,
                        hdf5_native_type(self->contents->type), frame->values, error);
}

static void close_frames(void *state)
{
    struct hdf5_frames *self = state;
    /* It may be in another file. */
    if (self->dataset.id > 0)
        H5Dclose(self->dataset.id);
    hdf5_close(self->file);
    free(self->bad);
}

const struct reader reader_hdf5 = {.name = "HDF5",
                                   .state_bytes = sizeof(struct hdf5_frames),
                                   .claims = claims,
                                   .open = open_frames,
                                   .read = read_frame,
                                   .close = close_frames};
