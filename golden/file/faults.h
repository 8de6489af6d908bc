/* golden.h5's /faults says what the emulator did to the events after it had recorded them. */
#pragma once

#include "common/io/hdf5.h"
#include "common/link/fault.h"

struct golden_faults {
    struct fault_list list;
    uint64_t stall_ns; /* the dead time of each stall */
};

/* Writes nothing for an empty list. */
enum status golden_faults_write(hid_t file, const struct golden_faults *faults, struct error *error);

/* The caller frees the list, after failure too. */
enum status golden_faults_read(hid_t file, struct golden_faults *faults, struct error *error);
