/* Most codecs give a frame the same streams each time that it comes round. Our decoders depend on nothing but
 * the bytes, so streams that equal those of an event which was right need not be decoded again. */
#include <stdlib.h>

#include "common/base/util.h"
#include "harness/verify/verifier.h"

#define MOST_KEPT_BYTES GIB

enum {
    MOST_ENTRIES = 1 << 20
};

/* This is the first part that had a frame's panels from some panel on. */
struct first_part {
    bool is_judged, is_wrong;
    size_t bytes;
    uint8_t streams[]; /* each after its panel and size, as u64 */
};

struct repeats {
    uint64_t kept_bytes;
    size_t count;
    struct first_part *parts[]; /* by frame and first panel */
};

enum status repeats_create(struct verifier *verifier)
{
    const struct golden_info *info = &verifier->info;
    const struct codec_facts *codec = codec_facts(verifier->recording.codec);
    if (info->events <= info->frames || info->frames > MOST_ENTRIES / info->panels ||
        codec->varies_by_event || codec->plug_in || verifier->stage || verifier->fidelity)
        return STATUS_OK;
    const size_t count = info->frames * info->panels;
    if (!(verifier->repeats = calloc(1, sizeof(struct repeats) + count * sizeof(struct first_part *))))
        return FAIL_NO_MEMORY(verifier->error);
    verifier->repeats->count = count;
    return STATUS_OK;
}

static size_t kept_size(const struct event_part *part, uint32_t panels)
{
    size_t bytes = 0;
    for (uint32_t panel = 0; panel < panels; panel++)
        bytes += part->reduced[panel].bytes ? 2 * sizeof(uint64_t) + part->reduced[panel].size : 0;
    return bytes;
}

/* Returns NULL where there is no room, which only costs time. */
static struct first_part *keep(struct repeats *repeats, const struct event_part *part, uint32_t panels)
{
    const size_t bytes = kept_size(part, panels);
    struct first_part *first =
        repeats->kept_bytes + bytes <= MOST_KEPT_BYTES ? malloc(sizeof *first + bytes) : NULL;
    if (!first)
        return NULL;
    *first = (struct first_part){.bytes = bytes};
    repeats->kept_bytes += bytes;
    uint8_t *to = first->streams;
    for (uint32_t panel = 0; panel < panels; panel++) {
        const struct panel_stream *stream = &part->reduced[panel];
        if (!stream->bytes)
            continue;
        to = mempcpy(to, (uint64_t[]){panel, stream->size}, 2 * sizeof(uint64_t));
        to = mempcpy(to, stream->bytes, stream->size);
    }
    return first;
}

static bool is_same(const struct first_part *first, const struct event_part *part, uint32_t panels)
{
    const uint8_t *kept = first->streams;
    if (first->bytes != kept_size(part, panels))
        return false;
    for (uint32_t panel = 0; panel < panels; panel++) {
        const struct panel_stream *stream = &part->reduced[panel];
        if (!stream->bytes)
            continue;
        if (load_u64(kept) != panel || load_u64(kept + sizeof(uint64_t)) != stream->size ||
            memcmp(kept + 2 * sizeof(uint64_t), stream->bytes, stream->size) != 0)
            return false;
        kept += 2 * sizeof(uint64_t) + stream->size;
    }
    return true;
}

enum status repeats_queue(struct verifier *verifier, const struct event_part *part,
                          const struct sent_event *sent, bool *wrong)
{
    const uint32_t panels = verifier->info.panels;
    uint32_t panel = 0;
    while (panel < panels && !part->reduced[panel].bytes)
        panel++;
    if (!verifier->repeats || part->has_raw || panel == panels || wrong != &verifier->wrong_unheeded)
        return pixels_queue(verifier, part, sent, wrong);
    struct first_part **place = &verifier->repeats->parts[sent->frame * panels + panel], *first = *place;
    if (!first) {
        *place = keep(verifier->repeats, part, panels);
        return pixels_queue(verifier, part, sent, *place ? &(*place)->is_wrong : wrong);
    }
    if (!first->is_judged)
        pixels_flush(verifier);
    first->is_judged = true;
    return !first->is_wrong && is_same(first, part, panels) ? STATUS_OK
                                                            : pixels_queue(verifier, part, sent, wrong);
}

void repeats_destroy(struct repeats *repeats)
{
    for (size_t i = 0; repeats && i < repeats->count; i++)
        free(repeats->parts[i]);
    free(repeats);
}
