/* This process among those of an MPI job. MPI is in a plug-in, so drp-gpu starts on a host without it. */
#pragma once

#include <stddef.h>

#include "common/base/error.h"
#include "common/link/settings.h"

enum {
    MESSAGE_MAX_BYTES = 3072 /* below MPI's eager limits */
};

/* Without a job: rank 0 of 1, and no functions. None of them waits, but `leave`. */
struct ranks {
    uint32_t rank, count;
    uint32_t local_rank, local_count; /* on this host */
    enum status (*send)(uint32_t to, const void *message, size_t bytes, struct error *error);
    /* *bytes is 0 if there is none. */
    enum status (*receive)(void *message, size_t *bytes, uint32_t *from, struct error *error);
    /* Only after success: a rank that exits without it makes the launcher end the job. */
    enum status (*leave)(struct error *error);
};

/* Joins the job that mpirun or srun started, unless a scenario says that there is one rank. */
enum status ranks_join(struct ranks *ranks, bool stays_alone, struct error *error);

/* The plug-in's one symbol. */
enum status beamrig_mpi_join(struct ranks *ranks, struct error *error);
