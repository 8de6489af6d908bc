/* A write to a full pipe waits for its reader, who may never come back. The streams here give up once the
 * reader has taken nothing for process_timeout(), or for a moment after a signal has asked us to stop. */
#pragma once

#include <stdio.h>

/* Returns a stream that writes to the pipe and closes it, or NULL if memory is short. */
FILE *pipe_stream_open(int pipe);

/* Puts such streams in the place of stdout and stderr, where those are pipes. */
void pipe_stream_replace_standard(void);
