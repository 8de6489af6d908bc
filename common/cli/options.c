#include "common/cli/option_table.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "common/detector/detector.h"
#include "common/detector/timing.h"
#include "common/link/datadev.h"
#include "common/reduction/plug_in.h"

const char *const scene_names[] = {"dark", "sfx", "saxs", "speckle", NULL};
const char *const units_names[] = {"auto", "raw", "keV", "photons", NULL};
const char *const card_names[] = {"c1100", "kcu1500", NULL};
const char *const link_names[] = {"pcie", "resident", "udp", "dpdk", NULL};
const char *const interfaces_names[] = {"1", "2", "2-swapped", NULL};
const char *const backend_names[] = {"auto", "cpu", "cuda", NULL};
const char *const sink_names[] = {"file", "hash", "cufile", NULL};
const char *const trigger_names[] = {"none", "peaks", "cnn", NULL};

static const char *const route_names[] = {"auto", "direct", "direct-no-root", "host", NULL};
static const char *const peer_fault_names[] = {"none", "pin", "map", NULL};
static const char *const driver_names[] = {"released", "pre-release", "no-gpu", NULL};

#define OPTION(flag, member, its_group, its_kind, its_default)                                               \
    .name = (flag), .offset = offsetof(struct options, member), .group = OPTIONS_##its_group,                \
    .kind = OPTION_##its_kind, .fallback = (its_default)

