/* Tells written, missing, late, repeated and foreign events apart by their timestamps. */
#include <stdlib.h>

#include "common/base/util.h"
#include "harness/verify/verifier.h"

static enum status is_before(struct verifier *verifier, uint64_t index, uint64_t timestamp, bool *before)
{
    struct event_truth truth;
    TRY(golden_read_event(verifier->golden, index, &truth, verifier->error));
    *before = truth.timestamp < timestamp;
    return STATUS_OK;
}

/* The number of golden events before a time. Steps double away from the last answer, so a run in order
 * reads the golden file in order, and a wild timestamp costs a few dozen reads. */
static enum status count_before(struct verifier *verifier, uint64_t timestamp, uint64_t *count)
{
    uint64_t low = 0, high = verifier->info.events;
    uint64_t probe = verifier->search.last_found;
    for (uint64_t step = 1; low < high; step = min_u64(2 * step, high)) {
        bool before;
        if (probe < low || probe >= high)
            probe = low + (high - low) / 2;
        TRY(is_before(verifier, probe, timestamp, &before));
        if (before)
            low = probe + 1;
        else
            high = probe;
        probe = before ? probe + step : probe - step;
    }
    verifier->search.last_found = min_u64(low, verifier->info.events - 1);
    *count = low;
    return STATUS_OK;
}

static enum status mark_unexplained_before(struct verifier *verifier, uint64_t end)
{
    struct event_search *search = &verifier->search;
    if (end <= search->next)
        return STATUS_OK;
    if (!search->missing && !(search->missing = calloc(divide_up(verifier->info.events, 8), 1)))
        return FAIL_NO_MEMORY(verifier->error);
    if (end - search->next == 1)
        verifier_fail(verifier, "missing", search->next, "missing from its place in the run");
    else
        verifier_fail(verifier, "missing", search->next, "missing, as are all up to event %" PRIu64, end - 1);
    for (; search->next < end; search->next++)
        search->missing[search->next / 8] |= (uint8_t)(1u << search->next % 8);
    return STATUS_OK;
}

static enum status mark_missing_before(struct verifier *verifier, uint64_t end)
{
    struct verdict *verdict = verifier->verdict;
    const struct fault_list *faults = &verdict->planted.list;
    for (size_t i = faults_from(faults, verifier->search.next);
         i < faults->count && faults->items[i].event < end; i++) {
        uint64_t event = faults->items[i].event;
        faults_see(verdict, event, SIGN_MISSING);
        if (!(faults_expect(verdict, event) & SIGN_MISSING))
            continue;
        TRY(mark_unexplained_before(verifier, event));
        verifier->search.next = event + 1;
        verdict->ledger.lost_to_faults++;
    }
    return mark_unexplained_before(verifier, end);
}

enum status ledger_open(struct verifier *verifier)
{
    struct event_search *search = &verifier->search;
    uint64_t end;
    if (!verifier->request->configuration)
        return STATUS_OK;
    TRY(count_before(verifier, verifier->plan.until, &end));
    TRY(count_before(verifier, verifier->plan.from, &search->first));
    search->next = search->first;
    verifier->info.events = end;
    return STATUS_OK;
}

enum status ledger_reach(struct verifier *verifier, uint64_t timestamp)
{
    uint64_t count;
    TRY(count_before(verifier, timestamp, &count));
    return mark_missing_before(verifier, count);
}

static bool take_if_missing(struct event_search *search, uint64_t index)
{
    uint8_t bit = (uint8_t)(1u << index % 8);
    if (!search->missing || !(search->missing[index / 8] & bit))
        return false;
    search->missing[index / 8] ^= bit;
    return true;
}

/* Sets *index to NO_EVENT if no golden event has this timestamp. */
static enum status find_event(struct verifier *verifier, uint64_t timestamp, uint64_t *index,
                              struct event_truth *truth)
{
    TRY(count_before(verifier, timestamp, index));
    bool inside = *index >= verifier->search.first && *index < verifier->info.events;
    if (inside)
        TRY(golden_read_event(verifier->golden, *index, truth, verifier->error));
    if (!inside || truth->timestamp != timestamp)
        *index = NO_EVENT;
    return STATUS_OK;
}

enum status ledger_enter(struct verifier *verifier, const struct xtc2_event *event, struct sent_event *sent)
{
    struct ledger *ledger = &verifier->verdict->ledger;
    struct event_search *search = &verifier->search;
    const struct xtc2_datagram *first = event->first;
    struct event_truth truth;
    uint64_t index, prescale = verifier->info.prescale;
    TRY(find_event(verifier, event->timestamp, &index, &truth));
    if (index == NO_EVENT) {
        ledger->foreign++;
        verifier_fail(verifier, "foreign", NO_EVENT,
                      "%s, byte %" PRIu64 ": no event was sent at time " XTC2_TIME_FORMAT, first->file,
                      first->offset, XTC2_TIME(event->timestamp));
        return STATUS_OK;
    }
    if (index >= search->next) {
        TRY(mark_missing_before(verifier, index));
        search->next = index + 1;
    } else if (!take_if_missing(search, index)) {
        ledger->repeated++;
        verifier_fail(verifier, "repeated", index, "%s, byte %" PRIu64 ": written again", first->file,
                      first->offset);
        return STATUS_OK;
    }
    search->found++;
    *sent = (struct sent_event){index, truth.frame, truth.hit, prescale && index % prescale == 0};
    return STATUS_OK;
}

enum status ledger_close(struct verifier *verifier)
{
    struct ledger *ledger = &verifier->verdict->ledger;
    ledger->sent = verifier->info.events - verifier->search.first;
    ledger->withheld = verifier->info.withheld;
    ledger->written = verifier->search.found - ledger->vetoed;
    if (verifier->request->pipeline_aborted)
        ledger->lost_to_faults += verifier->info.events - verifier->search.next;
    else
        TRY(mark_missing_before(verifier, verifier->info.events));
    ledger->unexplained = ledger->sent - verifier->search.found - ledger->lost_to_faults;
    return STATUS_OK;
}
