/* Decided events on their way through the reduce stage to the recorder. */
#pragma once

#include "pipeline/gate.h"
#include "pipeline/reduce/plug_ins/plug_ins.h"

struct encoding {
    struct reduce_job job;
    uint8_t *fetched; /* the job's output on the host; NULL where it is not copied there */
};

struct batch {
    uint32_t count;
    struct arrival arrivals[BATCH_MAX_EVENTS];
    uint64_t timestamps[BATCH_MAX_EVENTS]; /* of those that are written */
    struct encoding reduced;               /* of the arrivals that are written */
    struct encoding raw; /* of the prescaled ones among them; without events where the run adds none */
    struct common_mode *common_mode;
    struct peak_lister *peak_lister;
    struct plug_ins *plug_ins; /* one for all batches; NULL without any */

    struct device_queue *queue;
    /* All batches end in this urgent queue. In their own, their last kernels would wait behind the later
     * batches' encoders, so that all would end together and leave the GPU idle. */
    struct device_queue *last_queue;
    struct device_mark *encoded, *read, *assembled, *copied;
};

/* Close them after failure too, and before the device. */
enum status batches_open(struct batch batches[BATCH_SLOTS], const struct gate *gate, struct error *error);
void batches_close(struct batch batches[BATCH_SLOTS]);

/* Takes the decided positions from `first` on, as many as fit, and queues the work up to mark `assembled`. */
enum status batch_launch(struct batch *batch, struct gate *gate, uint64_t first, struct error *error);

/* After that mark, queues the copies to the host up to mark `copied`, and adds them to *bytes. */
enum status batch_fetch(struct batch *batch, const struct device *device, uint64_t *bytes,
                        struct error *error);
