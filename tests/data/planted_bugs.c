/* One bug for each sanitizer, by which `make sanitize` knows that it would hear of ours. */
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static volatile int number = INT_MAX;
static char *volatile block;

static void *clear_number(void *unused)
{
    number = 0;
    return unused;
}

int main(int argc, char **argv)
{
    const char *bug = argv[argc - 1];
    pthread_t thread;
    block = malloc(8);
    if (!strcmp(bug, "heap-buffer-overflow"))
        block[8] = 1;
    for (int i = 0; i < 100 && !strcmp(bug, "detected-memory-leaks"); i++)
        block = malloc(8);
    if (!strcmp(bug, "ubsan_handle_add_overflow"))
        number += argc;
    if (!strcmp(bug, "data-race") && !pthread_create(&thread, NULL, clear_number, NULL)) {
        while (number) {
        }
        pthread_join(thread, NULL);
    }
    return 0;
}
