/* These start the programs of a description, watch them, and end them with all that they have started. */
#pragma once

#include "common/base/keeper.h"
#include "common/base/process.h"
#include "harness/run/folder.h"
#include "harness/run/plan.h"

struct started_program {
    char name[NAME_MAX], log_path[PATH_MAX];
    const char *path;
    struct process process;
    unsigned place_of_end; /* 1 for the first that ended by itself, and so on; else 0 */
};

/* The caller zeroes this, and starts its keeper. */
struct programs {
    struct keeper keeper;
    size_t count;
    struct started_program *items;
    unsigned ended;
    json_t *libraries; /* Its keys are paths. */
};

/* `cards` is the value of SERVED_CARDS_VARIABLE, and `control` the address of run control. */
enum status programs_start(struct programs *programs, const struct plan *plan,
                           const struct run_folder *folder, const char *cards, const char *control,
                           struct error *error);

/* Passes on their messages, and notices those that end. */
void programs_poll(struct programs *programs);

/* Notes the libraries that each program has now loaded from its own installation, in which most of a
 * pipeline's code may lie. */
void programs_note_libraries(struct programs *programs);
void programs_kill(struct programs *programs);
void programs_free(struct programs *programs);

/* Adds the last lines of the program's log to the message. */
void program_quote(const struct started_program *program, struct error *error);

/* Says whether a line of any program's log holds the words. */
bool programs_have_said(const struct programs *programs, const char *words);
