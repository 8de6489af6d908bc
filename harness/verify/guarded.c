/* With a plug-in loaded, a child does the verifying and sends the verdict back, so that a run still gets its
 * result when the plug-in's decoder or reference crashes. */
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/util.h"
#include "harness/verify/verifier.h"

/* The file holds the bytes of the verdict, and then a list of its JSON members. Its texts are constants or
 * belong to a plug-in, so they lie at the same addresses in both processes. */
struct errand {
    struct verify_request request;
    int file;
};

#define JSON_MEMBERS(verdict)                                                                                \
    {                                                                                                        \
        &(verdict)->failures, &(verdict)->faults, &(verdict)->metrics, &(verdict)->fidelity,                 \
            &(verdict)->crystfel                                                                             \
    }

static enum status verify_and_send(void *context, struct error *error)
{
    struct errand *errand = context;
    struct verdict verdict;
    json_t **members[] = JSON_MEMBERS(&verdict), *list = json_array();
    TRY(workers_create(workers_count(errand->request.workers), &errand->request.workers, error));
    enum status status = verify_here(&errand->request, &verdict, error);
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        json_array_append_new(list, *members[i] ? *members[i] : json_null());
        *members[i] = NULL;
    }
    verdict_free(&verdict);
    if (write(errand->file, &verdict, sizeof verdict) != sizeof verdict || json_dumpfd(list, errand->file, 0))
        return FAIL(error, STATUS_HOST, "cannot pass the verdict on: %s", strerror(errno));
    return status;
}

static bool receive(int file, struct verdict *verdict)
{
    json_t **members[] = JSON_MEMBERS(verdict);
    if (lseek(file, 0, SEEK_SET) || read(file, verdict, sizeof *verdict) != sizeof *verdict)
        return false;
    json_t *list = json_loadfd(file, 0, NULL);
    bool whole = list;
    for (size_t i = 0; i < COUNT_OF(members); i++)
        if (!json_is_null(json_array_get(list, i)))
            *members[i] = json_incref(json_array_get(list, i));
    json_decref(list);
    return whole;
}

enum status verify_run(const struct verify_request *request, struct verdict *verdict, struct error *error)
{
    if (!plug_ins_are_loaded())
        return verify_here(request, verdict, error);
    struct errand errand = {*request, memfd_create("beamrig-verdict", MFD_CLOEXEC)};
    *verdict = (struct verdict){0};
    if (errand.file < 0)
        return FAIL(error, STATUS_HOST, "cannot make a file for the verdict: %s", strerror(errno));
    enum status status =
        plug_in_guard((struct guarded_work){.run = verify_and_send, .context = &errand}, error);
    if (!receive(errand.file, verdict) && !status)
        status = FAIL(error, STATUS_HOST, "the verdict did not come back from the verifier's process");
    close(errand.file);
    if (status != STATUS_WRONG_DATA)
        return status;
    verdict->files_read = false;
    verdict_add_error(verdict, status, error);
    error->message[0] = '\0';
    return STATUS_OK;
}
