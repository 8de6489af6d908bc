/* The events that go through the stages together. */
#pragma once

#include "pipeline/ingest/ingest.h"
#include "pipeline/reduce/job.h"

enum {
    BATCH_SLOTS = 4 /* being encoded, fetched and written, and one waiting */
};

struct batch {
    struct buffer_span span;
    struct arrival arrivals[BATCH_MAX_EVENTS]; /* one for each buffer; the job has those with pixels */
    struct reduce_job job;
    uint8_t *fetched; /* the job's output on the host; NULL where it is not copied there */
    uint64_t taken_at;

    struct device_queue *queue;
    struct device_mark *read, *assembled, *copied;
};
