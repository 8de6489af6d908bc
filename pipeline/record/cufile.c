#include "pipeline/record/cufile.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define LIBRARY "libcufile.so.0"

/* The library has no call that explains its codes. */
static const char *meaning_of(long code)
{
    switch (code) {
    case 5001:
        return "the nvidia-fs driver is not loaded";
    case 5007:
    case 5009:
        return "this host or GPU has no GPUDirect Storage";
    case 5008:
    case 5034:
        return "this file system has no GPUDirect Storage";
    case 5011:
        return "the CUDA driver failed";
    case 5027:
        return "it cannot place the file's device, as on a host with no udev database";
    default:
        return "see cufile.log";
    }
}

static enum status check(const char *call, long code, struct error *error)
{
    return code ? FAIL(error, STATUS_HOST, "%s gave error %ld (%s)", call, code, meaning_of(code))
                : STATUS_OK;
}

#define CALL(cufile, name, ...) check(#name, (cufile)->name(__VA_ARGS__).code, error)

/* Without NVIDIA's driver, cuFileDriverOpen() never returns. */
static enum status check_driver(struct error *error)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    int (*start)(unsigned flags) = driver ? dlsym(driver, "cuInit") : NULL;
    if (!start || start(0))
        return FAIL(error, STATUS_HOST, "cuFile needs a GPU and NVIDIA's driver, with either back end");
    return STATUS_OK;
}

/* The library starts threads of its own, so it is never unloaded. */
static enum status load(struct cufile *cufile, struct error *error)
{
    void *library = dlopen(LIBRARY, RTLD_NOW);
    if (!library)
        return FAIL(error, STATUS_HOST, "%s", dlerror());
#define FIND(name) cufile->name = dlsym(library, #name);
#define REQUIRE(name)                                                                                        \
    if (!(cufile->name = dlsym(library, #name)))                                                             \
        return FAIL(error, STATUS_HOST, "%s", dlerror());
    CUFILE_CALLS(REQUIRE)
    CUFILE_OPTIONAL_CALLS(FIND)
    return STATUS_OK;
}

enum status cufile_attach(struct cufile *cufile, int descriptor, struct error *error)
{
    /* Compatibility mode can do without. */
    if (fcntl(descriptor, F_SETFL, O_DIRECT) && cufile->is_direct)
        return FAIL(error, STATUS_HOST, "the file system refuses O_DIRECT: %s", strerror(errno));
    struct cufile_description description = {CUFILE_HANDLE_IS_DESCRIPTOR, .descriptor = descriptor};
    void *handle;
    TRY(CALL(cufile, cuFileHandleRegister, &handle, &description));
    cufile->handle = handle;
    return STATUS_OK;
}

void cufile_detach(struct cufile *cufile)
{
    if (cufile->handle)
        cufile->cuFileHandleDeregister(cufile->handle);
    cufile->handle = NULL;
}

enum status cufile_write(const struct cufile *cufile, uint64_t memory_offset, uint64_t bytes,
                         uint64_t file_offset, struct error *error)
{
    for (uint64_t done = 0; done < bytes;) {
        ssize_t result = cufile->cuFileWrite(cufile->handle, cufile->memory, bytes - done,
                                             (off_t)(file_offset + done), (off_t)(memory_offset + done));
        if (result == -1)
            return FAIL(error, STATUS_HOST, "cuFileWrite: %s", strerror(errno));
        TRY(check("cuFileWrite", result < 0 ? -result : 0, error));
        if (result < CUFILE_BLOCK)
            return FAIL(error, STATUS_HOST, "cuFileWrite wrote only %zd bytes; is the disk full?", result);
        done += (uint64_t)result / CUFILE_BLOCK * CUFILE_BLOCK;
    }
    return STATUS_OK;
}

static enum status check_no_fallback(const struct cufile *cufile, struct error *error)
{
    struct cufile_properties properties = {0};
    bool forced = false;
    TRY(CALL(cufile, cuFileDriverGetProperties, &properties));
    if (cufile->cuFileGetParameterBool)
        TRY(CALL(cufile, cuFileGetParameterBool, CUFILE_PARAMETER_FORCE_COMPATIBILITY, &forced));
    if (forced || properties.control_flags & CUFILE_CONTROL_ALLOWS_COMPATIBILITY)
        return FAIL(error, STATUS_HOST, "cuFile's own settings %s compatibility mode",
                    forced ? "force" : "leave it free to use");
    return STATUS_OK;
}

static enum status try_path(struct cufile *cufile, bool direct, int descriptor, struct error *error)
{
    cufile->is_direct = direct;
    if (cufile->cuFileSetParameterBool)
        TRY(CALL(cufile, cuFileSetParameterBool, CUFILE_PARAMETER_ALLOW_COMPATIBILITY, !direct));
    TRY(check("cuFileDriverOpen", cufile->cuFileDriverOpen().code, error));
    cufile->driver_is_open = true;
    if (direct)
        TRY(check_no_fallback(cufile, error));
    TRY(CALL(cufile, cuFileBufRegister, cufile->memory, cufile->memory_bytes, 0));
    cufile->memory_is_registered = true;
    TRY(cufile_attach(cufile, descriptor, error));
    TRY(cufile_write(cufile, 0, CUFILE_BLOCK, 0, error));
    return ftruncate(descriptor, 0) ? FAIL(error, STATUS_HOST, "ftruncate: %s", strerror(errno)) : STATUS_OK;
}

/* cuFile falls back without a word, so only writes with the fall-back forbidden are known to be direct. */
enum status cufile_open(struct cufile *cufile, const uint8_t *memory, size_t bytes, int descriptor,
                        struct error *error)
{
    cufile->memory = memory;
    cufile->memory_bytes = bytes;
    TRY(load(cufile, error));
    TRY(check_driver(error));
    if (!try_path(cufile, true, descriptor, &cufile->why_not_direct))
        return STATUS_OK;
    cufile_close(cufile);
    return try_path(cufile, false, descriptor, error);
}

void cufile_close(struct cufile *cufile)
{
    cufile_detach(cufile);
    if (cufile->memory_is_registered)
        cufile->cuFileBufDeregister(cufile->memory);
    if (cufile->driver_is_open)
        cufile->cuFileDriverClose_v2();
    cufile->memory_is_registered = cufile->driver_is_open = false;
}
