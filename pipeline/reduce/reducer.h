/* The reduce stage: sets up jobs for a codec, on either back end. */
#pragma once

#include "pipeline/reduce/job.h"

/* The codec's part of a job, for frames like these. */
void reducer_describe(struct reduce_job *job, enum codec codec, const struct reduce_settings *reduce,
                      const struct frames *frames);

/* Puts what the codecs that hold words need to know of the detector on the device. */
enum status reducer_upload_tables(struct reduce_job *job, struct device *device,
                                  const struct detector *detector, const struct constants *constants,
                                  struct error *error);

/* Gives a copy of the described job its own scratch, output and results, for up to `events` events. */
enum status reducer_allocate(struct reduce_job *job, struct device *device, uint32_t events,
                             struct error *error);

static inline const struct reduce_ops *reducer_ops(const struct device *device)
{
    return DEVICE_CHOOSE(device, &cpu_reduce_ops, &cuda_reduce_ops);
}