const struct option_entry option_table[] = {
    {OPTION("detector", detector, DETECTOR, DETECTOR, "epixuhr"), .value_name = "NAME",
     .help = "a name from 'beamrig detector list', or a YAML file"},
    {OPTION("panels", panels, DETECTOR, COUNT, NULL), .value_name = "N",
     .help = "panels, each with a card (default 1, or a replay's)", .low = 1, .high = DETECTOR_MAX_PANELS},
    {OPTION("constants", constants, DETECTOR, PATH, NULL), .value_name = "PATH",
     .help = "an HDF5 file, a folder of psana's files or a PSI gain map (default: nominal ones)"},
    {OPTION("from-darks", from_darks, BY_NAME, TEXT, NULL), .value_name = "FILE[:DATASET]",
     .help = "raw dark frames, in any format that --replay reads"},
    {OPTION("dark-frames", dark_frames, BY_NAME, COUNT, "1000"), .value_name = "N",
     .help = "most frames to use of each gain range", .low = 3, .high = 1e6},
    {OPTION("common-mode", common_mode, DETECTOR, COMMON_MODE, "off"), .value_name = "7,MODE,ADU[,N]",
     .help = "psana's parameters, as 7,3,200,10; MODE adds 1 for rows, 2 for columns, 4 for banks"},

    {OPTION("scene", scene, SOURCE, CHOICE, "sfx"), .of_scene = true, .help = "synthetic frames",
     .choices = scene_names},
    {OPTION("replay", replay, SOURCE, PATH, NULL), .value_name = "FILE[:DATASET]",
     .help = "frames from XTC2, HDF5, .npy, slsReceiver, .bin or a capture, not a scene"},
    {OPTION("units", units, SOURCE, CHOICE, "auto"),
     .help = "of a replay; auto takes uint16 as raw, floats as keV, and other integers as photons",
     .choices = units_names},
    {OPTION("geometry", geometry, SOURCE, PATH, NULL), .value_name = "FILE",
     .help = "of a replay, as psana or CrystFEL writes it"},
    {OPTION("seed", seed, SOURCE, COUNT, "1"), .value_name = "N", .help = "seed of the scene",
     .high = 0x1p53},
    {OPTION("hit-fraction", hit_fraction, SOURCE, REAL, "0.1"), .value_name = "F", .of_scene = true,
     .help = "share of sfx shots that hit a crystal", .high = 1},
    {OPTION("flux", flux, SOURCE, REAL, "1"), .value_name = "F", .of_scene = true,
     .help = "scales all photons of a scene", .high = 1e4},
    {OPTION("background", background, SOURCE, REAL, "1"), .value_name = "F", .of_scene = true,
     .help = "scales the solvent's photons", .high = 1e4},
    {OPTION("crystal-strength", crystal_strength, SOURCE, REAL, "1"), .value_name = "F", .of_scene = true,
     .help = "scales the Bragg spots' photons", .high = 1e4},
    {OPTION("pump-signal", pump_signal, SOURCE, REAL, "0.01"), .value_name = "F", .of_scene = true,
     .help = "largest relative change that the pump makes in saxs", .high = 1},
    {OPTION("delays", delays, SOURCE, COUNT, "1"), .value_name = "N", .of_scene = true,
     .help = "pump-probe delays that saxs cycles through", .low = 1, .high = 1000},
    {OPTION("speckle-modes", speckle_modes, SOURCE, COUNT, "3"), .value_name = "N", .of_scene = true,
     .help = "the speckle's contrast is 1 / N", .low = 1, .high = 32},
    {OPTION("speckle-time", speckle_time, SOURCE, REAL, "10"), .value_name = "FRAMES", .of_scene = true,
     .help = "correlation time of the speckle's field", .low = 0.01, .high = 1e6},
    {OPTION("photon-energy", photon_kev, SOURCE, REAL, NULL), .value_name = "KEV",
     .help = "of the beam (default: 9.5 in a scene, unknown in a replay)", .low = 0.1, .high = 100},
    {OPTION("distance", distance, SOURCE, REAL, NULL), .value_name = "MM",
     .help = "from sample to detector (default: 120 in a scene, unknown in a replay)", .low = 10,
     .high = 1e5},
    {OPTION("beam-pixel", beam_pixel, SOURCE, TEXT, NULL), .value_name = "ROW,COL",
     .help = "where the beam meets the plane of panel 0 (default: the scene's layout)"},
    {OPTION("events", events, SOURCE, COUNT, NULL), .value_name = "N",
     .help = "triggers (default: a replay's frames; 30 s when paced into the hash sink; else up to 100)",
     .low = 1, .high = 1e11},
    {OPTION("duration", duration, SOURCE, TIME, NULL), .value_name = "TIME",
     .help = "length of the run in place of --events, as 30s", .low = 1e-6, .high = 1e6},
    {OPTION("rate", rate, SOURCE, RATE, "lockstep"), .value_name = "RATE",
     .help = "35kHz (35,714.286 Hz), another rate, or lockstep: 35 kHz in virtual time", .low = 0.1,
     .high = TIMING_HIGHEST_RATE_HZ},
    {OPTION("pool", pool, SOURCE, COUNT, NULL), .value_name = "N",
     .help = "distinct frames to cycle through (default: up to 256 in a fast run, else one per event)",
     .low = 1, .high = 1e11},
    {OPTION("chunk-events", chunk_events, SOURCE, COUNT, NULL), .value_name = "N",
     .help = "events per XTC2 chunk file (default: 500 GiB of raw frames; all into the hash sink)", .low = 1,
     .high = 1e11},
    {OPTION("prescale", prescale, SOURCE, COUNT, NULL), .value_name = "N",
     .help = "keep every Nth event, with its raw pixels, whatever the trigger says", .low = 1, .high = 1e11},
    {OPTION("counter-offset", counter_offset, SOURCE, COUNT, NULL), .value_name = "N",
     .help = "added to the 24-bit event counter and the card models' 32-bit frame counters",
     .high = UINT32_MAX},
    {OPTION("pulse-offset", pulse_offset, SOURCE, COUNT, NULL), .value_name = "N",
     .help = "added to every pulse ID; the timestamps stay", .high = 0x1p47},
    {OPTION("ranks", ranks, SOURCE, COUNT, "1"), .value_name = "N",
     .help = "MPI ranks of drp-gpu that share the panels", .low = 1, .high = RANKS_MAX},
    {OPTION("fault", faults, SOURCE, FAULTS, NULL), .value_name = "KIND@EVENT",
     .help = "plant a fault, as drop@5, or in a share of the events, as truncate@2%; repeatable"},

    {OPTION("route", route, READOUT, CHOICE, "auto"), .choices = route_names,
     .help = "from a real card: GPUDirect or the driver's host buffers; auto says which it takes"},
    {OPTION("send-card", send_card, READOUT, TEXT, NULL), .value_name = "/dev/datadev_N",
     .help = "the card through which a run's emulator sends (default: --card, looped back)"},
    {OPTION("card-timeout", card_timeout, READOUT, TIME, "10s"), .value_name = "TIME",
     .help = "after which frames that a real card has not delivered fail the run", .low = 1e-3, .high = 1e6},
    {OPTION("peer-timeout", peer_timeout, READOUT, TIME, "10min"), .value_name = "TIME",
     .help = "how long the emulator and drp-gpu wait for each other to start or to move on", .low = 1e-3,
     .high = 1e9},
    {OPTION("card", card, READOUT, CARD, "c1100"), .value_name = "/dev/datadev_N|", .choices = card_names,
     .help = "a real card, or a model"},
    {OPTION("link", link, READOUT, CHOICE, "pcie"),
     .help = "resident leaves the pixels in the DMA buffers; udp and dpdk carry Jungfrau's packets",
     .choices = link_names},
    {OPTION("sink", sink, READOUT, CHOICE, "file"),
     .help = "hash checks events by checksum and stores none; cufile writes from GPU memory",
     .choices = sink_names},
    {OPTION("trigger", trigger, SELECTION, CHOICE, "none"), .help = "event selection",
     .choices = trigger_names},
    {OPTION("threshold", threshold, SELECTION, COUNT, NULL), .value_name = "N",
     .help =
         "lowest score that is kept: peaks in the detector, or the network's (default: the trigger's own)",
     .low = 1, .high = UINT32_MAX},
    {OPTION("peak-snr", peak_snr, SELECTION, REAL, "6"), .value_name = "F",
     .help = "lowest signal to noise of a peak", .low = 1, .high = 1e6},
    {OPTION("peak-noise-floor", peak_noise_floor, SELECTION, REAL, "10"), .value_name = "KEV",
     .help = "about one photon: the least noise that the peak finder gives a pixel", .low = 1e-3,
     .high = 1e6},
    {OPTION("weights", weights, SELECTION, PATH, NULL), .value_name = "FILE",
     .help = "of the cnn trigger (default: the built-in ones)"},
    {OPTION("teb-latency", teb_latency, READOUT, TIME, "0s"), .value_name = "TIME",
     .help = "how long the trigger event builder takes to answer", .high = 10},
    {OPTION("teb-jitter", teb_jitter, READOUT, TIME, "0s"), .value_name = "TIME",
     .help = "up to this much longer, at random", .high = 10},
    {OPTION("teb-timeout", teb_timeout, READOUT, TIME, "12s"), .value_name = "TIME",
     .help = "after which a missing contribution is damage", .low = 1e-3, .high = 3600},
    {OPTION("hold", hold, READOUT, COUNT, NULL), .value_name = "N",
     .help = "events that can wait for a decision (default: from rate and latency)", .low = 1, .high = 65535},
    {OPTION("roi-radius", roi_radius, SELECTION, COUNT, "4"), .value_name = "N",
     .help = "roibin keeps this many pixels on each side of a peak", .high = 15},
    {OPTION("bin", bin, SELECTION, COUNT, "2"), .value_name = "N",
     .help = "roibin averages the rest over N x N pixels", .low = 1, .high = 16},
    {OPTION("buffers", buffers, READOUT, COUNT, NULL), .value_name = "N",
     .help = "DMA buffers per card (default: by memory)", .low = 1, .high = 1024},
    {OPTION("batch", batch, READOUT, COUNT, NULL), .value_name = "N",
     .help = "most events in a batch (default: by frame size)", .low = 1, .high = 256},
    {OPTION("codec", codec, CODEC, CHOICE, "pack"), .list = LIST_CODECS, .help = "reduction",
     .choices = codec_names},
    {OPTION("error-bound", error_bound, CODEC, REAL, "3"), .list = LIST_BOUNDS, .value_name = "KEV",
     .help = "largest error of a lossy codec", .low = 1e-30, .high = 1e30},
    {OPTION("codec-settings", codec_settings, CODEC, TEXT, NULL), .value_name = "TEXT",
     .help = "for a plug-in's codec"},
    {OPTION("stage", stage, READOUT, CHOICE, "none"), .help = "a plug-in's stage, before the codec",
     .choices = stage_names},
    {OPTION("stage-settings", stage_settings, READOUT, TEXT, NULL), .value_name = "TEXT",
     .help = "for that stage"},
    {OPTION("plug-in", plug_in, BY_NAME, TEXT, NULL), .value_name = "FILE.so,...",
     .help = "load codecs and stages of your own; the first of each becomes the default"},
    {OPTION("limits", limits, LIMITS, DETECTOR, NULL), .value_name = "FILE",
     .help = "fidelity gates: a YAML file, or general, dark, sfx, saxs, speckle or imaging"},
    {OPTION("backend", backend, BACKEND, CHOICE, "auto"), .help = "auto takes cuda where there is a GPU",
     .choices = backend_names},
    {OPTION("gpu", gpu, BACKEND, COUNT, "0"), .value_name = "N", .help = "CUDA device", .high = 1023},
    {OPTION("threads", threads, THREADS, COUNT, NULL), .value_name = "N",
     .help = "threads for work on the CPU (default: one per core)", .low = 1, .high = 1024},

    {OPTION("interfaces", interfaces, READOUT, CHOICE, NULL), .choices = interfaces_names,
     .help = "UDP ports of a Jungfrau module (default 1); swapped: the second has rows 0 to 255"},
    {OPTION("address", address, READOUT, TEXT, NULL), .value_name = "HOST:PORT",
     .help = "of the first panel's packets (default 127.0.0.1:50001; free ports in a run)"},
    {OPTION("packet-window", packet_window, READOUT, COUNT, "4"), .value_name = "N",
     .help = "frames that wait for packets at once", .low = 1, .high = 512},
    {OPTION("packet-timeout", packet_timeout, READOUT, TIME, "3s"), .value_name = "TIME",
     .help = "silence after which awaited packets are lost", .low = 1e-3, .high = 1e6},
    {OPTION("socket-buffer", socket_buffer, READOUT, COUNT, "67108864"), .value_name = "BYTES",
     .help = "of each receiving socket, up to twice net.core.rmem_max", .low = 32768, .high = INT32_MAX},
    {OPTION("eal", eal, READOUT, TEXT, NULL), .value_name = "'ARGS'",
     .help = "DPDK's EAL arguments (default in a run: memif without hugepages)"},
    {OPTION("emulator-eal", emulator_eal, READOUT, TEXT, NULL), .value_name = "'ARGS'",
     .help = "the emulator's, where they differ"},

    {OPTION("out", out, BY_NAME, TEXT, NULL), .value_name = "PATH", .help = "where to write"},
    {OPTION("json", json, BY_NAME, TEXT, NULL), .value_name = "FILE", .help = "write the result as JSON too"},
    {OPTION("shape", shape, BY_NAME, TEXT, NULL), .value_name = "ROWS,COLS",
     .help = "of a panel in files that do not state it, in place of --detector"},
    {OPTION("prometheus", prometheus, BY_NAME, TEXT, NULL), .value_name = "FILE.prom",
     .help = "keep the pipeline's counters in this text file, replacing it every second"},
    {OPTION("root", root, BY_NAME, TEXT, NULL), .value_name = "DIR",
     .help = "read DIR/sys and DIR/proc, such as the host's from within a container"},
    {OPTION("golden", golden, BY_NAME, TEXT, NULL), .value_name = "FILE.h5", .help = "golden data"},
    {OPTION("to", to, BY_NAME, TEXT, NULL), .value_name = "TARGET",
     .help = "fibre:NAME, udp://HOST:PORT, pcap:FILE, dpdk:PORT or /dev/datadev_N"},
    {OPTION("from", from, BY_NAME, TEXT, NULL), .value_name = "SOURCE",
     .help = "fibre:NAME, udp://HOST:PORT, pcap:FILE or dpdk:PORT"},
    {OPTION("loopback", loopback, BY_NAME, FLAG, NULL),
     .help = "the card receives what it sends, and no emulator runs"},
    {OPTION("driver", driver, BY_NAME, CHOICE, "released"), .help = "which datadev driver to be",
     .choices = driver_names},
    {OPTION("peer-fault", peer_fault, BY_NAME, CHOICE, "none"), .choices = peer_fault_names,
     .help = "the driver cannot pin GPU buffers, or cannot map them for the card"},
    {OPTION("core-version", core_version, BY_NAME, COUNT, "4"), .value_name = "N",
     .help = "of GpuAsyncCore; 0 is firmware without one", .high = 255},
    {OPTION("stream-to-gpu", stream_to_gpu, BY_NAME, FLAG, NULL), .help = "RouteToGpu is 1 after reset"},
    {OPTION("host-buffer-bytes", host_buffer_bytes, BY_NAME, COUNT, NULL), .value_name = "N",
     .help = "the driver's cfgSize (default 2 MiB, or what a frame needs)", .low = 4096, .high = 1 << 28},
    {OPTION("trace", trace, BY_NAME, TIME, NULL), .value_name = "TIME",
     .help = "go on printing changes for this long", .low = 1e-3, .high = 1e9},
    {OPTION("force", force, BY_NAME, FLAG, NULL), .help = "replace earlier output"},
    {OPTION("no-report", no_report, BY_NAME, FLAG, NULL), .help = "do not draw report.html"},
    {OPTION("cases", cases, BY_NAME, TEXT, NULL), .value_name = "LIST",
     .help = "only these, as resident/pack,pcie or sz3"},
    {OPTION("find-rate", find_rate, BY_NAME, FLAG, NULL),
     .help = "search for the highest rate with no dead time"},
    {.name = NULL},
};

