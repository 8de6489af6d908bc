/* Every public function passes through these at the library's edge. */
#pragma once

#include <stddef.h>

#include "common/base/error.h"
#include "common/reduction/beamrig.h"

/* Both keep a failure's message for beamrig_last_error(). STATUS_TOO_SLOW is a time-out. */
enum beamrig_status call_end(enum status status, const struct error *error);
enum beamrig_status call_end_with(enum beamrig_status status, const char *message);

/* Copies a caller's struct, which may be of an older or a newer header, into our zeroed one. `first_size` is
 * what it had in its first release. */
enum status call_read_struct(void *ours, size_t our_size, size_t first_size, const void *theirs,
                             const char *name, struct error *error);

/* Checks a struct that call_write_struct() will fill. */
enum status call_check_struct(const void *theirs, size_t first_size, const char *name, struct error *error);

/* Keeps their size, and sets the fields that we do not know to 0. */
void call_write_struct(void *theirs, const void *ours, size_t our_size);

#define SIZE_THROUGH(type, field) (offsetof(type, field) + sizeof(__typeof__(((type *)NULL)->field)))
