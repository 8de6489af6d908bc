/* A description says how to start, control and judge a pipeline other than drp-gpu
 * (docs/reference/pipelines.md). */
#pragma once

#include <jansson.h>

#include "common/cli/scenario.h"
#include "common/detector/detector.h"
#include "harness/card/card.h"

enum {
    DESCRIPTION_MOST_PROGRAMS = 16,
    DESCRIPTION_TEXT_SIZE = 128,
};

enum control_kind {
    CONTROL_NONE, /* The programs read their cards, and end by themselves. */
    CONTROL_LCLS2,
};

/* A word of a description may hold these in braces. */
enum placeholder {
    PLACE_CONTROL,
    PLACE_CARD,
    PLACE_CARDS,
    PLACE_PANEL,
    PLACE_NAME,
    PLACE_HERE,
    PLACE_STAND_INS,
    PLACE_SCENARIO,
    PLACEHOLDERS,
};

/* Each of these words stands for a list of words. */
#define WORDS_OF_DETECTOR "{detector-words}"
#define WORDS_OF_CODEC "{codec-words}"

struct described_program {
    char name[DESCRIPTION_TEXT_SIZE];
    bool each_panel;
    json_t *words;
    char path[PATH_MAX]; /* description_find_programs() fills this in. */
};

struct description {
    char name[DESCRIPTION_TEXT_SIZE];
    char path[PATH_MAX], here[PATH_MAX]; /* the file, and its folder as an absolute path */
    char files[PATH_MAX];                /* below the programs' working folder */
    char detector[PATH_MAX];             /* the default, or empty */
    double error_bound;                  /* that the programs have built in, or 0 */
    struct exec_card card;
    enum control_kind control;
    char instrument[DESCRIPTION_TEXT_SIZE];
    uint32_t program_count;
    struct described_program programs[DESCRIPTION_MOST_PROGRAMS];
    json_t *trigger, *environment;
    json_t *detectors, *codecs; /* These map names to words. One that is empty allows any. */

    unsigned signs[FAULT_KINDS];                          /* that each fault must show */
    char abort_words[FAULT_KINDS][DESCRIPTION_TEXT_SIZE]; /* that a log must hold after SIGN_ABORT */
};

/* Loads a built-in description by its name, or a YAML file by its path. Free it after failure too. */
enum status description_load(const char *name_or_path, struct description **description, struct error *error);
void description_free(struct description *description);

/* Copies `word` with its placeholders filled in. The caller frees *filled, also after a failure. */
enum status description_fill(const char *word, const char *const values[PLACEHOLDERS], char **filled,
                             struct error *error);

/* The rest is in fit.c. */

/* Gives the scenario the pipeline's own defaults, and refuses the options that only drp-gpu has. */
enum status description_fit_scenario(const struct description *description, struct scenario *scenario,
                                     struct error *error);

/* Gives the words for this detector, or fails if the pipeline does not take it. *words may be NULL. */
enum status description_fit_detector(const struct description *description, const struct detector *detector,
                                     const json_t **words, struct error *error);

/* Refuses faults or runs beside a fault that is to end the pipeline, where they could not be judged. */
enum status description_fit_faults(const struct description *description, const struct scenario *scenario,
                                   struct error *error);

enum status description_find_programs(struct description *description, struct error *error);
