/* Streams may hold the same panels and take turns at their events (docs/reference/formats.md). */
#pragma once

#include "harness/recording/recording.h"

/* If the stream takes turns with an earlier one, this notes it, and its panels need no describing. */
enum status turns_join(struct recording *recording, const struct xtc2_event *configure, size_t stream,
                       struct error *error);

/* Fails if the stream of a turn is missing. */
enum status turns_check_whole(const struct recording *recording, const struct xtc2_event *configure,
                              struct error *error);

/* Gives the stream in which to look for this one's panels of the event. Of those that take turns with it,
 * that is the first with pixels, or else one that lacks the event, or else the first. */
size_t turns_holder(const struct recording *recording, const struct xtc2_event *event, size_t stream);

/* Fails if two streams that take turns both have more than the event's head. */
enum status turns_check_event(const struct recording *recording, const struct xtc2_event *event,
                              struct error *error);
