/* The reduce stage sets up jobs for a codec, on either back end. A job's `ops` then encode it. */
#pragma once

#include "common/reduction/settings.h"
#include "pipeline/reduce/job.h"

/* A codec may use all of this to prepare its jobs. */
struct reduce_setup {
    struct device *device;
    const struct reduce_settings *settings;
    const struct frames *frames;       /* without events */
    uint32_t first_panel;              /* of the frames, in the whole detector */
    uint32_t most_events;              /* in a batch */
    const struct detector *detector;   /* NULL for bare values */
    const struct constants *constants; /* likewise; of the frames' panels alone */
    struct plug_ins *plug_ins;         /* which plug_ins_open() sets */
};

/* Makes the part of a job that all batches share. `codec` is that of the settings, or PRESCALE_CODEC. */
enum status reducer_prepare(struct reduce_job *job, enum codec codec, const struct reduce_setup *setup,
                            struct error *error);

/* Gives a copy of the prepared job its own scratch, output and results, for up to `events` events. */
enum status reducer_allocate(struct reduce_job *job, struct device *device, uint32_t events,
                             struct error *error);

enum {
    SPOILED_PLACES = 4 /* in each stream */
};

/* This precedes encode(), and spoils what the job's last batch left: results, output and scratch. */
enum status reducer_erase(const struct device *device, struct device_queue *queue,
                          const struct reduce_job *job, struct error *error);
enum status cuda_erase(struct device_queue *queue, const struct reduce_job *job, struct error *error);

/* This spoils the places of the job's streams in `output`, which is host memory. */
void reducer_spoil_streams(const struct reduce_job *job, uint8_t *output);

static inline enum status reducer_assemble(struct device_queue *queue, const struct reduce_job *job,
                                           struct error *error)
{
    return job->ops->assemble ? job->ops->assemble(queue, job, error) : STATUS_OK;
}
