/* These run a site's own stage and codec on either back end. They get whole calibrated frames, from one
 * buffer, so batches pass through here one after the other. */
#pragma once

#include "common/reduction/plug_in.h"
#include "pipeline/reduce/reducer.h"

/* Sets setup->plug_ins where the settings use any. The caller closes them, after failure too. */
enum status plug_ins_open(struct reduce_setup *setup, struct error *error);
void plug_ins_close(struct plug_ins *plug_ins);

/* Stands in for reduce_ops.encode(), and runs the stage, if any, and then the codec, whether ours or a
 * plug-in's. */
enum status plug_ins_encode(struct plug_ins *plug_ins, struct device_queue *queue,
                            const struct reduce_job *job, struct error *error);

/* Fails if a stream has an impossible size. Call it once the job's results are whole. It takes NULL too. */
enum status plug_ins_check_streams(const struct plug_ins *plug_ins, const struct reduce_job *job,
                                   struct error *error);

/* A plug-in leaves its streams here, job->output_stride apart. It finds all ones in their place, and never an
 * earlier stream. */
struct loose_streams {
    uint8_t *bytes;
    uint64_t *sizes;
    uint64_t most_bytes;
};

/* A size that cannot be right counts as 0, which plug_ins_check_streams() reports. */
PORTABLE uint64_t loose_stream_size(const struct loose_streams *streams, size_t number)
{
    return streams->sizes[number] <= streams->most_bytes ? streams->sizes[number] : 0;
}

struct plug_in_ops {
    /* Writes the frames' calibrated values, one padded frame after the other. */
    enum status (*calibrate)(struct device *device, struct device_queue *queue, const struct frames *frames,
                             float *values, struct error *error);
    /* Fills the job's output and results, and sets the sizes back to 0. */
    enum status (*collect)(struct device *device, struct device_queue *queue, const struct reduce_job *job,
                           const struct loose_streams *streams, struct error *error);
    /* Only the GPU needs this, once: collect() then restores the ones as it reads. */
    enum status (*fill_with_ones)(uint8_t *memory, size_t bytes, struct error *error);
};

extern const struct plug_in_ops cpu_plug_in_ops, cuda_plug_in_ops;
