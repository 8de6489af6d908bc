#include "reports/metrics/spectrum.h"

#include <kiss_fft.h>

#include "common/base/util.h"

/* KISS FFT's time grows with the largest prime factor of the length, and an Eiger module has 2 x 257 rows.
 * Past this factor it is quicker to transform a line by a convolution of a better length, which is
 * Bluestein's method. */
enum {
    LARGEST_QUICK_FACTOR = 23
};

struct axis {
    size_t length, padded; /* they differ for a convolution */
    kiss_fft_cfg plan;
    float complex *chirp, *kernel, *scratch[2];
};

struct transform {
    struct axis along_row, along_column;
    float complex *pair, *line;
    float complex *by_row; /* (rows, cols / 2 + 1) */
};

static bool is_quick(size_t length)
{
    for (size_t factor = 2; factor <= LARGEST_QUICK_FACTOR; factor++)
        while (length % factor == 0)
            length /= factor;
    return length == 1;
}

static void run_plan(const struct axis *axis, const float complex *in, size_t stride, float complex *out)
{
    kiss_fft_stride(axis->plan, (const kiss_fft_cpx *)in, (kiss_fft_cpx *)out, (int)stride);
}

static float complex *allocate_terms(struct experiment *experiment, size_t count)
{
    return experiment_allocate(experiment, count, sizeof(float complex));
}

static void open_axis(struct experiment *experiment, struct axis *axis, size_t length)
{
    size_t padded = is_quick(length) ? length : (size_t)kiss_fft_next_fast_size((int)(2 * length - 1)),
           bytes = 0;
    *axis = (struct axis){.length = length, .padded = padded};
    kiss_fft_alloc((int)padded, 0, NULL, &bytes);
    axis->plan = kiss_fft_alloc((int)padded, 0, experiment_allocate(experiment, bytes, 1), &bytes);
    if (padded == length)
        return;
    axis->chirp = allocate_terms(experiment, length);
    axis->kernel = allocate_terms(experiment, padded);
    axis->scratch[0] = allocate_terms(experiment, padded);
    axis->scratch[1] = allocate_terms(experiment, padded);
    if (experiment->out_of_memory)
        return;
    for (size_t i = 0; i < length; i++) {
        axis->chirp[i] = (float complex)cexp(-I * M_PI * (double)(i * i % (2 * length)) / (double)length);
        axis->scratch[0][i] = axis->scratch[0][(padded - i) % padded] = conjf(axis->chirp[i]) / (float)padded;
    }
    run_plan(axis, axis->scratch[0], 1, axis->kernel);
}

static void transform_line(const struct axis *axis, const float complex *in, size_t stride,
                           float complex *out)
{
    if (axis->padded == axis->length) {
        run_plan(axis, in, stride, out);
        return;
    }
    float complex *signal = axis->scratch[0], *terms = axis->scratch[1];
    for (size_t i = 0; i < axis->padded; i++)
        signal[i] = i < axis->length ? in[i * stride] * axis->chirp[i] : 0;
    run_plan(axis, signal, 1, terms);
    /* The forward transform between two conjugations is the inverse one. */
    for (size_t i = 0; i < axis->padded; i++)
        terms[i] = conjf(terms[i] * axis->kernel[i]);
    run_plan(axis, terms, 1, signal);
    for (size_t i = 0; i < axis->length; i++)
        out[i] = conjf(signal[i]) * axis->chirp[i];
}

struct transform *transform_open(struct experiment *experiment)
{
    struct transform *transform = experiment_allocate(experiment, 1, sizeof *transform);
    if (!transform)
        return NULL;
    open_axis(experiment, &transform->along_row, experiment->cols);
    open_axis(experiment, &transform->along_column, experiment->rows);
    transform->pair = allocate_terms(experiment, experiment->cols);
    transform->line = allocate_terms(experiment, experiment->cols);
    transform->by_row = allocate_terms(experiment, spectrum_terms(experiment));
    return transform;
}

void transform_image(struct transform *transform, const float *image, float complex *spectrum)
{
    size_t rows = transform->along_column.length, cols = transform->along_row.length, kept = cols / 2 + 1;
    /* Two real rows go through one transform as its two parts, and their spectra's symmetry separates them.
     */
    for (size_t row = 0; row < rows; row += 2) {
        bool paired = row + 1 < rows;
        for (size_t col = 0; col < cols; col++)
            transform->pair[col] =
                CMPLXF(image[row * cols + col], paired ? image[(row + 1) * cols + col] : 0);
        transform_line(&transform->along_row, transform->pair, 1, transform->line);
        for (size_t col = 0; col < kept; col++) {
            float complex term = transform->line[col], mirror = conjf(transform->line[col ? cols - col : 0]);
            float complex odd = 0.5f * (term - mirror);
            transform->by_row[row * kept + col] = 0.5f * (term + mirror);
            if (paired)
                transform->by_row[(row + 1) * kept + col] = CMPLXF(cimagf(odd), -crealf(odd));
        }
    }
    for (size_t col = 0; col < kept; col++)
        transform_line(&transform->along_column, transform->by_row + col, kept, spectrum + col * rows);
}
