/* This makes a served card see each store to the mapped page that holds Control, since polling would miss a
 * pulse of writing off. The page is read-only. When a store faults, we open the page, let the processor run
 * that one instruction, and show the result to the card.
 *
 * The free list and the addresses lie on other pages, which are polled: only their last values matter, and
 * they are taken in before each store that is caught here. */
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "common/base/log.h"
#include "common/base/util.h"
#include "firmware-models/preload/preload.h"

#ifdef __x86_64__

enum {
    PAGE_BYTES = 4096,
    MOST_WATCHES = 1024,
    TRAP_FLAG = 1 << 8, /* in the flags register: stop after one instruction */
    FIRST_WATCHED_VERSION =
        4, /* older cores have the free list on the same page, where a GPU must reach it */
};

void *serve_mmap(void *wanted, size_t bytes, int protection, int flags, int descriptor, off_t offset)
    REPLACES(mmap);
void *serve_mmap64(void *wanted, size_t bytes, int protection, int flags, int descriptor, off_t offset)
    REPLACES(mmap64) __attribute__((alias("mmap")));
int serve_munmap(void *memory, size_t bytes) REPLACES(munmap);
int serve_sigaction(int number, const struct sigaction *action, struct sigaction *before) REPLACES(sigaction);
sighandler_t serve_signal(int number, sighandler_t handler) REPLACES(signal);

static struct watch {
    uint8_t *_Atomic page; /* NULL while the entry is free */
    struct served_card *card;
} watches[MOST_WATCHES];
static atomic_size_t watch_count; /* entries that have ever been used */
static pthread_mutex_t adding = PTHREAD_MUTEX_INITIALIZER;
static __thread struct watch *stepping __attribute__((tls_model("initial-exec")));

/* Once we have the two signals, these are the program's own actions for them. */
static atomic_bool has_signals;
static struct sigaction their_fault, their_trap;

static struct sigaction *their_action(int number)
{
    return !has_signals ? NULL : number == SIGSEGV ? &their_fault : number == SIGTRAP ? &their_trap : NULL;
}

static bool lies_within(const struct watch *watch, const void *memory, size_t bytes)
{
    const uintptr_t page = (uintptr_t)watch->page, start = (uintptr_t)memory;
    return page && page < start + bytes && start < page + PAGE_BYTES;
}

static void open_page(const struct watch *watch, bool is_open)
{
    mprotect(watch->page, PAGE_BYTES, is_open ? PROT_READ | PROT_WRITE : PROT_READ);
}

void preload_open_registers(const void *memory, size_t bytes, bool is_open)
{
    for (const struct watch *watch = watches; watch < watches + watch_count; watch++)
        if (lies_within(watch, memory, bytes))
            open_page(watch, is_open);
}

static void show_stores(struct served_card *card)
{
    served_card_lock(card);
    served_card_unlock(card);
}

static void pass_on(int number, siginfo_t *info, void *context)
{
    const struct sigaction theirs = *their_action(number);
    if (theirs.sa_handler == SIG_DFL || theirs.sa_handler == SIG_IGN) {
        NEXT(serve_sigaction, sigaction)(number, &theirs, NULL);
        raise(number);
        return;
    }
    if (theirs.sa_flags & SA_RESETHAND)
        their_action(number)->sa_handler = SIG_DFL;
    if (theirs.sa_flags & SA_SIGINFO)
        theirs.sa_sigaction(number, info, context);
    else
        theirs.sa_handler(number);
}

static void before_store(int number, siginfo_t *info, void *context)
{
    for (struct watch *watch = watches; info->si_code == SEGV_ACCERR && watch < watches + watch_count;
         watch++) {
        if (!lies_within(watch, info->si_addr, 1))
            continue;
        show_stores(watch->card);
        open_page(watch, true);
        stepping = watch;
        ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] |= TRAP_FLAG;
        return;
    }
    pass_on(number, info, context);
}

