#include <math.h>
#include <stdio.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "common/link/fibre.h"
#include "firmware-models/registers.h"
#include "harness/commands/commands.h"

enum action {
    ACTION_LIST,
    ACTION_SHOW,
    ACTION_CHECK
};

static enum status list_built_ins(struct error *error)
{
    struct built_in_detectors list;
    TRY(detector_list_built_ins(&list, error));
    printf("%-17s %5s %5s %7s %9s  %-8s %s\n", "name", "rows", "cols", "ranges", "ADC bits", "framing",
           "bytes a frame");
    for (const char *const *name = list.names; *name; name++) {
        struct detector detector;
        TRY(detector_load(*name, &detector, error));
        printf("%-17s %5u %5u %7u %9u  %-8s %u\n", *name, detector.rows, detector.cols, detector.range_count,
               detector.word.adc_bits, detector.framing.line_bytes ? "batcher" : "plain",
               fibre_event_bytes(&detector));
    }
    return STATUS_OK;
}

/* What follows from a description, to hold against the detector's data sheet. */
static void explain(const struct detector *detector)
{
    const uint32_t bytes = fibre_event_bytes(detector);
    printf("panel      %u x %u pixels in %u tile%s\n", detector->rows, detector->cols, detector->tiling.count,
           detector->tiling.count == 1 ? "" : "s");
    for (uint32_t i = 0; i < detector->range_count; i++) {
        const struct gain_range *range = &detector->ranges[i];
        printf("range      %s: noise %.3g keV, full scale %.6g keV", range->name, range_noise_kev(range),
               detector_full_scale(detector, range));
        if (i + 1 < detector->range_count)
            printf(", switches at %.6g keV", range->switch_kev);
        puts("");
    }
    printf("frame      %u bytes in %s framing, %.2f GB/s at 35 kHz\n", bytes,
           detector->framing.line_bytes ? "batcher" : "plain", bytes * TIMING_RATE_35KHZ / 1e9);
    for (enum card_kind kind = 0; card_names[kind]; kind++)
        printf("card       a %s carries %.0f frames a second\n", card_names[kind],
               1e9 * card_type_of(kind)->bytes_per_ns / bytes);
    printf("psana      run.Detector('%s')\n%s is valid\n", detector->xtc2.name, detector->name);
}

static enum status run_detector(const struct options *options, struct error *error)
{
    static const char *const actions[] = {"list", "show", "check", NULL};
    size_t action;
    struct detector detector;
    TRY(name_find(options->arguments[0], actions, "action", &action, error));
    if (action == ACTION_LIST)
        return options->argument_count == 1
                   ? list_built_ins(error)
                   : FAIL(error, STATUS_BAD_INPUT, "'detector list' takes no name; try 'detector show'");
    if (options->argument_count == 1)
        return FAIL(error, STATUS_BAD_INPUT, "'detector %s' needs a detector's name or its YAML file",
                    actions[action]);
    TRY(detector_load(options->arguments[1], &detector, error));
    if (action == ACTION_SHOW)
        detector_describe(&detector, stdout);
    else
        explain(&detector);
    return STATUS_OK;
}

const struct command command_detector = {
    .name = "detector",
    .usage = "list | show NAME_OR_FILE | check NAME_OR_FILE",
    .summary = "List the built-in detectors, print a description in full, or check one",
    .example = "beamrig detector show epix10ka > mine.yaml",
    .least_arguments = 1,
    .most_arguments = 2,
    .run = run_detector,
};
