/* This is a part of lib/beamrig-pipeline.so. SLAC's programs refuse to start unless they may lock any amount
 * of memory, which only root can grant, although they lock none over TCP. A description's environment can ask
 * that they be told what they want to hear. */
#include <stdlib.h>
#include <sys/resource.h>

int getrlimit(__rlimit_resource_t resource, struct rlimit *limit)
{
    if (resource != RLIMIT_MEMLOCK || !getenv("BEAMRIG_FEIGN_MEMLOCK"))
        return prlimit(0, resource, NULL, limit);
    *limit = (struct rlimit){RLIM_INFINITY, RLIM_INFINITY};
    return 0;
}

/* A program that is built with large files calls this one. */
int getrlimit64(__rlimit_resource_t resource, struct rlimit64 *limit)
{
    return getrlimit(resource, (struct rlimit *)limit);
}
