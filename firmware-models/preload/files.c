/* open, read, write, ioctl, dup and close. A card's descriptor is one of its memory file, which the kernel
 * maps as the driver would. */
#undef _FORTIFY_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/base/util.h"
#include "common/detector/detector.h"
#include "firmware-models/preload/preload.h"

/* A descriptor's position, far past the file's end, is this plus its handle. */
#define POSITION_OF_HANDLES ((off_t)1 << 46)

enum {
    MOST_DESCRIPTORS = 65536,
    NOT_SERVED = -2,
};

int serve_open(const char *path, int flags, ...) REPLACES(open);
int serve_open64(const char *path, int flags, ...) REPLACES(open64) __attribute__((alias("open")));
int serve_open_checked(const char *path, int flags, ...) REPLACES(__open_2) __attribute__((alias("open")));
int serve_open64_checked(const char *path, int flags, ...) REPLACES(__open64_2)
    __attribute__((alias("open")));
int serve_openat(int folder, const char *path, int flags, ...) REPLACES(openat);
int serve_openat64(int folder, const char *path, int flags, ...) REPLACES(openat64)
    __attribute__((alias("openat")));
ssize_t serve_read(int descriptor, void *to, size_t bytes) REPLACES(read);
ssize_t serve_read_checked(int descriptor, void *to, size_t bytes, size_t room) REPLACES(__read_chk);
ssize_t serve_write(int descriptor, const void *from, size_t bytes) REPLACES(write);
int serve_ioctl(int descriptor, unsigned long call, ...) REPLACES(ioctl);
int serve_dup(int descriptor) REPLACES(dup);
int serve_dup2(int descriptor, int copy) REPLACES(dup2);
int serve_close(int descriptor) REPLACES(close);

static struct served_card cards[DETECTOR_MAX_PANELS];
static struct peer_writer writers[DETECTOR_MAX_PANELS];
static pthread_mutex_t attaching = PTHREAD_MUTEX_INITIALIZER;
static _Atomic uint16_t card_numbers[MOST_DESCRIPTORS]; /* plus 1 */

static _Atomic uint16_t *number_of(int descriptor)
{
    static _Atomic uint16_t none;
    none = 0;
    return descriptor >= 0 && descriptor < MOST_DESCRIPTORS ? &card_numbers[descriptor] : &none;
}

struct open_card preload_find(int descriptor)
{
    uint16_t number = *number_of(descriptor);
    /* The position also shows a number that has been closed behind our back and used again. */
    off_t handle = number ? lseek(descriptor, 0, SEEK_CUR) - POSITION_OF_HANDLES : 0;
    if (handle < 1 || handle > SERVED_HANDLES)
        return (struct open_card){0};
    return (struct open_card){&cards[number - 1], &writers[number - 1], (uint32_t)handle};
}

static long answer(long result)
{
    if (result >= 0)
        return result;
    errno = (int)-result;
    return -1;
}

static bool attach(unsigned long number, const char *file)
{
    struct error error;
    pthread_mutex_lock(&attaching);
    log_set_name("served card");
    if (!cards[number].state && served_card_attach(&cards[number], file, &error)) {
        log_line("%s", error.message);
        served_card_close(&cards[number]);
    }
    pthread_mutex_unlock(&attaching);
    return cards[number].state;
}

