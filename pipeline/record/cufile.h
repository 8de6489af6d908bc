/* NVIDIA's cuFile is loaded at run time. It writes one block of device memory to one file at a time. */
#pragma once

#include <stdint.h>

#include "common/base/error.h"
#include "pipeline/record/cufile_abi.h"

#define CUFILE_CALLS(CALL)                                                                                   \
    CALL(cuFileDriverOpen)                                                                                   \
    CALL(cuFileDriverClose_v2)                                                                               \
    CALL(cuFileDriverGetProperties)                                                                          \
    CALL(cuFileBufRegister)                                                                                  \
    CALL(cuFileBufDeregister)                                                                                \
    CALL(cuFileHandleRegister)                                                                               \
    CALL(cuFileHandleDeregister)                                                                             \
    CALL(cuFileWrite)
#define CUFILE_OPTIONAL_CALLS(CALL) CALL(cuFileGetParameterBool) CALL(cuFileSetParameterBool)

/* The caller zeroes it before cufile_open(). */
struct cufile {
#define CUFILE_MEMBER(name) __typeof__(name) *name; // NOLINT(bugprone-macro-parentheses)
    CUFILE_CALLS(CUFILE_MEMBER)
    CUFILE_OPTIONAL_CALLS(CUFILE_MEMBER)
    const uint8_t *memory;
    size_t memory_bytes;
    bool driver_is_open, memory_is_registered;
    void *handle;

    bool is_direct;
    struct error why_not_direct;
};

/* Finds the better path that can write `memory` to the empty file `descriptor`, which it leaves empty and
 * attached. Close it after failure too. */
enum status cufile_open(struct cufile *cufile, const uint8_t *memory, size_t bytes, int descriptor,
                        struct error *error);
void cufile_close(struct cufile *cufile);

enum status cufile_attach(struct cufile *cufile, int descriptor, struct error *error);
void cufile_detach(struct cufile *cufile);

/* Both offsets and the size are multiples of CUFILE_BLOCK. */
enum status cufile_write(const struct cufile *cufile, uint64_t memory_offset, uint64_t bytes,
                         uint64_t file_offset, struct error *error);