_Static_assert(COUNT_OF(option_table) <= OPTIONS_MAX, "options.given has room for each");
_Static_assert(sizeof(enum codec) == sizeof(uint32_t), "choices are stored as 32 bits");

static enum status parse_rate(const char *text, double *rate, struct error *error)
{
    static const struct unit units[] = {{"kHz", 1e3}, {"Hz", 1}, {"", 1}, {NULL, 0}};
    /* The machine's names for its fixed rates, and the pulses between their triggers. */
    static const struct {
        double name, pulses;
    } fixed[] = {{33e3, 28}, {35e3, 26}, {71e3, 13}};

    if (parse_quantity(text, units, rate, error)) {
        error_prefix(error, "expected lockstep or a rate");
        return STATUS_BAD_INPUT;
    }
    for (size_t i = 0; i < COUNT_OF(fixed); i++)
        if (*rate == fixed[i].name && strcasestr(text, "kHz"))
            *rate = TIMING_BASE_RATE_HZ / fixed[i].pulses;
    return STATUS_OK;
}

static enum status parse_measure(const struct option_entry *entry, const char *text, double *value,
                                 struct error *error)
{
    static const struct unit times[] = {{"s", 1},    {"ms", 1e-3}, {"us", 1e-6},
                                        {"min", 60}, {"h", 3600},  {NULL, 0}};
    bool rate = entry->kind == OPTION_RATE;
    if (rate && names_equal(text, "lockstep")) {
        *value = 0;
        return STATUS_OK;
    }
    TRY(rate ? parse_rate(text, value, error) : parse_quantity(text, times, value, error));
    if (*value < entry->low || *value > entry->high)
        return FAIL(error, STATUS_BAD_INPUT, "%s is outside %g to %g %s", text, entry->low, entry->high,
                    rate ? "Hz" : "s");
    return STATUS_OK;
}

