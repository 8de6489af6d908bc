#include "common/base/statistics.h"

#include <stdlib.h>

#include "common/base/util.h"

static int compare(const void *a, const void *b)
{
    return (load_f64(a) > load_f64(b)) - (load_f64(a) < load_f64(b));
}

struct spread spread_of(double *samples, size_t count)
{
    qsort(samples, count, sizeof *samples, compare);
    return (struct spread){samples[0], (samples[(count - 1) / 2] + samples[count / 2]) / 2,
                           samples[count - 1]};
}
