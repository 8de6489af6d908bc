/* A unit test is a program that exits with 0 only if it made checks and all held. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

static unsigned checks_made, checks_failed;

static inline void check_that(bool holds, const char *condition, const char *file, int line)
{
    checks_made++;
    checks_failed += !holds;
    if (!holds)
        fprintf(stderr, "%s:%d: not so: %s\n", file, line, condition);
}

#define CHECK(condition) check_that((condition), #condition, __FILE__, __LINE__)

static inline int checks_status(void)
{
    printf("%u checks, %u failed\n", checks_made, checks_failed);
    return !checks_made || checks_failed;
}
