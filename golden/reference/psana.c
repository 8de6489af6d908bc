#include "golden/reference/psana.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "golden/reference/calibrate.h"

/* psana works in double where its constants are, and a float holds a pedestal to 1/256 ADU at worst. */
#define TOLERANCE_ADU 0.02f

static bool agrees(const struct word_layout *layout, const struct constants *constants, size_t pixel,
                   uint16_t word, float psanas)
{
    const float ours = reference_calibrate(layout, constants, pixel, word);
    if (ours == psanas || (!isfinite(ours) && !isfinite(psanas)))
        return true;
    return fabsf(ours - psanas) <= fabsf(reference_kev(layout, constants, pixel, word, TOLERANCE_ADU));
}

enum status reference_hold_to_psana(const struct detector *detector, const struct constants *constants,
                                    uint64_t event, const uint16_t *words, const float *psanas,
                                    struct error *error)
{
    const struct word_layout *layout = &detector->word;
    size_t differing = 0, first = 0;
    for (size_t pixel = 0; pixel < constants_plane_pixels(constants); pixel++)
        if (!agrees(layout, constants, pixel, words[pixel], psanas[pixel]) && !differing++)
            first = pixel;
    if (!differing)
        return STATUS_OK;
    const size_t line = first / constants->cols;
    return FAIL(error, STATUS_WRONG_DATA,
                "event %" PRIu64
                ": our calibration differs from psana's det.raw.calib in %zu pixels; at panel "
                "%zu, row %zu, column %zu the word 0x%04X gives %.7g, and in psana %.7g%s",
                event, differing, line / constants->rows, line % constants->rows, first % constants->cols,
                words[first], reference_calibrate(layout, constants, first, words[first]), psanas[first],
                strcmp(detector->xtc2.type, "epixuhr3x2") != 0
                    ? ""
                    : "; psana 4.3.4 is known to misread this camera's switched pixels, and its mode FMG");
}
