#include "harness/run/written.h"

#include <dirent.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

#include "common/files.h"

json_t *file_hash(const char *path)
{
    char block[1 << 16];
    XXH3_state_t state;
    FILE *stream = fopen(path, "rbe");
    if (!stream)
        return json_null();
    XXH3_128bits_reset(&state);
    while (!feof(stream) && !ferror(stream))
        XXH3_128bits_update(&state, block, fread(block, 1, sizeof block, stream));
    bool whole = !ferror(stream);
    fclose(stream);
    XXH128_hash_t hash = XXH3_128bits_digest(&state);
    return whole ? json_sprintf("%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64) : json_null();
}

static int is_xtc2(const struct dirent *entry)
{
    return !fnmatch("*.xtc2", entry->d_name, 0);
}

static void add_files(json_t *files, const char *folder, size_t outer_length)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_xtc2, alphasort);
    for (int i = 0; i < count; i++) {
        char path[PATH_MAX];
        struct error unused;
        if (!path_join(path, folder, entries[i]->d_name, &unused))
            json_object_set_new(files, path + outer_length + 1, file_hash(path));
        free(entries[i]);
    }
    free((void *)entries);
}

json_t *written_files(const char *folder)
{
    char small[PATH_MAX];
    struct error unused;
    json_t *files = json_object();
    add_files(files, folder, strlen(folder));
    if (!path_join(small, folder, "smalldata", &unused))
        add_files(files, small, strlen(folder));
    return files;
}
