/* For a detector with a batcher, this parses each frame on the device. It then makes an image of the tiles,
 * unless the later stages read those in place. */
#pragma once

#include "pipeline/calibrate/frames.h"
#include "pipeline/ingest/ingest.h"
#include "pipeline/unpack/job.h"

/* Sets what a run's jobs share. It fills in *in_place, if that is given and the detector's tiles allow it.
 * The caller sets `places`, and otherwise also the images, whose stride is a multiple of 16. */
enum status unpack_describe(struct unpack_job *job, const struct pipeline_run *run,
                            const struct ingest *ingest, struct frame_tiles *in_place, struct error *error);

/* Gives a copy of that its own room for so many positions. */
enum status unpack_allocate(struct unpack_job *job, struct device *device, uint32_t positions,
                            struct error *error);

enum status unpack_launch(struct unpack_job *job, struct device *device, struct device_queue *queue,
                          uint64_t first, uint32_t count, struct error *error);

/* When the queue is past the job, marks the arrival at its `index`th position if a frame was not whole. */
void unpack_judge(const struct unpack_job *job, uint32_t index, struct arrival *arrival,
                  struct ingest_counters *counters);
