/* beamrig uses this part of libcufile.so.0's interface, so that building needs no header of NVIDIA's. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

enum {
    CUFILE_BLOCK = 4096, /* on the direct path, sizes and offsets in file and memory are multiples of it */
    CUFILE_HANDLE_IS_DESCRIPTOR = 1,
    CUFILE_PARAMETER_ALLOW_COMPATIBILITY = 1,
    CUFILE_PARAMETER_FORCE_COMPATIBILITY = 2,
    CUFILE_CONTROL_ALLOWS_COMPATIBILITY = 1 << 1,
};

struct cufile_result {
    int code, cuda_code;
};

struct cufile_description {
    int kind;
    union {
        int descriptor;
        void *other;
    };
    const void *operations;
};

struct cufile_properties {
    unsigned driver_version[2];
    size_t limits[2];
    unsigned status_flags, control_flags;
    unsigned char rest[256]; /* with room for later releases */
};

struct cufile_result cuFileDriverOpen(void);
struct cufile_result cuFileDriverClose_v2(void);
struct cufile_result cuFileDriverGetProperties(struct cufile_properties *properties);
struct cufile_result cuFileBufRegister(const void *memory, size_t bytes, int flags);
struct cufile_result cuFileBufDeregister(const void *memory);
struct cufile_result cuFileHandleRegister(void **handle, struct cufile_description *description);
void cuFileHandleDeregister(void *handle);

/* Returns the bytes written, -1 with errno, or a code negated. */
ssize_t cuFileWrite(void *handle, const void *memory, size_t bytes, off_t file_offset, off_t memory_offset);

/* Older releases lack these two. Parameters are set while the driver is closed. */
struct cufile_result cuFileGetParameterBool(int parameter, bool *value);
struct cufile_result cuFileSetParameterBool(int parameter, bool value);
