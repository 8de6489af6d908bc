/* Runs a site's own stage and codec on either back end. They get whole calibrated frames, from one buffer, so
 * batches pass through here one after the other. */
#pragma once

#include "common/reduction/plug_in.h"
#include "pipeline/reduce/job.h"

struct plug_ins;

/* Leaves NULL where the options use none. Otherwise completes the described job for a plug-in's codec. Close
 * it after failure too. */
enum status plug_ins_open(struct plug_ins **plug_ins, struct device *device,
                          const struct reduce_settings *reduce, struct reduce_job *job, uint32_t most_events,
                          struct error *error);
void plug_ins_close(struct plug_ins *plug_ins);

/* In place of reduce_ops.encode(): the stage, if any, and then the codec, whether ours or a plug-in's. */
enum status plug_ins_encode(struct plug_ins *plug_ins, struct device_queue *queue,
                            const struct reduce_job *job, struct error *error);

/* Once the job's results are whole. Takes NULL too. */
enum status plug_ins_check_streams(const struct plug_ins *plug_ins, const struct reduce_job *job,
                                   struct error *error);

/* Streams as a plug-in leaves them, job->output_stride apart. */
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
};

extern const struct plug_in_ops cpu_plug_in_ops, cuda_plug_in_ops;
