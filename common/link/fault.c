#include "common/link/fault.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/random.h"
#include "common/base/util.h"
#include "common/detector/detector.h"

#define BY_CARDS (BY_CARD_MODEL | BY_DRIVER)
#define BY_ANY_WAY (BY_CARDS | BY_PACKETS)
#define OF_ANY_PANELS(the_signs) .signs = (the_signs), .panel_signs = (the_signs)

const struct fault_row fault_rows[FAULT_KINDS] = {
    [FAULT_DROP] = {"drop", BY_CARDS, .signs = SIGN_MISSING | SIGN_COUNTER_JUMP,
                    .panel_signs = DAMAGE_MISSING_DATA},
    [FAULT_DUPLICATE] = {"duplicate", BY_CARDS, OF_ANY_PANELS(SIGN_DUPLICATE)},
    [FAULT_REORDER] = {"reorder", BY_CARDS, .signs = SIGN_MISSING | SIGN_COUNTER_JUMP | SIGN_OUT_OF_ORDER,
                       .panel_signs = DAMAGE_MISSING_DATA | SIGN_OUT_OF_ORDER},
    [FAULT_TRUNCATE] = {"truncate", BY_CARDS, OF_ANY_PANELS(DAMAGE_MISSING_DATA)},
    [FAULT_OVERSIZE] = {"oversize", BY_CARDS, OF_ANY_PANELS(DAMAGE_TRUNCATED)},
    [FAULT_HEADER_ERROR] = {"header-error", BY_CARDS, OF_ANY_PANELS(SIGN_HEADER_ERROR)},
    [FAULT_COUNTER_JUMP] = {"counter-jump", BY_CARDS, .signs = SIGN_COUNTER_JUMP},
    [FAULT_DMA_ERROR] = {"dma-error", BY_CARD_MODEL, OF_ANY_PANELS(DAMAGE_CORRUPTED)},
    [FAULT_STALL] = {"stall", BY_CARD_MODEL, .signs = SIGN_DEAD_TIME},
    [FAULT_PACKET_LOSS] = {"packet-loss", BY_PACKETS, OF_ANY_PANELS(DAMAGE_MISSING_DATA)},
    [FAULT_TEB_TIMEOUT] = {"teb-timeout", BY_CARDS, .signs = DAMAGE_DROPPED_CONTRIBUTION | DAMAGE_TIMED_OUT},
    [FAULT_BITFLIP] = {"bitflip", BY_ANY_WAY, OF_ANY_PANELS(SIGN_CAUGHT)},
    [FAULT_SWAP_PANELS] = {"swap-panels", BY_ANY_WAY, .signs = SIGN_CAUGHT, .needs_two_panels = true},
    [FAULT_STALE_BUFFER] = {"stale-buffer", BY_ANY_WAY, OF_ANY_PANELS(SIGN_CAUGHT), .needs_two_frames = true},
    [FAULT_GAIN_ERROR] = {"gain-error", BY_ANY_WAY, OF_ANY_PANELS(SIGN_CAUGHT)},
    [FAULT_TIGHT_DISABLE] = {"tight-disable", BY_CARDS, .signs = SIGN_TIGHT_DISABLE},
};

static enum status find_kind(const char *name, enum fault_kind *kind, struct error *error)
{
    const char *names[FAULT_KINDS + 1] = {0};
    size_t index;
    for (size_t i = 0; i < FAULT_KINDS; i++)
        names[i] = fault_rows[i].name;
    TRY(name_find(name, names, "fault", &index, error));
    *kind = (enum fault_kind)index;
    return STATUS_OK;
}

static enum status parse_panel(const char *text, struct fault_request *request, struct error *error)
{
    uint64_t panel;
    if (!fault_rows[request->kind].panel_signs)
        return FAIL(error, STATUS_BAD_INPUT, "%s cannot strike one panel alone",
                    fault_rows[request->kind].name);
    if (parse_count(text, 0, DETECTOR_MAX_PANELS - 1, &panel, error)) {
        error_prefix(error, "the panel");
        return STATUS_BAD_INPUT;
    }
    request->panel = (uint32_t)panel + 1;
    return STATUS_OK;
}

/* Ends the word at the mark, and gives what followed it, or NULL. */
static char *cut_at(char *word, char mark)
{
    char *at = strchr(word, mark);
    if (at)
        *at++ = '\0';
    return at;
}

