#include "harness/library/call.h"

#include "common/base/util.h"
#include "common/base/version.h"

enum {
    LARGEST_STRUCT = 4096 /* more is a size that was never set */
};

_Static_assert((int)STATUS_WRONG_DATA == BEAMRIG_WRONG_DATA && (int)STATUS_BAD_INPUT == BEAMRIG_BAD_INPUT &&
                   (int)STATUS_HOST == BEAMRIG_HOST_FAILURE,
               "these pass through");

static _Thread_local struct error last_error;

const char *beamrig_release(void)
{
    return beamrig_version;
}

const char *beamrig_last_error(void)
{
    return last_error.message;
}

enum beamrig_status call_end(enum status status, const struct error *error)
{
    if (status)
        last_error = *error;
    return status == STATUS_TOO_SLOW ? BEAMRIG_TIMED_OUT : (enum beamrig_status)status;
}

enum beamrig_status call_end_with(enum beamrig_status status, const char *message)
{
    error_format(&last_error, "%s", message);
    return status;
}

enum status call_check_struct(const void *theirs, size_t first_size, const char *name, struct error *error)
{
    if (!theirs)
        return FAIL(error, STATUS_BAD_INPUT, "%s is NULL", name);
    if (load_u32(theirs) < first_size || load_u32(theirs) > LARGEST_STRUCT)
        return FAIL(error, STATUS_BAD_INPUT, "%s->size is %u; set it to the struct's sizeof", name,
                    load_u32(theirs));
    return STATUS_OK;
}

enum status call_read_struct(void *ours, size_t our_size, size_t first_size, const void *theirs,
                             const char *name, struct error *error)
{
    TRY(call_check_struct(theirs, first_size, name, error));
    const size_t their_size = load_u32(theirs);
    for (size_t at = our_size; at < their_size; at++)
        if (((const uint8_t *)theirs)[at])
            return FAIL(error, STATUS_BAD_INPUT, "%s sets a field that libbeamrig %s does not have", name,
                        beamrig_version);
    memcpy(ours, theirs, min_u64(our_size, their_size));
    return STATUS_OK;
}

void call_write_struct(void *theirs, const void *ours, size_t our_size)
{
    const uint32_t their_size = load_u32(theirs);
    memset(theirs, 0, their_size);
    memcpy(theirs, ours, min_u64(our_size, their_size));
    store_u32(theirs, their_size);
}
