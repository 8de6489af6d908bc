#include "common/cli/option_table.h"

#include "common/base/util.h"
#include "common/detector/detector.h"
#include "common/detector/timing.h"
#include "common/reduction/plug_in.h"

#define KEY(flag, member, its_group, its_kind, its_default)                                                  \
    .name = (flag), .offset = offsetof(struct scenario, member), .group = OPTIONS_##its_group,               \
    .kind = OPTION_##its_kind, .fallback = (its_default)
#define SHARED(flag, member, its_kind)                                                                       \
    .name = (flag), .offset = offsetof(struct options, member), .kind = OPTION_##its_kind
#define NOTED_IN(member) .named_offset = offsetof(struct scenario, member)
#define QUOTED(words) #words
#define TEXT_OF(macro) QUOTED(macro)

const struct option_entry option_table[] = {
    {KEY("detector", detector.name, DETECTOR, DETECTOR, "epixuhr"), NOTED_IN(detector.is_named),
     .value_name = "NAME", .help = "a name from 'beamrig detector list', or a YAML file"},
    {KEY("panels", detector.panels, DETECTOR, COUNT, NULL), .value_name = "N",
     .help = "panels, each with a card (default 1, or a replay's)", .low = 1, .high = DETECTOR_MAX_PANELS},
    {KEY("constants", detector.constants, DETECTOR, PATH, NULL), .value_name = "PATH",
     .help = "an HDF5 file, a folder of psana's files or a PSI gain map (default: nominal ones)"},
    {KEY("common-mode", detector.common_mode, DETECTOR, COMMON_MODE, "off"), .value_name = "7,MODE,ADU[,N]",
     .help = "psana's parameters, as 7,3,200,10; MODE adds 1 for rows, 2 for columns, 4 for banks"},

    {KEY("scene", source.scene.kind, FRAMES, CHOICE, "sfx"), .of_scene = true, .help = "synthetic frames",
     CHOICES(scene_names)},
    {KEY("replay", source.replay.path, FRAMES, PATH, NULL), .value_name = "FILE[:DATASET]",
     .help = "frames from XTC2, HDF5, .npy, slsReceiver, .bin or a capture, not a scene"},
    {SHARED("frames-from", scenario.source.replay.path, TEXT), NOTED_IN(source.replay.is_code),
     .value_name = "SOURCE",
     .help = "frames from Python: FILE.py:FUNCTION, or psana:exp=E,run=R,dir=D,detector=N"},
    {KEY("units", source.replay.units, FRAMES, CHOICE, "auto"),
     .help = "of a replay; auto takes uint16 as raw, floats as keV, and other integers as photons",
     CHOICES(units_names)},
    {KEY("geometry", source.replay.geometry, FRAMES, PATH, NULL), .value_name = "FILE",
     .help = "of a replay, as psana or CrystFEL writes it"},
    {KEY("seed", source.scene.seed, FRAMES, COUNT, "1"), .value_name = "N", .help = "seed of the scene",
     .high = 0x1p53},
    {KEY("hit-fraction", source.scene.hit_fraction, FRAMES, REAL, "0.1"), .value_name = "F", .of_scene = true,
     .help = "share of sfx shots that hit a crystal", .high = 1},
    {KEY("flux", source.scene.flux, FRAMES, REAL, "1"), .value_name = "F", .of_scene = true,
     .help = "scales all photons of a scene", .high = 1e4},
    {KEY("background", source.scene.background, FRAMES, REAL, "1"), .value_name = "F", .of_scene = true,
     .help = "scales the solvent's photons", .high = 1e4},
    {KEY("crystal-strength", source.scene.crystal_strength, FRAMES, REAL, "1"), .value_name = "F",
     .of_scene = true, .help = "scales the Bragg spots' photons", .high = 1e4},
    {KEY("b-factor", source.scene.b_factor, FRAMES, REAL, "20"), .value_name = "A2", .of_scene = true,
     .help = "how fast the Bragg spots fade with resolution, in square angstrom", .high = 500},
    {KEY("anomalous", source.scene.anomalous, FRAMES, REAL, "0"), .value_name = "F", .of_scene = true,
     .help = "rms difference of Friedel mates' amplitudes, over the rms amplitude", .high = 1},
    {KEY("pump-signal", source.scene.pump_signal, FRAMES, REAL, "0.01"), .value_name = "F", .of_scene = true,
     .help = "largest relative change that the pump makes in saxs", .high = 1},
    {KEY("delays", source.scene.delays, FRAMES, COUNT, "1"), .value_name = "N", .of_scene = true,
     .help = "pump-probe delays that saxs cycles through", .low = 1, .high = 1000},
    {KEY("speckle-modes", source.scene.speckle_modes, FRAMES, COUNT, "3"), .value_name = "N",
     .of_scene = true, .help = "the speckle's contrast is 1 / N", .low = 1, .high = 32},
    {KEY("speckle-time", source.scene.speckle_time, FRAMES, REAL, "10"), .value_name = "FRAMES",
     .of_scene = true, .help = "correlation time of the speckle's field", .low = 0.01, .high = 1e6},
    {KEY("photon-energy", source.beam.photon_kev, FRAMES, ENERGY, NULL), .value_name = "KEV",
     .help = "of the beam (default: 9.5 in a scene, unknown in a replay)", .low = 0.1, .high = 100},
    {KEY("distance", source.beam.distance, FRAMES, REAL, NULL), .value_name = "MM",
     .help = "from sample to detector (default: 120 in a scene, unknown in a replay)", .low = 10,
     .high = 1e5},
    {KEY("beam-pixel", source.beam.pixel, FRAMES, TEXT, NULL), .value_name = "ROW,COL",
     .help = "where the beam meets the plane of panel 0 (default: the scene's layout)"},
    {KEY("events", timing.events, EVENTS, COUNT, NULL), .value_name = "N",
     .help = "triggers (default: a replay's frames; 30 s when paced into the hash sink; else up to 100)",
     .low = 1, .high = 1e11},
    {KEY("duration", timing.duration, EVENTS, TIME, NULL), .value_name = "TIME",
     .help = "length of the run in place of --events, as 30s", .low = 1e-6, .high = 1e6},
    {KEY("rate", timing.rate, EVENTS, RATE, "lockstep"), .value_name = "RATE",
     .help = "35kHz (35,714.286 Hz), another rate, or lockstep: 35 kHz in virtual time", .low = 0.1,
     .high = TIMING_HIGHEST_RATE_HZ},
    {KEY("runs", timing.runs, EVENTS, COUNT, "1"), .value_name = "N",
     .help = "runs that share the events, each with files of its own", .low = 1, .high = 9999},
    {KEY("steps", timing.steps, EVENTS, COUNT, "1"), .value_name = "N",
     .help = "steps of a scan that share each run's events", .low = 1, .high = 1e6},
    {KEY("pool", timing.pool, EVENTS, COUNT, NULL), .value_name = "N",
     .help = "distinct frames to cycle through (default: up to 256 in a fast run, else one per event)",
     .low = 1, .high = 1e11},
    {KEY("golden-frames", timing.golden_frames, EVENTS, COUNT, NULL), .value_name = "N|all",
     .takes_all = true,
     .help = "frames that golden.h5 stores; the verifier makes the rest again (default: all, up to 1 GB)",
     .low = 1, .high = 1e11},
    {KEY("chunk-events", timing.chunk_events, EVENTS, COUNT, NULL), .value_name = "N",
     .help = "events per XTC2 chunk file (default: 500 GiB of raw frames; all into the hash sink)", .low = 1,
     .high = 1e11},
    {KEY("prescale", timing.prescale, EVENTS, COUNT, NULL), .value_name = "N",
     .help = "keep every Nth event, with its raw pixels, whatever the trigger says", .low = 1, .high = 1e11},
    {KEY("counter-offset", timing.counter_offset, EVENTS, COUNT, NULL), .value_name = "N",
     .help = "added to the 24-bit event counter and the card models' 32-bit frame counters",
     .high = UINT32_MAX},
    {KEY("readout-group", timing.readout_group, EVENTS, COUNT, NULL), .value_name = "N",
     .help = "whose bit the timing headers carry (default 0)", .high = 7},
    {KEY("pulse-offset", timing.pulse_offset, EVENTS, COUNT, NULL), .value_name = "N",
     .help = "added to every pulse ID; the timestamps stay", .high = 0x1p47},
    {KEY("ranks", ranks, EVENTS, COUNT, "1"), .value_name = "N",
     .help = "MPI ranks of drp-gpu that share the panels", .low = 1, .high = RANKS_MAX},
    {KEY("fault", faults, EVENTS, FAULTS, NULL), .value_name = "KIND@EVENT",
     .help =
         "plant a fault, as drop@5, in a share of the events, as truncate@2%, or in one panel, as drop@5:1"},

    {KEY("route", link.card.route, LINK, CHOICE, "auto"), CHOICES(route_names),
     .help = "from a real card: GPUDirect or the driver's host buffers; auto says which it takes"},
    {KEY("send-card", link.card.send_paths, LINK, TEXT, NULL), .value_name = "/dev/datadev_N",
     .help = "the card through which a run's emulator sends (default: --card, looped back)"},
    {KEY("card-timeout", link.card.timeout, LINK, TIME, "10s"), .value_name = "TIME",
     .help = "after which frames that a real card has not delivered fail the run", .low = 1e-3, .high = 1e6},
    {KEY("peer-timeout", link.peer_timeout, LINK, TIME, "10min"), NOTED_IN(link.peer_timeout_is_named),
     .value_name = "TIME",
     .help = "how long the emulator and drp-gpu wait for each other to start or to move on", .low = 1e-3,
     .high = 1e9},
    {KEY("card", link.card, LINK, CARD, "c1100"), .value_name = "/dev/datadev_N|", CHOICES(card_names),
     .help = "a real card, or a model"},
    {KEY("link", link.kind, LINK, CHOICE, "pcie"), NOTED_IN(link.is_named),
     .help = "resident leaves the pixels in the DMA buffers; udp and dpdk carry packets", CHOICES(link_rows)},
    {KEY("sink", sink, PIPELINE, CHOICE, "file"),
     .help = "check compares every pixel and hash a checksum, without storing; cufile writes from GPU memory",
     CHOICES(sink_rows)},
    {KEY("streams", streams, PIPELINE, COUNT, NULL), .value_name = "N",
     .help = "XTC2 streams that each rank writes at once (default: as many as --rate needs)", .low = 1,
     .high = RANK_MOST_STREAMS},
    {KEY("trigger", trigger.kind, SELECTION, CHOICE, "none"), .help = "event selection",
     CHOICES(trigger_names)},
    {KEY("threshold", trigger.threshold, SELECTION, COUNT, NULL), .value_name = "N",
     .help =
         "lowest score that is kept: peaks in the detector, or the network's (default: the trigger's own)",
     .low = 1, .high = UINT32_MAX},
    {KEY("peak-snr", trigger.peak_snr, SELECTION, REAL, TEXT_OF(PEAKS_USUAL_SNR)), .value_name = "F",
     .help = "lowest signal to noise of a peak", .low = 1, .high = 1e6},
    {KEY("peak-noise-floor", trigger.peak_noise_floor, SELECTION, ENERGY, TEXT_OF(PEAKS_USUAL_NOISE_FLOOR)),
     .value_name = "KEV", .help = "about one photon: the least noise that the peak finder gives a pixel",
     .low = 1e-3, .high = 1e6},
    {KEY("weights", trigger.weights, SELECTION, PATH, NULL), .value_name = "FILE",
     .help = "of the cnn trigger (default: the built-in ones)"},
    {KEY("teb-latency", teb.latency, PIPELINE, TIME, "0s"), .value_name = "TIME",
     .help = "how long the trigger event builder takes to answer", .high = 10},
    {KEY("teb-jitter", teb.jitter, PIPELINE, TIME, "0s"), .value_name = "TIME",
     .help = "up to this much longer, at random", .high = 10},
    {KEY("teb-timeout", teb.timeout, PIPELINE, TIME, "12s"), .value_name = "TIME",
     .help = "after which a missing contribution is damage", .low = 1e-3, .high = 3600},
    {KEY("hold", buffering.hold, PIPELINE, COUNT, NULL), .value_name = "N",
     .help = "events that can wait for a decision (default: from rate and latency)", .low = 1, .high = 65535},
    {KEY("roi-radius", reduce.roi_radius, SELECTION, COUNT, "4"), .value_name = "N",
     .help = "roibin keeps this many pixels on each side of a peak", .high = 15},
    {KEY("bin", reduce.bin, SELECTION, COUNT, "2"), .value_name = "N",
     .help = "roibin averages the rest over N x N pixels", .low = 1, .high = 16},
    {KEY("buffers", buffering.buffers, PIPELINE, COUNT, NULL), .value_name = "N",
     .help = "DMA buffers per card (default: by memory)", .low = 1, .high = 1024},
    {KEY("batch", buffering.batch, PIPELINE, COUNT, NULL), .value_name = "N",
     .help = "most events in a batch (default: by frame size)", .low = 1, .high = 256},
    {KEY("codec", reduce.codec, CODEC, CHOICE, "pack"), NOTED_IN(reduce.codec_is_named), .list = LIST_CODECS,
     .help = "reduction (default: photon where the photon energy is known, else lossless; pack with "
             "--error-bound)",
     .explains_default = true, CHOICES(codec_names)},
    {KEY("error-bound", reduce.error_bound, CODEC, ENERGY, "3"), NOTED_IN(reduce.bound_is_named),
     .list = LIST_BOUNDS, .value_name = "KEV", .help = "largest error of a lossy codec other than photon",
     .low = 1e-30, .high = 1e30},
    {KEY("extra-beam-time", reduce.photon.extra_beam_time, CODEC, SHARE, "10%"),
     NOTED_IN(reduce.extra_time_is_named), .value_name = "SHARE",
     .help = "the most that photon may cost, by the noise that it adds", .low = 0.05, .high = 0.3},
    {KEY("codec-settings", reduce.codec_settings, CODEC, TEXT, NULL), .value_name = "TEXT",
     .help = "for a plug-in's codec"},
    {KEY("stage", reduce.stage, PIPELINE, CHOICE, "none"), .help = "a plug-in's stage, before the codec",
     CHOICES(stage_names)},
    {KEY("stage-settings", reduce.stage_settings, PIPELINE, TEXT, NULL), .value_name = "TEXT",
     .help = "for that stage"},
    {SHARED("plug-in", plug_in, TEXT), .value_name = "FILE.so,...",
     .help = "load codecs and stages of your own; the first of each becomes the default"},
    {KEY("limits", limits, LIMITS, DETECTOR, NULL), .value_name = "FILE",
     .help = "fidelity gates: a YAML file, or general, dark, sfx, saxs, speckle, droplets or imaging"},
    {KEY("backend", device.backend, BACKEND, CHOICE, "auto"), .help = "auto takes cuda where there is a GPU",
     CHOICES(backend_names)},
    {KEY("gpu", device.gpu, BACKEND, COUNT, "0"), .value_name = "N", .help = "CUDA device", .high = 1023},
    {KEY("threads", threads, THREADS, COUNT, NULL), .value_name = "N",
     .help = "threads for work on the CPU (default: one per core)", .low = 1, .high = 1024},

    {KEY("interfaces", link.packets.interfaces, PACKETS, CHOICE, NULL),
     NOTED_IN(link.packets.interfaces_are_named), CHOICES(interfaces_names),
     .help = "UDP ports of a Jungfrau module (default 1); swapped: send rows 0 to 255 to the second"},
    {KEY("address", link.packets.address, PACKETS, TEXT, NULL), .value_name = "HOST:PORT",
     .help = "of the first panel's packets (default 127.0.0.1:50001; free ports in a run)"},
    {KEY("mac", link.packets.mac, PACKETS, TEXT, NULL), .value_name = "MAC",
     .help = "the receiver's, in a capture and through DPDK (default 02:00:00:00:00:02)"},
    {KEY("packet-window", link.packets.window, PACKETS, COUNT, "4"), .value_name = "N",
     .help = "frames that wait for packets at once", .low = 1, .high = 512},
    {KEY("packet-timeout", link.packets.timeout, PACKETS, TIME, "3s"), .value_name = "TIME",
     .help = "silence after which awaited packets are lost", .low = 1e-3, .high = 1e6},
    {KEY("socket-buffer", link.packets.socket_buffer, PACKETS, COUNT, "67108864"), .value_name = "BYTES",
     .help = "of each receiving socket, up to twice net.core.rmem_max", .low = 32768, .high = INT32_MAX},
    {KEY("eal", link.packets.eal, PACKETS, TEXT, NULL), .value_name = "'ARGS'",
     .help = "DPDK's EAL arguments (default in a run: memif without hugepages)"},
    {KEY("emulator-eal", link.packets.emulator_eal, PACKETS, TEXT, NULL), .value_name = "'ARGS'",
     .help = "the emulator's, where they differ"},

    {SHARED("out", out, TEXT), .value_name = "PATH", .help = "where to write"},
    {SHARED("json", json, TEXT), .value_name = "FILE", .help = "write the result as JSON too"},
    {SHARED("shape", shape, TEXT), .value_name = "ROWS,COLS",
     .help = "of a panel in files that do not state it, in place of --detector"},
    {SHARED("prometheus", prometheus, TEXT), .value_name = "FILE.prom",
     .help = "keep the pipeline's counters in this text file, replacing it every second"},
    {SHARED("golden", golden, TEXT), .value_name = "FILE.h5", .help = "golden data"},
    {SHARED("from", from, TEXT), .value_name = "SOURCE",
     .help = "fibre:NAME, udp://HOST:PORT, pcap:FILE or dpdk:PORT"},
    {SHARED("pipeline", scenario.pipeline, TEXT), .value_name = "NAME|FILE.yaml",
     .help = "test this in place of drp-gpu: lcls2-drp, lcls2-drp-gpu, or a description of your own"},
    {SHARED("crystfel", scenario.crystfel.wanted, FLAG),
     .help = "also index and merge the original and the reduced frames with the CrystFEL on PATH"},
    {SHARED("cell", scenario.crystfel.cell, TEXT), .value_name = "FILE",
     .help = "CrystFEL's cell file or a PDB file (default: the scene's)"},
    {SHARED("point-group", scenario.crystfel.point_group, TEXT), .value_name = "NAME",
     .help = "to merge in; CCano needs one that parts Friedel mates (default in a scene: 422)"},
    {SHARED("indexamajig", scenario.crystfel.indexamajig, TEXT), .value_name = "'ARGS'",
     .help = "more options for CrystFEL's peak search, indexing and integration"},
    {SHARED("partialator", scenario.crystfel.partialator, TEXT), .value_name = "'ARGS'",
     .help = "more options for its merge"},
    {SHARED("force", force, FLAG), .help = "replace earlier output"},
    {SHARED("no-report", no_report, FLAG), .help = "do not draw report.html"},
    {.name = NULL},
};

