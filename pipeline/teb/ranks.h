/* A rank is one process of an MPI job. MPI is in a plug-in, so drp-gpu starts on a host without it. */
#pragma once

#include <stddef.h>

#include "common/base/error.h"
#include "common/link/settings.h"

enum {
    MESSAGE_MAX_BYTES = 3072 /* below MPI's eager limits */
};

/* Without a job, a process is rank 0 of 1 and has no functions. Of these, only `leave` waits. */
struct ranks {
    uint32_t rank, count;
    uint32_t local_rank, local_count; /* on this host */
    enum status (*send)(uint32_t to, const void *message, size_t bytes, struct error *error);
    /* *bytes is 0 if no message has come. */
    enum status (*receive)(void *message, size_t *bytes, uint32_t *from, struct error *error);
    /* A rank leaves only after success: one that exits without leaving makes the launcher end the job. */
    enum status (*leave)(double timeout, struct error *error);
};

/* The process joins the job that mpirun or srun started, unless a scenario says that there is one rank. */
enum status ranks_join(struct ranks *ranks, bool stays_alone, struct error *error);

/* The plug-in exports only this. */
enum status beamrig_mpi_join(struct ranks *ranks, struct error *error);
