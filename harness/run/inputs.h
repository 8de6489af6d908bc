/* These record what went into a run, for its provenance. Hashes are XXH128, as `xxhsum -H2` prints them. */
#pragma once

#include <jansson.h>

#include "common/cli/scenario.h"
#include "reports/metrics/limits.h"

/* Gives the words of this process's command line. */
json_t *inputs_command(void);

/* Gives the host, the date, beamrig's version and commit, and that command. */
json_t *inputs_invocation(void);

json_t *inputs_hash_text(uint64_t high, uint64_t low);

/* Gives JSON's null for a file that cannot be read. */
json_t *inputs_hash_file(const char *path);

/* Lists the scenario, each file that an option names, the plug-ins and the limits: option, path, bytes and
 * xxh128, which is null for a file too large to read for this alone. */
json_t *inputs_files(const struct scenario *scenario, const char *scenario_path, const struct limits *limits);

/* Adds one more to that list, if it is a file. `input` may end in ":PART". */
void inputs_list_file(json_t *files, const char *option, const char *input, bool hashes);

/* Gives the hash of a golden file's distinct frames, or null where the file does not say. */
json_t *inputs_frames_hash(const char *golden_path);
