/* A test pattern that a reader can check with no golden data. Rows do not run on into each other, since a row
 * of 1024 would then bring the same words back every few rows, and hide an exchange of packets. */
#include "emulator/scenes/scene.h"

enum {
    ROW_STEP = 3,
    PANEL_STEP = 101,
};

static void draw_ramp(const struct detector *detector, uint64_t frame, uint32_t panel, uint16_t *words)
{
    const struct word_layout *word = &detector->word;
    const uint32_t mask = (1u << word->adc_bits) - 1, range = detector->ranges[0].code << word->range_shift;
    for (uint32_t row = 0; row < detector->rows; row++) {
        const uint32_t first = (uint32_t)frame + PANEL_STEP * panel + ROW_STEP * row;
        for (uint32_t col = 0; col < detector->cols; col++)
            *words++ = (uint16_t)(((first + col) & mask) << word->adc_shift | range);
    }
}

const struct scene scene_ramp = {.draw = draw_ramp};
