/* The monotonic clock, in nanoseconds. All processes of a host share it. */
#pragma once

#include <stdbool.h>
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
