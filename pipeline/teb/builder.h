/* The trigger event builder joins the contributors' summaries by pulse ID, and makes one decision for each
 * event. Time is passed in, in nanoseconds. */
#pragma once

#include "common/base/error.h"
#include "common/link/settings.h"
#include "pipeline/teb/fifo.h"

struct contribution {
    uint64_t pulse_id, score;
};

struct decision {
    uint64_t pulse_id, score;
    uint32_t keep, damage;
};

struct builder_settings {
    uint32_t contributors;
    uint64_t threshold;
    uint64_t latency, jitter, timeout;
};

struct event_builder {
    struct builder_settings settings;
    struct fifo inputs[RANKS_MAX], answers;
    uint64_t last_closed;
};

/* The caller closes the builder, also after a failure. */
enum status builder_open(struct event_builder *builder, const struct builder_settings *settings,
                         struct error *error);
void builder_close(struct event_builder *builder);

/* A contributor's pulse IDs must rise. One that comes after its event was closed is dropped. */
enum status builder_add(struct event_builder *builder, uint32_t contributor, struct contribution contribution,
                        uint64_t now, struct error *error);

/* This gives the decisions that are due, in order. An event that lacks a contribution is kept, with damage,
 * as soon as that contributor has sent a later one, or else after the timeout. */
size_t builder_take(struct event_builder *builder, uint64_t now, struct decision *decisions, size_t most);
