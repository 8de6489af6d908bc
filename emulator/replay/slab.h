/* A frame's images, one below the other, make a slab. A grid of panels covers it, row by row. */
#pragma once

#include "common/base/util.h"
#include "common/detector/detector.h"

struct slab {
    uint32_t rows, cols;
    uint32_t across, panels; /* of the grid */
};

/* A run is the pixels of a slab that one row of a panel covers. */
struct slab_run {
    uint32_t row, col, count;
};

static inline struct slab slab_of(const struct detector *detector, uint32_t rows, uint32_t cols)
{
    uint32_t across = divide_up(cols, detector->cols);
    return (struct slab){rows, cols, across, across * divide_up(rows, detector->rows)};
}

/* `line` counts the rows of all panels. Panels past the grid's last start again at its first. */
static inline struct slab_run slab_run_of(const struct slab *slab, const struct detector *detector,
                                          size_t line)
{
    uint32_t panel = line / detector->rows % slab->panels;
    struct slab_run run = {.row = panel / slab->across * detector->rows + line % detector->rows,
                           .col = panel % slab->across * detector->cols};
    run.count = run.row < slab->rows ? min_u64(detector->cols, slab->cols - run.col) : 0;
    return run;
}

/* Cuts a slab of whole panels into `panels` of them. It may be `words` itself if it is one panel wide. */
static inline void slab_cut(const struct slab *slab, const struct detector *detector, uint32_t panels,
                            const uint16_t *image, uint16_t *words)
{
    for (size_t line = 0; line < (size_t)panels * detector->rows; line++) {
        struct slab_run run = slab_run_of(slab, detector, line);
        const uint16_t *from = image + (size_t)run.row * slab->cols + run.col;
        if (from != words + line * detector->cols)
            memcpy(words + line * detector->cols, from, detector->cols * sizeof *words);
    }
}
