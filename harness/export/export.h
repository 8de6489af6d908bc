/* `beamrig export` writes these kinds of file (docs/reference/export.md). */
#pragma once

#include "common/device/choice.h"
#include "common/io/hdf5.h"
#include "common/io/outputs.h"
#include "emulator/scenes/geometry.h"
#include "harness/export/provenance.h"
#include "harness/recording/gpu_decoder.h"

enum {
    NUMBERS_PER_CHUNK = 1024
};

struct export_request {
    const char *folder, *out;
    struct output_guard guard;
    const char *golden; /* or empty */
    struct device_settings device;
    /* The rest is for CXI. */
    const char *detector; /* where `beam` gives the geometry; else NULL */
    const struct beam_settings *beam;
    struct peak_settings peaks;
    const char *peak_option; /* one that the user gave, or NULL */
};

struct exporter {
    const struct export_request *request;
    struct decoder decoder;
    struct device device;
    struct short_text place; /* as device_choose() says it */
    struct gpu_decoder on_gpu;
    struct provenance provenance;
    hid_t file;
    void *pixels; /* room for a frame of floats */
    uint64_t written;
    void *state; /* the format's; zeroed at first */
};

struct export_format {
    size_t state_size;
    const char *entry; /* the top group */
    enum status (*begin)(struct exporter *exporter, struct error *error);
    /* Gets every event, and `pixels` holds a written one's frame. */
    enum status (*add)(struct exporter *exporter, struct error *error);
    enum status (*end)(struct exporter *exporter, struct error *error); /* optional */
    /* It is called once the file has its name. */
    enum status (*report)(const struct exporter *exporter, struct error *error);
    void (*release)(void *state);
};

extern const struct export_format export_hdf5, export_cxi;

/* This says where a CXI file's panels stand, for its geometry file. */
struct cxi_geometry {
    struct geometry geometry; /* without panels where nothing is known */
    char origin[PATH_MAX];
};

#define CXI_FRAMES "/entry_1/data_1/data"
#define CXI_MASK "/entry_1/data_1/mask"
#define CXI_PEAKS "/entry_1/result_1"

enum status cxi_geometry_find(const struct exporter *exporter, struct cxi_geometry *found,
                              struct error *error);
enum status cxi_geometry_write(const struct cxi_geometry *found, bool has_mask, const char *path,
                               struct error *error);