static int open_card(const char *path, int flags)
{
    const char *entry = getenv(SERVED_CARDS_VARIABLE);
    char file[DATADEV_PATH_MAX];
    if (!path || !entry || strncmp(path, DATADEV_PREFIX, strlen(DATADEV_PREFIX)) != 0)
        return NOT_SERVED;
    const char *ending = path + strlen(DATADEV_PREFIX);
    const size_t length = strlen(ending);
    unsigned long number = 0;
    for (; entry && (strncmp(entry, ending, length) != 0 || entry[length] != '='); number++)
        entry = strchr(entry, ',') ? strchr(entry, ',') + 1 : NULL;
    /* Real cards are hidden, so that a program cannot mix them with served ones. */
    if (!entry || number >= DETECTOR_MAX_PANELS)
        return (int)answer(-ENOENT);
    entry += length + 1;
    snprintf(file, sizeof file, "%.*s", (int)strcspn(entry, ","), entry);
    if (!attach(number, file))
        return (int)answer(-ENODEV);

    int descriptor = NEXT(serve_openat, openat)(AT_FDCWD, file, O_RDWR | (flags & O_CLOEXEC));
    if (descriptor < 0)
        return -1;
    served_card_lock(&cards[number]);
    uint32_t handle = descriptor < MOST_DESCRIPTORS ? served_open_handle(&cards[number], descriptor) : 0;
    served_card_unlock(&cards[number]);
    if (!handle || lseek(descriptor, POSITION_OF_HANDLES + handle, SEEK_SET) < 0) {
        serve_close(descriptor);
        return (int)answer(-EMFILE);
    }
    *number_of(descriptor) = (uint16_t)(number + 1);
    return descriptor;
}

static int open_any(int folder, const char *path, int flags, va_list rest)
{
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    int descriptor = open_card(path, flags);
    return descriptor == NOT_SERVED ? NEXT(serve_openat, openat)(folder, path, flags, mode) : descriptor;
}

int serve_open(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    int descriptor = open_any(AT_FDCWD, path, flags, rest);
    va_end(rest);
    return descriptor;
}

int serve_openat(int folder, const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    int descriptor = open_any(folder, path, flags, rest);
    va_end(rest);
    return descriptor;
}

ssize_t serve_read(int descriptor, void *to, size_t bytes)
{
    struct open_card own = preload_find(descriptor);
    if (!own.card)
        return NEXT(serve_read, read)(descriptor, to, bytes);
    served_card_lock(own.card);
    long result = served_read(own.card, own.handle, to, bytes);
    served_card_unlock(own.card);
    return answer(result);
}

ssize_t serve_read_checked(int descriptor, void *to, size_t bytes, size_t room)
{
    return bytes <= room ? serve_read(descriptor, to, bytes)
                         : NEXT(serve_read_checked, __read_chk)(descriptor, to, bytes, room);
}

ssize_t serve_write(int descriptor, const void *from, size_t bytes)
{
    struct open_card own = preload_find(descriptor);
    if (!own.card)
        return NEXT(serve_write, write)(descriptor, from, bytes);
    served_card_lock(own.card);
    long result = served_write(own.card, from, bytes);
    served_card_unlock(own.card);
    return answer(result);
}

int serve_ioctl(int descriptor, unsigned long call, ...)
{
    va_list rest;
    va_start(rest, call);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    struct open_card own = preload_find(descriptor);
    if (!own.card)
        return NEXT(serve_ioctl, ioctl)(descriptor, call, argument);
    if (call == DATADEV_GPU_ADD)
        return (int)answer(peer_writer_add(own.writer, own.card, argument));
    if (call == DATADEV_GPU_REMOVE_ALL)
        return (int)answer(peer_writer_remove(own.writer, own.card));
    served_card_lock(own.card);
    long result = served_ioctl(own.card, own.handle, (uint32_t)call, argument);
    served_card_unlock(own.card);
    return (int)answer(result);
}

static int note_copy(int descriptor, int copy)
{
    *number_of(copy) = *number_of(descriptor);
    return copy;
}

int serve_dup(int descriptor)
{
    return note_copy(descriptor, NEXT(serve_dup, dup)(descriptor));
}

int serve_dup2(int descriptor, int copy)
{
    return note_copy(descriptor, NEXT(serve_dup2, dup2)(descriptor, copy));
}

int serve_close(int descriptor)
{
    struct open_card own = preload_find(descriptor);
    int result = NEXT(serve_close, close)(descriptor);
    if (own.card) {
        served_card_lock(own.card);
        served_reap_handles(own.card);
        served_card_unlock(own.card);
    }
    return result;
}
