/* What the reduction gains. */
#include "reports/metrics/family.h"

#define FLOAT_OVER_WORD ((double)sizeof(float) / sizeof(uint16_t))

ESTIMATOR(bytes_per_event, experiment->size.file_bytes / experiment->size.sent)
ESTIMATOR(ratio, (double)(experiment->pixels * experiment->panel_count * sizeof(uint16_t)) /
                     bytes_per_event(tally, at))
ESTIMATOR(float_ratio, ratio(tally, at) * FLOAT_OVER_WORD)
ESTIMATOR(codec_ratio, ratio(tally, at) * experiment->size.written / experiment->size.sent)
ESTIMATOR(codec_float_ratio, codec_ratio(tally, at) * FLOAT_OVER_WORD)

#define OF_THE_FILES .sense = LIMITS_BELOW, .exact = true, .own = true

static const struct metric metrics[] = {
    {"ratio", "Raw bytes over file bytes", "", ratio, OF_THE_FILES},
    {"ratio_float32", "Calibrated bytes over file bytes", "", float_ratio, OF_THE_FILES},
    {"ratio_without_veto", "Raw bytes of the written events over file bytes", "", codec_ratio, NEEDS_VETO,
     OF_THE_FILES},
    {"ratio_float32_without_veto", "Calibrated bytes of the written events over file bytes", "",
     codec_float_ratio, NEEDS_VETO, OF_THE_FILES},
    {"bytes_per_event", "File bytes for each event sent", "bytes", bytes_per_event, .sense = LIMITS_ABOVE,
     .exact = true, .own = true},
    {0},
};

const struct family family_size = {.name = "size", .metrics = metrics, .needs = NEEDS_BYTES};
