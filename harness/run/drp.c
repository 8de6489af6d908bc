#include "harness/run/drp.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/util.h"

/* These keep Open MPI on this host alone, with any number of ranks, for root too. The
 * user's own settings come first. */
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
    char program[PATH_MAX], ranks[24], photon_kev[32];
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
                           [FIXED_WORDS + 6] = NULL};
    const char **next = words + FIXED_WORDS;
    if (masked) {
        *next++ = "--constants";
        *next++ = folder->paths[RUN_PIPELINE_CONSTANTS];
    }
    /* The scenario has the energy only if the user gave it, since it would outlive a change of the source. */
    if (codec_facts(scenario->reduce.codec)->counts_photons) {
        snprintf(photon_kev, sizeof photon_kev, "%.17g", scenario->reduce.photon.kev);
        *next++ = "--photon-energy";
        *next++ = photon_kev;
    }
    if (prometheus[0]) {
        *next++ = "--prometheus";
        *next++ = prometheus;
    }
    if (scenario->ranks > 1)
        prepare_mpi();
    *process = (struct process){.name = "drp-gpu",
                                .kind = scenario->ranks > 1 ? PROCESS_LAUNCHER : PROCESS_OURS,
                                .log_path = folder->paths[RUN_PIPELINE_LOG],
                                .preload = scenario->ranks > 1 ? "lib/beamrig-loopback.so" : NULL,
                                .echoes = echoes};
    return process_start(process, words + (scenario->ranks > 1 ? 0 : LAUNCHER_WORDS), error);
}
