#include "common/io/outputs.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "common/io/json_file.h"

#define LOCK_NAME ".lock"

enum {
    CLAIMS_MAX = 16
};

/* Signals belong to the process, and so does the table of what they must remove. A forked child shares it, so
 * that its parent can clear up after it has crashed. */
static struct output *claims, *claims_end;

enum status outputs_begin(struct error *error)
{
    if (claims)
        return STATUS_OK;
    struct output *table =
        mmap(NULL, CLAIMS_MAX * sizeof *table, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (table == MAP_FAILED)
        return FAIL_NO_MEMORY(error);
    claims = table;
    claims_end = table + CLAIMS_MAX;
    return STATUS_OK;
}

static bool has_draft(const struct output *output)
{
    return strcmp(output->draft, output->path) != 0;
}

static void remove_drafts_and_die(int number)
{
    for (const struct output *output = claims; output < claims_end; output++) {
        if (output->owner != getpid())
            continue;
        if (has_draft(output))
            unlink(output->draft);
        unlink(output->lock_path);
        rmdir(output->claim);
    }
    signal(number, SIG_DFL);
    raise(number);
}

/* A command that catches these signals itself ends in order, which releases its claims. */
static void guard_against_signals(void)
{
    static const int numbers[] = {SIGINT,  SIGTERM, SIGHUP,  SIGQUIT, SIGPIPE,
                                  SIGXCPU, SIGXFSZ, SIGUSR1, SIGUSR2, SIGALRM};
    struct sigaction present;
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (!sigaction(numbers[i], NULL, &present) && present.sa_handler == SIG_DFL)
            signal(numbers[i], remove_drafts_and_die);
}

static bool same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool is_own_lock(int lock)
{
    struct stat info, own_info;
    for (const struct output *own = claims; own < claims_end; own++)
        if (own->owner == getpid() && !fstat(lock, &info) && !fstat(own->lock, &own_info) &&
            same_file(&info, &own_info))
            return true;
    return false;
}

/* The kernel frees the lock of a killed command. A file system without locks lets every command through. */
static enum status take_lock(struct output *output, const char *shown, struct error *error)
{
    struct stat held, named;
    do {
        if (output->lock >= 0)
            close(output->lock);
        output->lock = -1;
        if (mkdir(output->claim, 0777) && errno != EEXIST)
            return FAIL(error, errno == ENOENT || errno == ENOTDIR ? STATUS_BAD_INPUT : STATUS_HOST,
                        "cannot create %s: %s", shown, strerror(errno));
        output->lock = open(output->lock_path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
        if (output->lock < 0 && (errno != ENOENT || path_exists(output->claim)))
            return FAIL(error, STATUS_HOST, "cannot create %s: %s", output->lock_path, strerror(errno));
        if (is_own_lock(output->lock))
            return FAIL(error, STATUS_BAD_INPUT, "%s is named for two outputs", shown);
        if (output->lock >= 0 && flock(output->lock, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK)
            return FAIL(error, STATUS_BAD_INPUT, "%s is being written by another command", shown);
        /* The last owner may have removed the claim while this command was opening it. */
    } while (fstat(output->lock, &held) || stat(output->lock_path, &named) || !same_file(&held, &named));
    return STATUS_OK;
}

/* `wanted` has the path, the claim and the draft. */
static enum status add_claim(const struct output *wanted, const char *shown, struct output **claimed,
                             struct error *error)
{
    TRY(outputs_begin(error));
    struct output *output = claims;
    while (output->owner)
        if (++output == claims_end)
            return FAIL(error, STATUS_HOST, "%s: a command has at most %d outputs", shown, CLAIMS_MAX);
    *output = *wanted;
    output->lock = -1;

    guard_against_signals();
    enum status status =
        *output->claim ? path_join(output->lock_path, output->claim, LOCK_NAME, error) : STATUS_OK;
    if (!status && *output->claim)
        status = take_lock(output, shown, error);
    if (status) {
        if (output->lock >= 0)
            close(output->lock);
        return status;
    }
    output->owner = getpid();
    *claimed = output;
    /* A killed command may have left its draft. */
    return has_draft(output) ? path_remove(output->draft, error) : STATUS_OK;
}

void output_release(struct output *output)
{
    if (!output || !output->owner)
        return;
    if (has_draft(output))
        path_remove(output->draft, &(struct error){""});
    if (output->lock >= 0) {
        unlink(output->lock_path);
        if (output->owner == getpid())
            close(output->lock);
        rmdir(output->claim);
    }
    output->owner = 0;
}

void outputs_release_all(void)
{
    for (struct output *output = claims_end; output > claims;)
        output_release(--output);
}

bool input_resolve(const char *input, char real[PATH_MAX])
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", input);
    for (char *end; !realpath(path, real); *end = '\0')
        if (!(end = strrchr(path, ':')))
            return false;
    return true;
}

enum status output_spares(const char *input, const char *output, struct error *error)
{
    char target[PATH_MAX], real[PATH_MAX];
    struct stat of_target, of_input;
    if (!realpath(output, target) || !input_resolve(input, real) || stat(target, &of_target) ||
        stat(real, &of_input))
        return STATUS_OK;
    size_t length = strlen(target);
    if (same_file(&of_target, &of_input) || (!strncmp(real, target, length) && real[length] == '/'))
        return FAIL(error, STATUS_BAD_INPUT, "%s is an input, so not even --force replaces %s", real, output);
    return STATUS_OK;
}

/* The keys of this object are the paths. */
static json_t *indirect_inputs;

enum status input_note_indirect(const char *path, struct error *error)
{
    if (!indirect_inputs)
        indirect_inputs = json_object();
    return json_object_set_new_nocheck(indirect_inputs, path, json_null()) ? FAIL_NO_MEMORY(error)
                                                                           : STATUS_OK;
}

enum status output_spares_all(const struct output_guard *guard, const char *output, struct error *error)
{
    /* An option such as --golden is an input to one command and the output of another. */
    for (const char *const *input = guard->inputs; *input; input++)
        if (*input != output)
            TRY(output_spares(*input, output, error));
    for (void *at = json_object_iter(indirect_inputs); at; at = json_object_iter_next(indirect_inputs, at))
        TRY(output_spares(json_object_iter_key(at), output, error));
    return STATUS_OK;
}

/* A link stays, and what it points to is replaced. */
static enum status name_claim(const char *path, struct output *wanted, char folder[PATH_MAX],
                              struct error *error)
{
    struct stat info;
    if (lstat(path, &info) || !S_ISLNK(info.st_mode) || !realpath(path, wanted->path))
        TRY(text_format(wanted->path, PATH_MAX, error, "%s", path));
    const char *slash = strrchr(wanted->path, '/'), *name = slash ? slash + 1 : wanted->path;
    /* The draft of ".." would be the folder around the claim, and a draft gets removed. */
    if (!*name || path_is_folder(path))
        return FAIL(error, STATUS_BAD_INPUT, "%s names a folder, where a file is needed", path);
    snprintf(folder, PATH_MAX, "%.*s", slash ? (int)(slash - wanted->path) : 1, slash ? wanted->path : ".");
    TRY(text_format(wanted->claim, PATH_MAX, error, "%s/.%.200s" CLAIM_SUFFIX, folder, name));
    return path_join(wanted->draft, wanted->claim, name, error);
}

static bool another_holds(const char *path)
{
    int lock = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    bool held = lock >= 0 && !is_own_lock(lock) && flock(lock, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK;
    if (lock >= 0)
        close(lock);
    return held;
}

/* `lock` is the name of a lock within the folder. */
static bool another_holds_in(const char *folder, const char *lock)
{
    char path[PATH_MAX];
    return !path_join(path, folder, lock, &(struct error){""}) && another_holds(path);
}

/* An empty file, as from mktemp, holds nothing to lose. */
static bool is_ours(const char *path, const struct output_kind *kind)
{
    struct stat info;
    return !stat(path, &info) && S_ISREG(info.st_mode) &&
           (!info.st_size || !kind || output_is_of_kind(path, kind));
}

enum status output_check_replaceable(const struct output_guard *guard, const char *path,
                                     const struct output_kind *kind, struct error *error)
{
    char folder[PATH_MAX];
    struct output others;
    TRY(output_spares_all(guard, path, error));
    TRY(name_claim(path, &others, folder, error));
    /* drp-gpu claims nothing, and locks its XTC2 files themselves. */
    if (another_holds_in(others.claim, LOCK_NAME) || another_holds(path))
        return FAIL(error, STATUS_BAD_INPUT, "%s is being written by another command", path);
    const bool ours = is_ours(path, kind);
    if (!ours && !(kind && kind->lacks_signature))
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s exists and is not beamrig's %s, so not even --force replaces it; remove it, or "
                    "choose another name",
                    path, kind ? kind->name : "file");
    if (!ours)
        return FAIL(error, STATUS_BAD_INPUT, "%s exists; remove it, or choose another name", path);
    if (guard->force || (kind && kind->is_redrawn))
        return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "%s exists; choose another name%s", path,
                guard->offers_force ? ", or replace it with --force" : "");
}

/* A terminal, a pipe or /dev/null holds nothing, and can only be written in place. */
static bool is_stream(const char *path)
{
    struct stat info, standard;
    if (stat(path, &info))
        return false;
    return S_ISCHR(info.st_mode) || S_ISFIFO(info.st_mode) || S_ISSOCK(info.st_mode) ||
           (!fstat(STDOUT_FILENO, &standard) && same_file(&info, &standard));
}

enum status output_claim(const struct output_guard *guard, const char *path, const struct output_kind *kind,
                         struct output **output, struct error *error)
{
    char folder[PATH_MAX];
    struct output wanted = {0};
    *output = NULL;
    if (!*path)
        return STATUS_OK;
    if (is_stream(path)) {
        TRY(text_format(wanted.path, PATH_MAX, error, "%s", path));
        memcpy(wanted.draft, wanted.path, PATH_MAX);
        return add_claim(&wanted, path, output, error);
    }
    if (path_has_suffix(path, "xtc2"))
        return FAIL(error, STATUS_BAD_INPUT, "%s is the name of an XTC2 file; choose another", path);
    TRY(name_claim(path, &wanted, folder, error));
    TRY(add_claim(&wanted, path, output, error));
    if (!path_exists(path)) {
        if (kind->is_record)
            memcpy((*output)->draft, wanted.path, PATH_MAX);
        return STATUS_OK;
    }
    (*output)->replaces = kind;
    if (another_holds_in(folder, CLAIM_SUFFIX "/" LOCK_NAME) && !kind->is_redrawn)
        return FAIL(error, STATUS_BAD_INPUT, "%s is in a folder that another command is writing", path);
    return output_check_replaceable(guard, path, kind, error);
}

enum status output_claim_folder(const char *path, struct output **output, struct error *error)
{
    struct output wanted = {0};
    TRY(folder_create(path, error));
    TRY(text_format(wanted.path, PATH_MAX, error, "%s%s", *path == '-' ? "./" : "", path));
    TRY(path_join(wanted.claim, wanted.path, CLAIM_SUFFIX, error));
    TRY(path_join(wanted.draft, wanted.claim, "draft", error));
    return add_claim(&wanted, path, output, error);
}

static enum status put_in_place(const struct output *output, struct error *error)
{
    struct stat earlier;
    /* An input may have led here only after the claim. */
    TRY(output_spares_all(&(struct output_guard){0}, output->path, error));
    if (path_exists(output->path) && !(output->replaces && is_ours(output->path, output->replaces)))
        return FAIL(error, STATUS_HOST, "another program has written %s meanwhile, and its file stays",
                    output->path);
    int file = open(output->draft, O_RDONLY | O_CLOEXEC);
    /* A file that its owner had made private stays so. */
    bool whole = file >= 0 && !fsync(file) &&
                 (stat(output->path, &earlier) || !fchmod(file, earlier.st_mode & 0777) || errno == EPERM);
    enum status status = whole && !rename(output->draft, output->path)
                             ? STATUS_OK
                             : FAIL(error, STATUS_HOST, "cannot write %s: %s", output->path, strerror(errno));
    if (file >= 0)
        close(file);
    return status;
}

enum status output_keep(struct output *output, struct error *error)
{
    enum status status = output && has_draft(output) ? put_in_place(output, error) : STATUS_OK;
    output_release(output);
    return status;
}

enum status output_keep_json(struct output *output, json_t *json, struct error *error)
{
    if (!output) {
        json_decref(json);
        return STATUS_OK;
    }
    TRY(json_file_save(json, output->draft, error));
    return output_keep(output, error);
}

enum status output_check_room(const char *path, const char *what, double bytes, struct error *error)
{
    char copy[PATH_MAX], *existing = copy;
    struct statvfs disk;
    TRY(text_format(copy, sizeof copy, error, "%s", path));
    while (!path_exists(existing) && strcmp(existing, ".") != 0)
        existing = dirname(existing);
    /* Some file systems, and every device, state no size. */
    if (is_stream(path) || statvfs(existing, &disk) || !disk.f_blocks)
        return STATUS_OK;
    double room = (double)disk.f_bavail * (double)disk.f_frsize;
    if (bytes <= room)
        return STATUS_OK;
    return FAIL(error, STATUS_HOST, "%s would take %.3g GB or more, and the disk of %s has %.3g GB free",
                what, bytes / 1e9, path, room / 1e9);
}
