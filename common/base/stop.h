/* SIGINT, SIGTERM and their like become a flag that long loops look at, so that they can close their files.
 * Each look also shows the parent that this process has not hung. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

#include "common/base/error.h"

void stop_catch_signals(void);

/* Fails, naming the signal, once one has arrived. */
enum status stop_check(struct error *error);

/* These are the two halves of stop_check(). */
bool stop_was_asked(void);
void stop_show_life(void);

/* These say whether `error` came from stop_check(), and whether our parent sent the signal. */
bool stop_caused(const struct error *error);
bool stop_came_from_parent(void);

/* If `parent` dies, this process gets SIGTERM, and 5 s later it ends whatever it is doing. Unless it is NULL,
 * *sign is what stop_show_life() sets from now on. */
void stop_follow_parent(pid_t parent, atomic_bool *sign);
