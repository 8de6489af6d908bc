#include "harness/run/salvage.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <ftw.h>
#include <unistd.h>

#include "common/io/hdf5.h"
#include "common/xtc2/format.h"

static uint64_t whole_bytes(int file, uint64_t size)
{
    struct xtc2_datagram_header header;
    uint64_t whole = 0;
    while (pread(file, &header, sizeof header, (off_t)whole) == sizeof header) {
        uint64_t bytes = offsetof(struct xtc2_datagram_header, root) + header.root.extent;
        if (bytes < sizeof header || bytes > size - whole)
            return whole;
        whole += bytes;
    }
    /* A read that failed says nothing of what follows. */
    return size - whole < sizeof header ? whole : size;
}

static int cut_file(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)walk;
    int file = kind == FTW_F && !fnmatch("*.xtc2", path, 0) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0)
        return 0;
    uint64_t whole = whole_bytes(file, (uint64_t)info->st_size);
    close(file);
    return whole ? truncate(path, (off_t)whole) : unlink(path);
}

void salvage_recording(const char *folder)
{
    nftw(folder, cut_file, 2, FTW_PHYS);
}

void salvage_golden(const char *path)
{
    struct error unused;
    hid_t file;
    bool begun = !hdf5_open(path, &file, &unused) && attribute_exists(file, "complete");
    hdf5_close(file);
    if (!begun)
        unlink(path);
}