static enum status parse_common_mode(const char *text, struct common_mode_settings *settings,
                                     struct error *error)
{
    char copy[128], *rest;
    const char *words[5] = {NULL, NULL, NULL, "10", NULL};
    size_t count = 0;
    uint64_t algorithm, passes, least;
    double largest;
    *settings = (struct common_mode_settings){0};
    if (names_equal(text, "off"))
        return STATUS_OK;
    TRY(text_format(copy, sizeof copy, error, "%s", text));
    for (char *word = strtok_r(copy, "(), ", &rest); word && count < COUNT_OF(words);
         word = strtok_r(NULL, "(), ", &rest))
        words[count++] = word;
    if (count < 3 || count > 4 || parse_count(words[0], 7, 7, &algorithm, error))
        return FAIL(error, STATUS_BAD_INPUT, "'%s' is neither off nor 7,MODE,ADU[,PIXELS] as in psana", text);
    TRY(parse_count(words[1], 0, COMMON_MODE_ROWS | COMMON_MODE_COLUMNS | COMMON_MODE_BANKS, &passes, error));
    TRY(parse_real(words[2], 0, 1e9, &largest, error));
    TRY(parse_count(words[3], 0, DETECTOR_MAX_PIXELS, &least, error));
    *settings = (struct common_mode_settings){(uint32_t)passes, (uint32_t)least, (float)largest};
    return STATUS_OK;
}

