/* Every option of every command. Each is declared once, in options.c, with its flag, scenario key, default
 * and help. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"
#include "common/link/fault.h"
#include "common/reduction/codec.h"

enum scene_kind {
    SCENE_DARK,
    SCENE_SFX,
    SCENE_SAXS,
    SCENE_SPECKLE
};
enum units {
    UNITS_AUTO,
    UNITS_RAW,
    UNITS_KEV,
    UNITS_PHOTONS
};
enum card_kind {
    CARD_C1100,
    CARD_KCU1500
};
enum route_kind {
    ROUTE_AUTO,
    ROUTE_DIRECT,
    ROUTE_DIRECT_NO_ROOT,
    ROUTE_HOST
};
enum driver_kind {
    DRIVER_RELEASED,
    DRIVER_PRE_RELEASE,
    DRIVER_NO_GPU
};
enum peer_fault {
    PEER_FAULT_NONE,
    PEER_FAULT_PIN,
    PEER_FAULT_MAP
};
enum link_kind {
    LINK_PCIE,
    LINK_RESIDENT,
    LINK_UDP,
    LINK_DPDK
};
enum interfaces_kind {
    INTERFACES_ONE,
    INTERFACES_TWO,
    INTERFACES_TWO_SWAPPED
};
enum backend_kind {
    BACKEND_AUTO,
    BACKEND_CPU,
    BACKEND_CUDA
};
enum sink_kind {
    SINK_FILE,
    SINK_HASH,
    SINK_CUFILE
};
enum trigger_kind {
    TRIGGER_NONE,
    TRIGGER_PEAKS,
    TRIGGER_CNN
};

enum {
    RANKS_MAX = 64,      /* the contributors of SLAC's event builder */
    ARGUMENTS_MAX = 400, /* a year of nights */
    OPTIONS_MAX = 128,
};

/* NULL-terminated, in the order of the enums. */
extern const char *const scene_names[],
    *const card_names[], *const link_names[], *const backend_names[], *const sink_names[],
                                                                          *const trigger_names[];

extern const char *const interfaces_names[];

static inline bool link_has_packets(enum link_kind link)
{
    return link == LINK_UDP || link == LINK_DPDK;
}

extern const char *const units_names[];

/* psana's parameters. */
struct common_mode_settings {
    uint32_t passes; /* COMMON_MODE_ bits; 0 is off */
    uint32_t least_pixels;
    float largest; /* correction, ADU */
};

enum {
    COMMON_MODE_ROWS = 1,
    COMMON_MODE_COLUMNS = 2,
    COMMON_MODE_BANKS = 4,
};

enum option_list {
    LIST_NONE,
    LIST_CODECS,
    LIST_BOUNDS,
    LISTS,
};

/* A count of 0 or an empty text stands for "not given: choose". */
struct options {
    char detector[PATH_MAX];
    uint64_t panels;
    char constants[PATH_MAX];
    struct common_mode_settings common_mode;

    enum scene_kind scene;
    char replay[PATH_MAX];
    enum units units;
    char geometry[PATH_MAX], from_darks[PATH_MAX];
    uint64_t dark_frames;
    uint64_t seed;
    double hit_fraction, flux, background, crystal_strength;
    double photon_kev, distance; /* mm; 0 is "not given" */
    char beam_pixel[PATH_MAX];
    double pump_signal, speckle_time;
    uint64_t delays, speckle_modes;
    uint64_t events;
    double duration; /* seconds */
    double rate;     /* Hz; 0 is lockstep */
    uint64_t pool;
    uint64_t chunk_events;
    uint64_t prescale;
    uint64_t ranks;
    uint64_t counter_offset, pulse_offset;
    double peer_timeout; /* seconds */
    struct fault_requests faults;

    enum card_kind card;
    char card_paths[PATH_MAX], send_card[PATH_MAX]; /* of real cards; empty for the model */
    enum route_kind route;
    double card_timeout, trace; /* seconds */
    enum driver_kind driver;
    enum peer_fault peer_fault;
    uint64_t core_version, host_buffer_bytes;
    bool loopback, stream_to_gpu;
    enum link_kind link;
    enum backend_kind backend;
    enum sink_kind sink;
    enum codec codec;
    double error_bound;
    uint32_t stage; /* in stage_names; 0 is none */
    char codec_settings[PATH_MAX], stage_settings[PATH_MAX], plug_in[PATH_MAX];
    uint64_t roi_radius, bin;
    char limits[PATH_MAX];
    enum trigger_kind trigger;
    uint64_t threshold;
    double peak_snr, peak_noise_floor;
    char weights[PATH_MAX];
    double teb_latency, teb_jitter, teb_timeout; /* seconds */
    uint64_t hold;
    uint64_t gpu, threads, buffers, batch;

