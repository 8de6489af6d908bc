/* Sizing chooses the number of buffers and the size of the batches, where the user has left them open. */
#pragma once

#include "pipeline/run.h"

enum {
    BATCH_SLOTS = 4 /* of each stage: being encoded, fetched and written, and one waiting */
};

struct sizing {
    uint32_t buffers; /* of each card */
    uint32_t hold;    /* most events between their doorbell and the end of their encoding */
    uint32_t intake;  /* most events that are scored together */
    uint32_t batch;   /* most events that are encoded together */
    bool fetches;     /* the output is copied to the host */
};

enum status sizing_choose(const struct pipeline_run *run, struct sizing *sizing, struct error *error);

/* Refuses buffers that cannot hold the `slots` frames of a resident link. */
enum status sizing_check_pool(const struct buffer_settings *asked, uint32_t slots, struct error *error);
