#include <signal.h>
#include <stdio.h>

#include "common/base/files.h"
#include "common/base/version.h"
#include "harness/commands/commands.h"
#include "harness/doctor/doctor.h"

enum {
    DOCTOR_FORMAT = 1
};

struct own {
    char root[PATH_MAX];
};

static enum status check_request(const struct options *options, const char *root, struct error *error)
{
    char proc[PATH_MAX], sys[PATH_MAX];
    TRY(path_join(proc, root, "proc", error));
    TRY(path_join(sys, root, "sys", error));
    if (root[0] && !path_exists(proc) && !path_exists(sys))
        return FAIL(error, STATUS_BAD_INPUT, "--root %s has neither proc nor sys", root);
    if (options->argument_count && !options->arguments[0][0])
        return FAIL(error, STATUS_BAD_INPUT, "the folder's name is empty");
    return STATUS_OK;
}

static void examine(struct doctor *doctor)
{
    /* A limit on file sizes is a finding, and must not end us. */
    signal(SIGXFSZ, SIG_IGN);
    doctor_check_cards(doctor);
    doctor_check_driver(doctor);
    doctor_check_gpu(doctor);
    doctor_check_bus(doctor);
    doctor_check_memory(doctor);
    doctor_check_storage(doctor);
}

static enum status run_doctor(const struct options *options, struct error *error)
{
    struct doctor doctor = {&options->scenario, ((const struct own *)options->own)->root,
                            .folder = options->argument_count ? options->arguments[0] : "."};
    struct output *json;
    TRY(check_request(options, doctor.root, error));
    TRY(options_claim(options, options->json, &output_findings, &json, error));
    TRY(detector_load(options->scenario.detector.name, &doctor.detector, error));
    doctor.findings = json_array();
    doctor_try_gpu(&doctor);
    examine(&doctor);
    device_close(&doctor.device);

    json_t *counts = json_object();
    for (int state = FINDING_STATES - 1; state >= 0; state--) {
        printf("%s%s: %u", state == FINDING_STATES - 1 ? "\n" : ", ", finding_state_names[state],
               doctor.counts[state]);
        json_object_set_new(counts, finding_state_names[state], json_integer(doctor.counts[state]));
    }
    putchar('\n');
    json_t *result = json_pack("{si ss so so}", "format", DOCTOR_FORMAT, "version", beamrig_version, "counts",
                               counts, "findings", doctor.findings);
    TRY(output_keep_json(json, result, error));
    error->message[0] = '\0';
    return doctor.counts[FINDING_PROBLEM] ? STATUS_HOST : STATUS_OK;
}

const struct command command_doctor = {
    .name = "doctor",
    .usage = "[FOLDER] [options]",
    .summary = "Check this node, and the folder that runs will write to, and say how to mend what is amiss",
    .example = "beamrig doctor /nvme --backend cuda --card /dev/datadev_0 --json doctor.json",
    .options = COMMAND_OPTIONS(
        TAKES_AS("backend", NULL, "with cuda, the lack of a GPU is a problem"), TAKES("gpu"),
        TAKES_AS("card", NULL, "real cards that must work (default: look at those that are there)"),
        TAKES_AS("panels", "N", "how many cards, counting up from --card"), TAKES("detector"),
        TAKES("socket-buffer"), TAKES("json"), TAKES("force"),
        OWN("root", struct own, root, TEXT, .value_name = "DIR",
            .help = "read DIR/sys and DIR/proc, such as the host's from within a container")),
    .own_bytes = sizeof(struct own),
    .most_arguments = 1,
    .run = run_doctor,
};
