/* Times are nanoseconds of the monotonic clock, which all processes of a host share. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define NS_PER_SECOND UINT64_C(1000000000)
#define NS_PER_MS UINT64_C(1000000)

uint64_t clock_now(void);

/* The sleep ends early when a signal arrives. */
void clock_sleep_until(uint64_t deadline);

/* A polling loop takes this short pause when it has found nothing to do. */
void clock_nap(void);

/* Returns the processor time that all threads of this process have used. */
uint64_t clock_process_time(void);

static inline double seconds_of(uint64_t nanoseconds)
{
    return (double)nanoseconds / NS_PER_SECOND;
}

/* This limits a wait for another process. A job that is suspended as a whole does not use it up. */
struct wait_limit {
    double seconds; /* 0 is no limit */
    uint64_t spent, last_check;
};

static inline bool wait_limit_is_over(struct wait_limit *limit, uint64_t now)
{
    uint64_t step = limit->last_check ? now - limit->last_check : 0;
    limit->spent += step < NS_PER_SECOND ? step : NS_PER_SECOND;
    limit->last_check = now;
    return limit->seconds > 0 && seconds_of(limit->spent) > limit->seconds;
}
