/* Cuts each file of some frozen runs at every byte, and damages every extent in it. Each time the verifier
 * must fail the run, and name the file and the place. It starts in the checkout's root. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/util.h"
#include "common/xtc2/stream.h"
#include "harness/verify/verify.h"
#include "tests/unit/check.h"

#define FROZEN "fixtures/formats/v1/"
#define FIRST_CHUNK "beamrig-r0001-s000-c000.xtc2"
#define SMALLDATA "smalldata/beamrig-r0001-s000-c000.smd.xtc2"
#define MUST(call)                                                                                           \
    do {                                                                                                     \
        if (call) {                                                                                          \
            fprintf(stderr, "%s: %s\n", #call, error.message);                                               \
            exit(EXIT_FAILURE);                                                                              \
        }                                                                                                    \
    } while (0)

enum {
    MOST_CONTAINERS = 256,
    ROOT = offsetof(struct xtc2_datagram_header, root),
    EXTENT = offsetof(struct xtc2_container, extent),
};

static const struct frozen_run {
    const char *folder, *golden, *files[4];
} runs[] = {
    {FROZEN "pack", FROZEN "golden.h5", {FIRST_CHUNK, SMALLDATA, "beamrig-r0001-s000-c001.xtc2"}},
    {FROZEN "hash",
     FROZEN "golden.h5",
     {FIRST_CHUNK, SMALLDATA, "beamrig-r0001-s000-c001.xtc2", "distinct.xtc2"}},
    {FROZEN "triggered/peaks",
     FROZEN "triggered/golden.h5",
     {FIRST_CHUNK, SMALLDATA, "beamrig-r0001-s001-c000.xtc2", "smalldata/beamrig-r0001-s001-c000.smd.xtc2"}},
};

/* The copy of a file that is being damaged. */
struct victim {
    char path[PATH_MAX];
    uint8_t *bytes;
    size_t size, containers;
    struct span {
        uint64_t start, end, datagram_start, datagram_end;
    } spans[MOST_CONTAINERS];
    int descriptor;
    struct xtc2_reader *reader;
};

static struct error error;
static struct verify_request request;

static void find_containers(struct victim *victim)
{
    struct span span = {0};
    for (size_t at = 0; at < victim->size && victim->containers < MOST_CONTAINERS;) {
        struct xtc2_container header;
        bool root = at == span.datagram_end;
        span.start = at + (root ? ROOT : 0);
        memcpy(&header, victim->bytes + span.start, sizeof header);
        span.end = span.start + header.extent;
        if (root)
            span = (struct span){span.start, span.end, at, span.end};
        victim->spans[victim->containers++] = span;
        at = (header.type & XTC2_TYPE_MASK) <= XTC2_SHAPES_DATA ? span.start + sizeof header : span.end;
    }
    CHECK(victim->containers > 1 && victim->containers < MOST_CONTAINERS);
}

static bool names_place(const char *message, const struct victim *victim, uint64_t low, uint64_t high)
{
    char place[NAME_MAX + 16];
    int length = snprintf(place, sizeof place, "%s, byte ", basename(victim->path));
    const char *found = strstr(message, place);
    uint64_t offset = found ? strtoull(found + length, NULL, 10) : UINT64_MAX;
    return offset >= low && offset <= high;
}

static bool verifier_names(const struct victim *victim, uint64_t low, uint64_t high)
{
    struct verdict verdict;
    bool named = false;
    MUST(verify_run(&request, &verdict, &error));
    for (size_t i = 0; i < json_array_size(verdict.failures); i++)
        named |=
            names_place(json_string_value(json_object_get(json_array_get(verdict.failures, i), "message")),
                        victim, low, high);
    if (!named)
        verdict_print(&verdict, stderr);
    verdict_free(&verdict);
    return named;
}

/* The verifier reads through this reader and takes a hundred times as long, so it gets only what the reader
 * accepts, and what is `sampled`. */
static bool is_refused(struct victim *victim, uint64_t low, uint64_t high, bool sampled)
{
    const struct xtc2_datagram *datagram;
    enum status status;
    MUST(xtc2_reader_continue(victim->reader, victim->path, &error));
    do
        status = xtc2_reader_next(victim->reader, &datagram, &error);
    while (datagram);
    if (status && (status != STATUS_WRONG_DATA || !names_place(error.message, victim, low, high))) {
        fprintf(stderr, "%s\n", error.message);
        return false;
    }
    return (status && !sampled) || verifier_names(victim, low, high);
}

