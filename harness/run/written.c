#include "harness/run/written.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/files.h"
#include "harness/run/inputs.h"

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
            json_object_set_new(files, path + outer_length + 1, inputs_hash_file(path));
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
