/* The folder that runs will write to, by trial writes into a folder of our own there. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/util.h"
#include "harness/doctor/doctor.h"
#include "pipeline/record/staging.h"

/* A default run leaves up to 256 MiB of raw frames, and twice that calibrated, in its golden file. */
#define USUAL_RUN_BYTES (1.0 * GIB)

struct trial {
    char folder[PATH_MAX];
    bool has_folder;
    int file;
};

static enum status try_writing(const char *place, struct trial *trial, struct error *error)
{
    static const uint8_t block[CUFILE_BLOCK];
    char path[PATH_MAX];
    TRY(path_join(trial->folder, place, "beamrig-doctor-XXXXXX", error));
    trial->has_folder = mkdtemp(trial->folder);
    TRY(path_join(path, trial->folder, "trial", error));
    if (!trial->has_folder || (trial->file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600)) < 0 ||
        pwrite(trial->file, block, sizeof block, 0) < 0 || fsync(trial->file) || ftruncate(trial->file, 0))
        return FAIL(error, STATUS_HOST, "cannot write to %s: %s", place, strerror(errno));
    return STATUS_OK;
}

static void find_type(const struct doctor *doctor, dev_t device, char type[32])
{
    char key[32], line[HOST_TEXT_BYTES];
    snprintf(key, sizeof key, " %u:%u ", major(device), minor(device));
    const char *rest = host_line(doctor, "/proc/self/mountinfo", key, line) ? strstr(line, " - ") : NULL;
    if (!rest || sscanf(rest, " - %31s", type) != 1)
        snprintf(type, 32, "unknown file system");
}

static void check_room(struct doctor *doctor, int file)
{
    struct statvfs system;
    struct stat info;
    char type[32];
    if (fstatvfs(file, &system) || fstat(file, &info) || !system.f_blocks) {
        doctor_find(doctor, "storage", FINDING_UNMEASURED, "see 'df -h' and your quota",
                    "%s takes writes, but does not tell its size", doctor->folder);
        return;
    }
    find_type(doctor, info.st_dev, type);
    double room = (double)system.f_bavail * (double)system.f_frsize;
    const char *remedy = room < USUAL_RUN_BYTES
                             ? "a default run writes up to 1 GiB; make room, or choose another folder"
                         : !strcmp(type, "tmpfs")   ? "files there take the job's memory; choose a disk"
                         : !strncmp(type, "nfs", 3) ? "for paced runs into files, choose a local disk"
                                                    : NULL;
    doctor_find(doctor, "storage", remedy ? FINDING_WARNING : FINDING_OK, remedy,
                "%s (%s) takes writes and has %.1f GiB free; speed and quota are not measured",
                doctor->folder, type, room / GIB);
}

static void check_cufile(struct doctor *doctor, const struct trial *trial)
{
    char log[PATH_MAX];
    struct staging *staging = NULL;
    struct error error;
    enum status status = path_join(log, trial->folder, "cufile.log", &error);
    if (!status) {
        setenv("CUFILE_LOGFILE_PATH", log, 0);
        status = staging_open(&doctor->device, trial->file, &staging, &error);
    }
    const struct cufile *cufile = staging ? staging_cufile(staging) : NULL;
    if (status && cufile && !cufile->cuFileDriverOpen)
        doctor_find(doctor, "cufile", FINDING_ABSENT,
                    "for --sink cufile, put libcufile.so.0 on LD_LIBRARY_PATH", "%s", error.message);
    else if (status || !cufile)
        doctor_find(doctor, "cufile", FINDING_WARNING,
                    "use --sink file; for cuFile's own log, set CUFILE_LOGFILE_PATH", "%s", error.message);
    else if (!cufile->is_direct)
        doctor_find(doctor, "cufile", FINDING_WARNING,
                    "load nvidia-fs, and choose a file system with GPUDirect Storage; see 'gdscheck -p'",
                    "compatibility mode, because %s", cufile->why_not_direct.message);
    else if (doctor->device.kind != BACKEND_CUDA)
        doctor_find(doctor, "cufile", FINDING_UNMEASURED, "get the GPU to open first",
                    "a direct write from host memory worked; none from a GPU was tried");
    else
        doctor_find(doctor, "cufile", FINDING_OK, NULL, "a direct write from GPU memory worked");
    staging_close(staging);
}

void doctor_check_storage(struct doctor *doctor)
{
    struct trial trial = {.file = -1};
    struct error error;
    if (try_writing(doctor->folder, &trial, &error)) {
        doctor_find(doctor, "storage", FINDING_PROBLEM,
                    "name a folder that you can write to, and that has room", "%s", error.message);
        doctor_find(doctor, "cufile", FINDING_UNMEASURED, "mend the storage first",
                    "there is no file to try it on");
    } else {
        check_room(doctor, trial.file);
        check_cufile(doctor, &trial);
    }
    if (trial.file >= 0)
        close(trial.file);
    if (trial.has_folder)
        path_remove(trial.folder, &error);
}
