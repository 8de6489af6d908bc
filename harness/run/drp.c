#include "harness/run/drp.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/util.h"
#include "common/io/json_file.h"
#include "pipeline/monitor/stats.h"

/* A signal during its own abort crashes mpirun, which then never says which rank died. */
#define MPIRUN_ABORT_NS (4 * NS_PER_SECOND)

/* Open MPI on this host alone and off the network, with any number of ranks, for root too. The user's own
 * settings come first. */
static void prepare_mpi(void)
{
    static const char *const settings[][2] = {
        {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
        {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
        {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
        {"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"},
        {"OMPI_MCA_hwloc_base_binding_policy", "none"},
        {"OMPI_MCA_pml", "ob1"},
        {"OMPI_MCA_btl", "self,vader"},
        {"OMPI_MCA_oob_tcp_if_include", "lo"},
        {"OMPI_MCA_plm", "isolated"},
        {"OMPI_MCA_orte_execute_quiet", "1"},
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        setenv(settings[i][0], settings[i][1], 0);
}

const char *drp_recording(const struct scenario *scenario, const struct run_folder *folder)
{
    return folder->paths[sink_rows[scenario->sink].keeps_bytes ? RUN_XTC : RUN_HASH];
}

enum status drp_start(struct process *process, const struct scenario *scenario,
                      const struct run_folder *folder, const char *address, const char *prometheus,
                      bool echoes, struct error *error)
{
    enum {
        LAUNCHER_WORDS = 3,
        FIXED_WORDS = 11,
    };
    char program[PATH_MAX], ranks[24];
    TRY(path_installed(program, "bin/drp-gpu", error));
    snprintf(ranks, sizeof ranks, "%" PRIu64, scenario->ranks);
    bool masked = path_exists(folder->paths[RUN_PIPELINE_CONSTANTS]);
    const char *words[] = {"mpirun",
                           "-n",
                           ranks,
                           program,
                           folder->paths[RUN_SCENARIO],
                           "--from",
                           address,
                           "--out",
                           drp_recording(scenario, folder),
                           "--json",
                           folder->paths[RUN_PIPELINE_JSON],
                           [FIXED_WORDS + 4] = NULL};
    const char **next = words + FIXED_WORDS;
    if (masked) {
        *next++ = "--constants";
        *next++ = folder->paths[RUN_PIPELINE_CONSTANTS];
    }
    if (prometheus[0]) {
        *next++ = "--prometheus";
        *next++ = prometheus;
    }
    if (scenario->ranks > 1)
        prepare_mpi();
    TRY(process_start(process, "drp-gpu", words + (scenario->ranks > 1 ? 0 : LAUNCHER_WORDS),
                      folder->paths[RUN_PIPELINE_LOG], echoes, error));
    process->extra_grace = scenario->ranks > 1 ? MPIRUN_ABORT_NS : 0;
    return STATUS_OK;
}

static void add_figure(json_t *total, const json_t *own, const char *key)
{
    json_t *sum = json_object_get(total, key);
    if (json_is_real(sum))
        json_real_set(sum, json_real_value(sum) + json_number_at(own, key));
    else
        json_integer_set(sum, json_integer_value(sum) + json_integer_value(json_object_get(own, key)));
}

enum status drp_load_figures(const struct scenario *scenario, const struct run_folder *folder,
                             json_t **figures, struct error *error)
{
    static const char *const summed[] = {"host_cores", "host_memory_bytes", "bytes_to_gpu", "bytes_from_gpu"};
    static const char *const highest[] = {"finished_at", "longest_round_ms"};
    TRY(json_file_load(folder->paths[RUN_PIPELINE_JSON], figures, error));
    json_t *counters = json_object_get(*figures, "counters");
    for (uint32_t rank = 1; rank < scenario->ranks; rank++) {
        char path[PATH_MAX];
        json_t *own;
        TRY(pipeline_stats_path(path, folder->paths[RUN_PIPELINE_JSON], rank, error));
        TRY(json_file_load(path, &own, error));
        for (size_t i = 0; i < COUNT_OF(summed); i++)
            add_figure(*figures, own, summed[i]);
        for (void *at = json_object_iter(counters); at; at = json_object_iter_next(counters, at))
            add_figure(counters, json_object_get(own, "counters"), json_object_iter_key(at));
        for (size_t i = 0; i < COUNT_OF(highest); i++)
            if (json_number_at(own, highest[i]) > json_number_at(*figures, highest[i]))
                json_object_set(*figures, highest[i], json_object_get(own, highest[i]));
        json_decref(own);
    }
    return STATUS_OK;
}
