#include "common/base/workers.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"

struct workers {
    pthread_mutex_t lock;
    pthread_cond_t wake, idle;
    uint64_t round;
    unsigned busy;
    bool closing;

    work_function *function;
    void *context;
    size_t items;
    atomic_size_t next_item;

    atomic_uint next_id;
    unsigned started;
    pthread_t threads[];
};

static void take_items(struct workers *workers, unsigned id)
{
    for (size_t item; (item = atomic_fetch_add(&workers->next_item, 1)) < workers->items;)
        workers->function(workers->context, item, id);
}

static void *serve(void *argument)
{
    struct workers *workers = argument;
    unsigned id = atomic_fetch_add(&workers->next_id, 1) + 1;
    pthread_mutex_lock(&workers->lock);
    for (uint64_t done = 0;; done++) {
        while (workers->round == done && !workers->closing)
            pthread_cond_wait(&workers->wake, &workers->lock);
        if (workers->closing)
            break;
        pthread_mutex_unlock(&workers->lock);
        take_items(workers, id);
        pthread_mutex_lock(&workers->lock);
        if (--workers->busy == 0)
            pthread_cond_signal(&workers->idle);
    }
    pthread_mutex_unlock(&workers->lock);
    return NULL;
}

static unsigned usable_cores(void)
{
    cpu_set_t cores;
    uint64_t count = sched_getaffinity(0, sizeof cores, &cores) ? 1 : (uint64_t)CPU_COUNT(&cores), fewer;
    /* Not every site binds a job to its cores. */
    const char *allotted = getenv("SLURM_CPUS_ON_NODE");
    return (unsigned)(allotted && !parse_count(allotted, 1, count, &fewer, &(struct error){""}) ? fewer
                                                                                                : count);
}

enum status workers_create(unsigned count, struct workers **created, struct error *error)
{
    count = count ? count : usable_cores();
    struct workers *workers = calloc(1, sizeof *workers + count * sizeof(pthread_t));
    if (!workers)
        return FAIL_NO_MEMORY(error);
    pthread_mutex_init(&workers->lock, NULL);
    pthread_cond_init(&workers->wake, NULL);
    pthread_cond_init(&workers->idle, NULL);
    for (; workers->started + 1 < count; workers->started++) {
        int failure = pthread_create(&workers->threads[workers->started], NULL, serve, workers);
        if (failure) {
            workers_destroy(workers);
            return FAIL(error, STATUS_HOST, "cannot start %u threads: %s", count, strerror(failure));
        }
    }
    *created = workers;
    return STATUS_OK;
}

void workers_destroy(struct workers *workers)
{
    if (!workers)
        return;
    pthread_mutex_lock(&workers->lock);
    workers->closing = true;
    pthread_cond_broadcast(&workers->wake);
    pthread_mutex_unlock(&workers->lock);
    for (unsigned i = 0; i < workers->started; i++)
        pthread_join(workers->threads[i], NULL);
    pthread_cond_destroy(&workers->wake);
    pthread_cond_destroy(&workers->idle);
    pthread_mutex_destroy(&workers->lock);
    free(workers);
}

unsigned workers_count(const struct workers *workers)
{
    return workers->started + 1;
}

void workers_run(struct workers *workers, size_t items, work_function *function, void *context)
{
    if (items == 1) {
        function(context, 0, 0);
        return;
    }
    pthread_mutex_lock(&workers->lock);
    workers->function = function;
    workers->context = context;
    workers->items = items;
    atomic_store(&workers->next_item, 0);
    workers->busy = workers->started;
    workers->round++;
    pthread_cond_broadcast(&workers->wake);
    pthread_mutex_unlock(&workers->lock);

    take_items(workers, 0);

    pthread_mutex_lock(&workers->lock);
    while (workers->busy)
        pthread_cond_wait(&workers->idle, &workers->lock);
    pthread_mutex_unlock(&workers->lock);
}