_Static_assert(COUNT_OF(option_table) + 16 <= OPTIONS_MAX, "there is room for a command's own options too");
_Static_assert(sizeof(enum codec) == sizeof(uint32_t), "choices are stored as 32 bits");

const struct option_entry *option_named(const char *name)
{
    const struct option_entry *entry = option_table;
    while (strcmp(entry->name, name) != 0)
        entry++;
    return entry;
}

static const struct option_entry *listed_by(const struct command *command, const char *name)
{
    for (const struct option_entry *listed = command->options; listed && listed->name; listed++)
        if (!strcmp(listed->name, name))
            return listed;
    return NULL;
}

/* Adds what the command accepts of one group, and returns the next free entry. */
static struct option_entry *add_group(const struct command *command, unsigned group,
                                      struct option_entry *next)
{
    for (const struct option_entry *entry = option_table; entry->name; entry++) {
        const struct option_entry *listed = listed_by(command, entry->name);
        bool used = entry->group & command->groups ||
                    (command->takes_scenario && entry == option_named("plug-in")) ||
                    (command->groups & OPTIONS_FRAMES && entry == option_named("frames-from"));
        if (entry->group != group || (!listed && !used && !(group & command->ignored_groups)))
            continue;
        *next = *entry;
        next->unused = listed ? listed->unused : !used;
        next->required = listed && listed->required;
        next->has_own_help = listed && listed->help;
        next->help = next->has_own_help ? listed->help : entry->help;
        next->value_name = listed && listed->value_name ? listed->value_name : entry->value_name;
        next++;
    }
    return next;
}

void command_accepts(const struct command *command, struct accepted_options *accepted)
{
    struct option_entry *next = accepted->entries;
    for (const struct option_entry *listed = command->options; listed && listed->name; listed++)
        if (listed->is_own)
            *next++ = *listed;
    for (unsigned group = OPTIONS_BY_NAME; group < OPTIONS_SCENARIO; group = group ? 2 * group : 1)
        next = add_group(command, group, next);
    next->name = NULL;
    for (size_t i = 0; i <= (size_t)(next - accepted->entries); i++)
        accepted->names[i] = accepted->entries[i].name;
}
