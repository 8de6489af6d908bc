/* Assembles Jungfrau's packets into frames in front of the card models, on a thread of its own. The timing
 * headers come over the emulator's fibre, or are made here where there is none. */
#pragma once

#include "pipeline/ingest/front_end.h"

extern const struct front_end front_end_packets;
