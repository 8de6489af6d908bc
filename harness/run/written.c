#include "harness/run/written.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

#include "common/base/files.h"
#include "common/xtc2/reader.h"
#include "harness/run/inputs.h"

static int is_xtc2(const struct dirent *entry)
{
    return !fnmatch("*.xtc2", entry->d_name, 0);
}

static void hash_text(XXH3_state_t *state, const char *text)
{
    XXH3_128bits_update(state, text, strlen(text) + 1);
}

#define HASH_NUMBERS(state, ...)                                                                             \
    XXH3_128bits_update(state, (const uint64_t[]){__VA_ARGS__}, sizeof((const uint64_t[]){__VA_ARGS__}))

static void hash_names(XXH3_state_t *state, const struct xtc2_names *names)
{
    const struct xtc2_names_record *record = &names->record;
    hash_text(state, record->detector_type);
    hash_text(state, record->detector_name);
    hash_text(state, record->detector_id);
    hash_text(state, record->algorithm);
    HASH_NUMBERS(state, names->id, record->version, record->segment);
    for (const struct xtc2_field_record *field = names->fields; field < names->fields + names->field_count;
         field++) {
        hash_text(state, field->name);
        HASH_NUMBERS(state, field->type, field->rank);
    }
}

static void hash_datagram(XXH3_state_t *state, const struct xtc2_datagram *datagram)
{
    HASH_NUMBERS(state, datagram->header.timestamp, datagram->header.env, datagram->damage);
    for (size_t i = 0; datagram->transition == TRANSITION_CONFIGURE && i < datagram->names_count; i++)
        hash_names(state, datagram->names[i]);
    for (size_t i = 0; i < datagram->block_count; i++) {
        struct xtc2_value value;
        HASH_NUMBERS(state, datagram->blocks[i].names->id);
        for (struct xtc2_cursor cursor = {.block = &datagram->blocks[i]}; xtc2_next_value(&cursor, &value);) {
            if (value.field->type == XTC2_CHARSTR)
                value.bytes = strnlen((const char *)value.data, value.bytes);
            XXH3_128bits_update(state, value.shape, sizeof value.shape);
            XXH3_128bits_update(state, value.data, value.bytes);
        }
    }
}

/* SLAC's programs leave whatever was in memory after the end of a text, and in the unused axes of a shape. A
 * file that cannot be read by itself counts by its bytes. */
static json_t *hash_contents(const char *path)
{
    struct xtc2_reader *reader = NULL;
    const struct xtc2_datagram *datagram;
    struct error unused;
    XXH3_state_t state;
    XXH3_128bits_reset(&state);
    enum status status = xtc2_reader_open(path, &reader, &unused);
    while (!status && !(status = xtc2_reader_next(reader, &datagram, &unused)) && datagram)
        hash_datagram(&state, datagram);
    xtc2_reader_close(reader);
    const XXH128_hash_t hash = XXH3_128bits_digest(&state);
    return status ? inputs_hash_file(path) : inputs_hash_text(hash.high64, hash.low64);
}

struct folder_job {
    const char *folder;
    struct dirent **entries;
    json_t **hashes;
    bool by_contents;
};

static void hash_entry(void *context, size_t item, unsigned worker)
{
    (void)worker;
    const struct folder_job *job = context;
    char path[PATH_MAX];
    if (!path_join(path, job->folder, job->entries[item]->d_name, &(struct error){""}))
        job->hashes[item] = job->by_contents ? hash_contents(path) : inputs_hash_file(path);
}

/* `prefix` comes before each name. */
static void add_files(json_t *files, const char *folder, const char *prefix, bool by_contents,
                      struct workers *workers)
{
    struct folder_job job = {folder, .by_contents = by_contents};
    const int count = scandir(folder, &job.entries, is_xtc2, alphasort);
    if (count > 0 && (job.hashes = (json_t **)calloc((size_t)count, sizeof(json_t *))))
        workers_run(workers, (size_t)count, hash_entry, &job);
    for (int i = 0; i < count; i++) {
        char name[PATH_MAX];
        snprintf(name, sizeof name, "%s%s", prefix, job.entries[i]->d_name);
        if (job.hashes)
            json_object_set_new(files, name, job.hashes[i]);
        free(job.entries[i]);
    }
    free((void *)job.hashes);
    free((void *)job.entries);
}

json_t *written_files(const char *folder, bool by_contents, struct workers *workers)
{
    char small[PATH_MAX];
    json_t *files = json_object();
    add_files(files, folder, "", by_contents, workers);
    if (!path_join(small, folder, "smalldata", &(struct error){""}))
        add_files(files, small, "smalldata/", by_contents, workers);
    return files;
}
