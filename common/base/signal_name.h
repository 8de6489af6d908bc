/* Signals are named here because glibc has sigabbrev_np() only from 2.32 on. */
#pragma once

/* Returns the name as "SIGKILL", or NULL where the number is not that of a standard signal. */
const char *signal_name(int number);
