/* The monotonic clock, in nanoseconds. All processes of a host share it. */
#pragma once

#include <stdint.h>

#define NS_PER_SECOND UINT64_C(1000000000)
#define NS_PER_MS UINT64_C(1000000)

uint64_t clock_now(void);

/* Returns early when a signal arrives. */
void clock_sleep_until(uint64_t deadline);

/* The pause of a polling loop that found nothing to do. */
void clock_nap(void);

/* Processor time used by all threads of this process. */
uint64_t clock_process_time(void);

static inline double seconds_of(uint64_t nanoseconds)
{
    return (double)nanoseconds / NS_PER_SECOND;
}