static void after_store(int number, siginfo_t *info, void *context)
{
    if (!stepping) {
        pass_on(number, info, context);
        return;
    }
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~(greg_t)TRAP_FLAG;
    open_page(stepping, false);
    show_stores(stepping->card);
    stepping = NULL;
}

/* A debugger would keep the trap for itself. */
static bool is_traced(void)
{
    char line[128];
    bool traced = false;
    FILE *status = fopen("/proc/self/status", "re");
    while (status && fgets(line, sizeof line, status))
        traced |= !strncmp(line, "TracerPid:", strlen("TracerPid:")) && strpbrk(line, "123456789");
    if (status)
        fclose(status);
    return traced;
}

static void take_signals(void)
{
    struct sigaction ours = {.sa_sigaction = before_store, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    NEXT(serve_sigaction, sigaction)(SIGSEGV, NULL, &their_fault);
    NEXT(serve_sigaction, sigaction)(SIGTRAP, NULL, &their_trap);
    has_signals = true;
    NEXT(serve_sigaction, sigaction)(SIGSEGV, &ours, NULL);
    ours.sa_sigaction = after_store;
    NEXT(serve_sigaction, sigaction)(SIGTRAP, &ours, NULL);
}

static void add_watch(struct served_card *card, uint8_t *page)
{
    pthread_mutex_lock(&adding);
    size_t at = 0;
    while (at < watch_count && watches[at].page)
        at++;
    if (at == MOST_WATCHES || is_traced()) {
        log_line("the registers are only polled, so a pulse of writing off may be missed: %s",
                 at == MOST_WATCHES ? "they are mapped too often" : "the program is being traced");
    } else {
        if (!has_signals)
            take_signals();
        watches[at].card = card;
        watches[at].page = page;
        watch_count = max_u64(watch_count, at + 1);
        open_page(&watches[at], false);
    }
    pthread_mutex_unlock(&adding);
}

static void forget_watches(const void *memory, size_t bytes)
{
    for (struct watch *watch = watches; watch < watches + watch_count; watch++)
        if (lies_within(watch, memory, bytes))
            watch->page = NULL;
}

void *serve_mmap(void *wanted, size_t bytes, int protection, int flags, int descriptor, off_t offset)
{
    uint8_t *memory = NEXT(serve_mmap, mmap)(wanted, bytes, protection, flags, descriptor, offset);
    if (memory == MAP_FAILED)
        return memory;
    forget_watches(memory, bytes);
    struct served_card *card =
        flags & MAP_SHARED && protection & PROT_WRITE ? preload_find(descriptor).card : NULL;
    if (!card || card->state->settings.firmware.version < FIRST_WATCHED_VERSION)
        return memory;
    const size_t within = (size_t)((uint8_t *)served_register(card, GPU_ASYNC) - card->memory - offset);
    if (within < bytes)
        add_watch(card, memory + within);
    return memory;
}

int serve_munmap(void *memory, size_t bytes)
{
    forget_watches(memory, bytes);
    return NEXT(serve_munmap, munmap)(memory, bytes);
}

int serve_sigaction(int number, const struct sigaction *action, struct sigaction *before)
{
    struct sigaction *theirs = their_action(number);
    if (!theirs)
        return NEXT(serve_sigaction, sigaction)(number, action, before);
    const struct sigaction old = *theirs;
    if (action)
        *theirs = *action;
    if (before)
        *before = old;
    return 0;
}

sighandler_t serve_signal(int number, sighandler_t handler)
{
    struct sigaction before;
    if (!their_action(number))
        return NEXT(serve_signal, signal)(number, handler);
    serve_sigaction(number, &(struct sigaction){.sa_handler = handler}, &before);
    return before.sa_handler;
}

#else

/* Other processors cannot step a program from within, so there all registers are polled. */
void preload_open_registers(const void *memory, size_t bytes, bool is_open)
{
    (void)memory, (void)bytes, (void)is_open;
}

#endif
