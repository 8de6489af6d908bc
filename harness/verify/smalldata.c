/* Reads each stream's smalldata beside its big files. psana trusts it for every offset and transition. */
#include "common/base/files.h"
#include "common/base/util.h"
#include "common/xtc2/reader.h"
#include "harness/verify/verifier.h"

#define OFFSET_DETECTOR "smdinfo"
#define OFFSET_ALGORITHM "offsetAlg"

enum status smalldata_open(struct verifier *verifier)
{
    for (size_t i = 0; i < xtc2_run_stream_count(verifier->run); i++) {
        char path[PATH_MAX];
        xtc2_reader_close(verifier->streams[i].smalldata); /* of the run before */
        verifier->streams[i].smalldata = NULL;
        TRY(xtc2_run_smalldata_path(verifier->run, i, path, verifier->error));
        if (path_exists(path))
            TRY(xtc2_reader_open(path, &verifier->streams[i].smalldata, verifier->error));
        else
            verifier_fail(verifier, "smalldata", NO_EVENT, "smalldata/%s is missing", basename(path));
    }
    return STATUS_OK;
}

static enum status check_offset(const struct xtc2_datagram *small, const struct xtc2_datagram *big,
                                struct error *error)
{
    const struct xtc2_block *block = xtc2_find_block(small, OFFSET_DETECTOR, OFFSET_ALGORITHM);
    struct xtc2_value offset, size;
    if (!block || !xtc2_find_value(block, "intOffset", XTC2_U64, 0, &offset) ||
        !xtc2_find_value(block, "intDgramSize", XTC2_U64, 0, &size))
        return XTC2_FAIL_AT(error, small, small->bytes, "L1Accept has no intOffset and intDgramSize");
    if (load_u64(offset.data) != big->offset || load_u64(size.data) != big->size)
        return XTC2_FAIL_AT(error, small, small->bytes,
                            "gives offset %" PRIu64 " and size %" PRIu64 ", but in %s they are %" PRIu64
                            " and %" PRIu64,
                            load_u64(offset.data), load_u64(size.data), big->file, big->offset, big->size);
    if (small->damage & ~big->damage)
        return XTC2_FAIL_AT(error, small, small->bytes, "has damage 0x%x, which %s lacks", small->damage,
                            big->file);
    return STATUS_OK;
}

/* Configure gains the Names of the offsets at its end, and EndRun may lose its payload. */
static bool is_copy(const struct xtc2_datagram *small, const struct xtc2_datagram *big)
{
    size_t header = sizeof big->header;
    size_t before_extent = offsetof(struct xtc2_datagram_header, root.extent);
    bool size_fits = small->size == big->size;
    if (big->transition == TRANSITION_CONFIGURE)
        size_fits = small->size > big->size && small->damage == big->damage;
    if (big->transition == TRANSITION_END_RUN && small->size == header)
        size_fits = true;
    return size_fits && !memcmp(small->bytes, big->bytes, before_extent) &&
           !memcmp(small->bytes + header, big->bytes + header, min_u64(small->size, big->size) - header);
}

/* A NULL `big` is the end of the stream. */
static enum status check_next(struct xtc2_reader *reader, const struct xtc2_datagram *big,
                              struct error *error)
{
    const struct xtc2_datagram *small;
    TRY(xtc2_reader_next(reader, &small, error));
    if (!small && !big)
        return STATUS_OK;
    if (!small) {
        error_format(error, "smalldata ends before the %s at byte %" PRIu64 " of %s",
                     transition_name(big->transition), big->offset, big->file);
        xtc2_reader_locate(reader, error);
        return STATUS_WRONG_DATA;
    }
    if (!big)
        return XTC2_FAIL_AT(error, small, small->bytes, "%s comes after the end of the big files",
                            transition_name(small->transition));
    if (small->header.timestamp != big->header.timestamp || small->header.env != big->header.env)
        return XTC2_FAIL_AT(error, small, small->bytes,
                            "%s at " XTC2_TIME_FORMAT " with env 0x%08x, where %s has %s at " XTC2_TIME_FORMAT
                            " with env 0x%08x",
                            transition_name(small->transition), XTC2_TIME(small->header.timestamp),
                            small->header.env, big->file, transition_name(big->transition),
                            XTC2_TIME(big->header.timestamp), big->header.env);
    if (big->transition == TRANSITION_L1_ACCEPT)
        return check_offset(small, big, error);
    if (!is_copy(small, big))
        return XTC2_FAIL_AT(error, small, small->bytes, "%s is no copy of the one in %s",
                            transition_name(small->transition), big->file);
    return STATUS_OK;
}

enum status smalldata_check(struct verifier *verifier, const struct xtc2_event *event, uint64_t index)
{
    for (size_t i = 0; i < xtc2_run_stream_count(verifier->run); i++) {
        if (!verifier->streams[i].smalldata || (event && !event->parts[i]))
            continue;
        enum status status =
            check_next(verifier->streams[i].smalldata, event ? event->parts[i] : NULL, verifier->error);
        if (status) {
            /* Out of step, every later entry would fail too and bury the other failures. */
            xtc2_reader_close(verifier->streams[i].smalldata);
            verifier->streams[i].smalldata = NULL;
        }
        TRY(verifier_absorb(verifier, "smalldata", index, status));
    }
    return STATUS_OK;
}
