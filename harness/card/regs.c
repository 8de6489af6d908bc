#include <stdio.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/stop.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "firmware-models/model/card_model.h"
#include "firmware-models/real/real_card.h"
#include "harness/card/card.h"

#define FIRST_CARD DATADEV_PREFIX "0"
#define TRACE_PERIOD_NS NS_PER_MS

enum {
    MOST_NAMES = 64
};

struct viewer {
    struct real_card real;
    struct card_model model;
    struct card *card;
    const char *names[MOST_NAMES + 1];
    const struct register_entry *entries[MOST_NAMES];
    bool chosen[MOST_NAMES];
    uint64_t values[MOST_NAMES][CARD_MAX_BUFFERS];
};

static enum status choose(struct viewer *viewer, const char *list, struct error *error)
{
    char words[PATH_MAX], *rest;
    uint32_t version;
    size_t count = 0, index;
    TRY(card_core_version(viewer->card, &version, error));
    if (version > CARD_CORE_VERSION)
        printf("CoreVersion %u is unknown; the names are those of version %d\n", version, CARD_CORE_VERSION);
    for (const struct register_entry *entry = register_table; entry->name && count < MOST_NAMES; entry++) {
        if (register_exists(entry, version)) {
            viewer->chosen[count] = !list && entry->access & REGISTER_READ;
            viewer->entries[count] = entry;
            viewer->names[count++] = entry->name;
        }
    }
    TRY(text_format(words, sizeof words, error, "%s", list ? list : ""));
    for (char *word = strtok_r(words, ", ", &rest); word; word = strtok_r(NULL, ", ", &rest)) {
        TRY(name_find(word, viewer->names, "register", &index, error));
        if (!(viewer->entries[index]->access & REGISTER_READ))
            return FAIL(error, STATUS_BAD_INPUT, "%s is write-only", viewer->names[index]);
        viewer->chosen[index] = true;
    }
    return STATUS_OK;
}

/* Prints the entries that have changed. The first look counts from 0, and prints every single register. */
static enum status look_at(struct viewer *viewer, size_t index, const char *stamp, bool first,
                           struct error *error)
{
    const struct register_entry *entry = viewer->entries[index];
    for (uint32_t i = 0; i < entry->count; i++) {
        uint32_t offset = entry->offset + i * entry->stride, words[2] = {0};
        char name[64];
        for (uint32_t word = 0; word < entry->words; word++)
            TRY(viewer->card->read(viewer->card, offset + 4 * word, &words[word], error));
        unsigned long long value = load_u64(words);
        if (value == viewer->values[index][i] && !(first && i == 0))
            continue;
        viewer->values[index][i] = value;
        snprintf(name, sizeof name, entry->count > 1 ? "%s[%u]" : "%s", entry->name, i);
        printf("%s0x%05X  %-18s 0x%08llX  %llu\n", stamp, offset, name, value, value);
    }
    return STATUS_OK;
}

/* Unless one is named, that is the card with index 0, or the only one. */
static enum status open_card(struct real_card *card, const char *named, struct error *error)
{
    char present[DATADEV_LIST_BYTES];
    datadev_list_present(present);
    return real_card_open(card,
                          named[0]                              ? named
                          : present[0] && !strchr(present, ',') ? present
                                                                : FIRST_CARD,
                          0, error);
}

static enum status view(struct viewer *viewer, const struct regs_request *request, struct error *error)
{
    if (request->of_model) {
        card_model_reset(&viewer->model, card_type_of(request->card->kind));
        viewer->card = &viewer->model.card;
    } else {
        TRY(open_card(&viewer->real, request->card->paths, error));
        viewer->card = &viewer->real.card;
    }
    TRY(choose(viewer, request->names, error));
    stop_catch_signals();
    const uint64_t start = clock_now();
    for (bool first = true, last = false; !last; first = false) {
        char stamp[32] = "";
        double elapsed = seconds_of(clock_now() - start);
        last = elapsed >= request->trace || stop_check(&(struct error){""});
        if (request->trace > 0)
            snprintf(stamp, sizeof stamp, "%9.3f s  ", elapsed);
        for (size_t i = 0; viewer->names[i]; i++)
            if (viewer->chosen[i])
                TRY(look_at(viewer, i, stamp, first, error));
        fflush(stdout);
        clock_sleep_until(clock_now() + TRACE_PERIOD_NS);
    }
    return STATUS_OK;
}

enum status card_regs(const struct regs_request *request, struct error *error)
{
    struct viewer *viewer = calloc(1, sizeof *viewer);
    if (!viewer)
        return FAIL_NO_MEMORY(error);
    enum status status = view(viewer, request, error);
    real_card_close(&viewer->real);
    free(viewer);
    return status;
}
