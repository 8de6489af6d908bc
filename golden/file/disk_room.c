#include "golden/file/disk_room.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/base/util.h"

#define STEP_BYTES (256 * KIB) /* so that small frames cost no system call each */

enum status disk_room_open(struct disk_room *room, const char *path, struct error *error)
{
    TRY(text_format(room->path, sizeof room->path, error, "%s", path));
    room->descriptor = open(path, O_WRONLY | O_CLOEXEC);
    room->is_open = room->descriptor >= 0;
    return room->is_open ? STATUS_OK : FAIL(error, STATUS_HOST, "cannot write %s: %s", path, strerror(errno));
}

/* Returns an errno. Most file systems hold room past the end against no limit of the process. */
static int allocate_to(const struct disk_room *room, uint64_t end)
{
    struct rlimit limit;
    if (!getrlimit(RLIMIT_FSIZE, &limit) && end > limit.rlim_cur)
        return EFBIG;
    if (!fallocate(room->descriptor, FALLOC_FL_KEEP_SIZE, (off_t)room->end, (off_t)(end - room->end)))
        return 0;
    return errno == ENOSPC || errno == EDQUOT || errno == EFBIG ? errno : 0;
}

enum status disk_room_take(struct disk_room *room, hid_t file, uint64_t bytes, struct error *error)
{
    hsize_t size = 0;
    H5Fget_filesize(file, &size);
    if (size + bytes <= room->end)
        return STATUS_OK;
    uint64_t end = round_up(size + bytes, STEP_BYTES);
    int failure = allocate_to(room, end);
    if (failure)
        return FAIL(error, STATUS_HOST, "cannot write %s: %s", room->path, strerror(failure));
    room->end = end;
    return STATUS_OK;
}

void disk_room_close(struct disk_room *room)
{
    if (!room->is_open)
        return;
    if (room->end && ftruncate(room->descriptor, lseek(room->descriptor, 0, SEEK_END)) && errno != EINVAL)
        log_line("%s keeps more of the disk than it needs: %s", room->path, strerror(errno));
    close(room->descriptor);
    room->is_open = false;
}
