/* The storage's ceiling comes from plain writes, with a file and a thread for each stream. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/random.h"
#include "common/base/statistics.h"
#include "common/base/stop.h"
#include "common/base/util.h"
#include "harness/bench/ceilings.h"

#define BLOCK_BYTES (4 * MIB)

enum {
    RUNS = 3
};

struct storage_trial {
    char folder[PATH_MAX];
    const uint32_t *block;
    uint64_t file_bytes;
    _Atomic int failure; /* an errno */
};

/* The disk is set to work on each block at once, so that little is left for the flush. */
static bool fill(int file, const struct storage_trial *trial)
{
    for (uint64_t done = 0; done < trial->file_bytes;) {
        const ssize_t bytes = write(file, trial->block, min_u64(BLOCK_BYTES, trial->file_bytes - done));
        if (bytes < 0)
            return false;
        sync_file_range(file, (off_t)done, bytes, SYNC_FILE_RANGE_WRITE);
        done += (uint64_t)bytes;
    }
    return !fdatasync(file);
}

static void write_file(void *context, size_t item, unsigned worker)
{
    (void)worker;
    struct storage_trial *trial = context;
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/%zu", trial->folder, item);
    const int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0 || !fill(file, trial))
        trial->failure = errno;
    if (file >= 0)
        close(file);
}

static enum status time_files(struct storage_trial *trial, struct workers *workers, double *gb_s,
                              struct error *error)
{
    const unsigned files = workers_count(workers);
    double samples[RUNS];
    for (size_t run = 0; run < RUNS; run++) {
        TRY(stop_check(error));
        TRY(folder_create(trial->folder, error));
        const uint64_t start = clock_now();
        workers_run(workers, files, write_file, trial);
        samples[run] = (double)(files * trial->file_bytes) / (double)(clock_now() - start);
        TRY(path_remove(trial->folder, error));
        if (trial->failure)
            return FAIL(error, STATUS_HOST, "cannot write in %s: %s", trial->folder,
                        strerror(trial->failure));
    }
    *gb_s = spread_of(samples, RUNS).median;
    return STATUS_OK;
}

enum status ceiling_of_storage(const char *folder, uint32_t files, uint64_t bytes, double *gb_s,
                               struct error *error)
{
    struct storage_trial trial = {.file_bytes = divide_up(bytes, files)};
    struct workers *workers = NULL;
    TRY(path_join(trial.folder, folder, "ceiling", error));
    uint32_t *block = malloc(BLOCK_BYTES);
    if (!block)
        return FAIL_NO_MEMORY(error);
    /* A file system that compresses must gain as little as from a codec's streams. */
    random_words(&(struct random_stream){0}, block, BLOCK_BYTES / sizeof *block);
    trial.block = block;
    enum status status = workers_create(files, &workers, error);
    status = status ? status : time_files(&trial, workers, gb_s, error);
    workers_destroy(workers);
    free(block);
    return status;
}
