/* This is what a run of LCLS says of one detector, whether we read its files or psana does. */
#pragma once

#include "common/detector/gain_modes.h"
#include "common/xtc2/format.h"
#include "emulator/replay/reader.h"

struct lcls_detector {
    char name[XTC2_NAME_SIZE], type[XTC2_NAME_SIZE];
    struct segment_list segments;
};

/* A built-in detector that the user did not name must be of the run's type, as a shape alone says nothing of
 * the words. */
bool lcls_may_be(const struct lcls_detector *found, const struct replay_request *request);

/* Says which --detector the run needs. `images` is the shape of one segment's array. */
enum status lcls_refuse_description(const struct lcls_detector *found, const struct shape *images,
                                    const struct replay_request *request, struct error *error);

/* Enters the segments and the settled gain modes. */
void lcls_describe(const struct lcls_detector *found, const struct gain_modes *modes,
                   struct replay_contents *contents);

static inline struct constants_choice lcls_choice(const struct lcls_detector *found,
                                                  const struct gain_modes *modes)
{
    return (struct constants_choice){
        .segment_count = found->segments.count, .segments = found->segments.numbers, .modes = modes};
}
