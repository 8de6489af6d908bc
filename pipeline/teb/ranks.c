#include "pipeline/teb/ranks.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/text.h"
#include "common/base/util.h"

static enum status launched_count(uint64_t *count, struct error *error)
{
    static const char *const variables[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};
    *count = 1;
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *text = getenv(variables[i]);
        if (!text)
            continue;
        enum status status = parse_count(text, 1, RANKS_MAX, count, error);
        if (status)
            error_prefix(error, "%s", variables[i]);
        return status;
    }
    return STATUS_OK;
}

enum status ranks_join(struct ranks *ranks, bool stays_alone, struct error *error)
{
    char path[PATH_MAX];
    uint64_t count = 1;
    *ranks = (struct ranks){.count = 1, .local_count = 1};
    if (!stays_alone)
        TRY(launched_count(&count, error));
    if (count == 1)
        return STATUS_OK;

    TRY(path_installed(path, "lib/beamrig-mpi.so", error));
    if (!path_exists(path))
        return FAIL(error, STATUS_HOST, "started as %" PRIu64 " ranks, but this build has no MPI", count);
    /* Open MPI's own plug-ins look for its symbols globally. */
    void *plug_in = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    __typeof__(&beamrig_mpi_join) join = plug_in ? dlsym(plug_in, "beamrig_mpi_join") : NULL;
    if (!join)
        return FAIL(error, STATUS_HOST, "cannot load MPI: %s", dlerror());
    TRY(join(ranks, error));
    if (ranks->count != count)
        return FAIL(error, STATUS_HOST,
                    "the launcher started %" PRIu64 " ranks but MPI sees %u; srun needs --mpi=pmix", count,
                    ranks->count);
    return STATUS_OK;
}
