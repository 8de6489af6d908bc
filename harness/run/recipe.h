/* A recipe is what golden.h5 needs to make its frames again: the scenario's keys for them, the detector's
 * description, and its own constants. This file joins golden/ to the emulator, which golden/ may not use. */
#pragma once

#include "golden/file/reader.h"
#include "harness/run/plan.h"

/* The caller zeroes `recipe` first, and frees it after failure too. */
enum status recipe_make(const struct plan *plan, struct golden_recipe *recipe, struct error *error);

/* Gives the reader of the file at `path` a drawer with `threads` of its own, unless the file stores every
 * frame. Where `moved` is not NULL, its paths replace those of a replay and its geometry. */
enum status recipe_attach(struct golden_reader *reader, const struct golden_info *info, const char *path,
                          const struct replay_settings *moved, unsigned threads, struct error *error);
