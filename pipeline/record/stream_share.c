#include "pipeline/record/stream_share.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

#include "common/base/util.h"
#include "common/xtc2/run.h"

/* One file takes about 3 GB/s, even in memory, and a stream must have some in hand to catch up. */
#define STREAM_BYTES_PER_SECOND 2e9

#define SPOOLED_SECONDS 0.25
#define GPU_SPOOL_BYTES (2 * GIB) /* at most, in all streams and ranks */
#define CPU_SPOOL_BYTES (32 * MIB)

enum status stream_count_check(uint64_t streams, uint64_t ranks, struct error *error)
{
    if (streams * ranks > XTC2_MAX_STREAMS)
        return FAIL(error, STATUS_BAD_INPUT,
                    "--streams %" PRIu64 " for each of %" PRIu64 " ranks is more than a run's %d streams",
                    streams, ranks, XTC2_MAX_STREAMS);
    return STATUS_OK;
}

/* The frames are not known yet, so this assumes a ratio of 2 for exact words and 4 for other compression. */
static double usual_pixel_bytes(const struct reduce_settings *reduce)
{
    const struct codec_facts *codec = codec_facts(reduce->codec);
    if (codec->least_pixel_bytes > 0)
        return ceilf(codec->least_pixel_bytes);
    if (codec->holds_words)
        return 1;
    return codec->keeps_boxes ? 0.5 / (double)(reduce->bin * reduce->bin) : 0.5;
}

uint32_t stream_count_choose(const struct pipeline_run *run)
{
    const struct fibre_shape *shape = run->fibre->shape;
    const uint32_t ranks = run->ranks->count;
    if (run->asked_streams)
        return run->asked_streams;
    if (!shape->paced || !sink_rows[run->sink].has_streams)
        return 1;
    const double panels = (double)divide_up(shape->panels, ranks);
    const double panels_per_stream =
        STREAM_BYTES_PER_SECOND /
        (shape->rate * (double)detector_pixels(run->detector) * usual_pixel_bytes(run->reduce));
    const double needed =
        ceil(panels / (panels_per_stream < 1 ? panels_per_stream : floor(panels_per_stream)));
    uint64_t most = min_u64(RANK_MOST_STREAMS, XTC2_MAX_STREAMS / ranks);
    if (run_records_raw_words(run))
        most = min_u64(most, shape->panels / ranks);
    return (uint32_t)fmax(1, fmin(needed, (double)most));
}

uint64_t stream_spool_bytes(const struct pipeline_run *run, uint32_t count)
{
    const struct fibre_shape *shape = run->fibre->shape;
    if (!shape->paced || !sink_rows[run->sink].has_streams)
        return 0;
    const uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    const uint64_t most =
        min_u64(run->device->kind == BACKEND_CUDA ? GPU_SPOOL_BYTES : CPU_SPOOL_BYTES, memory / 16);
    const double wanted = SPOOLED_SECONDS * shape->rate * (double)constants_plane_pixels(run->constants) *
                          usual_pixel_bytes(run->reduce);
    return max_u64(MIB, min_u64((uint64_t)wanted, most / run->ranks->count) / count);
}

struct stream_share stream_share_of(const struct pipeline_run *run, uint32_t index, uint32_t count)
{
    const uint32_t panels = run->constants->panels, number = run->ranks->rank * count + index;
    if (count > panels)
        return (struct stream_share){number, .panels = panels, .turn = index, .turns = count};
    const uint32_t first = panels * index / count;
    return (struct stream_share){number, first, panels * (index + 1) / count - first, .turns = 1};
}
