/* Each rank reaches the trigger event builder (TEB), which runs in rank 0, through this client. */
#pragma once

#include "common/reduction/settings.h"
#include "pipeline/teb/builder.h"
#include "pipeline/teb/ranks.h"

struct teb {
    const struct ranks *ranks;
    struct event_builder builder;
    struct fifo decisions;
    uint64_t longest_wait; /* after which even the builder counts as missing */
};

/* The caller closes it, also after a failure. */
enum status teb_open(struct teb *teb, const struct ranks *ranks, const struct teb_settings *model,
                     uint64_t threshold, struct error *error);
void teb_close(struct teb *teb);

enum status teb_contribute(struct teb *teb, const struct contribution *contributions, size_t count,
                           uint64_t now, struct error *error);

/* A poll moves messages, and in rank 0 builds events. It never waits. */
enum status teb_poll(struct teb *teb, uint64_t now, struct error *error);

/* The caller asks in order, and gets false while the event that it contributed at `since` is undecided. */
bool teb_decide(struct teb *teb, uint64_t pulse_id, uint64_t since, uint64_t now, struct decision *decision);
