#include "harness/run/inputs.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <time.h>
#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

#include "common/base/files.h"
#include "common/base/util.h"
#include "common/base/version.h"
#include "common/cli/option_table.h"
#include "common/detector/constants_assembly.h"
#include "common/io/hdf5.h"
#include "common/io/json_file.h"
#include "common/io/outputs.h"
#include "common/reduction/plug_in.h"

#define LARGEST_HASHED_FILE (4 * GIB)

json_t *inputs_command(void)
{
    json_t *words = json_array();
    FILE *stream = fopen("/proc/self/cmdline", "rbe");
    char *word = NULL;
    for (size_t size = 0; stream && getdelim(&word, &size, '\0', stream) > 0;)
        json_array_append_new(words, json_text_or_null(word));
    free(word);
    if (stream)
        fclose(stream);
    return words;
}

json_t *inputs_invocation(void)
{
    struct utsname host = {0};
    struct tm now;
    char date[32];
    uname(&host);
    strftime(date, sizeof date, "%FT%TZ", gmtime_r(&(time_t){time(NULL)}, &now));
    return json_pack("{ss ss ss ss so}", "host", host.nodename, "date", date, "version", beamrig_version,
                     "commit", beamrig_commit, "command", inputs_command());
}

json_t *inputs_hash_text(uint64_t high, uint64_t low)
{
    return json_sprintf("%016" PRIx64 "%016" PRIx64, high, low);
}

json_t *inputs_hash_file(const char *path)
{
    char block[1 << 16];
    XXH3_state_t state;
    FILE *stream = path_refuse_pipe(path, &(struct error){""}) ? NULL : fopen(path, "rbe");
    if (!stream)
        return json_null();
    XXH3_128bits_reset(&state);
    while (!feof(stream) && !ferror(stream))
        XXH3_128bits_update(&state, block, fread(block, 1, sizeof block, stream));
    bool whole = !ferror(stream);
    fclose(stream);
    XXH128_hash_t hash = XXH3_128bits_digest(&state);
    return whole ? inputs_hash_text(hash.high64, hash.low64) : json_null();
}

void inputs_list_file(json_t *files, const char *option, const char *input, bool hashes)
{
    char path[PATH_MAX];
    struct stat info;
    if (!input_resolve(input, path) || stat(path, &info) || !S_ISREG(info.st_mode))
        return;
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *listed = json_string_value(json_object_get(json_array_get(files, i), "path"));
        if (listed && !strcmp(listed, path))
            return;
    }
    json_array_append_new(files, json_pack("{ss so sI so}", "option", option, "path", json_text_or_null(path),
                                           "bytes", (json_int_t)info.st_size, "xxh128",
                                           hashes && (uint64_t)info.st_size <= LARGEST_HASHED_FILE
                                               ? inputs_hash_file(path)
                                               : json_null()));
}

static void add_file(json_t *files, const char *option, const char *input)
{
    inputs_list_file(files, option, input, true);
}

/* The arrays of a folder of constants, and of its subfolders. */
// NOLINTNEXTLINE(misc-no-recursion): one level deep
static void add_constants(json_t *files, const char *folder, bool descends)
{
    struct dirent **entries = NULL;
    for (int i = 0, count = scandir(folder, &entries, NULL, versionsort); i < count; free(entries[i++])) {
        char path[PATH_MAX];
        if (entries[i]->d_name[0] == '.' || path_join(path, folder, entries[i]->d_name, &(struct error){""}))
            continue;
        if (path_has_suffix(path, CONSTANTS_ARRAY_SUFFIXES "|h5"))
            add_file(files, "constants", path);
        if (descends)
            add_constants(files, path, false);
    }
    free((void *)entries);
}

static void add_plug_ins(json_t *files)
{
    char paths[PATH_MAX], *rest;
    const char *list = getenv(PLUG_IN_LIST_VARIABLE);
    snprintf(paths, sizeof paths, "%s", list ? list : "");
    for (char *path = strtok_r(paths, ",", &rest); path; path = strtok_r(NULL, ",", &rest))
        add_file(files, "plug-in", path + strspn(path, " "));
}

json_t *inputs_files(const struct scenario *scenario, const char *scenario_path, const struct limits *limits)
{
    json_t *files = json_array();
    if (scenario_path)
        add_file(files, "scenario", scenario_path);
    for (const struct option_entry *entry = option_table; entry->name; entry++) {
        char text[PATH_MAX];
        if (!entry->group)
            continue;
        option_get(scenario, entry, text);
        if (option_names_file(entry, text))
            add_file(files, entry->name, text);
    }
    add_constants(files, scenario->detector.constants, true);
    add_plug_ins(files);
    for (uint32_t i = 0; i < limits->path_count; i++)
        add_file(files, "limits", limits->paths[i]);
    for (uint32_t i = 0; i < limits->site_count; i++)
        add_file(files, "limits", limits->site[i].file);
    return files;
}

json_t *inputs_frames_hash(const char *golden_path)
{
    struct error unused;
    uint64_t halves[2];
    hid_t file;
    bool known = !hdf5_open(golden_path, &file, &unused) &&
                 !attribute_read(file, "raw_xxh128", H5T_NATIVE_UINT64, 2, halves, &unused);
    hdf5_close(file);
    return known ? inputs_hash_text(halves[0], halves[1]) : json_null();
}
