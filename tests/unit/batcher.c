/* The tail parser, on batches that lie against pages which no one may read. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/detector/batcher.h"
#include "tests/unit/check.h"

enum {
    LINE = 8,
    TILES = 2,
    TILE_BYTES = 12,
    MUTATIONS = 200000,
};

static const struct batcher_layout layout = {3, TILES, .piece_bytes = TILE_BYTES};
static uint8_t batch[8192], *readable;
static size_t readable_bytes;
static uint32_t size, starts[TILES];

static void begin(void)
{
    memset(batch, 0, sizeof batch);
    batch[0] = 0x21;
    size = LINE;
}

static void add(uint8_t stream, uint8_t bytes)
{
    size += (bytes + 7u) / 8 * 8;
    memcpy(batch + size, (uint8_t[]){bytes, 0, 0, 0, stream, 2, 0, 2}, LINE);
    size += LINE;
}

static void make_event(void)
{
    begin();
    add(0, 32);
    add(2, 5);
    add(4, TILE_BYTES);
    add(3, TILE_BYTES);
}

static void wrap(void)
{
    const uint8_t inner = (uint8_t)size;
    memmove(batch + LINE, batch, size);
    size = LINE;
    add(2, inner);
}

static enum batcher_verdict parse(uint32_t bytes)
{
    batcher_parse(&layout, memcpy(readable, batch, bytes), bytes, starts);
    return batcher_parse(&layout, memcpy(readable + readable_bytes - bytes, batch, bytes), bytes, starts);
}

static void judges_known_batches(void)
{
    make_event();
    CHECK(parse(size) == BATCHER_WHOLE && starts[1] == 64 && starts[0] == 88);
    for (uint32_t bytes = 0; bytes < size; bytes++)
        CHECK(parse(bytes) == (bytes == 48 || bytes == 64 ? BATCHER_EMPTY
                               : bytes == 88              ? BATCHER_PARTIAL
                                                          : BATCHER_MALFORMED));
    batch[0] = 0x22;
    CHECK(parse(size) == BATCHER_MALFORMED);
    batch[0] = 0x31;
    CHECK(parse(size) == BATCHER_MALFORMED);

    make_event();
    wrap();
    CHECK(parse(size) == BATCHER_WHOLE && starts[1] == 72 && starts[0] == 96);

    begin();
    add(0, 31); /* too short for a timing header */
    CHECK(parse(size) == BATCHER_MALFORMED);
    begin();
    add(3, TILE_BYTES);
    add(4, TILE_BYTES);
    CHECK(parse(size) == BATCHER_MALFORMED);

    make_event();
    for (int count = 4; count < BATCHER_STREAMS; count++)
        add(9, 1);
    CHECK(parse(size) == BATCHER_WHOLE);
    add(9, 1);
    CHECK(parse(size) == BATCHER_MALFORMED);
}

static void stays_inside_any_bytes(void)
{
    unsigned seed = 1, verdicts[4] = {0}, outside = 0;
    for (int i = 0; i < MUTATIONS; i++) {
        make_event();
        if (i % 3 == 0)
            wrap();
        for (int changes = 1 + rand_r(&seed) % 3; changes; changes--)
            batch[(uint32_t)rand_r(&seed) % size] = (uint8_t)(rand_r(&seed) % (i % 2 ? 256 : 64));
        enum batcher_verdict verdict = parse(size);
        verdicts[verdict]++;
        for (int tile = 0; verdict != BATCHER_MALFORMED && tile < TILES; tile++)
            outside += starts[tile] % LINE || starts[tile] > size - LINE - TILE_BYTES;
    }
    CHECK(!outside && verdicts[BATCHER_WHOLE] && verdicts[BATCHER_PARTIAL] && verdicts[BATCHER_MALFORMED]);
}

int main(void)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    readable_bytes = (sizeof batch + page - 1) / page * page;
    uint8_t *memory = mmap(NULL, readable_bytes + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    readable = memory + page;
    if (memory == MAP_FAILED || mprotect(readable, readable_bytes, PROT_READ | PROT_WRITE))
        return 1;
    judges_known_batches();
    stays_inside_any_bytes();
    return checks_status();
}
