#include "common/base/checksum.h"

#include <xxhash.h>

#include "common/base/util.h"

VECTORISED struct stream_digest checksum_stream(const void *stream, size_t bytes)
{
    const uint8_t *from = stream;
    uint64_t sum = 0;
    uint32_t whole = (uint32_t)(bytes / 8);
    for (uint32_t i = 0; i < whole; i++, from += 8)
        sum += checksum_term(load_u32(from), load_u32(from + 4), i);
    if (bytes % 8) {
        uint32_t last[2] = {0, 0};
        memcpy(last, from, bytes % 8);
        sum += checksum_term(last[0], last[1], whole);
    }
    return (struct stream_digest){sum, bytes};
}

uint64_t checksum_event(const struct stream_digest *panels, size_t count)
{
    return XXH3_64bits(panels, count * sizeof *panels);
}

uint64_t checksum_frame(const uint16_t *words, uint32_t panels, size_t panel_pixels)
{
    uint64_t hash = 0;
    for (uint32_t panel = 0; panel < panels; panel++, words += panel_pixels)
        hash += checksum_panel_share(checksum_stream(words, panel_pixels * sizeof *words).sum, panel);
    return hash;
}