enum status fault_request_parse_kind(const char *text, struct fault_request *request, struct error *error)
{
    struct short_text kind;
    TRY(text_format(kind.text, sizeof kind.text, error, "%s", text));
    const char *panel = cut_at(kind.text, ':');
    *request = (struct fault_request){0};
    TRY(find_kind(kind.text, &request->kind, error));
    return panel ? parse_panel(panel, request, error) : STATUS_OK;
}

struct short_text fault_text(const struct fault *fault)
{
    struct short_text text = {""};
    text_append(text.text, sizeof text.text, "%s@%" PRIu64, fault_rows[fault->kind].name, fault->event);
    if (fault->panel)
        text_append(text.text, sizeof text.text, ":%u", fault->panel - 1);
    return text;
}

static enum status parse_request(char *word, struct fault_request *request, struct error *error)
{
    char *place = cut_at(word, '@');
    if (!place)
        return FAIL(error, STATUS_BAD_INPUT,
                    "'%s' is neither KIND@EVENT nor KIND@SHARE%%, as drop@5 or drop@2%%", word);
    const char *panel = cut_at(place, ':');
    *request = (struct fault_request){0};
    TRY(find_kind(word, &request->kind, error));
    if (panel)
        TRY(parse_panel(panel, request, error));
    char *sign = strrchr(place, '%');
    if (!sign || sign[1])
        return parse_count(place, 0, INT64_MAX / 1024, &request->event, error);
    *sign = '\0';
    return parse_real(place, 1e-9, 100, &request->percent, error);
}

enum status fault_requests_add(struct fault_requests *requests, const char *text, struct error *error)
{
    char copy[PATH_MAX], *rest;
    TRY(text_format(copy, sizeof copy, error, "%s", text));
    for (char *word = strtok_r(copy, ", ", &rest); word; word = strtok_r(NULL, ", ", &rest)) {
        if (requests->count == FAULT_MOST_REQUESTS)
            return FAIL(error, STATUS_BAD_INPUT, "more than %d are named; give a share, as drop@2%%",
                        FAULT_MOST_REQUESTS);
        TRY(parse_request(word, &requests->items[requests->count++], error));
    }
    return STATUS_OK;
}

void fault_requests_format(const struct fault_requests *requests, char *text, size_t size)
{
    size_t used = 0;
    for (size_t i = 0; i < requests->count && used < size; i++) {
        const struct fault_request *request = &requests->items[i];
        const char *comma = i ? ", " : "", *name = fault_rows[request->kind].name;
        used += request->percent > 0
                    ? snprintf(text + used, size - used, "%s%s@%.15g%%", comma, name, request->percent)
                    : snprintf(text + used, size - used, "%s%s@%" PRIu64, comma, name, request->event);
        if (request->panel && used < size)
            used += snprintf(text + used, size - used, ":%u", request->panel - 1);
    }
}

unsigned fault_requests_signs(const struct fault_requests *requests)
{
    unsigned signs = 0;
    for (size_t i = 0; i < requests->count; i++)
        signs |=
            fault_signs(&(struct fault){.kind = requests->items[i].kind, .panel = requests->items[i].panel});
    return signs;
}

enum status fault_requests_check_way(const struct fault_requests *requests, enum fault_way way,
                                     struct error *error)
{
    for (size_t i = 0; i < requests->count; i++) {
        const struct fault_row *row = &fault_rows[requests->items[i].kind];
        if (!(row->ways & way))
            return FAIL(error, STATUS_BAD_INPUT, "--fault %s %s", row->name,
                        row->ways == BY_PACKETS ? "needs packets: --link udp or dpdk"
                        : way == BY_DRIVER
                            ? "cannot be sent through a card; it needs the model, or card exec's own emulator"
                            : "cannot be planted on this link (docs/reference/faults.md)");
    }
    return STATUS_OK;
}

enum status fault_requests_check_size(const struct fault_requests *requests, uint32_t panels, uint32_t ranks,
                                      uint64_t frames, struct error *error)
{
    for (size_t i = 0; i < requests->count; i++) {
        const struct fault_row *row = &fault_rows[requests->items[i].kind];
        const uint32_t panel = requests->items[i].panel;
        if (panel > panels)
            return FAIL(error, STATUS_BAD_INPUT, "--fault %s names panel %u, and the panels are 0 to %u",
                        row->name, panel - 1, panels - 1);
        if (panel && ranks > 1)
            return FAIL(error, STATUS_BAD_INPUT, "--fault %s on one panel needs --ranks 1", row->name);
        if ((row->needs_two_panels || panel) && panels < 2)
            return FAIL(error, STATUS_BAD_INPUT, "--fault %s needs --panels 2 or more", row->name);
        if (row->needs_two_frames && frames < 2)
            return FAIL(error, STATUS_BAD_INPUT, "--fault %s needs two distinct frames or more", row->name);
    }
    return STATUS_OK;
}

