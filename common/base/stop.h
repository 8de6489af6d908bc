/* SIGINT and SIGTERM as a flag that long loops look at, so that they can close their files. */
#pragma once

#include "common/base/error.h"

/* Ends the message, so that a parent can tell its own signal from another's. */
#define STOP_BY_PARENT " from its parent"

void stop_catch_signals(void);

/* From here on they end the process at once again. */
void stop_release_signals(void);

/* Fails, naming the signal, once one has arrived. */
enum status stop_check(struct error *error);