static enum status parse_card(const char *text, struct options *options, struct error *error)
{
    size_t choice = CARD_C1100;
    bool real = datadev_is_address(text);
    if (!real)
        TRY(name_find(text, card_names, "card", &choice, error));
    options->card = (enum card_kind)choice;
    return text_format(options->card_paths, PATH_MAX, error, "%s", real ? text : "");
}

const char *options_card_name(const struct options *options)
{
    return options->card_paths[0] ? options->card_paths : card_names[options->card];
}

enum status option_set_one(struct options *options, const struct option_entry *entry, const char *text,
                           struct error *error)
{
    void *value = (char *)options + entry->offset;
    size_t choice;
    if (!*text)
        return FAIL(error, STATUS_BAD_INPUT, "the value is empty");
    options->given[entry - option_table] = true;
    switch (entry->kind) {
    case OPTION_CARD:
        return parse_card(text, options, error);
    case OPTION_CHOICE:
        TRY(plug_in_find_name(text, entry->choices, entry->name, &choice, error));
        store_u32(value, (uint32_t)choice);
        return STATUS_OK;
    case OPTION_COUNT:
        return parse_count(text, (uint64_t)entry->low, (uint64_t)entry->high, value, error);
    case OPTION_REAL:
        return parse_real(text, entry->low, entry->high, value, error);
    case OPTION_TIME:
    case OPTION_RATE:
        return parse_measure(entry, text, value, error);
    case OPTION_FLAG:
        return parse_flag(text, value, error);
    case OPTION_COMMON_MODE:
        return parse_common_mode(text, value, error);
    case OPTION_FAULTS:
        return fault_requests_add(value, text, error);
    default:
        return text_format(value, PATH_MAX, error, "%s", text);
    }
}