size_t faults_from(const struct fault_list *list, uint64_t event)
{
    size_t low = 0, high = list->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (list->items[middle].event < event)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const struct fault *fault_at(const struct fault_list *list, uint64_t event)
{
    size_t at = faults_from(list, event);
    return at < list->count && list->items[at].event == event ? &list->items[at] : NULL;
}

/* A reorder takes up the next event too. */
static uint64_t last_event_of(struct fault fault)
{
    return fault.event + (fault.kind == FAULT_REORDER);
}

enum status faults_append(struct fault_list *list, struct fault *fault, struct error *error)
{
    if (list->count == FAULTS_MAX)
        return FAIL(error, STATUS_BAD_INPUT, "an emulator takes %d faults", FAULTS_MAX);
    struct fault *items = realloc(list->items, (list->count + 1) * sizeof *items);
    if (!items)
        return FAIL_NO_MEMORY(error);
    if (list->count)
        fault->event = max_u64(fault->event, last_event_of(items[list->count - 1]) + 1);
    items[list->count++] = *fault;
    list->items = items;
    return STATUS_OK;
}

/* Returns the fault that is in the way, or NULL once the new one is in the list. */
static const struct fault *insert(struct fault_list *list, struct fault fault)
{
    size_t at = faults_from(list, fault.event);
    struct fault *place = &list->items[at];
    if (at && last_event_of(place[-1]) >= fault.event)
        return place - 1;
    if (at < list->count && place->event <= last_event_of(fault))
        return place;
    memmove(place + 1, place, (list->count++ - at) * sizeof *place);
    *place = fault;
    return NULL;
}

static enum status place_named(const struct fault_request *request, uint64_t events, struct fault_list *list,
                               struct error *error)
{
    const char *name = fault_rows[request->kind].name;
    if (request->event >= events)
        return FAIL(error, STATUS_BAD_INPUT, "--fault %s@%" PRIu64 ": the run's events are 0 to %" PRIu64,
                    name, request->event, events - 1);
    const struct fault *other = insert(list, (struct fault){request->event, request->kind, request->panel});
    if (!other)
        return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT,
                "--fault %s@%" PRIu64 " meets %s@%" PRIu64
                ": an event has one fault, and a reorder takes two events",
                name, request->event, fault_rows[other->kind].name, other->event);
}

static uint64_t count_of(const struct fault_request *request, uint64_t events)
{
    return request->percent > 0 ? (uint64_t)ceil((double)events * request->percent / 100 * (1 - 1e-12)) : 1;
}

/* Each falls on a drawn event, or the first free one after it. */
static enum status place_drawn(const struct fault_request *request, uint64_t events, uint64_t seed,
                               struct fault_list *list, struct error *error)
{
    for (uint64_t left = count_of(request, events); left; left--) {
        uint32_t words[2];
        random_words(&(struct random_stream){seed, list->count, RANDOM_FAULT_EVENT, 0, 0}, words, 2);
        uint64_t first = load_u64(words) % events;
        for (uint64_t step = 0;
             insert(list, (struct fault){(first + step) % events, request->kind, request->panel});)
            if (++step == events)
                return FAIL(error, STATUS_BAD_INPUT,
                            "--fault %s@%g%%: no event of the %" PRIu64 " is left for it",
                            fault_rows[request->kind].name, request->percent, events);
    }
    return STATUS_OK;
}

enum status faults_place(const struct fault_requests *requests, uint64_t events, uint64_t seed,
                         struct fault_list *list, struct error *error)
{
    const struct fault_request *first = requests->items, *end = first + requests->count;
    uint64_t total = 0;
    *list = (struct fault_list){0};
    for (const struct fault_request *request = first; request < end; request++)
        total += count_of(request, events);
    if (total > FAULTS_MAX)
        return FAIL(error, STATUS_BAD_INPUT, "--fault asks for %" PRIu64 " faults, and a run takes %d", total,
                    FAULTS_MAX);
    if (!(list->items = calloc(total + 1, sizeof *list->items)))
        return FAIL_NO_MEMORY(error);
    for (const struct fault_request *request = first; request < end; request++)
        if (request->percent == 0)
            TRY(place_named(request, events, list, error));
    for (const struct fault_request *request = first; request < end; request++)
        if (request->percent > 0)
            TRY(place_drawn(request, events, seed, list, error));
    return STATUS_OK;
}
