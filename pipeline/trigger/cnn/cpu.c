/* A worker takes a frame, and goes down it in strips narrow enough for the last rows of each map to stay in
 * the first cache. Channels are planes, so that every loop runs along a row. Floats multiply faster than
 * integers, and hold these sums exactly in any order: all are whole and below 2^21. */
#include "pipeline/calibrate/cpu.h"
#include "pipeline/trigger/cnn/network.h"

enum {
    STRIP = 96,              /* columns of evidence */
    STRIP_ROOM = STRIP + 32, /* with the margins, in whole vectors */
    FIRST_COLS = STRIP + 16,
};

/* Row r of a map is at r % CNN_KERNEL. Columns past the panel's edge hold leftovers, which reach no score. */
struct recent_rows {
    float cells[CNN_KERNEL][STRIP_ROOM];
    float first[CNN_KERNEL][CNN_FIRST_CHANNELS][STRIP_ROOM];
};

struct job {
    const struct network *network;
    const struct frames *frames;
    uint32_t *scores;
};

static int32_t activate(int32_t sum, uint32_t shift)
{
    sum = (sum > 0 ? sum : 0) >> shift;
    return sum < UINT8_MAX ? sum : UINT8_MAX;
}

static void quantise(const struct job *job, size_t frame, uint8_t *restrict levels)
{
    const struct frames *frames = job->frames;
    const float levels_per_kev = job->network->weights.levels_per_kev;
    for (uint32_t chunk = 0; chunk < frames->chunks; chunk++, levels += CHUNK_VALUES) {
        float values[CHUNK_VALUES];
        frames_load_chunk(frames, frame / frames->panels, frame % frames->panels, chunk, values);
        for (size_t i = 0; i < CHUNK_VALUES; i++) {
            float level = values[i] * levels_per_kev;
            level = level > 0 ? level : 0;
            levels[i] = (uint8_t)(int32_t)(level < UINT8_MAX ? level : UINT8_MAX);
        }
    }
}

static void pool_row(const struct cnn_weights *weights, const uint8_t *upper, const uint8_t *lower,
                     size_t count, float *restrict cells)
{
    int32_t sums[STRIP_ROOM];
    for (size_t x = 0; x < count; x++)
        sums[x] = upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1];
    for (size_t x = 0; x < count; x++)
        cells[x] = weights->curve[sums[x]];
}

/* One row of a kernel, whose weights lie `stride` apart, along one row of a map. */
static void add_taps(float *restrict sums, size_t count, const float *restrict values, const int8_t *taps,
                     size_t stride)
{
    const float left = taps[0], middle = taps[stride], right = taps[2 * stride];
    for (size_t x = 0; x < count; x++)
        sums[x] += left * values[x] + middle * values[x + 1] + right * values[x + 2];
}

static void first_row(const struct cnn_weights *weights, struct recent_rows *recent, uint32_t row)
{
    for (size_t channel = 0; channel < CNN_FIRST_CHANNELS; channel++) {
        float sums[FIRST_COLS] = {0};
        /* As a loop, GCC fuses these and no longer vectorises them. */
        add_taps(sums, FIRST_COLS, recent->cells[row % CNN_KERNEL], weights->first[channel][0], 1);
        add_taps(sums, FIRST_COLS, recent->cells[(row + 1) % CNN_KERNEL], weights->first[channel][1], 1);
        add_taps(sums, FIRST_COLS, recent->cells[(row + 2) % CNN_KERNEL], weights->first[channel][2], 1);
        for (size_t x = 0; x < FIRST_COLS; x++)
            recent->first[row % CNN_KERNEL][channel][x] =
                (float)activate((int32_t)sums[x] + weights->first_biases[channel], weights->shifts[0]);
    }
}

static void add_second_channel(const struct cnn_weights *weights, const struct recent_rows *recent,
                               uint32_t row, size_t channel, int32_t *restrict last)
{
    float sums[STRIP] = {0};
    for (uint32_t down = 0; down < CNN_KERNEL; down++)
        for (size_t plane = 0; plane < CNN_FIRST_CHANNELS; plane++)
            add_taps(sums, STRIP, recent->first[(row + down) % CNN_KERNEL][plane],
                     (const int8_t *)&weights->second[channel][down] + plane, CNN_FIRST_CHANNELS);
    for (size_t x = 0; x < STRIP; x++)
        last[x] += weights->last[channel] *
                   activate((int32_t)sums[x] + weights->second_biases[channel], weights->shifts[1]);
}

static uint32_t row_evidence(const struct cnn_weights *weights, const struct recent_rows *recent,
                             uint32_t row, size_t count)
{
    int32_t last[STRIP] = {0};
    for (size_t channel = 0; channel < CNN_SECOND_CHANNELS; channel++)
        add_second_channel(weights, recent, row, channel, last);
    uint32_t evidence = 0;
    for (size_t x = 0; x < count; x++)
        evidence += activate(last[x] + weights->last_bias, weights->shifts[2]);
    return evidence;
}

static uint32_t strip_evidence(const struct network *network, const uint8_t *levels, size_t pitch,
                               uint32_t count)
{
    const struct cnn_weights *weights = &network->weights;
    struct recent_rows recent = {0};
    uint32_t evidence = 0;
    for (uint32_t row = 0; row < network->rows + 2 * CNN_MARGIN; row++, levels += CNN_POOL * pitch) {
        pool_row(weights, levels, levels + pitch, count + 2 * CNN_MARGIN, recent.cells[row % CNN_KERNEL]);
        if (row >= CNN_MARGIN)
            first_row(weights, &recent, row - CNN_MARGIN);
        if (row >= 2 * CNN_MARGIN)
            evidence += row_evidence(weights, &recent, row - 2 * CNN_MARGIN, count);
    }
    return evidence;
}

VECTORISED static void score_frame(void *context, size_t frame, unsigned worker)
{
    const struct job *job = context;
    const struct network *network = job->network;
    uint8_t *levels = (uint8_t *)network->side_state + frames_panel_start(job->frames, worker);
    quantise(job, frame, levels);
    uint32_t score = 0;
    for (size_t col = 0; col < network->cols; col += STRIP)
        score += strip_evidence(network, levels + CNN_POOL * col, job->frames->cols,
                                min_u64(STRIP, network->cols - col));
    job->scores[frame] = score;
}

/* The state is a panel of levels for each worker. */
static enum status open_side(struct network *network, const struct frames *frames, uint32_t events,
                             struct error *error)
{
    (void)events;
    return device_acquire(network->device, RESOURCE_MEMORY,
                          frames_panel_start(frames, workers_count(network->device->workers)),
                          &network->side_state, error);
}

static enum status score_batch(const struct network *network, struct device_queue *queue,
                               const struct frames *frames, uint32_t *scores, struct error *error)
{
    (void)queue, (void)error;
    workers_run(network->device->workers, (size_t)frames->events * frames->panels, score_frame,
                &(struct job){network, frames, scores});
    return STATUS_OK;
}

const struct network_side network_cpu = {.open = open_side, .score = score_batch};
