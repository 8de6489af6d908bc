/* The search chooses a sweep's next setting, and its next number of events, from the summary so far. */
#pragma once

#include <jansson.h>

#include "harness/sweep/settings.h"

/* The first setting of a search is all but exact. What keeps it from passing would keep every bound from it.
 */
struct setting search_pilot(const struct setting_list *codecs);

/* Closes in on the loosest passing setting of each codec in turn, and returns false once all are found. */
bool search_next(const struct setting_list *codecs, const json_t *summary, struct setting *next);

/* Finds the best setting that was undecided on fewer than `events`, needs no more, and could be recommended.
 */
bool search_reopen(const json_t *summary, uint64_t events, struct setting *next);

/* Gives the events that would decide such settings, as far as `budget` allows; 0 where none would be. */
uint64_t search_events_wanted(const json_t *summary, uint64_t events, uint64_t budget);
