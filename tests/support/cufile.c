/* Stands in for libcufile.so.0. Where the real one would leave its direct path, this one fails.
 *   STAND_IN_HOST   gds (the default), compatibility, forced, no-udev or no-gpu: the host that it plays
 *   STAND_IN_ROOM   bytes after which a file's disk is full
 *   STAND_IN_TRACE  a file that gets a line for each write: file offset, bytes, memory offset */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/util.h"
#include "pipeline/record/cufile_abi.h"

enum {
    NO_DRIVER = 5001,
    NOT_DIRECT_IO = 5020,
    INVALID_VALUE = 5022,
    MEMORY_NOT_REGISTERED = 5024,
    ALREADY_OPEN = 5026,
    HANDLE_NOT_REGISTERED = 5027,
    HANDLE_ALREADY_REGISTERED = 5028,
};

static bool is_open, allows_compatibility = true;
static const uint8_t *registered;
static size_t registered_bytes;
static int file = -1;

static bool host_is(const char *kind)
{
    const char *host = getenv("STAND_IN_HOST");
    return !strcmp(host ? host : "gds", kind);
}

/* As slow to go as CUDA on a busy host, so that the harness sends its SIGTERM after the failure. */
__attribute__((destructor)) static void linger(void)
{
    if (host_is("no-udev"))
        sleep(1);
}

static struct cufile_result result(int code)
{
    return (struct cufile_result){code, 0};
}

/* Under the name libcuda.so.1 it is also enough of a driver for the CPU back end. */
int cuInit(unsigned flags);
int cuInit(unsigned flags)
{
    return flags || host_is("no-gpu");
}

struct cufile_result cuFileSetParameterBool(int parameter, bool value)
{
    if (is_open || parameter != CUFILE_PARAMETER_ALLOW_COMPATIBILITY)
        return result(is_open ? ALREADY_OPEN : INVALID_VALUE);
    allows_compatibility = value;
    return result(0);
}

struct cufile_result cuFileGetParameterBool(int parameter, bool *value)
{
    *value = host_is("forced");
    return result(parameter == CUFILE_PARAMETER_FORCE_COMPATIBILITY ? 0 : INVALID_VALUE);
}

struct cufile_result cuFileDriverOpen(void)
{
    is_open = allows_compatibility || host_is("gds") || host_is("forced");
    return result(is_open ? 0 : NO_DRIVER);
}

struct cufile_result cuFileDriverClose_v2(void)
{
    if (registered || file >= 0)
        abort();
    is_open = false;
    return result(0);
}

struct cufile_result cuFileDriverGetProperties(struct cufile_properties *properties)
{
    properties->control_flags = allows_compatibility ? CUFILE_CONTROL_ALLOWS_COMPATIBILITY : 0;
    return result(is_open ? 0 : NO_DRIVER);
}

struct cufile_result cuFileBufRegister(const void *memory, size_t bytes, int flags)
{
    if (!is_open || registered || flags || (uintptr_t)memory % CUFILE_BLOCK)
        return result(INVALID_VALUE);
    registered = memory;
    registered_bytes = bytes;
    return result(0);
}

struct cufile_result cuFileBufDeregister(const void *memory)
{
    if (memory != registered)
        return result(MEMORY_NOT_REGISTERED);
    registered = NULL;
    return result(0);
}

struct cufile_result cuFileHandleRegister(void **handle, struct cufile_description *description)
{
    if (!is_open || description->kind != CUFILE_HANDLE_IS_DESCRIPTOR || host_is("no-udev"))
        return result(HANDLE_NOT_REGISTERED);
    if (file >= 0)
        return result(HANDLE_ALREADY_REGISTERED);
    if (!allows_compatibility && !(fcntl(description->descriptor, F_GETFL) & O_DIRECT))
        return result(NOT_DIRECT_IO);
    file = description->descriptor;
    *handle = &file;
    return result(0);
}

void cuFileHandleDeregister(void *handle)
{
    if (handle != &file || fcntl(file, F_GETFD) < 0)
        abort();
    file = -1;
}

/* Where the CUDA driver knows the address, only it may read there. */
static bool fetch(void *to, const uint8_t *from, size_t bytes)
{
    enum {
        MEMORY_TYPE = 2
    };
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    int (*attribute)(void *, int, const void *) = cuda ? dlsym(cuda, "cuPointerGetAttribute") : NULL;
    int (*copy)(void *, const void *, size_t) = cuda ? dlsym(cuda, "cuMemcpyDtoH_v2") : NULL;
    if (attribute && copy && !attribute(&(unsigned){0}, MEMORY_TYPE, from))
        return !copy(to, from, bytes);
    memcpy(to, from, bytes);
    return true;
}

static void trace(off_t file_offset, size_t bytes, off_t memory_offset)
{
    const char *path = getenv("STAND_IN_TRACE");
    FILE *lines = path ? fopen(path, "a") : NULL;
    if (lines) {
        fprintf(lines, "%ld %zu %ld\n", file_offset, bytes, memory_offset);
        fclose(lines);
    }
}

ssize_t cuFileWrite(void *handle, const void *memory, size_t bytes, off_t file_offset, off_t memory_offset)
{
    if (handle != &file || file < 0)
        return -HANDLE_NOT_REGISTERED;
    if (memory != registered || (size_t)memory_offset + bytes > registered_bytes)
        return -MEMORY_NOT_REGISTERED;
    if (!bytes || (bytes | (size_t)file_offset | (size_t)memory_offset) % CUFILE_BLOCK)
        return -INVALID_VALUE;
    const char *room = getenv("STAND_IN_ROOM");
    if (room && (size_t)file_offset + bytes > strtoull(room, NULL, 10)) {
        errno = ENOSPC;
        return -1;
    }
    /* Late and in part, which shows a caller that reuses its buffer too soon or takes a write for whole. */
    bytes = min_u64(bytes, 12 * MIB);
    if (bytes > MIB)
        usleep(50000);
    trace(file_offset, bytes, memory_offset);
    void *copy = aligned_alloc(CUFILE_BLOCK, bytes);
    ssize_t written =
        copy && fetch(copy, registered + memory_offset, bytes) ? pwrite(file, copy, bytes, file_offset) : -1;
    free(copy);
    return written;
}
