/* Both ends of a fibre, on threads of their own. */
#include <pthread.h>

#include "common/base/util.h"
#include "common/base/version.h"
#include "tests/unit/small_run.h"

enum {
    EVENTS = 3 * FIBRE_RING + 5,
    PAUSE_DEPTH = 7,
};

struct consumer {
    struct fibre own, *fibre;
    const char *address; /* or NULL, where `fibre` is the sender's too */
    pthread_t thread;
    enum status status;
    struct error error;
    uint64_t right;
    bool leaves_early;
};

static void *consume(void *argument)
{
    struct consumer *consumer = argument;
    struct fibre *fibre = consumer->fibre;
    if (consumer->address &&
        (consumer->status = fibre_connect(fibre, consumer->address, 0, &consumer->error)))
        return NULL;
    fibre_start(fibre, PAUSE_DEPTH);
    for (uint64_t position = 0; position < EVENTS; fibre_release(fibre, ++position)) {
        while (fibre_published(fibre) == position)
            sched_yield();
        const struct fibre_descriptor *descriptor = fibre_peek(fibre, position);
        consumer->right +=
            descriptor->arrival == position && load_u64(fibre_pixels(fibre, descriptor->slot, 0)) == position;
    }
    if (!consumer->leaves_early)
        fibre_finish(fibre);
    return NULL;
}

static void start(struct consumer *consumer, struct fibre *fibre, const char *address)
{
    consumer->own = FIBRE_CLOSED;
    consumer->fibre = address ? &consumer->own : fibre;
    consumer->address = address;
    pthread_create(&consumer->thread, NULL, consume, consumer);
}

static void send_all(struct fibre *fibre)
{
    while (!fibre_pause_depth(fibre))
        sched_yield();
    CHECK(fibre_pause_depth(fibre) == PAUSE_DEPTH);
    for (uint64_t event = 0; event < EVENTS; event++) {
        uint32_t slot = event % fibre->shape->slots;
        while (fibre_released(fibre) < fibre_last_use(fibre, slot) ||
               event - fibre_released(fibre) == FIBRE_RING)
            sched_yield();
        store_u64(fibre_pixels(fibre, slot, 0), event);
        fibre_publish(fibre, &(struct fibre_descriptor){timing_header_make(TRANSITION_L1_ACCEPT, event, 0),
                                                        .arrival = event, .slot = slot});
    }
}

/* TSan follows addresses, so it sees both ends only where they share one mapping. */
static void a_local_fibre_loses_nothing(uint32_t slots)
{
    struct fibre fibre;
    struct consumer consumer = {0};
    struct error error;
    MUST(fibre_create(&fibre, NULL, &(struct fibre_shape){1, 2, 2, .slots = slots}, &error));
    start(&consumer, &fibre, NULL);
    send_all(&fibre);
    pthread_join(consumer.thread, NULL);
    CHECK(consumer.right == EVENTS && fibre_released(&fibre) == EVENTS && fibre_has_finished(&fibre));
    CHECK(!fibre_peer_gone(&fibre));
    fibre_cut(&fibre);
    CHECK(fibre_peer_gone(&fibre));
    fibre_close(&fibre);
}

static void two_consumers_get_each_run_whole(struct fibre *fibre, const char *address, bool one_leaves_early)
{
    struct consumer consumers[2] = {{.leaves_early = one_leaves_early}};
    struct error error;
    for (size_t i = 0; i < COUNT_OF(consumers); i++)
        start(&consumers[i], fibre, address);
    MUST(fibre_accept(fibre, 0, &error));
    send_all(fibre);
    for (size_t i = 0; i < COUNT_OF(consumers); i++) {
        pthread_join(consumers[i].thread, NULL);
        CHECK(consumers[i].right == EVENTS);
        fibre_close(&consumers[i].own);
    }
    CHECK(fibre_peer_gone(fibre) == one_leaves_early);
}

/* The memory begins with the magic number, the layout's size and the build's name. */
static void another_build_is_refused(off_t changed_byte, const char *named)
{
    struct fibre fibre;
    struct consumer consumer = {0};
    struct error error;
    char address[64];
    new_address(address, sizeof address);
    MUST(fibre_create(&fibre, address, &(struct fibre_shape){1, 2, 2, .slots = 1, .consumers = 1}, &error));
    CHECK(pwrite(fibre.memory, "#", 1, changed_byte) == 1);
    start(&consumer, &fibre, address);
    MUST(fibre_accept(&fibre, 0, &error));
    pthread_join(consumer.thread, NULL);
    CHECK(consumer.status == STATUS_BAD_INPUT && strstr(consumer.error.message, "another build"));
    CHECK(strstr(consumer.error.message, named) && strstr(consumer.error.message, beamrig_commit));
    fibre_close(&consumer.own);
    fibre_close(&fibre);
}

int main(void)
{
    struct fibre fibre;
    struct error error;
    char address[64];
    enter_scratch_folder();
    a_local_fibre_loses_nothing(100);
    a_local_fibre_loses_nothing(2 * FIBRE_RING);
    new_address(address, sizeof address);
    MUST(fibre_create(&fibre, address, &(struct fibre_shape){1, 2, 2, .slots = 500, .consumers = 2}, &error));
    two_consumers_get_each_run_whole(&fibre, address, true);
    two_consumers_get_each_run_whole(&fibre, address, false);
    fibre_close(&fibre);
    another_build_is_refused(7, "an older one");
    another_build_is_refused(8, beamrig_version);
    another_build_is_refused((off_t)(16 + strlen(beamrig_version) + strlen(" (")), "(#");
    return checks_status();
}