static void damage_extent(struct victim *victim, const struct span *span, uint32_t extent, bool sampled)
{
    const off_t at = (off_t)span->start + EXTENT;
    if (extent == span->end - span->start)
        return;
    MUST(pwrite(victim->descriptor, &extent, sizeof extent, at) != sizeof extent);
    bool refused = is_refused(victim, span->datagram_start, span->datagram_end, sampled);
    if (!refused)
        fprintf(stderr, "%s: extent %u at byte %" PRIu64 "\n", victim->path, extent, span->start);
    CHECK(refused);
    MUST(pwrite(victim->descriptor, victim->bytes + at, sizeof extent, at) != sizeof extent);
}

/* Any bit flipped, values near 0 and near the right one, and the hardest to notice: those that reach exactly
 * to the start or end of another container. */
static void damage_extents(struct victim *victim)
{
    const struct span *const end = victim->spans + victim->containers;
    for (const struct span *span = victim->spans; span < end; span++) {
        const uint32_t right = (uint32_t)(span->end - span->start);
        for (uint32_t i = 0; i < 32; i++) {
            damage_extent(victim, span, right ^ 1U << i, i == 3);
            damage_extent(victim, span, i - 1, false);
            damage_extent(victim, span, right + i - 16, false);
        }
        for (const struct span *other = span + 1; other < end; other++) {
            damage_extent(victim, span, (uint32_t)(other->start - span->start), false);
            damage_extent(victim, span, (uint32_t)(other->end - span->start), false);
        }
    }
}

static void cut_everywhere(struct victim *victim)
{
    const struct span *span = victim->spans + victim->containers - 1;
    for (size_t size = victim->size; size--;) {
        while (size < span->datagram_start)
            span--;
        MUST(ftruncate(victim->descriptor, (off_t)size));
        bool refused = is_refused(victim, span->datagram_start, span->datagram_start, size + 1 == span->end);
        if (!refused)
            fprintf(stderr, "%s: cut to %zu bytes\n", victim->path, size);
        CHECK(refused);
    }
    MUST(file_write(victim->path, victim->bytes, victim->size, &error));
}

static void damage_run(const struct frozen_run *run, const char *folder)
{
    static struct victim victims[COUNT_OF(run->files)];
    char path[PATH_MAX];
    size_t count = 0;
    MUST(path_join(path, folder, "smalldata", &error) || folder_create(path, &error));
    for (; count < COUNT_OF(victims) && run->files[count]; count++) {
        struct victim *victim = memset(&victims[count], 0, sizeof *victim);
        MUST(path_join(path, run->folder, run->files[count], &error) ||
             file_read(path, (void **)&victim->bytes, &victim->size, &error) ||
             path_join(victim->path, folder, run->files[count], &error) ||
             file_write(victim->path, victim->bytes, victim->size, &error));
        find_containers(victim);
    }
    struct verdict untouched;
    request.xtc_folder = folder;
    request.golden_path = run->golden;
    MUST(verify_run(&request, &untouched, &error));
    CHECK(!verdict_status(&untouched, NULL));
    verdict_free(&untouched);

    for (struct victim *victim = victims; victim < victims + count; victim++) {
        MUST((victim->descriptor = open(victim->path, O_WRONLY | O_CLOEXEC)) < 0);
        MUST(xtc2_open_with_configure(victim->path, &victim->reader, path, &error));
        damage_extents(victim);
        cut_everywhere(victim);
        xtc2_reader_close(victim->reader);
        close(victim->descriptor);
        free(victim->bytes);
    }
    MUST(path_remove(folder, &error));
}

int main(void)
{
    char folder[] = P_tmpdir "/beamrig-damage-XXXXXX";
    MUST(!mkdtemp(folder) || workers_create(1, &request.workers, &error));
    for (size_t i = 0; i < COUNT_OF(runs); i++)
        damage_run(&runs[i], folder);
    workers_destroy(request.workers);
    return checks_status();
}
