/* What `beamrig doctor` makes of each answer that CUDA can give. */
#include <string.h>

#include "common/base/util.h"
#include "common/cli/options.h"
#include "harness/doctor/doctor.h"
#include "tests/unit/check.h"

static struct options options;
static struct doctor doctor;

static void begin_healthy(void)
{
    options_set_defaults(&options);
    doctor = (struct doctor){
        &options.scenario, "", .device = {.kind = BACKEND_CUDA, .name = "H100", .free_memory = 79 * GIB},
        .gpu = {.built = true, .facts = {12090, 13000, "0000:41:00.0", 90, 80 * GIB, true}}};
}

static void fail_to_open(bool absent, int driver)
{
    doctor.device.kind = BACKEND_CPU;
    doctor.gpu.absent = absent;
    doctor.gpu.facts.driver = driver;
    error_format(&doctor.gpu.open_failure, "it does not open");
}

/* Whether `check` has a finding in this state, with `words` in its text or remedy. */
static bool finds(const char *check, const char *state, const char *words)
{
    bool found = false;
    doctor.findings = json_array();
    doctor_check_gpu(&doctor);
    for (size_t i = 0; i < json_array_size(doctor.findings); i++) {
        json_t *finding = json_array_get(doctor.findings, i);
        const char *remedy = json_string_value(json_object_get(finding, "remedy"));
        found |= !strcmp(json_string_value(json_object_get(finding, "check")), check) &&
                 !strcmp(json_string_value(json_object_get(finding, "state")), state) &&
                 (strstr(json_string_value(json_object_get(finding, "text")), words) ||
                  (remedy && strstr(remedy, words)));
    }
    json_decref(doctor.findings);
    return found;
}

static void check_working_gpu(void)
{
    begin_healthy();
    CHECK(finds("gpu", "ok", "H100 at 0000:41:00.0, compute capability 9.0, 79.0 of 80.0 GiB free"));
    CHECK(finds("cuda", "ok", "built with 12.9, and the driver is for 13.0; a kernel has run"));
    doctor.has_card = true;
    CHECK(!finds("peer-to-peer", "warning", ""));
    doctor.gpu.facts.takes_peer_writes = false;
    CHECK(finds("peer-to-peer", "warning", "no GPUDirect RDMA"));
    doctor.device.free_memory = 3 * GIB;
    CHECK(finds("gpu", "warning", "another process"));
    error_format(&doctor.gpu.kernel_failure, "no kernel image");
    CHECK(finds("cuda", "problem", "CUDA_ARCHS=90"));
}

static void check_failing_gpu(void)
{
    begin_healthy();
    fail_to_open(false, 11080);
    CHECK(finds("gpu", "problem", "it does not open"));
    CHECK(finds("cuda", "problem", "update the driver"));
    options.scenario.device.backend = BACKEND_CPU;
    CHECK(finds("gpu", "warning", "it does not open"));

    begin_healthy();
    fail_to_open(true, 0);
    CHECK(finds("gpu", "warning", "--gres"));
    CHECK(finds("cuda", "not measured", "built with 12.9; no kernel has run"));
    options.scenario.device.gpu = 1;
    CHECK(finds("gpu", "problem", "it does not open"));

    begin_healthy();
    fail_to_open(true, 0);
    doctor.gpu.built = false;
    CHECK(finds("gpu", "not measured", "this build"));
    CHECK(finds("cuda", "warning", "NVCC"));
    options.scenario.device.backend = BACKEND_CUDA;
    CHECK(finds("cuda", "problem", "no CUDA back end"));
}

int main(void)
{
    check_working_gpu();
    check_failing_gpu();
    return checks_status();
}