enum status option_set(struct options *options, const struct option_entry *entry, const char *text,
                       struct error *error)
{
    if (!options->takes_lists || !entry->list)
        return option_set_one(options, entry, text, error);
    options->lists[entry->list][0] = '\0';
    return option_list_append(options, entry, text, error);
}

/* With 15 digits where those give the same number back, so that 0.1 stays 0.1. */
static void format_real(char text[PATH_MAX], double value, const char *unit)
{
    snprintf(text, PATH_MAX, "%.15g%s", value, unit);
    if (strtod(text, NULL) != value)
        snprintf(text, PATH_MAX, "%.17g%s", value, unit);
}

void option_get(const struct options *options, const struct option_entry *entry, char text[PATH_MAX])
{
    const char *value = (const char *)options + entry->offset;
    snprintf(text, PATH_MAX, "%s", options->lists[entry->list]);
    if (text[0])
        return;
    switch (entry->kind) {
    case OPTION_CARD:
        snprintf(text, PATH_MAX, "%s", options_card_name(options));
        break;
    case OPTION_CHOICE:
        if (entry->fallback || options->given[entry - option_table])
            snprintf(text, PATH_MAX, "%s", entry->choices[load_u32(value)]);
        break;
    case OPTION_COUNT:
        if (load_u64(value) || entry->fallback)
            snprintf(text, PATH_MAX, "%" PRIu64, load_u64(value));
        break;
    case OPTION_REAL:
        if (load_f64(value) != 0 || entry->fallback)
            format_real(text, load_f64(value), "");
        break;
    case OPTION_TIME:
        if (load_f64(value) > 0 || entry->fallback)
            format_real(text, load_f64(value), "s");
        break;
    case OPTION_RATE:
        if (load_f64(value) == 0 || load_f64(value) == TIMING_RATE_35KHZ)
            snprintf(text, PATH_MAX, "%s", load_f64(value) == 0 ? "lockstep" : "35kHz");
        else
            format_real(text, load_f64(value), "Hz");
        break;
    case OPTION_FLAG:
        snprintf(text, PATH_MAX, "%s", *value ? "true" : "");
        break;
    case OPTION_FAULTS:
        fault_requests_format(&options->faults, text, PATH_MAX);
        break;
    case OPTION_COMMON_MODE:
        snprintf(text, PATH_MAX, "off");
        if (options->common_mode.passes)
            snprintf(text, PATH_MAX, "7,%u,%.9g,%u", options->common_mode.passes,
                     options->common_mode.largest, options->common_mode.least_pixels);
        break;
    default:
        snprintf(text, PATH_MAX, "%s", value);
    }
}

