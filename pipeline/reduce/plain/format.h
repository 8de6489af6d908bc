/* The two back ends' encoders of `raw` share this. `calib` needs nothing of its own. */
#pragma once

#include "pipeline/reduce/job.h"

struct raw_order {
    const uint32_t *pixel_at; /* each place of the stream */
    enum packing packing;
};
