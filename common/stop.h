/* SIGINT and SIGTERM as a flag that long loops look at, so that they can close their files. */
#pragma once

#include "common/error.h"

#define STOP_MESSAGE "interrupted by SIG"

void stop_catch_signals(void);

/* From here on they end the process at once again. */
void stop_release_signals(void);

/* Fails, naming the signal, once one has arrived. */
enum status stop_check(struct error *error);