const struct command_option *command_option_of(const struct command *command,
                                               const struct option_entry *entry)
{
    for (const struct command_option *own = command->options; own && own->name; own++)
        if (!strcmp(own->name, entry->name))
            return own;
    return NULL;
}

bool command_takes(const struct command *command, const struct option_entry *entry)
{
    return entry->group & command->groups || command_option_of(command, entry) ||
           (command->takes_scenario && entry->offset == offsetof(struct options, plug_in));
}

void options_of_command(const struct command *command, const char *names[OPTIONS_MAX],
                        const struct option_entry *entries[OPTIONS_MAX])
{
    size_t count = 0;
    for (const struct option_entry *entry = option_table; entry->name; entry++) {
        if (command_takes(command, entry)) {
            entries[count] = entry;
            names[count++] = entry->name;
        }
    }
    names[count] = NULL;
}

void option_clear(struct options *options, const struct option_entry *entry)
{
    struct error unused;
    if (entry->fallback)
        option_set(options, entry, entry->fallback, &unused);
    else if (entry->kind == OPTION_CHOICE)
        store_u32((char *)options + entry->offset, 0);
    else
        memset((char *)options + entry->offset, 0,
               entry->kind == OPTION_FLAG ? sizeof(bool) : sizeof(uint64_t));
    options->given[entry - option_table] = false;
}

void options_set_defaults(struct options *options)
{
    memset(options, 0, sizeof *options);
    for (const struct option_entry *entry = option_table; entry->name; entry++)
        option_clear(options, entry);
}

bool options_given(const struct options *options, const char *name)
{
    for (const struct option_entry *entry = option_table; entry->name; entry++)
        if (!strcmp(entry->name, name))
            return options->given[entry - option_table];
    return false;
}

const char *options_first_given(const struct options *options, unsigned groups)
{
    for (const struct option_entry *entry = option_table; entry->name; entry++)
        if (entry->group & groups && options->given[entry - option_table])
            return entry->name;
    return NULL;
}
