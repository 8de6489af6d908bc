/* SIGINT and SIGTERM set a flag that long loops look at, so that they can close their files. */
#pragma once

#include <stdbool.h>

#include "common/base/error.h"

void stop_catch_signals(void);

/* After this call the two signals end the process at once again. */
void stop_release_signals(void);

/* Fails, naming the signal, once one has arrived. */
enum status stop_check(struct error *error);

/* Says whether `error` came from stop_check(), for a signal that this process's parent sent. */
bool stop_by_parent_caused(const struct error *error);