    enum interfaces_kind interfaces;
    char address[PATH_MAX], eal[PATH_MAX], emulator_eal[PATH_MAX];
    uint64_t packet_window, socket_buffer;
    double packet_timeout; /* seconds */

    char out[PATH_MAX], json[PATH_MAX], golden[PATH_MAX], to[PATH_MAX], from[PATH_MAX];
    char cases[PATH_MAX], shape[PATH_MAX];
    char prometheus[PATH_MAX], root[PATH_MAX];
    bool force, no_report, find_rate;

    bool takes_lists;
    char lists[LISTS][PATH_MAX]; /* as given; ask options_take_from_list() */

    /* The words of the command line that are no options. */
    const char *arguments[ARGUMENTS_MAX];
    unsigned argument_count;
    char *const *program; /* the words after "--" */

    bool given[OPTIONS_MAX]; /* ask options_given() */
};

/* The sets of options that are scenario keys. A command takes whole sets, and any other option by name. */
enum option_group {
    OPTIONS_BY_NAME = 0,
    OPTIONS_DETECTOR = 1 << 0,  /* detector, panels, constants, common-mode */
    OPTIONS_SOURCE = 1 << 1,    /* scene, replay, events, rate, ... */
    OPTIONS_READOUT = 1 << 2,   /* card, link, sink, ... */
    OPTIONS_SELECTION = 1 << 3, /* the trigger's and roibin's settings */
    OPTIONS_CODEC = 1 << 4,     /* codec, error-bound */
    OPTIONS_LIMITS = 1 << 5,
    OPTIONS_BACKEND = 1 << 6, /* backend, gpu */
    OPTIONS_THREADS = 1 << 7,
    OPTIONS_SCENARIO = 2 * OPTIONS_THREADS - 1, /* all */
};

/* An option that a command takes by name, or to which it gives a meaning of its own. */
struct command_option {
    const char *name;
    const char *value_name, *help; /* NULL for the table's; a help of its own hides the table's default */
    bool required;
};

/* clang-format off */
#define TAKES(name) {name, NULL, NULL, false}
#define TAKES_AS(name, value_name, help) {name, value_name, help, false}
#define NEEDS(name, value_name, help) {name, value_name, help, true}
#define COMMAND_OPTIONS(...) (const struct command_option[]){__VA_ARGS__, TAKES(NULL)}
/* clang-format on */

struct command {
    const char *name;
    const char *usage; /* what follows the name */
    const char *summary;
    const char *example;
    unsigned groups; /* with a scenario comes --plug-in, which is no key: no file loads code */
    const struct command_option *options;
    unsigned least_arguments, most_arguments;
    bool takes_scenario;                /* its one argument is a scenario file, which flags override */
    bool takes_lists;                   /* of codecs and bounds */
    bool takes_program;                 /* after "--" */
    const struct command *const *parts; /* ended by NULL; the first word picks one, named "NAME WORD" */
    enum status (*run)(const struct options *options, struct error *error);
};

void options_set_defaults(struct options *options);

/* The model's name, or the real cards' paths. */
const char *options_card_name(const struct options *options);

/* Whether the user set this option, by flag or in a scenario. `name` has no dashes in front. */
bool options_given(const struct options *options, const char *name);

/* The name of the first option of `groups` that the user set, or NULL. */
const char *options_first_given(const struct options *options, unsigned groups);

/* Replaces a list by one of its items, counted from 0. False past its end; a default is a list of one. */
bool options_take_from_list(struct options *options, enum option_list list, size_t index);

/* Parses the words after the command's name, runs it or prints its help, and logs a failure's message unless
 * that is empty. Returns the exit status. */
int command_main(const struct command *command, int argc, char **argv);

/* Writes every scenario key, with absolute paths, so that the file alone repeats the run. */
enum status options_save_scenario(const struct options *options, const char *path, struct error *error);
