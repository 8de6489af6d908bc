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

/* A limit on waiting for another process. A job that is suspended as a whole does not use it up. */
struct patience {
    double limit; /* seconds; 0 is none */
    uint64_t spent, last_look;
};

static inline bool patience_is_over(struct patience *patience, uint64_t now)
{
    uint64_t step = patience->last_look ? now - patience->last_look : 0;
    patience->spent += step < NS_PER_SECOND ? step : NS_PER_SECOND;
    patience->last_look = now;
    return patience->limit > 0 && seconds_of(patience->spent) > patience->limit;
}
